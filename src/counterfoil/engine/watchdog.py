"""Noticing that something blocks the event loop while tools are being called.

A blocked worker can't time a call out, or tell Temporal that it is alive, yet its calls may still send once
it wakes. Another worker would find nothing at the provider, and send them again. So a thread of its own
watches the loop, and keeps telling the ledger that those calls are still running.
"""

import asyncio
import logging
import sys
import threading
import time
import traceback
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from types import CodeType
from typing import NamedTuple

from counterfoil.authoring.catalog import Catalog

LOOK_SECONDS = 0.25
BLOCKED_SECONDS = 0.75
# Shorter hiccups are those of any busy machine, and not worth a line of the log.
REPORTED_SECONDS = 2.0
IDLE_SECONDS = 5.0

logger = logging.getLogger("counterfoil")


class Watched(NamedTuple):
    tool: str
    renew: Callable[[float], Awaitable[object]]
    """Tells the ledger that the call is running, given for how long the loop has been blocked."""


class Watchdog:
    def __init__(self) -> None:
        self._calls: dict[object, Watched] = {}
        self._lock = threading.Lock()
        self._is_running = False

    @contextmanager
    def watching(self, call: Watched, catalog: Catalog) -> Iterator[None]:
        place = object()
        with self._lock:
            self._calls[place] = call
            if not self._is_running:
                self._is_running = True
                about = (asyncio.get_running_loop(), threading.get_ident(), catalog)
                threading.Thread(
                    target=self._watch, args=about, name="counterfoil-watchdog", daemon=True
                ).start()
        try:
            yield
        finally:
            with self._lock:
                del self._calls[place]

    def _watch(self, loop: asyncio.AbstractEventLoop, thread: int, catalog: Catalog) -> None:
        needed_at = time.monotonic()
        while True:
            with self._lock:
                needed_at = time.monotonic() if self._calls else needed_at
                if loop.is_closed() or time.monotonic() > needed_at + IDLE_SECONDS:
                    self._is_running = False
                    return
            self._await_answer(loop, thread, catalog)
            time.sleep(LOOK_SECONDS)

    def _await_answer(self, loop: asyncio.AbstractEventLoop, thread: int, catalog: Catalog) -> None:
        answered, asked_at, reported = threading.Event(), time.monotonic(), False
        try:
            loop.call_soon_threadsafe(answered.set)
        except RuntimeError:
            return
        while not answered.wait(BLOCKED_SECONDS) and not loop.is_closed():
            blocked = time.monotonic() - asked_at
            with self._lock:
                calls = [*self._calls.values()]
            asyncio.run(_renew(calls, blocked))
            if calls and blocked >= REPORTED_SECONDS and not reported:
                reported = True
                logger.warning(
                    "%s has blocked the event loop for %.0f s, so this worker can do nothing else. "
                    "Await what it waits for, or make it a plain `def`, which gets a thread.",
                    _culprit(thread, catalog),
                    blocked,
                )


async def _renew(calls: list[Watched], blocked: float) -> None:
    outcomes = await asyncio.gather(*(each.renew(blocked) for each in calls), return_exceptions=True)
    for call, outcome in zip(calls, outcomes, strict=True):
        if isinstance(outcome, Exception):
            logger.warning("The ledger wasn't told that %s is still running: %s", call.tool, outcome)


def _culprit(thread: int, catalog: Catalog) -> str:
    # The documented way to see another thread's stack, in spite of its name.
    frame = sys._current_frames().get(thread)
    stack = [*traceback.walk_stack(frame)] if frame else []
    owners: dict[CodeType | None, str] = {
        getattr(function, "__code__", None): f"The {kind} {handler.contract.name}"
        for handler in catalog.values()
        for kind, function in [
            ("tool", handler.function),
            *((f"{n} of", h) for n, h in handler.hooks.items()),
        ]
    }
    found = next(((each, line) for each, line in stack if each.f_code in owners), stack[0] if stack else None)
    if found is None:
        return "Something"
    code = found[0].f_code
    return f"{owners.get(code, code.co_name)} ({code.co_filename}, line {found[1]})"
