"""The outside world. It keeps its own records, and misbehaves as far as each contract allows."""

import asyncio
import math
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Literal

import counterfoil as cf
from counterfoil.authoring.catalog import Handler
from simulation.tools import PAUSE_ALLOWANCE, TIMEOUT
from simulation.world import World

FAULTS = {
    "decline": 0.12,
    "rate_limit": 0.08,
    "lose_request": 0.10,
    "lose_response": 0.14,
    "land_late": 0.12,
    "ignore_cancel": 0.05,
    "partial": 0.04,
}
# Tools whose provider sends webhooks.
TALKATIVE = ("charge", "post", "transfer", "reserve", "refund")

# The handler that is being called, and whether its worker has kept running since.
CALLER: ContextVar[tuple[Handler, Callable[[], bool]]] = ContextVar("caller")


@dataclass(eq=False)
class Effect:
    id: str
    handler: Handler
    op: cf.Operation
    at: float
    visible_at: float
    state: Literal["pending", "refused", "live", "undone", "reversed"] = "live"
    partial: bool = False
    wrong: bool = False
    captured: bool = False

    @property
    def happened(self) -> bool:
        return self.state not in ("pending", "refused")


def business(tool: str, tenant: str | None, intent: str, item: str, cents: int) -> tuple[object, ...]:
    """What makes two effects the same intention, worked out apart from the library."""
    return (tenant, tool, item.lower(), *((intent, cents) if tool == "credit" else ()))


def business_of(handler: Handler, op: cf.Operation) -> tuple[object, ...]:
    return business(handler.key.partition(".")[0], op.tenant, op.intent, op.args.item, op.args.cents)


class Providers:
    def __init__(self, world: World) -> None:
        self.world = world
        self.faults = world.some(FAULTS)
        self.flakiness = world.dice.choice((0, 0, 0.1, 0.6))
        self.talks = world.dice.choice((0, 0.3, 0.9))
        self.lies = world.chance(0.15)
        self.effects: list[Effect] = []
        self.flying: list[str] = []
        """The key of each request that has left, and will land."""
        self.lied_about: set[tuple[object, ...]] = set()
        """Intentions for which a contract was broken, so that only noticing is promised."""
        self.on_request: Callable[[Handler, cf.Operation], None]
        self.on_effect: Callable[[Effect], None]
        self.webhook: Callable[[cf.Operation, str, str | None], None]

    def under(self, key: str | None) -> list[Effect]:
        return [each for each in self.effects if each.op.key == key]

    def target(self, op: cf.Operation) -> Effect | None:
        """The effect that a compensation or a confirm is about."""
        about = op.undoes or op.confirms
        assert about
        about = about.confirms or about
        found = [each for each in self.under(about.key) if each.happened]
        named = [each for each in found if each.id == about.reference]
        return next(iter(named or found), None)

    async def send(self, op: cf.Operation) -> dict[str, str]:
        world, (handler, undisturbed) = self.world, CALLER.get()
        contract, fault = handler.contract, world.draw(self.faults)
        if fault == "partial" and "." in handler.key:
            fault = None
        self.on_request(handler, op)
        world.say("provider", f"{contract.name} {op.key[-4:]} #{op.attempt}: {fault or 'ok'}", fault)
        if fault == "rate_limit":
            raise cf.NotExecuted("rate limited", world.dice.choice((None, 3)))
        if fault == "decline":
            self._tell(handler, op, "rejected", None)
            if world.chance(0.8):
                raise cf.Rejected("declined")
        if contract.effect == "read_only" and not fault:
            return {"id": "read"}
        if fault in ("decline", "lose_request") or contract.effect == "read_only":
            return await self._silence()

        # The latest that the contract lets this request show, counted from when the worker stops waiting.
        latest = op.deadline.timestamp() + (contract.lag or 0) + PAUSE_ALLOWANCE - 0.01
        if fault == "ignore_cancel":
            # Like a thread: it can't be stopped, and sends long after its deadline.
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(2 * TIMEOUT)
            await asyncio.sleep(world.pause(1, 8, 30) if undisturbed() else 0)
            # A resend waits for this call, unless it left before anyone knew that this one would stall.
            window, known_at = contract.dedupes_for or math.inf, op.deadline.timestamp() + 0.5
            overtaken = any(each.op.deadline.timestamp() - TIMEOUT < known_at for each in self.under(op.key))
            forgotten = any(world.now() > each.at + window for each in self.under(op.key))
            if not undisturbed() or (overtaken and forgotten):
                raise ConnectionError("it never left")
            latest = world.now()
        if fault == "land_late":
            self._land_late(handler, op, latest)
            return await self._silence()
        effect = self._land(handler, op, latest, partial=fault == "partial")
        if self.lies and handler.key == "charge" and world.chance(0.3):
            self._double(handler, op, effect)
        if fault == "lose_response":
            return await self._silence()
        await asyncio.sleep(world.pause(0, 0.05, 0.5))
        return self._answer(effect)

    async def find(self, op: cf.Operation) -> list[dict[str, str]]:
        found = [each for each in self.under(op.key) if each.visible_at <= self.world.now()]
        await self.flaky("lookup")
        await asyncio.sleep(self.world.pause(0, 0.3, 0.95))
        done = [each for each in found if each.happened]
        # A request that was refused must not hide another that is pending, or took effect.
        found = [each for each in found if each.state == "pending"] or done or found
        return [{"id": each.id} for each in done] if len(done) > 1 else [*map(self._answer, found)]

    async def precondition(self, op: cf.Operation) -> None:
        await self.flaky("precondition")
        if self.world.chance(0.08):
            self.world.say("provider", "the precondition fails", "precondition fails")
            raise cf.Rejected("not now")

    async def postcondition(self, op: cf.Operation) -> None:
        await self.flaky("postcondition")
        await self.flaky("postcondition")
        if any(each.wrong for each in self.under(op.key)):
            self.world.say("provider", "the postcondition fails", "postcondition fails")
            raise cf.Rejected("wrong data")

    async def flaky(self, hook: str) -> None:
        if self.world.chance(self.flakiness):
            self.world.say("provider", f"{hook} is down", f"{hook} down")
            raise ConnectionError("down")

    async def _silence(self) -> Any:
        await asyncio.sleep(self.world.pause(0.1, 4 * TIMEOUT))
        raise ConnectionError("no answer")

    def _answer(self, effect: Effect) -> dict[str, str]:
        if effect.state == "pending":
            raise cf.Pending(effect.id, expect_within=30)
        if effect.state == "refused":
            raise cf.Rejected("refused in the end")
        if effect.partial:
            raise cf.PartlyExecuted("half of it", {"id": effect.id})
        return {"id": effect.id}

    def _land_late(self, handler: Handler, op: cf.Operation, latest: float) -> None:
        world, contract = self.world, handler.contract
        if self.lies and contract.has_lookup and contract.dedupes_for is None:
            latest += 5 + world.pause(20)
            self.lied_about.add(business_of(handler, op))
            world.say("provider", "it will land later than the contract allows", "contract broken")

        def land() -> None:
            self.flying.remove(op.key)
            self._land(handler, op, latest)

        self.flying.append(op.key)
        world.loop.call_later((latest - world.now()) * world.dice.choice((world.dice.random(), 0.99)), land)

    def _double(self, handler: Handler, op: cf.Operation, first: Effect) -> None:
        """The provider's own fault, which only its webhooks give away. They show the first effect too."""
        self.lied_about.add(business_of(handler, op))
        self.world.say("provider", "it will happen twice more", "doubled by the provider")

        def again() -> None:
            self.webhook(op, "doubled", self._land(handler, op, self.world.now()).id)

        if first.happened and not first.partial:
            self.world.loop.call_later(5, self.webhook, op, "doubled", first.id)
        for _ in range(2):
            self.world.loop.call_later(5 + self.world.pause(10), again)

    def _land(self, handler: Handler, op: cf.Operation, latest: float, *, partial: bool = False) -> Effect:
        world, contract, now = self.world, handler.contract, self.world.now()
        earlier = self.under(op.key)
        if earlier and contract.dedupes_for and now <= earlier[0].at + contract.dedupes_for:
            world.say("provider", f"{earlier[0].id} answers a repeat of its key", "repeat under a key")
            return earlier[0]
        visible_at = now + world.pause(0, 1) * max(latest - now, 0)
        effect = Effect(f"{contract.name}_{len(self.effects)}", handler, op, now, visible_at, partial=partial)
        effect.wrong = contract.postcondition and world.chance(0.15)
        self.effects.append(effect)
        if handler.key == "transfer" and world.chance(0.4):
            effect.state = "pending"
            world.say("provider", f"{effect.id} is pending", "pending")
            long = 3 * 86400 if world.chance(0.05) else 60
            world.loop.call_later(world.pause(2, long), self._decide, effect)
        else:
            self._take_effect(effect)
        return effect

    def _decide(self, effect: Effect) -> None:
        if self.world.chance(0.7):
            self._take_effect(effect)
        else:
            effect.state = "refused"
            self.world.say("provider", f"{effect.id} is refused", "pending refused")
            self._tell(effect.handler, effect.op, "rejected", effect.id)

    def _take_effect(self, effect: Effect) -> None:
        op, world = effect.op, self.world
        effect.state = "live"
        world.say("provider", f"{effect.id} takes effect, under {op.key[-4:]}")
        self.on_effect(effect)
        if "." in effect.handler.key and (target := self.target(op)):
            if op.confirms:
                target.captured = True
            elif target.state == "live":
                target.state = "undone"
        if not effect.partial:
            self._tell(effect.handler, op, "executed", effect.id)
        if effect.handler.key in ("transfer", "charge") and world.chance(0.06):
            world.loop.call_later(world.pause(1, 100), self._reverse, effect)

    def _reverse(self, effect: Effect) -> None:
        if effect.state == "live":
            effect.state = "reversed"
            self.world.say("provider", f"{effect.id} is reversed", "reversal")
            self.webhook(effect.op, "reversed", effect.id)

    def _tell(self, handler: Handler, op: cf.Operation, outcome: str, reference: str | None) -> None:
        if handler.contract.name in TALKATIVE and self.world.chance(self.talks):
            self.webhook(op, outcome, reference)
