"""What Temporal does for Counterfoil, in one process: workflows, activities and the sweeper's schedule."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, NamedTuple, TypeVar

from sqlalchemy import func, select

from counterfoil.core.erasing.decisions import SLOWEST_RETENTION
from counterfoil.engine import upkeep
from counterfoil.engine.actions.perform import perform
from counterfoil.engine.driver import ADVANCE, Driver, ask_patiently
from counterfoil.engine.engine import Engine
from counterfoil.engine.recall_driver import RecallDriver
from counterfoil.engine.requests.dispatch import ask
from counterfoil.hosting.runtime import Runtime
from counterfoil.ledger import erasures, overview, recalls, tables
from counterfoil.ledger.ledger import Ledger
from counterfoil.ledger.unit import Statement
from counterfoil.model.protocol import names
from counterfoil.model.protocol.updates import check_update
from counterfoil.model.protocol.wire import Action, Held, Instructions, Progress, Reply, retried
from counterfoil.model.values import Message
from counterfoil.testing._loop import VirtualLoop

T = TypeVar("T")

_NEXT_SECOND_LOOK = Statement(select(func.min(tables.operations.c.recheck_at)))
_OLDEST = Statement(select(func.min(tables.transactions.c.created_at)))


class Run(NamedTuple):
    driver: Driver
    task: asyncio.Task[Reply]


class RecallRun(NamedTuple):
    driver: RecallDriver
    task: asyncio.Task[Message]


class Cluster:
    """It is a client's `Transport`, and each workflow's `Host`."""

    def __init__(
        self, runtime: Runtime, loop: VirtualLoop, start: float, ledger: Ledger | None = None
    ) -> None:
        self.runtime = runtime
        self.loop = loop
        self.start_time = start
        self.ledger = ledger or Ledger.in_memory(self.clock)
        self.engine = self.new_engine()
        self.runs: dict[str, Run] = {}
        """The newest run of each workflow, running or not."""
        self.recall_runs: dict[str, RecallRun] = {}
        self.moved = asyncio.Event()
        self.errors: list[BaseException] = []
        """What the engine has raised, which Temporal would log and try again."""
        self.failed = asyncio.Event()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._next_sweep: asyncio.TimerHandle | None = None

    def clock(self) -> float:
        return self.start_time + self.loop.time()

    def new_engine(self) -> Engine:
        engine = self.runtime._engine(self.ledger.twin())
        engine.clock, engine.threads, engine.wake = self.clock, False, self.wake
        return engine

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = self.loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        return task

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self.errors.append(error)
            self.failed.set()

    async def activity(self, work: Callable[[Engine, Any], Awaitable[T]], message: Message | Action) -> T:
        """Like Temporal's, it goes on when its workflow stops waiting."""

        async def run() -> T:
            try:
                self.loop.tick()
                return await work(self.engine, message)
            finally:
                self.sweep_soon()

        return await asyncio.shield(self.spawn(run()))

    # Workflows.

    def running(self, workflow: str) -> Run | None:
        run = self.runs.get(workflow)
        return run if run and not run.task.done() else None

    def launch(self, workflow: str, first: Message) -> Run:
        async def drive(driver: Driver, request: Message) -> Reply:
            while (result := await driver.run(request)) is None:
                driver, request = Driver(self, workflow), driver.resumption()
                self.runs[workflow] = self.runs[workflow]._replace(driver=driver)
            return result

        driver = Driver(self, workflow)
        self.runs[workflow] = Run(driver, self.spawn(drive(driver, first)))
        return self.runs[workflow]

    def running_recall(self, workflow: str) -> RecallRun | None:
        run = self.recall_runs.get(workflow)
        return run if run and not run.task.done() else None

    def _wake_recall(self, workflow: str) -> None:
        async def drive(driver: RecallDriver) -> Message:
            while (summary := await driver.run()) is None:
                pass
            return summary

        if run := self.running_recall(workflow):
            run.driver.wake()
        else:
            driver = RecallDriver(self, workflow, self.ledger.id)
            self.recall_runs[workflow] = RecallRun(driver, self.spawn(drive(driver)))

    async def wake(self, workflow: str) -> None:
        if workflow.startswith(names.RECALL_IDS):
            self._wake_recall(workflow)
        elif run := self.running(workflow):
            run.driver.tell(ADVANCE)
        else:
            self.launch(workflow, ADVANCE | {"ledger": self.ledger.id})

    async def perform(self, action: Action) -> Reply:
        return await self.activity(perform, action)

    async def sleep(self, seconds: float, why: str) -> None:
        await asyncio.sleep(seconds)

    def show(self, current: Instructions) -> None:
        self.moved.set()

    def is_crowded(self) -> bool:
        return False

    # Clients.

    async def start(self, workflow: str, request: Message, summary: str) -> Reply:
        if not self.running(workflow):
            driver, task = self.launch(workflow, request)
            answered = self.spawn(driver.answered.wait())
            await asyncio.wait([answered, task], return_when=asyncio.FIRST_COMPLETED)
            answered.cancel()
            if driver.answered.is_set():
                return driver.first_reply
        return await self.ask(request)

    async def ask(self, request: Message) -> Reply:
        """A workflow's request says how long it has waited. A client's is a short workflow of its own."""
        if "waited" in request:
            return await self.activity(ask, request)
        return await ask_patiently(self, request | {"within": None, "signal": False})

    async def update(self, workflow: str, request: Message) -> Reply:
        reply = await self._updated(workflow, request) or Reply()
        return reply if reply and "retry_in" not in reply else await self.ask(retried(request, reply))

    async def hold(self, workflow: str, request: Message) -> Held | None:
        return (await self._updated(workflow, request) or {}).get("held")

    async def _updated(self, workflow: str, request: Message) -> Reply | None:
        """None if the workflow isn't running, or is cut short before it answers."""
        if (run := self.running(workflow)) is None:
            return None
        check_update(request)
        answering = self.spawn(run.driver.answer(request | {"signal": False}))
        await asyncio.wait([answering, run.task], return_when=asyncio.FIRST_COMPLETED)
        return None if answering.cancel() else answering.result()

    async def leave(self, request: Message) -> None:
        self.spawn(self.ask(request))

    async def progress(self, workflow: str) -> Progress | None:
        return self.runs[workflow].driver.progress() if workflow in self.runs else None

    async def outcome(self, workflow: str, seconds: float) -> Reply | None:
        if workflow not in self.runs:
            return None
        task = self.runs[workflow].task
        await asyncio.wait([task], timeout=seconds)
        return task.result() if task.done() and not task.cancelled() else None

    async def has_worker(self) -> bool:
        return True

    # The sweeper. It runs only when it may have work, so that a month passes as quickly as a minute.

    def sweep_soon(self, not_before: float = 0.0) -> None:
        at = max(self.loop.time() + self.runtime._sweep_every, not_before - self.start_time)
        if self._next_sweep is None or at < self._next_sweep.when():
            if self._next_sweep:
                self._next_sweep.cancel()
            self._next_sweep = self.loop.call_at(at, lambda: self.spawn(self.sweep()))

    async def sweep(self) -> None:
        self._next_sweep = None
        driven = await self.ledger.read(recalls.driven)
        for workflow in await self.ledger.read(overview.active):
            if not self.running(workflow) and workflow not in driven:
                await self.wake(workflow)
        for recall in await self.ledger.read(recalls.running):
            if not self.running_recall(workflow := names.RECALL_IDS + recall.id):
                await self.wake(workflow)
        await asyncio.gather(*map(self.perform, await upkeep.sweep(self.engine)), return_exceptions=True)
        if due := await self.ledger.read(lambda unit: unit.value(_NEXT_SECOND_LOOK)):
            self.sweep_soon(due)
        keep = self.runtime._rules.policy.retention.keep
        if await self.ledger.read(erasures.running):
            self.sweep_soon()
        elif keep and (oldest := await self.ledger.read(lambda unit: unit.value(_OLDEST))):
            self.sweep_soon(max(oldest + keep, self.clock() + min(keep / 10, SLOWEST_RETENTION)))
