"""Keeping to Temporal's limits on requests in flight. One over a limit would stall for seconds."""

import asyncio
from collections.abc import Hashable
from weakref import WeakValueDictionary

from counterfoil.model.protocol import names

# A namespace allows about a thousand long requests of one kind, among all of its clients.
STARTS_AT_ONCE = 256

_in_use: WeakValueDictionary[Hashable, asyncio.Semaphore] = WeakValueDictionary()


def for_starts(queue: str) -> asyncio.Semaphore:
    return _lanes(("starts", queue), STARTS_AT_ONCE)


def for_holding(workflow: str) -> asyncio.Semaphore:
    return _lanes(("holding", workflow), names.HELD_AT_ONCE)


def for_passing(workflow: str) -> asyncio.Semaphore:
    return _lanes(("passing", workflow), names.PASSING_AT_ONCE)


def _lanes(name: Hashable, count: int) -> asyncio.Semaphore:
    """They last for as long as someone is in one, or waits for one."""
    return _in_use.setdefault((asyncio.get_running_loop(), name), asyncio.Semaphore(count))
