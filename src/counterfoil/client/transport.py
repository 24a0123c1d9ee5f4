"""How a client reaches a worker."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Any, Protocol

from temporalio.api.enums.v1 import EventType, TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import (
    Client,
    WithStartWorkflowOperation,
    WorkflowContinuedAsNewError,
    WorkflowFailureError,
    WorkflowQueryFailedError,
    WorkflowUpdateFailedError,
    WorkflowUpdateRPCTimeoutOrCancelledError,
)
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from counterfoil.core.errors import Unavailable
from counterfoil.core.values import Message
from counterfoil.temporal import names, nearby

# A worker that is restarting gets this long to appear.
WORKER_SECONDS = 6.0
ANSWER_SECONDS = 300.0
RPC_TIMEOUT = timedelta(seconds=5)

# The intent has a workflow already, or the one just started can't say. The ledger can.
_NO_REPLY = (
    WorkflowAlreadyStartedError,
    WorkflowUpdateFailedError,
    WorkflowFailureError,
    WorkflowContinuedAsNewError,
)


class Transport(Protocol):
    async def start(self, workflow: str, request: Message, summary: str) -> Message:
        """Start a transaction's workflow with a request, and return the reply to it."""

    async def ask(self, request: Message) -> Message:
        """A request with `durable` set is carried out even if this raises Unavailable with `queued` set."""

    async def leave(self, request: Message) -> None:
        """Store a durable request, without waiting for a worker."""

    async def progress(self, workflow: str) -> Message | None:
        """What `Driver.progress` says, or None if it can't be had."""

    async def outcome(self, workflow: str, seconds: float) -> Message | None:
        """The workflow's result, or None if it has none in that time."""

    async def has_worker(self) -> bool: ...


class TemporalTransport:
    def __init__(self, temporal: Client, queue: str) -> None:
        self.temporal = temporal
        self.queue = queue
        self._place = nearby.place_of(temporal, queue)

    async def start(self, workflow: str, request: Message, summary: str) -> Message:
        options = {
            "id": workflow,
            "task_queue": self.queue,
            "task_timeout": names.TASK_TIMEOUT,
            # USE_EXISTING would drop this plan unread, and it may not be the same plan.
            "id_conflict_policy": WorkflowIDConflictPolicy.FAIL,
            "static_summary": summary or None,
        }
        start = self._start_here if nearby.has_worker(self._place) else self._start_anywhere
        try:
            return await self._attended(workflow, partial(start, request, options), durable=False)
        except _NO_REPLY:
            return await self.ask(request)

    async def ask(self, request: Message) -> Message:
        durable = bool(request.get("durable"))
        handle = await self._begin(request)
        try:
            return await self._attended(handle.id, handle.result, durable=durable)
        except WorkflowFailureError:
            raise Unavailable("The request was ended before a worker had answered it. Ask again.") from None

    async def leave(self, request: Message) -> None:
        await self._begin(request)

    async def progress(self, workflow: str) -> Message | None:
        with suppress(RPCError, WorkflowQueryFailedError, TimeoutError):
            asked = self.temporal.get_workflow_handle(workflow).query(names.PROGRESS)
            return await asyncio.wait_for(asked, RPC_TIMEOUT.total_seconds())  # type: ignore[no-any-return]
        return None

    async def outcome(self, workflow: str, seconds: float) -> Message | None:
        with suppress(RPCError, WorkflowFailureError, TimeoutError):
            async with asyncio.timeout(seconds):
                here = await nearby.ending(self._place, workflow)
                return here or await self.temporal.get_workflow_handle(workflow).result()
        return None

    async def has_worker(self) -> bool:
        """Temporal lists a worker for minutes after it has died, but a live one polls anew every minute."""
        polled = await self._last_poll()
        return polled is not None and time.time() - polled < 70

    async def _start_anywhere(self, request: Message, options: Message) -> Any:
        operation: WithStartWorkflowOperation[Any, Any] = WithStartWorkflowOperation(
            names.TRANSACTION, request, **options
        )
        try:
            return await self.temporal.execute_update_with_start_workflow(
                names.ADMITTED, start_workflow_operation=operation
            )
        finally:
            # The SDK leaves a copy of any error here, and would log it as never retrieved.
            if (handle := operation._workflow_handle).done() and not handle.cancelled():
                handle.exception()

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

    async def _begin(self, request: Message) -> Any:
        try:
            return await self.temporal.start_workflow(
                names.REQUEST,
                request,
                id=names.OWN_IDS.format(kind=request["verb"], name=request["id"]),
                task_queue=self.queue,
                task_timeout=names.TASK_TIMEOUT,
                execution_timeout=None if request.get("durable") else timedelta(seconds=ANSWER_SECONDS),
                rpc_timeout=2 * RPC_TIMEOUT,
                request_eager_start=nearby.has_worker(self._place),
            )
        except RPCError as error:
            raise self._no_server(error) from None

    async def _attended(
        self, workflow: str, work: Callable[[], Awaitable[Message]], *, durable: bool
    ) -> Message:
        """Wait for an answer, for as long as there is a worker to give one."""
        task = asyncio.ensure_future(work())
        try:
            for _ in range(int(ANSWER_SECONDS / WORKER_SECONDS)):
                if (await asyncio.wait([task], timeout=WORKER_SECONDS))[0]:
                    return task.result()
                if not await self._is_attended(workflow) and not task.done():
                    raise await self._no_worker(workflow, durable)
            raise Unavailable("A worker took the request, but hasn't answered. See its log.", queued=durable)
        except (RPCError, WorkflowUpdateRPCTimeoutOrCancelledError) as error:
            if (current := asyncio.current_task()) and current.cancelling():
                raise asyncio.CancelledError from None
            raise self._no_server(error) from None
        finally:
            task.cancel()
            task.add_done_callback(lambda done: done.cancelled() or done.exception())

    async def _is_attended(self, workflow: str) -> bool:
        """Whether a worker has polled, or has worked on this workflow, in the last few seconds."""
        polled = await self._last_poll()
        if polled is None:
            return False
        try:
            events = [
                each async for each in self.temporal.get_workflow_handle(workflow).fetch_history_events()
            ]
        except RPCError as error:
            if error.status is not RPCStatusCode.NOT_FOUND:
                raise
            return True
        # On the server's clock, as the time of the last poll is.
        began = events[0].event_time.ToMilliseconds() / 1000
        worked = any(each.event_type == EventType.EVENT_TYPE_WORKFLOW_TASK_COMPLETED for each in events)
        return worked or polled > began + 1

    async def _last_poll(self) -> float | None:
        request = DescribeTaskQueueRequest(
            namespace=self.temporal.namespace,
            task_queue=TaskQueue(name=self.queue),
            task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,
        )
        try:
            found = await self.temporal.workflow_service.describe_task_queue(request, timeout=RPC_TIMEOUT)
        except RPCError as error:
            raise self._no_server(error) from None
        return max((each.last_access_time.ToMilliseconds() / 1000 for each in found.pollers), default=None)

    async def _no_worker(self, workflow: str, durable: bool) -> Unavailable:
        problem = f"No worker is running on the task queue {self.queue!r}."
        if durable:
            return Unavailable(
                f"{problem} Temporal holds the request, and the next worker will carry it out.", queued=True
            )
        # Otherwise it would run whenever a worker next came up, with nobody expecting it.
        with suppress(RPCError):
            await self.temporal.get_workflow_handle(workflow).terminate(reason="no worker was running")
        return Unavailable(f"{problem} Start one with `counterfoil worker`, and ask again.")

    def _no_server(self, error: Exception) -> Unavailable:
        address = self.temporal.service_client.config.target_host
        return Unavailable(
            f"Temporal at {address} didn't take the request: {str(error)[:300]}. Asking again is safe."
        )
