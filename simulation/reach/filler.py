"""An agent that takes all the room there is, to show that `reach` is no higher than it says."""

import asyncio
from decimal import Decimal
from itertools import count

import counterfoil as cf
from counterfoil.model.states import Status
from simulation.agents import heard
from simulation.reach.checks import MEASURES, Checks
from simulation.reach.policies import AGENTS, CURRENCIES, DAY, LIMITS, is_exact

# Where there is no bound, it must get past this.
LARGE = 10 * max(LIMITS)
_AMOUNTS = (LARGE + 1, *reversed(LIMITS))


class Filler:
    def __init__(self, checks: Checks, policy: cf.Policy, client: cf.Client) -> None:
        self._checks, self._world, self._policy, dice = checks, checks.world, policy, checks.world.dice
        self._client = client.acting_as(dice.choice(AGENTS))
        self._currency = dice.choice(("USD", "USD", "USD", *CURRENCIES))
        self._measure = dice.choice(("per_day", "per_day", "irreversible"))
        self._numbers = count()

    async def run(self) -> None:
        world, about = self._world, f"{self._client.agent}'s `{self._measure}` in {self._currency}"
        bound = self._checks.bound(self._client.agent, self._currency, self._measure)
        goal = Decimal(LARGE + 1 if bound is None else "Infinity")
        windows = {each.window for each in (*self._policy.budgets, *self._policy.rules) if each.window}
        # Spending counts for up to a sixtieth longer than its window, and a round takes some time.
        rounds = {0.0} | {number * each * 1.03 for each in windows for number in range(int(DAY // each) + 1)}
        for at in sorted(each for each in rounds if each < DAY):
            await asyncio.sleep(at - world.loop.time())
            await self._fill(goal)
        if bound is None:
            world.reached["no bound, and it gets past a large figure"] += 1
            self._checks.require(
                self._moved >= goal, "no bound", f"{about} has none, yet it stops at {self._moved}"
            )
        elif is_exact(self._policy):
            world.reached[f"exact, and reached: {self._measure}"] += bound > 0
            self._checks.require(
                self._moved == bound, "exact", f"{about} is {bound}, yet it stops at {self._moved}"
            )

    @property
    def _moved(self) -> Decimal:
        return self._checks.most_in_a_day(self._client.agent, self._currency, self._measure)

    async def _fill(self, goal: Decimal) -> None:
        """The largest calls first, since a budget may count calls."""
        for amount in _AMOUNTS:
            for tool in MEASURES[self._measure]:
                while self._moved < goal and await self._goes_through(tool, amount):
                    pass

    async def _goes_through(self, tool: str, amount: int) -> bool:
        world, client, intent = self._world, self._client, f"job-{next(self._numbers)}"
        args = {"item": intent, "cents": 100 * amount, "currency": self._currency}
        submitting = client.submit({"steps": [{"id": "s", "tool": tool, "args": args}]}, intent=intent)
        if (tx := await heard(world, client.agent, f"submits {tool} {args}", submitting)) is None:
            return False
        # One that waits at a gate counts in every sum until it is cancelled.
        if (await tx.report()).gates:
            await heard(world, client.agent, f"cancels {intent}", client.cancel(intent))
        return (await tx.result()).status == Status.COMMITTED
