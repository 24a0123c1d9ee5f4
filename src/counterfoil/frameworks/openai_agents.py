"""The OpenAI Agents SDK: `Agent(name, tools=await tools(tx))`. A gate is one of the run's `interruptions`."""

import json
import weakref
from collections.abc import Iterator, Mapping
from typing import Any

from counterfoil._extras import extra
from counterfoil.frameworks._answers import Answer, pause_at
from counterfoil.frameworks._decisions import Decision
from counterfoil.frameworks._earlier_calls import CallVersion, Made, outcome
from counterfoil.frameworks._shared import UNIQUE_ID_CHARS, Adapter, BoundTool, call_id
from counterfoil.model.errors import Refused
from counterfoil.model.values import Message

with extra("openai-agents"):
    from agents import (
        AgentBase,
        FunctionTool,
        ItemHelpers,
        RunContextWrapper,
        RunState,
        Tool,
        ToolApprovalItem,
    )
    from agents.tool_context import ToolContext

__all__ = ["approve", "pause_of", "reject", "tools", "tools_sync"]

_NO_MESSAGE = "Tool execution was not approved."


class _Tool(FunctionTool):
    bound: BoundTool


async def pause_of(state: RunState[Any], item: ToolApprovalItem) -> Message | None:
    """What an interruption waits for, with the fields of the other frameworks. None if it is at no gate."""
    found = await _made(state, item)
    return found and await pause_at(found[0].box.client, found[1].receipt)


async def approve(
    state: RunState[Any],
    item: ToolApprovalItem,
    *,
    by: str,
    gate: str,
    args: Mapping[str, Any] | None = None,
    note: str = "",
) -> None:
    """`state.approve`, for a person who was shown `gate`. `args` has any arguments that they changed.

    If the gate needs more people, the run will pause again. So it will if this raises `Refused`.
    """
    tool, made = await _made_or_refuse(state, item)
    edit = None if args is None else CallVersion(tool.info.name, {**args})
    if made.receipt.gate or edit:
        await tool.decider.approve(made.receipt, Decision(True, by, gate, note, edit, is_partial=True))
    if not (await outcome(tool.box, made.receipt)).gate:
        state.approve(item)


async def reject(state: RunState[Any], item: ToolApprovalItem, *, by: str, gate: str, note: str = "") -> None:
    """`state.reject`, for a person who was shown `gate`. If this raises `Refused`, the run pauses again."""
    tool, made = await _made_or_refuse(state, item)
    decision = Decision(False, by, gate, note)
    if made.receipt.gate:
        await tool.decider.send_back(made.receipt, decision)
    else:
        # Here, since on resuming the SDK no longer says who rejected it.
        await tool.decider.withdraw(made.receipt, decision)
    state.reject(item, rejection_message=note or None)


async def _made(state: RunState[Any], item: ToolApprovalItem) -> tuple[BoundTool, Made] | None:
    ours = (each.bound for each in item.agent.tools if isinstance(each, _Tool) and each.name == item.name)
    if (tool := next(ours, None)) is None:
        return None
    history = ItemHelpers.input_to_new_input_list(state._original_input)
    made = await tool.made(_parsed(item.arguments), _call_id(history, item.call_id or ""))
    return made and (tool, made)


async def _made_or_refuse(state: RunState[Any], item: ToolApprovalItem) -> tuple[BoundTool, Made]:
    if found := await _made(state, item):
        return found
    message = f"This call of {item.name} hasn't been made through Counterfoil, so it has no gate."
    raise Refused("not_found", message, "Use `state.approve` or `state.reject`.")


def _parsed(written: str | None) -> object:
    try:
        return json.loads(written or "{}")
    except (ValueError, RecursionError):
        return None


def _decisions(context: RunContextWrapper[Any], tool: str) -> Iterator[Any]:
    """The SDK's records of what the host decided of this tool's calls."""
    return (each for key, each in context._approvals.items() if getattr(key, "tool_key", key) == tool)


def _call_id(history: list[Any], given: str) -> str:
    """The SDK refuses an id that is empty, or used twice in a run. An earlier run may have used it too."""
    earlier = sum(
        item.get("type") == "function_call_output" and item.get("call_id") == given for item in history
    )
    return call_id(given, earlier, reused=True) if earlier else given


def _native(tool: BoundTool) -> Tool:
    # Runs can share a tool and an id. A run's `usage` is the one object that both functions below are given.
    answered: dict[tuple[int, str], tuple[object, Answer]] = {}

    # The SDK can pause only before a tool runs, and only the call can tell whether it meets a gate.
    async def needs_approval(context: RunContextWrapper[Any], args: dict[str, Any], given: str) -> bool:
        if native.tool_input_guardrails:
            # They run after this, and must be able to stop the call.
            return False
        answer = await tool.call(args, _call_id(context.turn_input, given))
        if not answer.pause:
            key = id(context.usage), given
            answered[key] = args, answer
            # The run may be cancelled before it takes the answer.
            weakref.finalize(context.usage, answered.pop, key, None)
        return bool(answer.pause)

    # The SDK runs nothing of a rejected tool, and this is all that it asks on resuming. Only `invoke` is
    # given the arguments, so a rejection is changed to an approval that keeps its message, and it gets that.
    def take_over_rejections(context: RunContextWrapper[Any], agent: AgentBase[Any]) -> bool:
        # A call that the host's own `needs_approval` held back was never made, and has nothing to withdraw.
        if any(getattr(each, "needs_approval", None) is needs_approval for each in agent.tools):
            for record in _decisions(context, native.name):
                for given in [*record.rejected]:
                    record.rejection_messages.setdefault(given, _NO_MESSAGE)
                    record.rejected.remove(given)
                    record.approved.append(given)
        return True

    async def rejected(args: object, call_id: str, message: str) -> str:
        if (made := await tool.made(args, call_id)) is None:
            return message
        return f"{message}\n{(await tool.decide(made, args, Decision(False), can_pause=False)).text}"

    async def invoke(context: ToolContext[Any], written: str) -> str:
        args, given = _parsed(written), context.tool_call_id
        for record in _decisions(context, native.name):
            if (message := record.rejection_messages.get(given)) is not None:
                return await rejected(args, _call_id(context.turn_input, given), message)
        asked, answer = answered.pop((id(context.usage), given), (None, None))
        if answer is None or asked != args:
            # Only a call that can pause is ever run again. Any other with a counter for an id is a new one.
            is_new = not native.needs_approval and len(given) < UNIQUE_ID_CHARS
            answer = await tool.call(args, None if is_new else _call_id(context.turn_input, given))
        return answer.text

    native = _Tool(
        name=tool.info.name,
        description=tool.description,
        params_json_schema=tool.schema,
        on_invoke_tool=invoke,
        # Strict schemas have no optional arguments. The worker validates either way.
        strict_json_schema=False,
        needs_approval=needs_approval if tool.may_pause else False,
        is_enabled=take_over_rejections if tool.may_pause else True,
    )
    native.bound = tool
    return native


_adapter = Adapter(_native)
tools, tools_sync = _adapter.tools, _adapter.tools_sync
