"""What every part of one schedule shares: its dice, its clock and its timeline."""

import asyncio
import random
from collections import Counter
from collections.abc import Coroutine, Mapping
from typing import Any, NamedTuple

from counterfoil.testing._loop import VirtualLoop

EPOCH = 1_800_000_000.0


class Breach(NamedTuple):
    check: str
    text: str


class World:
    def __init__(self, seed: int) -> None:
        self.dice = random.Random(seed)
        self.loop = VirtualLoop()
        self.timeline: list[tuple[float, str, str]] = []
        self.reached: Counter[str] = Counter()
        self.over: asyncio.Future[Breach | None] = self.loop.create_future()
        self._tasks: list[asyncio.Task[Any]] = []

    def now(self) -> float:
        return EPOCH + self.loop.time()

    def chance(self, rate: float) -> bool:
        return self.dice.random() < rate

    def some(self, rates: Mapping[str, float]) -> dict[str, float]:
        """About half of these. A schedule with a few kinds of trouble goes deeper than one with all."""
        heat = self.dice.choice((0.5, 1, 1, 2.5))
        return {name: heat * rate for name, rate in rates.items() if self.chance(0.5)}

    def draw(self, rates: Mapping[str, float]) -> str | None:
        left = self.dice.random()
        for name, rate in rates.items():
            if (left := left - rate) < 0:
                return name
        return None

    def pause(self, *longest: float) -> float:
        """A length of time, on one of several scales."""
        return self.dice.random() * self.dice.choice(longest)

    def say(self, who: str, text: str, feature: str | None = None) -> None:
        if not self.over.done():
            self.timeline.append((self.loop.time(), who, text))
        if feature:
            self.reached[feature] += 1

    def breach(self, check: str, text: str) -> None:
        """It doesn't raise, since the engine would take that for a tool's answer."""
        if not self.over.done():
            self.say("BREACH", f"{check}: {text}")
            self.over.set_result(Breach(check, text))

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._tasks.append(self.loop.create_task(work))
        self._tasks[-1].add_done_callback(self.blame)
        return self._tasks[-1]

    def blame(self, task: asyncio.Task[Any]) -> None:
        if not task.cancelled() and (error := task.exception()):
            self.raised(error)

    def raised(self, error: BaseException) -> None:
        last, place = error.__traceback__, ""
        while last:
            place, last = f"{last.tb_frame.f_code.co_qualname}:{last.tb_lineno}", last.tb_next
        self.breach("no errors", f"{type(error).__name__} in {place}: {error}")
