"""Workers that crash and freeze, and a Temporal that delays, repeats, resets and terminates."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

import counterfoil as cf
from counterfoil.core.facts import Facts
from counterfoil.engine.actions.perform import perform
from counterfoil.engine.driver import ADVANCE
from counterfoil.engine.engine import Engine
from counterfoil.engine.probe import Call, Probe
from counterfoil.engine.requests.dispatch import ask
from counterfoil.ledger.ledger import Ledger
from counterfoil.ledger.unit import Database, Unit
from counterfoil.model.keyring import Keyring
from counterfoil.model.values import Message
from counterfoil.testing._cluster import Cluster, Run
from simulation.mirror import Stored
from simulation.observer import Observer
from simulation.providers import CALLER
from simulation.world import EPOCH, World

T = TypeVar("T")
Work = Callable[[Engine, Message], Awaitable[T]]

# The chance of each on either side of every unit of the ledger's work, and before every call.
WORKER_TROUBLE = {"crash": 0.012, "freeze": 0.012, "slow ledger": 0.06, "ledger down": 0.006}
# The chance of each for every activity.
TEMPORAL_TROUBLE = {"delayed activity": 0.06, "repeated activity": 0.08, "reset": 0.03, "termination": 0.02}
HEARTBEAT_TIMEOUT = 2.0
ACTIVITY_TRIES = 5


class Lost(Exception):
    """Temporal has given up on an activity, which may still be running."""


class Overlay:
    """A world that is laid over another. It sees each request and each write first. This one does nothing."""

    def sent(self, request: Message) -> Message:
        """Gives a client's request as it is to be delivered."""
        return request

    def running(self, message: Message, task: asyncio.Task[Any]) -> None:
        """An activity has begun."""

    def writing(self, unit: Unit) -> None:
        """A unit that writes has begun."""

    def written(self, unit: Unit, stores: list[Stored]) -> list[Stored]:
        """It is about to commit. Gives what the other world's checks are to be told."""
        return stores


class Worker(Database, Probe):
    """One process. It stands between its engine and the ledger, where PostgreSQL would make it wait."""

    def __init__(self, temporal: "Temporal", name: str, trouble: dict[str, float]) -> None:
        self.name = name
        self.activities: dict[asyncio.Task[Any], asyncio.Future[None]] = {}
        """Each with the future that tells Temporal to stop waiting for it."""
        self.thaws_at = 0.0
        self._temporal, self._world, self._trouble = temporal, temporal.world, trouble
        self._disturbances = 0
        self._stores: list[Stored] = []
        self._reruns = bool(trouble) and self._world.chance(0.3)
        self.process = temporal.new_engine()
        self.process.ledger = Ledger(self, temporal.ledger.id, temporal.ledger.keyring)
        self.process.probes, self.process.deps = (self,), temporal.checks.providers
        self.process.store = self._store  # type: ignore[method-assign]

    def _store(self, unit: Unit, f: Facts) -> None:
        self._stores.append(Stored.of(f))
        Engine.store(self.process, unit, f)

    async def run(self, work: Callable[[Unit], T], *, writes: bool, slow: bool = False) -> T:
        await self._hazard()
        if writes and self._reruns and self._world.chance(0.1):
            self._world.say(self.name, "doesn't hear its commit, and runs the unit again", "unit run twice")
            await self._commit(work, writes, heard=False)
        value = await self._commit(work, writes)
        await self._hazard()
        return value

    async def _commit(self, work: Callable[[Unit], T], writes: bool, heard: bool = True) -> T:
        def watched(unit: Unit) -> T:
            self._stores = []
            if writes:
                self._temporal.overlay.writing(unit)
            value = work(unit)
            if writes:
                self._temporal.checks.committing(unit)
            if not heard:
                unit.on_commit.clear()
            if writes and unit.keep:
                self._stores = self._temporal.overlay.written(unit, self._stores)
            unit.on_commit.append(partial(self._temporal.checks.committed, self.name, self._stores))
            return value

        self._temporal.checks.count_work()
        return await self._temporal.ledger.database.run(watched, writes=writes)

    async def around(self, call: Call, proceed: Callable[[], Awaitable[Any]]) -> Any:
        before = self._disturbances
        CALLER.set((call.handler, lambda: self._disturbances == before))
        if self._world.chance(self._trouble.get("crash", 0)):
            self._world.loop.call_later(self._world.pause(0, 0.5), self._crash)
        return await proceed()

    async def _hazard(self) -> None:
        world = self._world
        trouble = world.draw(self._trouble)
        if trouble == "crash":
            self._crash()
            raise asyncio.CancelledError
        if trouble == "slow ledger":
            await asyncio.sleep(world.pause(0, 0.1))
        elif trouble:
            self._disturbances += 1
            length = world.pause(1, 6, 40) if trouble == "freeze" else 0
            world.say(self.name, f"{trouble} for {length:.2f} s" if length else trouble, trouble)
            if trouble == "ledger down":
                raise cf.Unavailable("The ledger is down.")
            self.thaws_at = max(self.thaws_at, world.loop.time() + length)
            if length > HEARTBEAT_TIMEOUT:
                self._abandon()
        while (left := self.thaws_at - world.loop.time()) > 1e-5:
            await asyncio.sleep(left)

    def _crash(self) -> None:
        if self in self._temporal.workers:
            self._world.say(self.name, "crashes", "crash")
            self._disturbances += 1
            self._abandon()
            for task in [*self.activities, *self.process.tasks]:
                task.cancel()
            self._temporal.replace(self)

    def _abandon(self) -> None:
        for lost in self.activities.values():
            if not lost.done():
                lost.set_result(None)


class Temporal(Cluster):
    def __init__(
        self, world: World, runtime: cf.Runtime, ledger: Ledger, checks: Observer, is_calm: bool = False
    ) -> None:
        super().__init__(runtime, world.loop, EPOCH, ledger)
        self.world, self.checks, self.overlay = world, checks, Overlay()
        self._trouble = {} if is_calm else world.some(TEMPORAL_TROUBLE)
        self._worker_trouble = {} if is_calm else world.some(WORKER_TROUBLE)
        self._numbers = iter(range(1, 10**9))
        self._histories: dict[str, list[Message]] = {}
        self._local_actions: list[Message] = []
        self.engine = Worker(self, "sweeper", {}).process
        self.workers = [self._hire() for _ in range(world.dice.randint(1, 3))]

    def _hire(self) -> Worker:
        return Worker(self, f"worker {next(self._numbers)}", self._worker_trouble)

    def deploy(self, runtime: cf.Runtime, keyring: Keyring) -> None:
        """Every worker has this policy and these keys from now on."""
        self.runtime, self.ledger.keyring = runtime, keyring
        for engine in (self.engine, *(each.process for each in self.workers)):
            engine.rules, engine.ledger.keyring = runtime._rules, keyring

    def replace(self, dead: Worker) -> None:
        self.workers[self.workers.index(dead)] = self._hire()
        # A local activity is in the history only once its workflow task ends, so several may run again.
        for action in self._local_actions[-3:]:
            self.world.reached["local activity run again"] += 1
            self.world.spawn(self._ghost(perform, action, HEARTBEAT_TIMEOUT))

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and not isinstance(task.exception(), cf.Unavailable):
            self.world.blame(task)

    async def activity(self, work: Work[T], message: Message) -> T:
        world, is_action = self.world, work is perform
        if trouble := world.draw(self._trouble):
            await self._make(trouble, work, message)
        if message.get("local"):
            self._local_actions.append(message)
        tries = 0
        while True:
            try:
                return await self._attempt(work, message)
            except (Lost, cf.Unavailable):
                if is_action and (tries := tries + 1) >= world.dice.randint(1, ACTIVITY_TRIES):
                    raise
                await asyncio.sleep(0.2)

    async def _attempt(self, work: Work[T], message: Message) -> T:
        now = self.loop.time()
        worker = self.world.dice.choice(
            [each for each in self.workers if each.thaws_at <= now] or self.workers
        )
        task, stop = self.spawn(work(worker.process, message)), self.loop.create_future()  # type: ignore[arg-type,var-annotated]
        worker.activities[task] = stop
        self.overlay.running(message, task)

        def ended(_: object) -> None:
            del worker.activities[task]
            if work is ask and not (task.cancelled() or task.exception()):
                self.checks.replied(message, task.result())
            self.sweep_soon()
            if not stop.done():
                stop.set_result(None)

        task.add_done_callback(ended)
        await stop
        if task.done() and not task.cancelled():
            return task.result()  # type: ignore[no-any-return]
        await asyncio.sleep(HEARTBEAT_TIMEOUT)
        raise Lost

    async def _make(self, trouble: str, work: Work[T], message: Message) -> None:
        world = self.world
        name = message.get("summary") or message.get("verb")
        if trouble == "delayed activity":
            world.say("temporal", f"delays {name!r}", trouble)
            await asyncio.sleep(world.pause(1, 15))
        elif trouble == "repeated activity":
            world.say("temporal", f"will run {name!r} once more", trouble)
            world.spawn(self._ghost(work, message, world.pause(0, 1, 10, 100)))
        elif self._histories:
            workflow = world.dice.choice([*self._histories])
            self.loop.call_later(world.pause(0, 1, 30), self._cut, workflow, trouble)

    async def _ghost(self, work: Work[T], message: Message, after: float) -> None:
        """An activity whose result no workflow waits for."""
        await asyncio.sleep(after)
        self.world.say("temporal", f"runs {message.get('summary') or message.get('verb')!r} again")
        try:
            await self._attempt(work, message)
        except (Lost, cf.Unavailable):
            return

    def _cut(self, workflow: str, how: str) -> None:
        if run := self.running(workflow):
            run.task.cancel()
            del self.runs[workflow]
        if run or how == "reset":
            self.world.say("temporal", f"{how} of {workflow}", how)
            self.sweep_soon()
        if how == "reset":
            first, *signals = self._histories[workflow]
            self.launch(workflow, first)
            for each in signals:
                self.signal(workflow, each)

    def launch(self, workflow: str, first: Message) -> Run:
        self._histories[workflow] = [first]
        return super().launch(workflow, first)

    def signal(self, workflow: str, request: Message) -> bool:
        """As `temporal workflow signal` does. A reset delivers it again, under another id."""
        if run := self.running(workflow):
            self._histories[workflow].append(request)
            run.driver.tell(ADVANCE | request | {"id": f"signal-{next(self._numbers)}"})
        return run is not None

    def show(self, current: Message) -> None:
        self.checks.shown(current)

    async def start(self, workflow: str, request: Message, summary: str) -> Message:
        return await super().start(workflow, self._numbered(request), summary)

    async def ask(self, request: Message) -> Message:
        return await super().ask(request if "waited" in request else self._numbered(request))

    async def update(self, workflow: str, request: Message) -> Message:
        return await super().update(workflow, self._numbered(request))

    def _numbered(self, request: Message) -> Message:
        """A client's own ids are random, and one seed must give one schedule."""
        if "-" in request["id"]:
            return request
        return self.overlay.sent(request | {"id": f"request-{next(self._numbers)}"})
