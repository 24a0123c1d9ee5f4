"""Adds a runtime to a Temporal worker, whether ours or the user's own."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from functools import partial

from temporalio import activity
from temporalio.client import Client, WorkflowHistory
from temporalio.service import RPCError
from temporalio.worker import Plugin, Replayer, ReplayerConfig, Worker, WorkerConfig, WorkflowReplayResult

from counterfoil import telemetry
from counterfoil.engine import indexing, outline
from counterfoil.engine.blueprint import Blueprint
from counterfoil.engine.engine import Engine, logger
from counterfoil.engine.erasing.stages import keep_cache_clean
from counterfoil.engine.upgrades import Migration, adopt_rules, check_tools
from counterfoil.ledger import registry
from counterfoil.ledger.ledger import Ledger
from counterfoil.ledger.rotation import check_keys
from counterfoil.model.errors import SetupError, Unavailable
from counterfoil.model.values import span
from counterfoil.temporal import nearby, pairing, presence, search, settings, sweeper
from counterfoil.temporal.activities import activities
from counterfoil.temporal.histories import TemporalHistories
from counterfoil.temporal.older_workers import Rescuer
from counterfoil.temporal.workflows import WORKFLOWS, RequestWorkflow

Replays = AbstractAsyncContextManager[AsyncIterator[WorkflowReplayResult]]


class RuntimePlugin(Plugin):
    def __init__(
        self,
        runtime: Blueprint,
        ledger: str | None,
        migration: Migration | None = None,
    ) -> None:
        self._runtime = runtime
        self._ledger = ledger
        self._migration = migration
        self.engine: Engine | None = None

    def name(self) -> str:
        return "counterfoil"

    def configure_worker(self, config: WorkerConfig) -> WorkerConfig:
        queue, handlers = config["task_queue"], list(self._runtime._rules.catalog.values())
        main = self._is_main(queue)
        served = [each for each in handlers if each.queue == queue or (main and each.queue is None)]
        ours = activities(self._running_engine, served, main=main)
        theirs = config.get("activities", ())
        # The SDK has no public way to read an activity's name, and its own check raises no SetupError.
        if taken := {activity._Definition.must_from_callable(each).name for each in theirs} & ours.keys():
            raise SetupError(
                f"The worker has an activity named {taken.pop()!r} already. Rename it, or the tool or hook."
            )
        config["activities"] = [*theirs, *ours.values()]
        workflows = WORKFLOWS if main else [RequestWorkflow]
        config["workflows"] = [*config.get("workflows", ()), *workflows]
        telemetry.configure_worker(config)
        return config

    async def run_worker(self, worker: Worker, next: Callable[[Worker], Awaitable[None]]) -> None:
        engine = self.engine or await self.start(worker.client, worker.task_queue)
        config = worker.config(active_config=True)
        # An eager start would go round the routing of a versioned deployment.
        versioned = config.get("deployment_config") or config.get("use_worker_versioning")
        eager = self._is_main(worker.task_queue) and not versioned
        chores = [
            asyncio.create_task(presence.shine(worker.client, worker.task_queue, config.get("identity"))),
            asyncio.create_task(keep_cache_clean(engine)),
        ]
        if self._is_main(worker.task_queue):
            every = max(self._runtime._sweep_every, 1.0)
            chores.append(asyncio.create_task(sweeper.keep_sweeping(engine, worker.client, every)))
            chores.append(asyncio.create_task(indexing.keep_indexing(engine)))
            chores.append(asyncio.create_task(outline.keep_published(engine)))
            chores.append(
                asyncio.create_task(Rescuer(engine, worker.client, worker.task_queue).keep_looking())
            )
        try:
            with (
                nearby.serving(nearby.place_of(worker.client, worker.task_queue)) if eager else nullcontext()
            ):
                await next(worker)
        finally:
            for each in chores:
                each.cancel()
            await self._stop(engine)

    async def start(self, client: Client, queue: str) -> Engine:
        """Everything that can stop a worker from starting is found here, before it takes any work."""
        if (url := settings.ledger_url(self._ledger)) is None:
            raise SetupError(
                "With a Temporal server of your own, the ledger must be named too. Set COUNTERFOIL_LEDGER to "
                "postgresql://USER:PASSWORD@HOST/DATABASE, or to sqlite:///PATH for one machine."
            )
        ledger = await asyncio.to_thread(Ledger.open, url)
        engine = self._runtime._engine(ledger)
        engine.queue = queue
        traced, main = telemetry.traced(client), self._is_main(queue)

        async def wake(workflow: str) -> None:
            home = queue if main else await ledger.read(partial(registry.setting, name=registry.QUEUE))
            await sweeper.wake(traced, home or settings.task_queue(), ledger.id, workflow)

        engine.wake = wake
        queues = {queue, *(each.queue for each in engine.rules.catalog.values() if each.queue)}
        engine.histories = TemporalHistories(client, sorted(queues))
        try:
            await check_keys(ledger)
            await check_tools(engine, self._migration)
            engine.searchable = await search.are_registered(client)
            if main:
                await pairing.pair(engine, client, queue)
                await adopt_rules(engine)
                await outline.publish(engine)
                if keep := engine.rules.policy.retention.keep:
                    logger.warning("Transactions are pruned, for good, %s after they end", span(keep))
        except BaseException as error:
            ledger.close()
            if isinstance(error, RPCError):
                message = (
                    f"Temporal turned the worker away: {error}. Check TEMPORAL_NAMESPACE and its credentials."
                )
                raise Unavailable(message) from None
            raise
        telemetry.watch(engine, stats=main)
        self.engine = engine
        return engine

    def configure_replayer(self, config: ReplayerConfig) -> ReplayerConfig:
        config["workflows"] = [*config.get("workflows", ()), *WORKFLOWS]
        return config

    def run_replayer(
        self,
        replayer: Replayer,
        histories: AsyncIterator[WorkflowHistory],
        next: Callable[[Replayer, AsyncIterator[WorkflowHistory]], Replays],
    ) -> Replays:
        return next(replayer, histories)

    def _is_main(self, queue: str) -> bool:
        """A worker on a tool's own queue runs that tool, and its part of an audit, and nothing else."""
        handlers = self._runtime._rules.catalog.values()
        return queue == settings.task_queue() or all(each.queue != queue for each in handlers)

    def _running_engine(self) -> Engine:
        assert self.engine
        return self.engine

    async def _stop(self, engine: Engine) -> None:
        # Temporal has cancelled their activities, but a request that has left still gets its answer recorded.
        engine.draining = True
        try:
            if engine.sends:
                await asyncio.wait(list(engine.sends.values()), timeout=self._runtime._drain_seconds)
        finally:
            for task in list(engine.tasks):
                task.cancel()
            self.engine = None
            engine.ledger.close()
