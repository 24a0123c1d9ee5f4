"""The worker's tools for a model, under an intent that the host chose. Frameworks and MCP share this."""

import uuid
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

from counterfoil.client import paging
from counterfoil.client.client import Client
from counterfoil.client.sender import duration, plain
from counterfoil.client.transaction import Transaction
from counterfoil.core.scopes import HASH_CHARS
from counterfoil.model import limits
from counterfoil.model.errors import Refused, Unavailable
from counterfoil.model.plan import checked_name, parse, substitute
from counterfoil.model.reports import Envelope, Receipt, ToolInfo
from counterfoil.model.values import Duration, Message, canonical, digest

T = TypeVar("T")

# The rest of an intent's length is for the tool's name and a hash.
SCOPE_CHARS = 140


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
        args = plain(args, "args object", limits.ARGS_BYTES)
        if self.tx:
            pinned = None if is_fresh(tool) else call_id
            return await self.tx.call(tool.name, args, wait=self.wait, stop_at_gate=True, call_id=pinned)

        intents = await self._intents_of(tool, args, call_id)

        async def start(intent: str) -> Receipt:
            intent = await self._current(intent, intents[1], [tool.name], call_id)
            return await self.client.call(tool.name, args, intent=intent, wait=self.wait, stop_at_gate=True)

        return await _named(intents, start)

    async def intents_for(self, tool: ToolInfo, args: Message, call_id: str | None) -> list[str]:
        """Where this call is, if it has been made."""
        if self.tx:
            return [self.tx.intent]
        intents = await self._intents_of(tool, plain(args, "args object", limits.ARGS_BYTES), call_id)
        return [await self._current(each, intents[1], [tool.name], call_id) for each in intents]

    async def page(self, tool: ToolInfo, cursor: object) -> str:
        """More of a result that one of these calls has had."""

        def is_ours(intent: str) -> bool:
            return intent == self.scope or intent.startswith(f"{self.scope}/")

        return await paging.page(self.client, cursor, tool.name, is_ours)

    async def submit(self, written: Message) -> Transaction:
        """A plan is a transaction of its own. Its steps name it: an intent that it brings is dropped."""
        plan = parse(written, limits.STEPS).model_copy(update={"intent": None})
        preview = await self.client._preview("check", plan, self.scope, False)
        places = {each.step: place for place, each in enumerate(preview.envelopes)}

        def by_place(source: object) -> object:
            step, _, path = str(source).partition(".")
            return [places.get(step, step), path]

        # A step's name is only wording, in a `$from` too.
        key = [
            [each.tool, substitute(self._material(each.tool, each.args), by_place)]
            for each in preview.envelopes
        ]
        intents = self._intents("plan", key, [step.model_dump() for step in plan.steps])

        async def start(intent: str) -> Transaction:
            used = [each.tool for each in preview.envelopes]
            return await self.client.submit(plan, intent=await self._current(intent, intents[1], used))

        return await _named(intents, start)

    async def envelope(self, tool: ToolInfo, args: Message) -> Envelope:
        # Not `check`, which would raise at the identity or the locks that this call's own first try holds.
        plan = {"steps": [{"id": "call", "tool": tool.name, "args": args}]}
        return (await self.client._preview("check", plan, self.scope, False)).envelopes[0]

    async def _intents_of(self, tool: ToolInfo, args: Message, call_id: str | None) -> tuple[str, str]:
        wording = self._material(tool.name, args)
        key: object
        if tool.effect == "read_only":
            key = uuid.uuid4().hex if is_fresh(tool) else [call_id or self._period, wording]
        elif isinstance(tool.identity, list):
            # The ledger knows this intention by its business key, whatever the intent.
            key = [self._period, [args.get(name) for name in tool.identity]]
        else:
            key = self._material(tool.name, (await self.envelope(tool, args)).args)
        return self._intents(tool.name, key, wording)

    def _intents(self, label: str, key: object, wording: object) -> tuple[str, str]:
        """The intent of an intention in any words, and that of these words alone."""

        def intent(*parts: object) -> str:
            return f"{self.scope}/{label[:32]}/{digest(label, canonical(parts), length=HASH_CHARS)}"

        return intent(key), intent(key, wording)

    async def _current(self, intent: str, own: str, tools: Iterable[str], call_id: str | None = None) -> str:
        """Once `identity_for` has passed, the same call is a new intention, and so has a new intent."""
        if all(self.tools[name].identity_for is None for name in tools if name in self.tools):
            return intent
        asking = self.client._line.ask(
            "current_intent", intent=intent, own=own, call_id=call_id and digest(call_id)
        )
        return str((await asking)["intent"])

    def _material(self, tool: str, args: Message) -> Message:
        cosmetic = self.tools[tool].cosmetic if tool in self.tools else ()
        return {name: value for name, value in args.items() if name not in cosmetic}


async def _named(intents: tuple[str, str], start: Callable[[str], Awaitable[T]]) -> T:
    """The same intention in other words gets the same intent, and so joins the first."""
    shared, own = intents
    try:
        return await start(shared)
    except Refused as refused:
        if (refused.code, refused.field) != ("conflict", "intent"):
            raise
    # It differs from the first. The ledger says whether that is a conflict, or a correction of a failure.
    return await start(own)


def is_fresh(tool: ToolInfo) -> bool:
    """Whether each call runs anew, even one that the framework runs again."""
    return tool.effect == "read_only" and not tool.gate


def checked_scope(scope: object) -> str:
    name = checked_name("intent", scope)
    if len(name) > SCOPE_CHARS or len(name.encode()) > 2 * SCOPE_CHARS:
        raise Refused("limit", "The intent or scope is too long.", f"Use at most {SCOPE_CHARS} characters.")
    return name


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
