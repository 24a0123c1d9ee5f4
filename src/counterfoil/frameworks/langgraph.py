"""LangGraph: `ToolNode(await tools(tx))`. A gate is an `interrupt`."""

from typing import Any, cast

from pydantic import PrivateAttr

from counterfoil._extras import extra
from counterfoil.client.blocking import wait_for
from counterfoil.core.scopes import is_fresh
from counterfoil.frameworks._answers import Answer
from counterfoil.frameworks._decisions import Decision, may_be_an_edit
from counterfoil.frameworks._earlier_calls import CallVersion, Past
from counterfoil.frameworks._graph_resumes import decision_in, in_step
from counterfoil.frameworks._shared import Adapter, BoundTool
from counterfoil.model.errors import Refused, Unavailable
from counterfoil.model.values import Message

with extra("langgraph"):
    from langchain_core.tools import BaseTool
    from langgraph.types import interrupt

from counterfoil.frameworks._graph_state import Node, is_edited_since

__all__ = ["tools", "tools_sync"]


class _Tool(BaseTool):
    _bound: BoundTool = PrivateAttr(init=False)

    # With a JSON schema, this is the only place where LangChain shows a tool the id of its call.
    def _to_args_and_kwargs(self, tool_input: Any, tool_call_id: str | None) -> Any:
        return (tool_input, tool_call_id), {}

    def _run(self, args: object, given: str | None) -> str:
        return _text(wait_for(self._call(Node(blocking=True), args, given)))

    async def _arun(self, args: object, given: str | None) -> str:
        return _text(await self._call(Node(blocking=False), args, given))

    async def _call(self, node: Node, args: object, given: str | None) -> Answer:
        if is_fresh(self._bound.info):
            return await self._bound.call(args, None)
        return await in_step(node.task, self._answer(node, args, given))

    async def _answer(self, node: Node, args: object, given: str | None) -> tuple[Answer, bool]:
        """It also says whether the resume was for this call."""
        await node.read_checkpoints()
        written = node.written_id(self.name, args, given)
        call_id, past = node.call_id(given), node.past(self.name, args, written)
        decided = None
        for pause in node.shown(written):
            try:
                decided = decided or await self._decide(node, args, call_id, past._replace(pause=pause))
            except (Refused, Unavailable) as error:
                # To go on would leave the gate of a rejected call open.
                return Answer("", _without_refusals(pause) | {"decision_refused": str(error)}), True
        answer = decided or await self._bound.call(args, call_id, past)
        return answer._replace(pause=node.marked(answer, args, written)), decided is not None

    async def _decide(self, node: Node, args: object, call_id: str | None, past: Past) -> Answer | None:
        assert past.pause
        is_edited = past.versions and isinstance(args, dict) and is_edited_since(past.pause, args)
        edited = CallVersion(self.name, cast(Message, args)) if is_edited else None
        decision = decision_in(node.resume, past.pause, edited)
        if decision is None and call_id is None and not past.versions:
            # Made again with no id, a call that was sent back would be asked for again.
            decision = Decision(approves=True)
        if decision is None or (made := await self._bound.made(args, call_id, past)) is None:
            return None
        # The state may have been given the arguments that it had already, which aren't the step's.
        differs = made.receipt.amended_by or "edit_hash" in past.pause
        if (
            decision.approves
            and decision.by
            and not decision.edit
            and node.is_updated_since_shown
            and differs
        ):
            remedy = "Approve it again with no `update_state`, or resume with an `edit`."
            decision = decision._replace(unclear=may_be_an_edit(remedy))
        answer = await self._bound.decide(made, args, decision)
        if decision.approves or not decision.note:
            return answer
        return answer._replace(text=f"{decision.note}\n{answer.text}")


def _without_refusals(pause: Message) -> Message:
    return {name: value for name, value in pause.items() if not name.endswith("_refused")}


def _text(answer: Answer) -> str:
    # `interrupt` returns once for each time that the graph was resumed. The call has read those already.
    while answer.pause:
        interrupt(answer.pause)
    return answer.text


def _native(tool: BoundTool) -> BaseTool:
    native = _Tool(name=tool.info.name, description=tool.description, args_schema=tool.schema)
    native._bound = tool
    return native


_adapter = Adapter(_native)
tools, tools_sync = _adapter.tools, _adapter.tools_sync
