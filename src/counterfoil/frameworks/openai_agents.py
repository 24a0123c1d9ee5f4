"""The OpenAI Agents SDK: `Agent(name, tools=await tools(tx))`. A gate is one of the run's `interruptions`."""

import json
import weakref
from typing import Any

from counterfoil._extras import extra
from counterfoil.frameworks._shared import UNIQUE_ID_CHARS, Adapter, Answer, BoundTool, call_id

with extra("openai-agents"):
    from agents import FunctionTool, RunContextWrapper, Tool
    from agents.tool_context import ToolContext

__all__ = ["tools", "tools_sync"]


def _call_id(context: RunContextWrapper[Any], given: str) -> str:
    """The SDK refuses an id that is empty, or used twice in a run. An earlier run may have used it too."""
    earlier = sum(
        item.get("type") == "function_call_output" and item.get("call_id") == given
        for item in context.turn_input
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
        answer = await tool.call(args, _call_id(context, given))
        if not answer.pause:
            key = id(context.usage), given
            answered[key] = args, answer
            # The run may be cancelled before it takes the answer.
            weakref.finalize(context.usage, answered.pop, key, None)
        return bool(answer.pause)

    async def invoke(context: ToolContext[Any], written: str) -> str:
        try:
            args = json.loads(written or "{}")
        except (ValueError, RecursionError):
            args = None
        given = context.tool_call_id
        asked, answer = answered.pop((id(context.usage), given), (None, None))
        if answer is None or asked != args:
            # Only a call that can pause is ever run again. Any other with a counter for an id is a new one.
            is_new = not native.needs_approval and len(given) < UNIQUE_ID_CHARS
            answer = await tool.call(args, None if is_new else _call_id(context, given))
        return answer.text

    native = FunctionTool(
        name=tool.info.name,
        description=tool.description,
        params_json_schema=tool.schema,
        on_invoke_tool=invoke,
        # Strict schemas have no optional arguments. The worker validates either way.
        strict_json_schema=False,
        needs_approval=needs_approval if tool.may_pause else False,
    )
    return native


_adapter = Adapter(_native)
tools, tools_sync = _adapter.tools, _adapter.tools_sync
