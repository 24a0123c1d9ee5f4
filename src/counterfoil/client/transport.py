"""How a client reaches a worker."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from datetime import timedelta
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

from temporalio.api.enums.v1 import EventType
from temporalio.client import (
    ActivityFailureError,
    Client,
    WithStartWorkflowOperation,
    WorkflowContinuedAsNewError,
    WorkflowFailureError,
    WorkflowHandle,
    WorkflowQueryFailedError,
    WorkflowUpdateFailedError,
    WorkflowUpdateRPCTimeoutOrCancelledError,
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

from counterfoil.client import lanes
from counterfoil.client.delivery import Delivery
from counterfoil.client.withdrawal import admission_in, history, was_begun, withdraw
from counterfoil.model.errors import Unavailable
from counterfoil.model.identifiers import temporal_id
from counterfoil.model.protocol import names
from counterfoil.model.protocol.wire import Held, Progress, Reply
from counterfoil.model.values import Message
from counterfoil.temporal import forks, ids, nearby
from counterfoil.temporal.presence import Presence

P = ParamSpec("P")
T = TypeVar("T")
Method = Callable[Concatenate["TemporalTransport", P], Coroutine[Any, Any, T]]

# A worker that is restarting gets this long to appear.
WORKER_SECONDS = 6.0
# Temporal gets this long to come back, and a worker that has begun a request this long to finish it.
OUTAGE_SECONDS = 20.0
RESEND_SECONDS = 0.5
LOOKS = 6
LANE_SECONDS = 1.0
# A server without standalone activities is asked again after this long.
ACTIVITIES_OFF_SECONDS = 600.0
ANSWER_SECONDS = 300.0
RPC_TIMEOUT = timedelta(seconds=5)

# The workflow just started can't say, or the server won't ask it: update-with-start is off before 1.26, and
# updates fail while a workflow's task keeps timing out. The ledger can say.
_NO_REPLY = (WorkflowUpdateFailedError, WorkflowFailureError, WorkflowContinuedAsNewError, RPCError)
_RPC_FAILED = (RPCError, WorkflowUpdateRPCTimeoutOrCancelledError, TimeoutError)
# Sent again, a call would get the same answer.
_LASTING = (
    RPCStatusCode.INVALID_ARGUMENT,
    RPCStatusCode.NOT_FOUND,
    RPCStatusCode.PERMISSION_DENIED,
    RPCStatusCode.UNAUTHENTICATED,
    RPCStatusCode.FAILED_PRECONDITION,
    RPCStatusCode.UNIMPLEMENTED,
)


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


def _surviving_forks(method: Method[P, T]) -> Method[P, T]:
    @wraps(method)
    async def call(self: "TemporalTransport", /, *args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return await method(self, *args, **kwargs)
        except AssertionError as error:
            if not forks.is_from_fork(error):
                raise
        self.temporal = forks.relayed(self.temporal)
        return await method(self, *args, **kwargs)

    return call


class TemporalTransport:
    """It sends a request again through a short outage. The request's id makes that safe."""

    def __init__(self, temporal: Client, queue: str) -> None:
        self.temporal = temporal
        self.queue = queue
        # Workers need time to find a server that has come back. Until then, none is called absent.
        self._rejoined = 0.0
        self._presence = Presence(queue)
        self._activities_off_until = 0.0

    @property
    def _place(self) -> nearby.Place:
        return nearby.place_of(self.temporal, self.queue)

    @_surviving_forks
    async def start(self, workflow: str, request: Message, summary: str) -> Reply:
        first = Delivery(ids.with_full_name(request, workflow), temporal_id(workflow))
        try:
            async with lanes.for_starts(self.queue):
                return await self._attended(first, partial(self._start, first, workflow, summary))
        except WorkflowAlreadyStartedError:
            maybe_ours = first.doubtful
        except _NO_REPLY:
            maybe_ours = True
        # Whoever's that workflow is, it may run this very plan.
        second = Delivery(request, _request_id(request), doubtful=True)
        reply = await self._ask(second)
        if maybe_ours and reply.get("refusal", {}).get("code") == "busy":
            # The first workflow may be waiting its turn too, and get it.
            raise second.unanswered(reply["refusal"]["message"])
        return reply

    @_surviving_forks
    async def ask(self, request: Message) -> Reply:
        delivery = Delivery(request, _request_id(request))
        if delivery.only_reads and time.monotonic() > self._activities_off_until:
            read = Delivery(request, delivery.workflow, "activity")
            try:
                if "retry_in" not in (reply := await self._attended(read, partial(self._read, read))):
                    return reply
            except RPCError:
                self._activities_off_until = time.monotonic() + ACTIVITIES_OFF_SECONDS
            except ActivityFailureError:
                # Its worker died, or is too old to heartbeat in a long read. A workflow has more patience.
                pass
        return await self._ask(delivery)

    @_surviving_forks
    async def update(self, workflow: str, request: Message) -> Reply:
        delivery = Delivery(request, temporal_id(workflow), "update")
        with suppress(*_NO_REPLY):
            reply = await self._attended(delivery, partial(self._update, delivery, workflow))
            if not reply.get("misdirected"):
                return reply
        # It has no workflow just now, or its worker is too old for Updates. It may have begun, even so.
        return await self._ask(Delivery(request, _request_id(request), doubtful=True))

    @_surviving_forks
    async def hold(self, workflow: str, request: Message) -> Held | None:
        began, hold = time.monotonic(), request["hold"]
        with suppress(*_NO_REPLY, *_RPC_FAILED):
            async with (
                asyncio.timeout(min(hold["seconds"], LANE_SECONDS)) as limit,
                lanes.for_holding(workflow),
            ):
                left = max(hold["seconds"] - (time.monotonic() - began), 0)
                limit.reschedule(asyncio.get_running_loop().time() + left + RESEND_SECONDS)
                handle = self.temporal.get_workflow_handle(await ids.current_id(self.temporal, workflow))
                reply: Reply = await handle.execute_update(
                    names.UPDATE, request | {"hold": hold | {"seconds": left}}
                )
                return reply.get("held")
        return None

    @_surviving_forks
    async def leave(self, request: Message) -> None:
        delivery = Delivery(request, _request_id(request))
        try:
            await self._begin(delivery)
        except RPCError as error:
            raise delivery.unanswered(self._trouble(error)) from None

    @_surviving_forks
    async def progress(self, workflow: str) -> Progress | None:
        with suppress(RPCError, WorkflowQueryFailedError, TimeoutError):
            async with asyncio.timeout(RPC_TIMEOUT.total_seconds()):
                handle = self.temporal.get_workflow_handle(await ids.current_id(self.temporal, workflow))
                return await handle.query(names.PROGRESS)  # type: ignore[no-any-return]
        return None

    @_surviving_forks
    async def outcome(self, workflow: str, seconds: float) -> Reply | None:
        with suppress(RPCError, WorkflowFailureError, TimeoutError):
            async with asyncio.timeout(seconds):
                workflow = await ids.current_id(self.temporal, workflow)
                here = await nearby.ending(self._place, workflow)
                return here or await self.temporal.get_workflow_handle(workflow).result()
        return None

    @_surviving_forks
    async def has_worker(self) -> bool:
        """Temporal lists a worker for minutes after it has died, so this takes a few looks to turn false."""
        try:
            await asyncio.shield(self._presence.look(self.temporal, 0))
        except RPCError as error:
            raise Unavailable(self._trouble(error)) from None
        return self._presence.seems_alive(WORKER_SECONDS)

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

    async def _update(self, delivery: Delivery, workflow: str) -> Any:
        holding, request = lanes.for_holding(workflow), delivery.request
        waits = bool(request.get("hold", {}).get("seconds"))
        if waits and holding.locked():
            # It is admitted now, in its turn, and its caller waits for a place to hold in.
            waits, request = False, request | {"hold": request["hold"] | {"seconds": 0}}
        async with holding if waits else lanes.for_passing(workflow):
            delivery.workflow = await ids.current_id(self.temporal, workflow)
            handle = self.temporal.get_workflow_handle(delivery.workflow)
            return await handle.execute_update(names.UPDATE, request, id=request["id"])

    async def _read(self, delivery: Delivery) -> Any:
        """A standalone activity, which makes no workflow."""
        return await self.temporal.execute_activity(
            names.ASK,
            delivery.request | {"within": None, "signal": False},
            id=delivery.workflow,
            task_queue=self.queue,
            schedule_to_close_timeout=timedelta(seconds=ANSWER_SECONDS),
            heartbeat_timeout=names.TASK_TIMEOUT,
            retry_policy=RetryPolicy(maximum_attempts=1),
            id_conflict_policy=ActivityIDConflictPolicy.USE_EXISTING,
            priority=Priority(names.URGENT),
            rpc_timeout=2 * RPC_TIMEOUT,
        )

    async def _ask(self, delivery: Delivery) -> Reply:
        async def send() -> Any:
            return await (await self._begin(delivery)).result()

        try:
            return await self._attended(delivery, send)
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
                delivery.request,
                id=delivery.workflow,
                task_queue=self.queue,
                task_timeout=names.TASK_TIMEOUT,
                execution_timeout=None if delivery.durable else timedelta(seconds=ANSWER_SECONDS),
                # A resend then finds the first try and its answer, even if that has finished.
                id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                priority=Priority(names.URGENT),
                rpc_timeout=2 * RPC_TIMEOUT,
                request_eager_start=nearby.has_worker(self._place),
            )
        delivery.held = True
        return self.temporal.get_workflow_handle(delivery.workflow)

    async def _attended(self, delivery: Delivery, send: Callable[[], Awaitable[Reply]]) -> Reply:
        """Wait for an answer, for as long as there is a worker to give one. A lasting RPCError is raised."""
        began = heard = time.monotonic()
        task = asyncio.ensure_future(send())
        # A worker is known to be alive by a poll that is newer than the last, so it takes two looks.
        soon = WORKER_SECONDS / LOOKS
        first_look = asyncio.get_running_loop().call_later(soon, self._presence.look, self.temporal, soon)
        try:
            while time.monotonic() < began + ANSWER_SECONDS:
                sent = bool((await asyncio.wait([task], timeout=WORKER_SECONDS))[0])
                try:
                    if sent:
                        reply = task.result()
                        self._presence.note_answer()
                        # The ledger may have committed as its connection broke.
                        if "unavailable" in reply:
                            raise delivery.unanswered(reply["unavailable"])
                        return reply
                    async with asyncio.timeout(2 * RPC_TIMEOUT.total_seconds()):
                        problem = await self._absence(delivery, time.monotonic() - began)
                    heard = time.monotonic()
                    if problem and heard > self._rejoined and not task.done():
                        task.cancel()
                        return await self._give_up(delivery, problem)
                except _RPC_FAILED as error:
                    if sent and isinstance(error, RPCError) and error.status in _LASTING:
                        raise
                    if not sent and task.done():
                        continue
                    if time.monotonic() > heard + OUTAGE_SECONDS:
                        raise delivery.unanswered(self._trouble(error)) from None
                    self._rejoined = time.monotonic() + OUTAGE_SECONDS
                    if sent:
                        delivery.doubtful = True
                        await asyncio.sleep(RESEND_SECONDS)
                        task = asyncio.ensure_future(send())
            raise delivery.unanswered(f"No answer came in {ANSWER_SECONDS:g} s. See the worker's log.")
        finally:
            first_look.cancel()
            task.cancel()
            task.add_done_callback(lambda done: done.cancelled() or done.exception())

    async def _absence(self, delivery: Delivery, waited: float) -> str | None:
        """Why no answer is to be expected, unless a worker has shown itself, or may yet finish."""
        silence = await self._presence.silence(self.temporal, WORKER_SECONDS / LOOKS)
        # Without a beacon, a worker that is at work on the request may show nothing for as long as it takes.
        patience = OUTAGE_SECONDS if self._presence.has_beacon else math.inf
        seen_since_sent = silence < waited - WORKER_SECONDS / 3
        if seen_since_sent and silence < max(patience, WORKER_SECONDS / 2):
            return None
        events = [] if delivery.way == "activity" else await history(self.temporal, delivery.workflow)
        if not was_begun(delivery, events):
            return (
                f"No worker is running on the task queue {self.queue!r}. Start one with `counterfoil worker`."
            )
        problem = "A worker began the request, and then stopped or stalled. See its log."
        if delivery.way == "update":
            patience = max(OUTAGE_SECONDS, delivery.request.get("hold", {}).get("seconds", 0))
            return (
                problem if waited > patience or await admission_in(self.temporal, delivery, events) else None
            )
        if not any(each.event_type == EventType.EVENT_TYPE_WORKFLOW_TASK_COMPLETED for each in events):
            patience = OUTAGE_SECONDS
        return problem if waited > patience else None

    async def _give_up(self, delivery: Delivery, problem: str) -> Reply:
        """Raises, unless the history has the reply."""
        with suppress(*_RPC_FAILED):
            async with asyncio.timeout(2 * RPC_TIMEOUT.total_seconds()):
                if not delivery.durable and await withdraw(self.temporal, delivery):
                    raise delivery.withdrawn(problem)
                if delivery.way == "update":
                    events = await history(self.temporal, delivery.workflow)
                    if reply := await admission_in(self.temporal, delivery, events):
                        return reply
        raise delivery.unanswered(problem)

    def _trouble(self, error: Exception) -> str:
        address, said = self.temporal.service_client.config.target_host, str(error)[:300].rstrip(".")
        if isinstance(error, RPCError) and error.status in _LASTING:
            return f"Temporal at {address} answered: {said}. Check TEMPORAL_NAMESPACE and its credentials."
        return f"Temporal at {address} is down or overloaded ({said or 'no answer in time'})."


def _request_id(request: Message) -> str:
    return names.OWN_IDS.format(kind=request["verb"], name=request["id"])
