"""Pydantic AI: `Agent(model, tools=await tools(tx))`. A gate ends the run with `DeferredToolRequests`."""

from typing import Any

from counterfoil._extras import extra
from counterfoil.frameworks._shared import Adapter, BoundTool, CallVersion, call_id
from counterfoil.model.errors import Refused, Unavailable
from counterfoil.model.values import Message, to_json

with extra("pydantic-ai"):
    from pydantic_ai import (
        ApprovalRequired,
        ModelResponse,
        RunContext,
        Tool,
        ToolDefinition,
        ToolReturnPart,
        UserError,
    )

__all__ = ["tools", "tools_sync"]

# The key, in a response's `metadata`, of what is noted about its calls that paused. The host saves it with
# the history, and the model never sees it.
NOTES = "counterfoil"
_DENIAL = "This denial withdrew nothing: the call had been made, and only a denial in Counterfoil stops it."


class _Call:
    """One call, as the history shows it."""

    def __init__(self, context: RunContext[Any], tool: str, given: str | None) -> None:
        try:
            responses = [each for each in context.messages if isinstance(each, ModelResponse)]
        except UserError:
            # Under durable execution, a tool isn't given the history.
            responses = []
        found = [(each, part) for each in responses for part in each.tool_calls if part.tool_call_id == given]
        self._given, self._tool = given or "", tool
        # A call from code that the model wrote, or from a sub-agent, is in no response.
        self._response: ModelResponse | None
        self._response, part = found[-1] if found and found[-1][0] is responses[-1] else (None, None)
        self._written = part.args_as_dict() if part else None
        self.note: Message = self._notes.get(self._given, {})

        self.id: str | None = given
        if self.note:
            self.id = self.note["id"]
        # Release 0.1 paused with no note, and had made the call under the model's own id.
        elif self._response and not (context.tool_call_approved and len(found) == 1):
            self.id = call_id(given, self._response.timestamp.isoformat(), reused=len(found) > 1)

    @property
    def versions(self) -> list[CallVersion]:
        written = [] if self._written is None else [self._written]
        return [CallVersion(self._tool, args) for args in [*written, *self.note.get("edits", ())]]

    def note_pause(self, args: Message) -> None:
        """The history keeps only the model's arguments, so an edit that met a gate is kept here."""
        if self._response:
            edits = [*self.note.get("edits", ())]
            edits += [to_json(args)] * (CallVersion(self._tool, args) not in self.versions)
            notes = self._notes | {self._given: {"id": self.id, "edits": edits}}
            self._response.metadata = (self._response.metadata or {}) | {NOTES: notes}

    @property
    def _notes(self) -> Message:
        return dict(((self._response and self._response.metadata) or {}).get(NOTES, {}))


def _native(tool: BoundTool) -> Tool[Any]:
    name = tool.info.name

    async def call(context: RunContext[Any], /, **args: Any) -> str:
        asked = _Call(context, name, context.tool_call_id)
        # The framework's approval passes no gate. It only says that `override_args` may have been used.
        others = [each for each in asked.versions if each.args != args] if context.tool_call_approved else []
        answer = await tool.call(args, asked.id, others)
        if answer.pause:
            asked.note_pause(args)
            raise ApprovalRequired(metadata=answer.pause)
        return answer.text

    # A denied tool isn't run, so the only time to correct the denial is as the next request is prepared.
    async def correct_denials(context: RunContext[Any], definition: ToolDefinition) -> ToolDefinition:
        for part in context.messages[-1].parts if context.messages else ():
            if isinstance(part, ToolReturnPart) and (part.tool_name, part.outcome) == (name, "denied"):
                asked = _Call(context, name, part.tool_call_id)
                if asked.note and _DENIAL not in str(part.content):
                    part.content = f"{part.content}\n{_DENIAL}\n{await outcome(asked)}"
        return definition

    async def outcome(asked: _Call) -> str:
        try:
            first = await tool.earlier_receipt(asked.versions, asked.id)
        except (Refused, Unavailable):
            first = None
        return str(first or "Make the same call again for its receipt.")

    native = Tool.from_schema(call, name, tool.description, tool.schema, takes_ctx=True)
    native.prepare = correct_denials if tool.may_pause else None
    return native


_adapter = Adapter(_native)
tools, tools_sync = _adapter.tools, _adapter.tools_sync
