"""Each read is a workflow, so pages that update themselves share their reads."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass
from typing import Any, TypeVar

T = TypeVar("T")

MIN_SECONDS = 2.0
MAX_SECONDS = 20.0
# An answer is kept this many times as long as its read took, so polling eases off when workers are busy.
CACHE_FACTOR = 4


@dataclass
class _Read:
    task: asyncio.Future[Any]
    good_until: float = math.inf


class SharedReads:
    def __init__(self) -> None:
        self._reads: dict[Hashable, _Read] = {}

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
