"""Providers that go on talking about an operation once it is erased. All that they say is true."""

import asyncio
from typing import Literal, NamedTuple

import counterfoil as cf
from counterfoil.model.op_record import Op
from counterfoil.model.states import State
from simulation.agents import heard
from simulation.erasing.checks import Checks
from simulation.erasing.customers import ADDRESSES
from simulation.providers import Effect, Providers, business_of

# Only the people and the checks of `once` know what to make of a reversal or a duplicate.
_FICKLE = ("once", "incidents")


class News(NamedTuple):
    key: str | None
    outcome: Literal["executed", "reversed"]
    reference: str | None


class Webhooks:
    def __init__(self, checks: Checks, client: cf.Client) -> None:
        self._checks, self._client, self._mirror = checks, client, checks.mirror
        self._world, self._outside = checks.world, checks.outside
        self._left = self._world.dice.choice((0, 2, 5))
        self._told: dict[str, News] = {}
        """By operation: the reversal or the duplicate that a case has been opened for."""
        checks.on_loss.append(self._lost)
        if self._world.chance(0.3):
            self._world.spawn(self._stray())

    async def _stray(self) -> None:
        """About something that no agent asked for, so it matches nothing."""
        world = self._world
        await asyncio.sleep(world.pause(0, 10))
        result = {"payer": world.dice.choice(ADDRESSES)}
        filing = self._client.evidence(outcome="executed", reference="theirs", result=result)
        await heard(world, "webhook", f"executed theirs, with {result}", filing)

    def _lost(self, tx: str) -> None:
        for op in self._mirror.ops_of(self._mirror.txs[tx]):
            if (
                self._left
                and not op.binding.replays
                and self._outside.effects_of(op)
                and self._world.chance(0.7)
            ):
                self._left -= 1
                self._world.spawn(self._talk(op.id))

    async def _talk(self, name: str) -> None:
        world, providers = self._world, self._outside.providers
        await asyncio.sleep(world.pause(0, 1, 30))
        op = self._mirror.ops[name]
        if news := self._told.get(name):
            world.reached["news that was dealt with comes again"] += 1
            is_reopened = await self._opens_a_case(op, news)
            return self._checks.require(not is_reopened, "false case", f"{news} has opened a second case")
        effects = providers.under(op.binding.key) if providers and self._checks.base in _FICKLE else []
        is_plain = len(effects) == 1 and effects[0].state == "live" and op.outcome.reference == effects[0].id
        if providers and is_plain and op.role == "step" and self._is_quiet(op) and world.chance(0.5):
            return await self._surprise(providers, op, effects[0])
        reference = world.dice.choice(self._outside.effects_of(op))
        by_reference = reference and reference == op.outcome.reference and world.chance(0.5)
        world.reached[f"late webhook by {'reference' if by_reference else 'key'}"] += 1
        return await self._send(News(None if by_reference else op.binding.key, "executed", reference))

    async def _surprise(self, providers: Providers, op: Op, effect: Effect) -> None:
        world = self._world
        # A second transfer might stay pending.
        if effect.handler.contract.dedupes_for is None and op.tool != "transfer" and world.chance(0.5):
            providers.lied_about.add(business_of(effect.handler, effect.op))
            second = providers._land(effect.handler, effect.op, world.now())
            news = News(op.binding.key, "executed", second.id)
        else:
            effect.state = "reversed"
            news = News(world.dice.choice((op.binding.key, None)), "reversed", effect.id)
        self._checks.require(await self._opens_a_case(op, news), "true case", f"no case tells of {news}")
        self._told[op.id] = news

    async def _opens_a_case(self, op: Op, news: News) -> bool:
        tx, kind = self._mirror.tx_of(op.id), "reversed" if news.outcome == "reversed" else "duplicate"
        known = len(self._mirror.cases_of(tx))
        await self._send(news, event="news")
        return any((each.op, each.kind) == (op.id, kind) for each in self._mirror.cases_of(tx)[known:])

    def _is_quiet(self, op: Op) -> bool:
        tx = self._mirror.tx_of(op.id)
        return op.state is State.COMMITTED and not tx.active and self._outside.is_honest(op)

    async def _send(self, news: News, event: str | None = None) -> None:
        world, (key, outcome, reference) = self._world, news
        result = {"id": reference, "payer": world.dice.choice(ADDRESSES)} if world.chance(0.7) else None
        filing = self._client.evidence(
            key, outcome=outcome, reference=reference, result=result, event_id=event
        )
        filed = await heard(world, "webhook", f"{outcome} {(key or '')[-4:]} {reference}", filing)
        self._checks.require(filed and filed.matched, "evidence", f"{reference} matches no operation")
