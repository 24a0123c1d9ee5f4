"""Pages that update themselves share their reads, so many tabs cost no more than one."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from counterfoil.model.errors import Refused, Unavailable

T = TypeVar("T")

MIN_SECONDS = 2.0
MAX_SECONDS = 20.0
# An answer is kept this many times as long as its read took, so polling eases off under load.
CACHE_FACTOR = 4
OLDEST_SECONDS = 90.0


@dataclass
class _Read:
    task: asyncio.Future[Any]
    good_until: float = math.inf


class SharedReads:
    def __init__(self) -> None:
        self._reads: dict[Hashable, _Read] = {}
        self._latest: dict[Hashable, tuple[float, Any]] = {}

    async def get(
        self, key: Hashable, read: Callable[[], Awaitable[T]], *, fresh: bool, at_least: float = MIN_SECONDS
    ) -> T:
        """`key` must hold everything that the answer depends on, the tenant above all."""
        began = time.monotonic()
        self._reads = {name: each for name, each in self._reads.items() if each.good_until > began}
        if fresh or key not in self._reads:
            new = self._reads[key] = _Read(asyncio.ensure_future(read()))

            def set_expiry(task: asyncio.Future[Any]) -> None:
                now, failed = time.monotonic(), task.cancelled() or task.exception()
                kept = min(max(at_least, CACHE_FACTOR * (now - began)), MAX_SECONDS)
                new.good_until = now if failed else now + kept

            new.task.add_done_callback(set_expiry)
        # One reader's leaving must not cancel it for the others.
        answer: T = await asyncio.shield(self._reads[key].task)
        return answer

    async def latest(
        self, key: Hashable, read: Callable[[], Awaitable[T]], *, at_least: float, patience: float
    ) -> T | None:
        """If `get` needs more than `patience`, the read goes on, and this gives the answer before it.

        None if there is no recent answer, or if the last read failed.
        """

        async def remembered() -> None:
            try:
                answer = await read()
            except Exception:
                self._latest.pop(key, None)
                raise
            self._latest[key] = time.monotonic(), answer

        with suppress(TimeoutError, Refused, Unavailable):
            await asyncio.wait_for(self.get(key, remembered, fresh=False, at_least=at_least), patience)
        at, answer = self._latest.get(key, (0.0, None))
        return answer if time.monotonic() < at + OLDEST_SECONDS else None

    def cancel(self) -> None:
        for each in self._reads.values():
            each.task.cancel()
