"""The worker's tools for a model, under an intent that the host chose. Frameworks and MCP share this."""

import uuid
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import TypeVar

from counterfoil.client import paging
from counterfoil.client.client import Client
from counterfoil.client.sender import duration, plain
from counterfoil.client.transaction import Answered, Transaction
from counterfoil.core import scopes
from counterfoil.core.scopes import checked_scope, is_fresh
from counterfoil.model import limits
from counterfoil.model.errors import Refused, Unavailable
from counterfoil.model.plan import parse
from counterfoil.model.protocol import verbs
from counterfoil.model.reports import Envelope, Receipt, ToolInfo
from counterfoil.model.values import Duration, Message, digest

T = TypeVar("T")

UNDO = "undo_step"
UNDO_DESCRIPTION = (
    "Take back one of your earlier calls in the open transaction, as when the customer changes their mind. "
    "A call that has happened is reversed, and one that is still waiting is withdrawn. Your other calls "
    "stand, and you can go on. It answers with that call's receipt: it is taken back only once that says "
    "UNDONE or NOT DONE. Some calls can't be undone, and then it says why. To repeat it is safe."
)
UNDO_SCHEMA: Message = {
    "type": "object",
    "properties": {
        "step": {
            "type": "string",
            "description": 'As its receipt names it. For "refund (step refund-2): DONE", give "refund-2".',
        }
    },
    "required": ["step"],
    "additionalProperties": False,
}


class Toolbox:
    """Each call is a step of `tx`; or, with none, a transaction of its own, named under `scope`."""

    def __init__(
        self,
        client: Client,
        tools: Iterable[ToolInfo],
        scope: str,
        tx: Transaction | None,
        wait: Duration,
        period: str = "",
    ) -> None:
        """`period` divides a scope that never ends, so that a call that failed can be tried another day."""
        self.client = client
        self.tools = {each.name: each for each in tools}
        self.scope = scope if tx else checked_scope(scope)
        self.tx = tx
        self.wait = duration("wait", wait)
        self._period = period

    async def call(self, tool: ToolInfo, args: Message, call_id: str | None = None) -> Receipt:
        """`call_id` is the framework's, which is the same when it runs the call again after a pause."""
        return (await self._call(tool, args, call_id, None)).receipt

    async def call_with_envelope(self, tool: ToolInfo, args: Message) -> Answered:
        answered = await self._call(tool, args, None, True)
        # The call has been made, so nothing may now keep its receipt from the caller.
        with suppress(Refused, Unavailable):
            return Answered(answered.receipt, answered.envelope or await self.envelope(tool, args))
        return answered

    async def undo(self, args: Message) -> Receipt:
        """A call of the tool `undo_step`."""
        if self.tx is None:
            message = "No transaction is open: each call here ends by itself."
            raise Refused("prohibited", message, "Only a person can undo it. Tell one what to undo, and why.")
        if args.keys() != {"step"} or not isinstance(step := args["step"], str) or not step.strip():
            remedy = 'Name one step as its receipt does, as in {"step": "refund-2"}.'
            raise Refused("invalid_args", f"{UNDO} takes only 'step', as text.", remedy, field="step")
        return await self.tx.undo(step.strip(), wait=self.wait)

    def has(self, intent: str) -> bool:
        return intent == self.scope or intent.startswith(f"{self.scope}/")

    async def intents_for(self, tool: ToolInfo, args: Message, call_id: str | None) -> list[str]:
        """Where this call is, if it has been made."""
        if self.tx:
            return [self.tx.intent]
        intents = await self._intents_of(tool, plain(args, "args object", limits.ARGS_BYTES), call_id)
        return [await self._current(each, intents.own, [tool.name], call_id) for each in intents]

    async def page(self, tool: ToolInfo, cursor: object) -> str:
        """More of a result that one of these calls has had."""
        return await paging.page(self.client, cursor, tool.name, self.has)

    async def submit(self, written: Message) -> Transaction:
        """A plan is a transaction of its own. Its steps name it: an intent that it brings is dropped."""
        plan = parse(written, limits.STEPS).model_copy(update={"intent": None})
        preview = await self.client._preview(plan, self.scope)
        intents = scopes.of_plan(self.scope, plan, preview.envelopes, self.tools)

        async def start(intent: str) -> Transaction:
            used = [each.tool for each in preview.envelopes]
            return await self.client.submit(plan, intent=await self._current(intent, intents.own, used))

        return await _named(intents, start)

    async def envelope(self, tool: ToolInfo, args: Message) -> Envelope:
        # Not `check`, which would raise at the identity or the locks that this call's own first try holds.
        plan = {"steps": [{"id": "call", "tool": tool.name, "args": args}]}
        return (await self.client._preview(plan, self.scope)).envelopes[0]

    async def _call(
        self, tool: ToolInfo, args: Message, call_id: str | None, envelope: bool | None
    ) -> Answered:
        args = plain(args, "args object", limits.ARGS_BYTES)
        if self.tx:
            pinned = None if is_fresh(tool) else call_id
            request = verbs.AddCall(
                intent=self.tx.intent, tool=tool.name, args=args, call_id=pinned, envelope=envelope
            )
            return await self.tx._call(request, self.wait, stop_at_gate=True)
        intents = await self._intents_of(tool, args, call_id)

        async def start(intent: str) -> Answered:
            intent = await self._current(intent, intents.own, [tool.name], call_id)
            return await self.client._call(tool.name, args, intent, self.wait, True, envelope=envelope)

        return await _named(intents, start)

    async def _intents_of(self, tool: ToolInfo, args: Message, call_id: str | None) -> scopes.Intents:
        normalized = (await self.envelope(tool, args)).args if scopes.needs_normalizing(tool) else args
        run = uuid.uuid4().hex if is_fresh(tool) else call_id
        return scopes.of_call(self.scope, self._period, tool, args, normalized, run)

    async def _current(self, intent: str, own: str, tools: Iterable[str], call_id: str | None = None) -> str:
        """Once `identity_for` has passed, or it was sent back, the same call has a new intent."""
        used = [self.tools[name] for name in tools if name in self.tools]
        if all(each.identity_for is None and not each.gate for each in used):
            return intent
        request = verbs.CurrentIntent(intent=intent, own=own, call_id=call_id and digest(call_id))
        return (await self.client._sender.ask(request)).intent


async def _named(intents: scopes.Intents, start: Callable[[str], Awaitable[T]]) -> T:
    """The same intention in other words gets the same intent, and so joins the first."""
    try:
        return await start(intents.shared)
    except Refused as refused:
        if (refused.code, refused.field) != ("conflict", "intent"):
            raise
    # It differs from the first. The ledger says whether that is a conflict, or a correction of a failure.
    return await start(intents.own)


def description(tool: ToolInfo) -> str:
    if tool.effect == "read_only":
        return tool.description or tool.name
    said = [tool.description, "It answers with a receipt: do only what that permits."]
    said += ["It can't be undone."] * (tool.effect == "irreversible")
    said += ["It may wait for a person's approval."] * bool(tool.gate)
    return " ".join(filter(None, said))


def explained(error: Refused | Unavailable) -> str:
    """For a model, which takes an exception for a reason to try again in other words."""
    if isinstance(error, Refused):
        return f"REFUSED ({error.code}). This request changed nothing. {error.message} {error.remedy}"
    doubt = "" if error.queued or error.not_taken else " The request may or may not have been taken."
    return (
        f"NO ANSWER.{doubt} {error} "
        "Ask again later with exactly the same arguments, which is safe. Don't try another way."
    )
