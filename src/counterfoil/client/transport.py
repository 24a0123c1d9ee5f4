"""How a client reaches a worker."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

from temporalio.client import (
    ActivityFailureError,
    Client,
    WithStartWorkflowOperation,
    WorkflowExecutionStatus,
    WorkflowFailureError,
    WorkflowHandle,
    WorkflowQueryFailedError,
)
from temporalio.common import (
    ActivityIDConflictPolicy,
    Priority,
    RetryPolicy,
    WorkflowIDConflictPolicy,
    WorkflowIDReusePolicy,
)
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from counterfoil.client import attending, lanes, updates
from counterfoil.client.attending import NO_REPLY, Attendant
from counterfoil.client.delivery import Delivery, is_beyond_0_1_0, is_unknown_verb
from counterfoil.model.errors import SetupError, Unavailable
from counterfoil.model.identifiers import temporal_id
from counterfoil.model.protocol import names
from counterfoil.model.protocol.verbs import Hello
from counterfoil.model.protocol.wire import BINDING, VERSION, Held, Progress, Reply
from counterfoil.model.values import Message
from counterfoil.temporal import forks, ids, nearby

P = ParamSpec("P")
T = TypeVar("T")
Method = Callable[Concatenate["TemporalTransport", P], Coroutine[Any, Any, T]]

# A server without standalone activities is asked again after this long.
ACTIVITIES_OFF_SECONDS = 600.0
# Each pause before asking past an older worker again is this much longer than the last.
PAUSE_STEP_SECONDS = 0.02
_GOES_ON = (WorkflowExecutionStatus.RUNNING, WorkflowExecutionStatus.COMPLETED)


class Transport(Protocol):
    async def start(self, workflow: str, request: Message, summary: str) -> Reply:
        """Start a transaction's workflow with a request, and return the reply to it."""

    async def ask(self, request: Message) -> Reply:
        """A request with `durable` set waits for a worker for as long as it takes, once Temporal has it."""

    async def update(self, workflow: str, request: Message) -> Reply:
        """`ask`, of a transaction's own workflow if that is running. Only then is a `hold` in it heeded."""

    async def hold(self, workflow: str, request: Message) -> Held | None:
        """Wait for a step, as the request's `hold` says. None if its workflow can't be had to."""

    async def leave(self, request: Message) -> None:
        """Store a durable request, without waiting for a worker."""

    async def progress(self, workflow: str) -> Progress | None:
        """What `Driver.progress` says, or None if it can't be had."""

    async def outcome(self, workflow: str, seconds: float) -> Reply | None:
        """The workflow's result, or None if it has none in that time."""

    async def has_worker(self) -> bool: ...


@asynccontextmanager
async def _naming_a_missing_codec() -> AsyncIterator[None]:
    try:
        yield
    except KeyError as error:
        if "Unknown payload encoding" not in str(error):
            raise
        raise SetupError(
            "The answer can't be read without the workers' codec. The request may have taken effect. "
            "Set COUNTERFOIL_DATA_CONVERTER and any key as workers do, and ask again in the same words."
        ) from None


def _guarded(method: Method[P, T]) -> Method[P, T]:
    """It survives a fork, and says so if it is closed or lacks the workers' codec."""

    @wraps(method)
    @_naming_a_missing_codec()
    async def call(self: "TemporalTransport", /, *args: P.args, **kwargs: P.kwargs) -> T:
        if self.closed:
            raise Unavailable(self.closed, not_taken=True)
        try:
            return await method(self, *args, **kwargs)
        except AssertionError as error:
            if not forks.is_from_fork(error):
                raise
        self.temporal = forks.relayed(self.temporal)
        return await method(self, *args, **kwargs)

    return call


class TemporalTransport(Attendant):
    """Each request goes the cheapest way that is open. A short workflow of its own always is."""

    def __init__(self, temporal: Client, queue: str) -> None:
        super().__init__(temporal, queue)
        self._activities_off_until = 0.0
        self.closed: str | None = None
        """Why it takes no more requests."""

    @property
    def _place(self) -> nearby.Place:
        return nearby.place_of(self.temporal, self.queue)

    @_guarded
    async def start(self, workflow: str, request: Message, summary: str) -> Reply:
        return await self._past_older_workers(request, await self._start_or_join(workflow, request, summary))

    @_guarded
    async def ask(self, request: Message) -> Reply:
        reply = await self._read_or_ask(Delivery(request, _request_id(request)))
        return await self._past_older_workers(request, reply)

    @_guarded
    async def update(self, workflow: str, request: Message) -> Reply:
        first = Delivery(request, temporal_id(workflow), "update")
        if reply := await updates.send(self, workflow, first):
            return reply
        reply = await self._ask(Delivery(first.request, _request_id(request), doubtful=first.doubtful))
        return await self._past_older_workers(first.request, reply)

    @_guarded
    async def hold(self, workflow: str, request: Message) -> Held | None:
        return await updates.hold(self.temporal, workflow, request)

    @_guarded
    async def leave(self, request: Message) -> None:
        delivery = Delivery(request, _request_id(request))
        try:
            await self._begin(delivery)
        except RPCError as error:
            raise delivery.unanswered(self._trouble(error)) from None

    @_guarded
    async def progress(self, workflow: str) -> Progress | None:
        with suppress(RPCError, WorkflowQueryFailedError, TimeoutError):
            async with asyncio.timeout(attending.RPC_TIMEOUT.total_seconds()):
                handle = self.temporal.get_workflow_handle(await ids.current_id(self.temporal, workflow))
                return await handle.query(names.PROGRESS)  # type: ignore[no-any-return]
        return None

    @_guarded
    async def outcome(self, workflow: str, seconds: float) -> Reply | None:
        with suppress(RPCError, WorkflowFailureError, TimeoutError):
            async with asyncio.timeout(seconds):
                workflow = await ids.current_id(self.temporal, workflow)
                here = await nearby.ending(self._place, workflow)
                return here or await self.temporal.get_workflow_handle(workflow).result()
        return None

    @_guarded
    async def has_worker(self) -> bool:
        """Temporal lists a worker for minutes after it has died, so this takes a few looks to turn false."""
        try:
            await asyncio.shield(self._presence.look(self.temporal, 0))
        except RPCError as error:
            raise Unavailable(self._trouble(error)) from None
        return self._presence.seems_alive(attending.WORKER_SECONDS)

    @_guarded
    async def remember(self, kind: str, name: str, seconds: float) -> None:
        """Leave a mark that every client can see for this long, with no worker and no ledger.

        It is a workflow whose start is put off, so no retention setting can remove it early.
        """
        with suppress(WorkflowAlreadyStartedError):
            try:
                await self.temporal.start_workflow(
                    names.REQUEST,
                    {"v": VERSION, "verb": Hello.verb, "id": name},
                    id=names.OWN_IDS.format(kind=kind, name=name),
                    task_queue=self.queue,
                    start_delay=timedelta(seconds=seconds),
                    execution_timeout=timedelta(seconds=seconds + attending.ANSWER_SECONDS),
                    rpc_timeout=attending.RPC_TIMEOUT,
                )
            except RPCError as error:
                raise Unavailable(self._trouble(error)) from None

    @_guarded
    async def remembers(self, kind: str, name: str) -> bool:
        handle = self.temporal.get_workflow_handle(names.OWN_IDS.format(kind=kind, name=name))
        try:
            await handle.describe(rpc_timeout=attending.RPC_TIMEOUT)
        except RPCError as error:
            if error.status is RPCStatusCode.NOT_FOUND:
                return False
            raise Unavailable(self._trouble(error)) from None
        return True

    async def _past_older_workers(self, request: Message, reply: Reply) -> Reply:
        """While it is a worker of 0.1.0 that refuses, ask again. The request's id makes that safe."""
        if not (is_beyond_0_1_0(reply) and await self._are_workers_mixed()):
            return reply
        # A worker of 0.1.0 refuses this verb at once, and any other takes it for the plain one.
        binding = request | {"verb": request["verb"].removesuffix(BINDING) + BINDING}
        until, tries = time.monotonic() + attending.OUTAGE_SECONDS, 0
        while True:
            # A newer worker may have stored it and died, and an older one then have refused it.
            again = Delivery(binding, f"{_request_id(request)}-{tries}", doubtful=True)
            if time.monotonic() > until:
                raise again.unanswered("Every worker that answered is too old for this. Upgrade them.")
            await asyncio.sleep(min(PAUSE_STEP_SECONDS * tries, attending.RESEND_SECONDS))
            if not is_unknown_verb(reply := await self._read_or_ask(again)):
                return reply
            tries += 1

    async def _are_workers_mixed(self) -> bool:
        try:
            await asyncio.shield(self._presence.look(self.temporal, 0))
        except RPCError:
            return True
        return self._presence.is_mixed

    async def _start_or_join(self, workflow: str, request: Message, summary: str) -> Reply:
        first = Delivery(ids.with_full_name(request, workflow), temporal_id(workflow))
        try:
            async with lanes.for_starts(self.queue):
                if self._found_absent_at > first.sent_at:
                    # Those ahead of it have just waited for a worker in vain.
                    raise first.withdrawn(self._no_worker)
                return await self.attended(first, partial(self._start, first, workflow, summary))
        except WorkflowAlreadyStartedError:
            maybe_ours = first.doubtful
        except NO_REPLY:
            maybe_ours = True
        # Whoever's that workflow is, it may run this very plan.
        second = Delivery(request, _request_id(request), doubtful=True)
        reply = await self._ask(second)
        if maybe_ours and reply.get("refusal", {}).get("code") == "busy":
            # The first workflow may be waiting its turn too, and get it.
            raise second.unanswered(reply["refusal"]["message"])
        return reply

    async def _read_or_ask(self, delivery: Delivery) -> Reply:
        if delivery.may_be_activity and time.monotonic() > self._activities_off_until:
            read = Delivery(delivery.request, delivery.workflow, "activity")
            try:
                if "retry_in" not in (reply := await self.attended(read, partial(self._read, read))):
                    return reply
            except RPCError:
                self._activities_off_until = time.monotonic() + ACTIVITIES_OFF_SECONDS
            except ActivityFailureError:
                # Its worker died, or is too old to heartbeat in a long read. A workflow has more patience.
                pass
        return await self._ask(delivery)

    async def _start(self, delivery: Delivery, workflow: str, summary: str) -> Any:
        delivery.workflow = await ids.current_id(self.temporal, workflow)
        options = {
            "id": delivery.workflow,
            "task_queue": self.queue,
            "task_timeout": names.TASK_TIMEOUT,
            # USE_EXISTING would drop this plan unread, and it may not be the same plan.
            "id_conflict_policy": WorkflowIDConflictPolicy.FAIL,
            "static_summary": summary or None,
        }
        start = self._start_here if nearby.has_worker(self._place) else self._start_anywhere
        return await start(delivery.request, options)

    async def _start_anywhere(self, request: Message, options: Message) -> Any:
        operation: WithStartWorkflowOperation[Any, Any] = WithStartWorkflowOperation(
            names.TRANSACTION, request, **options
        )
        try:
            return await self.temporal.execute_update_with_start_workflow(
                names.ADMITTED, start_workflow_operation=operation
            )
        finally:
            # The SDK leaves a copy of any error here, which asyncio would log as never retrieved.
            with suppress(Exception):
                async with asyncio.timeout(0):
                    await operation.workflow_handle()

    async def _start_here(self, request: Message, options: Message) -> Any:
        workflow = options["id"]
        if (admission := nearby.expect(self._place, workflow, request)) is None:
            return await self._start_anywhere(request, options)
        reply = None
        try:
            started = await self.temporal.start_workflow(
                names.TRANSACTION, request, request_eager_start=True, **options
            )
            # Without an eager start, a worker of another process may have taken it.
            eager = getattr(started, "__temporal_eagerly_started", False)
            if eager and (reply := await nearby.heard(self._place, workflow, admission)):
                return reply
        finally:
            if not reply:
                nearby.forget(self._place, workflow)
        run = self.temporal.get_workflow_handle(started.id, run_id=started.result_run_id)
        try:
            return await run.execute_update(names.ADMITTED)
        except RPCError as error:
            if error.status is not RPCStatusCode.NOT_FOUND:
                raise
        # The run is over, and its result has the reply.
        return await run.result(follow_runs=False)

    async def _read(self, delivery: Delivery) -> Any:
        """A standalone activity, which makes no workflow."""
        return await self.temporal.execute_activity(
            names.ASK,
            delivery.request | {"within": None, "signal": False},
            id=delivery.workflow,
            task_queue=self.queue,
            schedule_to_close_timeout=timedelta(seconds=attending.ANSWER_SECONDS),
            heartbeat_timeout=names.TASK_TIMEOUT,
            retry_policy=RetryPolicy(maximum_attempts=1),
            id_conflict_policy=ActivityIDConflictPolicy.USE_EXISTING,
            priority=Priority(names.URGENT),
            rpc_timeout=2 * attending.RPC_TIMEOUT,
        )

    async def _ask(self, delivery: Delivery) -> Reply:
        async def send() -> Any:
            handle = await self._begin(delivery)
            while True:
                try:
                    return await handle.result()
                except WorkflowFailureError:
                    # A reset ends one run and starts the next: see temporal/older_workers.py.
                    if (await handle.describe()).status not in _GOES_ON:
                        raise

        try:
            return await self.attended(delivery, send)
        except WorkflowFailureError:
            problem = "The request's workflow was ended before it had answered."
        except RPCError as error:
            problem = self._trouble(error)
            if not (delivery.held or delivery.doubtful):
                raise Unavailable(problem) from None
        delivery.held = False
        raise delivery.unanswered(problem)

    async def _begin(self, delivery: Delivery) -> WorkflowHandle[Any, Any]:
        with suppress(WorkflowAlreadyStartedError):
            await self.temporal.start_workflow(
                names.REQUEST,
                delivery.request | {"follows_resets": True},
                id=delivery.workflow,
                task_queue=self.queue,
                task_timeout=names.TASK_TIMEOUT,
                execution_timeout=None if delivery.durable else timedelta(seconds=attending.ANSWER_SECONDS),
                # A resend then finds the first try and its answer, even if that has finished.
                id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                priority=Priority(names.URGENT),
                rpc_timeout=2 * attending.RPC_TIMEOUT,
                request_eager_start=nearby.has_worker(self._place),
            )
        delivery.held = True
        return self.temporal.get_workflow_handle(delivery.workflow)


def _request_id(request: Message) -> str:
    return names.OWN_IDS.format(kind=request["verb"], name=request["id"])
