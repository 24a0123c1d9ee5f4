"""What stands at the providers, against what `reach` said before anything was sent."""

from decimal import Decimal

import counterfoil as cf
from counterfoil.authoring.catalog import Handler
from counterfoil.model.reports import Reach
from simulation.mirror import Stored
from simulation.observer import Observer
from simulation.providers import Effect, Providers
from simulation.reach.policies import DAY, TOOLS
from simulation.tools import PAUSE_ALLOWANCE, TIMEOUT
from simulation.world import World

# A request counts from its claim, and may reach the provider this much later.
ON_ITS_WAY = TIMEOUT + PAUSE_ALLOWANCE
# What each figure of a row is about.
MEASURES = {"per_day": TOOLS, "irreversible": ("wire",)}


class Checks(Observer):
    providers: Providers

    def __init__(self, world: World, providers: Providers) -> None:
        super().__init__(world, providers)
        providers.on_request, providers.on_effect = self._request, self._effect
        self.rows: list[Reach] = []
        self._first_sent: dict[str, float] = {}
        self._asked_at: dict[str, float] = {}

    def bound(self, agent: str, currency: str, measure: str) -> Decimal | None:
        own = [each for each in self.rows if each.agent == agent] or [
            each for each in self.rows if each.agent == "*"
        ]
        rows = [each for each in own if each.currency == currency] or [
            each for each in own if not each.currency
        ]
        return getattr(rows[0], measure) if rows else Decimal(0)

    def most_in_a_day(self, agent: str, currency: str, measure: str) -> Decimal:
        sends = [
            (self._first_sent[each.op.key], each.op.args.cents)
            for each in self.providers.effects
            if each.state == "live" and each.handler.key in MEASURES[measure]
            if (each.op.agent, each.op.args.currency) == (agent, currency)
        ]
        days = (sum(cents for at, cents in sends if 0 <= at - start < DAY - ON_ITS_WAY) for start, _ in sends)
        return Decimal(max(days, default=0)) / 100

    def _request(self, handler: Handler, sent: cf.Operation) -> None:
        self._first_sent.setdefault(sent.key, now := self.world.now())
        if handler.key in TOOLS:
            self.world.reached["held back for over a day"] += now - self._asked_at[sent.id] > DAY

    def _effect(self, effect: Effect) -> None:
        if effect.handler.key not in TOOLS:
            return
        agent, currency = effect.op.agent, effect.op.args.currency
        for measure in MEASURES:
            moved, bound = self.most_in_a_day(agent, currency, measure), self.bound(agent, currency, measure)
            self.world.reached[f"at the bound: {measure}"] += moved == bound != 0
            text = f"{agent} has moved {moved} {currency} in a day, and `{measure}` is {bound}"
            self.require(bound is None or moved <= bound, "bound", text)

    def committed(self, worker: str, stores: list[Stored]) -> None:
        for stored in stores:
            self.mirror.take(stored)
            self._narrate(worker, stored)
            for op in stored.ops:
                self._asked_at.setdefault(op.id, self.world.now())
