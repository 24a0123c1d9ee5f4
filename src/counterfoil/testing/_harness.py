"""A runtime on the real engine and a ledger in memory, with no server, under virtual time."""

import asyncio
import time
from collections.abc import Awaitable, Coroutine, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from typing import Any, Self, TypeVar, get_args

from counterfoil.authoring.tools import MISSING, Tool, name_of
from counterfoil.client.blocking import SyncClient
from counterfoil.client.client import Client, Written
from counterfoil.hosting.runtime import Runtime
from counterfoil.model import values
from counterfoil.model.identifiers import workflow_id
from counterfoil.model.operation import Operation
from counterfoil.model.reports import Report
from counterfoil.model.values import Duration
from counterfoil.testing._cluster import Cluster
from counterfoil.testing._faults import Fault, Rule, Script
from counterfoil.testing._loop import VirtualLoop, close

T = TypeVar("T")

LONGEST_WAIT = 7 * 86400.0
_WAITING = ("open", "awaiting_approval", "needs_review")


class Harness:
    """Time passes only inside its methods and its client's, and only when there is nothing else to do."""

    def __init__(
        self,
        runtime: Runtime,
        *,
        deps: Any = MISSING,
        agent: str = "agent",
        tenant: str | None = None,
        labels: Mapping[str, str | int] | None = None,
    ) -> None:
        """`deps` stands in for the runtime's own."""
        if not isinstance(runtime, Runtime):
            raise TypeError(f"A Harness takes a cf.Runtime, not a {type(runtime).__name__}.")
        self._loop = VirtualLoop()
        self._cluster = Cluster(runtime, self._loop, time.time())
        self._script = Script(self._loop)
        engine = self._cluster.engine
        engine.probes = (*engine.probes, self._script)
        engine.deps = engine.deps if deps is MISSING else deps
        self.async_client = Client(self._cluster, agent, tenant, labels)
        """For code that is passed to `wait`."""
        self.client = SyncClient(self.async_client, self.wait)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def now(self) -> datetime:
        return values.moment(self._cluster.clock())

    def run(self, plan: Written, *, intent: str | None = None, again: bool = False) -> Report:
        """Submit a plan, and `settle` it."""
        return self.settle(self.client.submit(plan, intent=intent, again=again).intent)

    def settle(self, intent: str, *, within: Duration = 90 * 86400) -> Report:
        """Let time pass until the transaction has ended, or waits for a person or for its agent."""
        return self._block(self._settle(intent, values.seconds(within)))

    def advance(self, seconds: Duration) -> None:
        """Let time pass. Timers fire in order, and the sweeper runs."""
        self._block(asyncio.sleep(values.seconds(seconds)))

    def wait(self, work: Awaitable[T]) -> T:
        """Run async code, such as an agent that uses `async_client`, under virtual time."""
        return self._block(self._bounded(work))

    def fail(
        self, tool: str | Tool, fault: Fault, *, times: int | None = 1, seconds: Duration | None = None
    ) -> None:
        """Script the next calls of a tool, a compensation or a confirm. `times=None` is every call."""
        if fault not in get_args(Fault):
            raise ValueError(f"There is no fault {fault!r}. Use one of: {', '.join(get_args(Fault))}.")
        if times is not None and times < 1:
            raise ValueError(f"times={times} scripts nothing. Give 1 or more, or None for every call.")
        length = None if seconds is None else values.seconds(seconds)
        self._script.rules.append(Rule(self._name(tool), fault, times, length))

    def heal(self) -> None:
        """Drop the faults that are still scripted."""
        self._script.rules.clear()

    def calls(self, tool: str | Tool) -> list[Operation]:
        """The `op` of each call that has reached the function, in order."""
        name = self._name(tool)
        return [op for called, op in self._script.delivered if called == name]

    def close(self) -> None:
        if not self._loop.is_closed():
            _outside_loop(close, self._loop)
            self._cluster.ledger.close()

    def _name(self, tool: str | Tool) -> str:
        name = name_of(tool)
        names = sorted({each.contract.name for each in self._cluster.engine.rules.catalog.values()})
        if name not in names:
            raise ValueError(f"The runtime has no tool {name!r}. Use one of: {', '.join(names)}.")
        return name

    async def _settle(self, intent: str, within: float) -> Report:
        cluster, tx = self._cluster, await self.async_client.get(intent)
        workflow = workflow_id(self.async_client.tenant, tx.intent)
        with suppress(TimeoutError):
            async with asyncio.timeout(within):
                while True:
                    cluster.moved.clear()
                    # Time passes only once everything that can run now has.
                    await asyncio.sleep(0.001)
                    run = cluster.running(workflow)
                    current = run.driver.current if run else None
                    if current is None or (current.get("status") in _WAITING and not current.get("actions")):
                        break
                    await cluster.moved.wait()
        return await tx._report()

    async def _bounded(self, work: Awaitable[T]) -> T:
        try:
            async with asyncio.timeout(LONGEST_WAIT) as limit:
                return await work
        except TimeoutError:
            if not limit.expired():
                raise
        raise TimeoutError(
            f"It was still waiting after {values.span(LONGEST_WAIT)} of virtual time, probably for a person. "
            "Use harness.settle(intent), which stops at a gate or a case."
        )

    async def _stopping_at_error(self, work: Coroutine[Any, Any, T]) -> T | None:
        """Stop at the engine's first error, which the workflow would otherwise retry for ever."""
        self._cluster.failed.clear()
        working, failed = asyncio.create_task(work), asyncio.create_task(self._cluster.failed.wait())
        await asyncio.wait([working, failed], return_when=asyncio.FIRST_COMPLETED)
        failed.cancel()
        if not working.cancel():
            return working.result()
        # The same error has yet to reach whatever was waiting for the task that raised it.
        await asyncio.sleep(0.001)
        return None

    def _block(self, work: Coroutine[Any, Any, T]) -> T:
        if _current_loop() is self._loop or self._loop.is_closed():
            work.close()
            raise RuntimeError(
                "This harness is closed."
                if self._loop.is_closed()
                else "Code that the harness runs can't block on it. Use harness.async_client there."
            )
        if self._loop.is_running():
            return asyncio.run_coroutine_threadsafe(work, self._loop).result()
        try:
            return _outside_loop(self._loop.run_until_complete, self._stopping_at_error(work))  # type: ignore[no-any-return]
        finally:
            if self._cluster.errors:
                first, self._cluster.errors = self._cluster.errors[0], []
                raise first


def _current_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def _outside_loop(function: Any, argument: Any) -> Any:
    """A thread can run only one event loop, and an async test has one already."""
    if _current_loop() is None:
        return function(argument)
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function, argument).result()
