"""Pydantic AI: `Agent(model, tools=await tools(tx))`. A gate ends the run with `DeferredToolRequests`."""

import weakref
from itertools import takewhile
from typing import Any

from temporalio.workflow import in_workflow

from counterfoil._extras import extra
from counterfoil.frameworks._answers import REJECTED, Answer
from counterfoil.frameworks._decisions import Decision, may_be_an_edit
from counterfoil.frameworks._earlier_calls import CallVersion, Past
from counterfoil.frameworks._shared import Adapter, BoundTool, call_id
from counterfoil.model.errors import Refused
from counterfoil.model.values import Message, to_json

with extra("pydantic-ai"):
    from pydantic_ai import (
        ApprovalRequired,
        ModelMessage,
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

# By the `id` of a response: which of its calls the host approved. Each resume has a copy of its own.
_approved: dict[int, set[str]] = {}


class _Call:
    """One call, as the history shows it."""

    def __init__(self, context: RunContext[Any], tool: str, given: str | None, *, resumed: bool) -> None:
        try:
            self._messages = context.messages
        except UserError:
            # Under durable execution, a tool isn't given the history.
            self._messages = []
        responses = [each for each in self._messages if isinstance(each, ModelResponse)]
        found = [(each, part) for each in responses for part in each.tool_calls if part.tool_call_id == given]
        self._given, self._tool = given or "", tool
        # A call from code that the model wrote, or from a sub-agent, is in no response.
        self._response: ModelResponse | None
        self._response, part = found[-1] if found and found[-1][0] is responses[-1] else (None, None)
        self.written = part.args_as_dict() if part else None
        self.note: Message = self._notes.get(self._given, {})

        self.id: str | None = given
        if self.note:
            self.id = self.note["id"]
        # Release 0.1 paused with no note, and had made the call under the model's own id.
        elif self._response and not (resumed and len(found) == 1):
            self.id = call_id(given, self._response.timestamp.isoformat(), reused=len(found) > 1)

    @property
    def versions(self) -> list[CallVersion]:
        written = [] if self.written is None else [self.written]
        return [CallVersion(self._tool, args) for args in [*written, *self.note.get("edits", ())]]

    def meant(self, args: Message) -> Message:
        """A resume with no `override_args` has the model's arguments, though an edit was made instead."""
        return self.versions[-1].args if args == self.written else args

    def past(self, args: Message | None) -> Past:
        written_at = self._response.timestamp if self._response and not self.note else None
        return Past([each for each in self.versions if each.args != args], written_at)

    def note_approval(self) -> None:
        if self._response:
            if (key := id(self._response)) not in _approved:
                weakref.finalize(self._response, _approved.pop, key, None)
            _approved.setdefault(key, set()).add(self._given)

    @property
    def is_beside_a_denial(self) -> bool:
        """Whether this resume answers another paused call of the same turn, and not with an approval.

        The approved calls start together. Any that runs later is taken for denied, which costs only a pause.
        """
        answered = {each.tool_call_id for each in _returns(self._messages)}
        approved = _approved.get(id(self._response), set())
        return self._given in approved and bool(self._notes.keys() - answered - approved)

    def note_pause(self, args: Message, answer: Answer) -> None:
        """The history keeps only the model's arguments, so an edit that met a gate is kept here."""
        if self._response and answer.pause:
            edits = [*self.note.get("edits", ())]
            edits += [to_json(args)] * (
                answer.as_given and CallVersion(self._tool, args) not in self.versions
            )
            notes = self._notes | {self._given: {"id": self.id, "edits": edits, "gate": answer.pause["gate"]}}
            self._response.metadata = (self._response.metadata or {}) | {NOTES: notes}

    @property
    def _notes(self) -> Message:
        return dict(((self._response and self._response.metadata) or {}).get(NOTES, {}))


def _returns(messages: list[ModelMessage]) -> list[ToolReturnPart]:
    """The answers to the calls of the last response. Each resume adds a message of them."""
    requests = takewhile(lambda each: not isinstance(each, ModelResponse), reversed(messages))
    return [part for each in requests for part in each.parts if isinstance(part, ToolReturnPart)]


async def _resume(tool: BoundTool, context: RunContext[Any], asked: _Call, resumed: Message) -> Answer:
    """An approval that names nobody passes no gate. It only says that `override_args` may have been used."""
    given = context.tool_call_metadata if isinstance(context.tool_call_metadata, dict) else {}
    by, gate = given.get("by") or vars(context).get("_answered_by"), given.get("gate")
    args = asked.meant(resumed)
    # With neither a note nor a gate, this is the host's own review of a call that is yet to be made.
    if not (by and (gate or asked.note)):
        return await tool.call(args, asked.id, asked.past(args))
    if (made := await tool.made(args, asked.id, asked.past(args))) is None:
        message = f"{context.tool_name} has made no such call, so nothing was decided or sent."
        raise Refused("not_found", message, "Resume with the history and the intent of the run that paused.")
    decision = Decision(True, by, gate, str(given.get("note") or ""))
    # A tool can't tell an approval with no `override_args` from one that has the model's own arguments.
    override = given.get("override")
    if override is True or asked.written not in (None, resumed):
        decision = decision._replace(edit=CallVersion(tool.info.name, resumed))
    elif override is not False and (made.receipt.amended_by or len(asked.versions) != 1):
        remedy = 'Say in its `metadata` whether it has `override_args`: "override": True or False.'
        decision = decision._replace(unclear=may_be_an_edit(remedy))
    return await tool.decide(made, args, decision)


def _native(tool: BoundTool) -> Tool[Any]:
    name = tool.info.name

    async def call(context: RunContext[Any], /, **args: Any) -> str:
        asked = _Call(context, name, context.tool_call_id, resumed=context.tool_call_approved)
        if context.tool_call_approved and tool.may_pause:
            asked.note_approval()
            answer = await _resume(tool, context, asked, args)
            args = asked.meant(args)
        else:
            past = asked.past(args) if context.tool_call_approved else Past()
            answer = await tool.call(args, asked.id, past)
        # A denial is acted on only as the model's next request is prepared, and a pause would put that off.
        if answer.pause and not asked.is_beside_a_denial:
            asked.note_pause(args, answer)
            raise ApprovalRequired(metadata=answer.pause)
        return answer.text

    # A denied tool isn't run, so the only time to act on the denial is as the next request is prepared.
    async def act_on_denials(context: RunContext[Any], definition: ToolDefinition) -> ToolDefinition:
        # Under Temporal's durable execution this is workflow code, which can't make a request.
        for part in () if in_workflow() else _returns(context.messages):
            if (part.tool_name, part.outcome) == (name, "denied") and f"\n{REJECTED}" not in str(
                part.content
            ):
                await reject(part, _Call(context, name, part.tool_call_id, resumed=True))
        return definition

    async def reject(part: ToolReturnPart, asked: _Call) -> None:
        if made := await tool.made(None, asked.id, asked.past(None)):
            by = getattr(part, "answered_by", None)
            decision = Decision(False, by, asked.note.get("gate"), str(part.content))
            answer = await tool.decide(made, None, decision, can_pause=False)
            part.content = f"{part.content}\n{answer.text}"

    native = Tool.from_schema(call, name, tool.description, tool.schema, takes_ctx=True)
    native.prepare = act_on_denials if tool.may_pause else None
    return native


_adapter = Adapter(_native)
tools, tools_sync = _adapter.tools, _adapter.tools_sync
