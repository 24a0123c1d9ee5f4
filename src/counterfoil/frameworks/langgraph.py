"""LangGraph: `ToolNode(await tools(tx))`. A gate is an `interrupt`."""

from typing import Any

from pydantic import PrivateAttr

from counterfoil._extras import extra
from counterfoil.client.blocking import _wait
from counterfoil.core.scopes import is_fresh
from counterfoil.frameworks._shared import Adapter, Answer, BoundTool

with extra("langgraph"):
    from langchain_core.tools import BaseTool
    from langgraph.types import interrupt

from counterfoil.frameworks._graph_state import Node

__all__ = ["tools", "tools_sync"]


class _Tool(BaseTool):
    _bound: BoundTool = PrivateAttr(init=False)

    # With a JSON schema, this is the only place where LangChain shows a tool the id of its call.
    def _to_args_and_kwargs(self, tool_input: Any, tool_call_id: str | None) -> Any:
        return (tool_input, tool_call_id), {}

    def _run(self, args: object, given: str | None) -> str:
        return _text(_wait(self._call(Node(blocking=True), args, given)))

    async def _arun(self, args: object, given: str | None) -> str:
        return _text(await self._call(Node(blocking=False), args, given))

    async def _call(self, node: Node, args: object, given: str | None) -> Answer:
        if is_fresh(self._bound.info):
            return await self._bound.call(args, None)
        await node.read_checkpoints()
        written = node.written_id(self.name, args, given)
        answer = await self._bound.call(args, node.call_id(given), node.before(self.name, args, written))
        return answer._replace(pause=answer.pause and node.marked(answer.pause, args, written))


def _text(answer: Answer) -> str:
    # `interrupt` returns once for each time that the graph was resumed. None of them passes the gate.
    while answer.pause:
        interrupt(answer.pause)
    return answer.text


def _native(tool: BoundTool) -> BaseTool:
    native = _Tool(name=tool.info.name, description=tool.description, args_schema=tool.schema)
    native._bound = tool
    return native


_adapter = Adapter(_native)
tools, tools_sync = _adapter.tools, _adapter.tools_sync
