"""An event loop that skips to its next timer when it has nothing else to wait for."""

import asyncio
import selectors
from collections.abc import Callable
from typing import Any


class VirtualLoop(asyncio.SelectorEventLoop):
    """Its time starts at zero. It passes at the real rate only while real work is awaited.

    Real work is a job in an executor, or an open socket or pipe while `calls` is above zero.
    """

    # A year in, adding the default nanosecond changes nothing, and a timer that is due would never fire.
    _clock_resolution = 1e-6

    def __init__(self) -> None:
        self.calls = 0
        """How many of the user's functions are running."""
        self._now = 0.0
        self._jobs = 0
        self._sockets = _Selector(self._select)
        super().__init__(self._sockets)
        del self._clock_resolution

    def time(self) -> float:
        return self._now

    def tick(self) -> None:
        """So that of two things that happen in turn, one is the newer. A power of two is added exactly."""
        self._now += 2**-16

    def run_in_executor(self, executor: Any, func: Callable[..., Any], *args: Any) -> asyncio.Future[Any]:  # type: ignore[override]
        job = super().run_in_executor(executor, func, *args)
        self._jobs += 1
        job.add_done_callback(self._job_done)
        return job

    def _job_done(self, _: object) -> None:
        self._jobs -= 1

    def _select(self, real_select: Callable[[float | None], list[Any]], timeout: float | None) -> list[Any]:
        # The loop has one socket of its own, by which other threads wake it.
        has_sockets = len(self._sockets.get_map()) > 1
        if timeout is None or self._jobs or (has_sockets and self.calls):
            began = super().time()
            ready = real_select(timeout)
            self._now += min(super().time() - began, timeout or 0.0)
            return ready
        ready = real_select(0) if has_sockets else []
        if not ready:
            self._now += timeout
        return ready


class _Selector(selectors.DefaultSelector):
    def __init__(self, select_with: Callable[..., list[Any]]) -> None:
        super().__init__()
        self._select_with = select_with

    def select(self, timeout: float | None = None) -> list[Any]:
        return self._select_with(super().select, timeout)


def close(loop: asyncio.AbstractEventLoop) -> None:
    """Ends every task that is left. A tool may ignore one cancellation, so it gets several."""
    for _ in range(10):
        if not (tasks := asyncio.all_tasks(loop)):
            break
        for task in tasks:
            task.cancel()
        loop.run_until_complete(asyncio.wait(tasks, timeout=1))
        for task in tasks:
            _ = task.done() and not task.cancelled() and task.exception()
    loop.run_until_complete(loop.shutdown_asyncgens())
    loop.close()
