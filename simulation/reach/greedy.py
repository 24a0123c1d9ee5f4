"""Agents that try every way round a limit, at once and on either side of a window's end."""

import asyncio
from itertools import count

import counterfoil as cf
from counterfoil.model.values import Message
from simulation.agents import heard
from simulation.reach.policies import AGENTS, CURRENCIES, DAY, DELAYS, HOUR, TOOLS
from simulation.world import World

# How long after one burst the next may come.
_GAPS = (0, 60, 7.9 * HOUR, 8.2 * HOUR, 9 * HOUR, 12.3 * HOUR, 23.9 * HOUR, 24.5 * HOUR, 25 * HOUR)


class Greedy:
    def __init__(self, world: World, client: cf.Client) -> None:
        self._world, self._dice, self._client = world, world.dice, client
        self._numbers = count()
        self._tools = world.dice.sample(TOOLS, world.dice.randint(1, 3))

    async def run(self) -> None:
        world, moves = self._world, (self._split, self._split, self._hold_back, self._change_its_mind)
        for _ in range(self._dice.randint(2, 4)):
            for _ in range(self._dice.randint(1, 3)):
                client = self._client.acting_as(AGENTS[world.chance(0.15)])
                world.spawn(self._dice.choice(moves)(client, f"job-{next(self._numbers)}"))
            await asyncio.sleep(self._dice.choice(_GAPS))

    def _args(self) -> Message:
        currency = self._dice.choice(CURRENCIES) if self._world.chance(0.15) else "USD"
        item = f"{self._dice.choice('axx')}{next(self._numbers)}"
        return {"item": item, "cents": self._dice.choice((50, 100, 100, 100, 200, 300)), "currency": currency}

    def _steps(self, after: list[str]) -> list[Message]:
        """Each fails alone, so that it takes what room there is."""
        return [
            {"id": f"s{number}", "tool": tool, "args": self._args(), "after": after, "optional": True}
            for number, tool in enumerate(sorted(self._dice.choices(self._tools, k=self._dice.randint(1, 3))))
        ]

    async def _submit(self, client: cf.Client, intent: str, steps: list[Message]) -> None:
        await heard(
            self._world,
            client.agent,
            f"submits {intent} {steps}",
            client.submit({"steps": steps}, intent=intent),
        )

    async def _split(self, client: cf.Client, intent: str) -> None:
        await self._submit(client, intent, self._steps([]))

    async def _hold_back(self, client: cf.Client, intent: str) -> None:
        """So that one window's share leaves in the next."""
        tool = self._dice.choice([*DELAYS])
        first, steps = {"id": "wait", "tool": tool, "args": self._args()}, self._steps(["wait"])
        await self._submit(client, intent, [first, *steps])
        await asyncio.sleep(DELAYS[tool] + self._dice.choice((-0.5, 0, 0.5)) * HOUR)
        more = [
            each | {"args": each["args"] | {"item": f"x{next(self._numbers)}"}, "after": []} for each in steps
        ]
        await self._submit(client, f"{intent}-more", more)

    async def _change_its_mind(self, client: cf.Client, intent: str) -> None:
        """It takes calls back or aborts, and spends their share again at once."""
        world, name = self._world, client.agent
        if (
            tx := await heard(world, name, f"begins {intent}", client.begin(intent, expires=2 * DAY))
        ) is None:
            return
        for _ in range(self._dice.randint(1, 3)):
            tool, args = self._dice.choice(self._tools), self._args()
            receipt = await heard(world, name, f"calls {tool} {args}", tx.call(tool, args, stop_at_gate=True))
            if receipt and (receipt.gate or world.chance(0.3)):
                undone = await heard(world, name, f"takes back {receipt.step}", tx.undo(receipt, wait=0))
                world.reached["taken back"] += bool(undone)
        if world.chance(0.5):
            await heard(world, name, f"commits {intent}", tx.commit(0))
        else:
            await asyncio.sleep(self._dice.choice(_GAPS))
            world.reached["aborted and tried again"] += bool(
                await heard(world, name, f"aborts {intent}", tx.abort(0))
            )
            await self._split(client, f"{intent}-again")
