"""Keeping to Temporal's limit of ten Updates in flight for a workflow. An eleventh would stall."""

import asyncio
from weakref import WeakValueDictionary

from counterfoil.model.protocol import names


class Lanes:
    def __init__(self) -> None:
        self.holding = asyncio.Semaphore(names.HELD_AT_ONCE)
        self.passing = asyncio.Semaphore(names.PASSING_AT_ONCE)


_in_use: WeakValueDictionary[tuple[asyncio.AbstractEventLoop, str], Lanes] = WeakValueDictionary()


def lanes_of(workflow: str) -> Lanes:
    """They last for as long as someone keeps them."""
    return _in_use.setdefault((asyncio.get_running_loop(), workflow), Lanes())
