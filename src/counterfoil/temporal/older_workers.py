"""Freeing the work that a worker of version 0.1.0 has taken and can't do.

Such a worker can't read a transaction of format 2. It tries again without end, and keeps the workflow's task
meanwhile. A reset to that very task takes it away, and keeps every event and signal. The task may go to an
older worker again, and is then reset again.

It doesn't know a recall's workflow at all, and fails its task. Temporal waits longer after each failure, soon
for minutes. Such a workflow keeps nothing of its own, so it is started afresh, on this worker.
"""

import asyncio
import time
from contextlib import suppress

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import EventType, PendingWorkflowTaskState
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.workflow.v1 import PendingWorkflowTaskInfo
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest
from temporalio.client import Client, WorkflowHandle
from temporalio.common import Priority
from temporalio.converter import WorkflowSerializationContext
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError

from counterfoil.engine.engine import Engine, logger
from counterfoil.engine.requests.dispatch import ask
from counterfoil.ledger import transactions
from counterfoil.ledger.unit import Unit
from counterfoil.model.errors import Unavailable
from counterfoil.model.identifiers import workflow_id
from counterfoil.model.protocol import names, verbs
from counterfoil.model.protocol.wire import VERSION
from counterfoil.model.values import Message
from counterfoil.temporal import ids, nearby, presence, sweeper

LOOK_SECONDS = 1.0
# While there is no older worker. None can start on this ledger, but one may have been cut off.
IDLE_SECONDS = 30.0
# With many workflows running, it rests this many times as long as a look took.
REST = 3
LOOKS_AT_ONCE = 10
HELD_SECONDS = 0.5

_DECIDES = {verbs.Approve.verb: "gate", verbs.Deny.verb: "gate", verbs.Resolve.verb: "case"}


class Rescuer:
    def __init__(self, engine: Engine, client: Client, queue: str) -> None:
        self._engine = engine
        self._client = client
        self._queue = queue
        self._carried_out: set[str] = set()

    async def keep_looking(self) -> None:
        """Until cancelled."""
        pause = LOOK_SECONDS
        while True:
            # By degrees, since no worker can be told to be older until a new one has polled its beacon.
            began, pause = time.monotonic(), min(2 * pause, IDLE_SECONDS)
            try:
                if older := await presence.without_beacon(self._client, self._queue):
                    pause = LOOK_SECONDS
                    await self._look(older)
            except RPCError as error:
                logger.debug("Temporal didn't say what older workers hold: %s", error)
            await asyncio.sleep(max(pause, REST * (time.monotonic() - began)))

    async def _look(self, older: set[str]) -> None:
        kinds = (
            sweeper.of_queue(self._queue, kind) for kind in (names.RECALL, names.REQUEST, names.TRANSACTION)
        )
        runs = [
            self._client.get_workflow_handle(each.id, run_id=each.run_id)
            for kind in kinds
            async for each in self._client.list_workflows(f"{kind} AND ExecutionStatus = 'Running'")
        ]
        self._carried_out &= {each.id for each in runs}
        runs = [each for each in runs if each.id not in self._carried_out]
        for start in range(0, len(runs), LOOKS_AT_ONCE):
            await asyncio.gather(*(self._try(each, older) for each in runs[start : start + LOOKS_AT_ONCE]))

    async def _try(self, run: WorkflowHandle[object, object], older: set[str]) -> None:
        try:
            await (self._free_recall if run.id.startswith(names.RECALL_IDS) else self._free)(run, older)
        except (RPCError, Unavailable) as error:
            logger.warning("Couldn't see to %r, which an older worker may hold. %s", run.id, error)
        except Exception:
            logger.exception("Couldn't see to %r, which an older worker may hold", run.id)

    async def _free(self, run: WorkflowHandle[object, object], older: set[str]) -> None:
        task = (await run.describe()).raw_description.pending_workflow_task
        is_started = task.state == PendingWorkflowTaskState.PENDING_WORKFLOW_TASK_STATE_STARTED
        waited = time.time() - task.original_scheduled_time.ToMilliseconds() / 1000
        # A task that has failed before is one that it can't replay, and Temporal passes that on by itself.
        if not is_started or task.attempt > 1 or waited < HELD_SECONDS:
            return
        events = [each async for each in run.fetch_history_events()]
        if events[-1].workflow_task_started_event_attributes.identity not in older:
            return
        started = events[0].workflow_execution_started_event_attributes
        context = WorkflowSerializationContext(namespace=self._client.namespace, workflow_id=run.id)
        (request,) = await self._client.data_converter.with_context(context).decode(started.input.payloads)
        own = ids.full_name(request, run.id) if started.workflow_type.name == names.TRANSACTION else None
        if not await self._engine.ledger.read(lambda unit: self._is_unreadable(unit, own, request)):
            return
        if own or request.get("follows_resets"):
            # Asked again, since a run that has answered in the meantime must not be made to run again.
            now, point = (await run.describe()).raw_description, _reset_point(task, events)
            if point and now.pending_workflow_task.started_time == task.started_time:
                await self._reset(run, point)
                if now.workflow_extended_info.cancel_requested:
                    # A reset passes signals on, but not this.
                    await self._client.get_workflow_handle(run.id).cancel()
        elif request["verb"] in _DECIDES:
            # After a reset, this caller would be told that it had been ended. So it is carried out here,
            # once by its id, and the caller gets the answer when the older worker lets go.
            await ask(self._engine, request | {"within": None, "signal": False})
            self._carried_out.add(run.id)

    async def _free_recall(self, run: WorkflowHandle[object, object], older: set[str]) -> None:
        found = (await run.describe()).raw_description
        if found.pending_workflow_task.attempt <= 1:
            return
        by = [
            each.workflow_task_failed_event_attributes.identity async for each in run.fetch_history_events()
        ]
        if next(filter(None, reversed(by)), None) not in older:
            return
        try:
            await run.terminate(reason="a worker of version 0.1.0 doesn't know recalls")
        except RPCError as error:
            if error.status in ids.ABSENT:
                return
            raise
        # If this worker dies here, the sweeper starts it.
        with suppress(WorkflowAlreadyStartedError):
            await self._client.start_workflow(
                names.RECALL,
                {"v": VERSION, "ledger": self._engine.ledger.id},
                id=run.id,
                task_queue=self._queue,
                task_timeout=names.TASK_TIMEOUT,
                priority=Priority(names.URGENT),
                request_eager_start=nearby.has_worker(nearby.place_of(self._client, self._queue)),
            )
        if found.workflow_extended_info.cancel_requested:
            await self._client.get_workflow_handle(run.id).cancel()
        logger.info("Took %r from a worker of version 0.1.0, which doesn't know recalls", run.id)

    def _is_unreadable(self, unit: Unit, own: str | None, request: Message) -> bool:
        """Only then is it certain that the older worker isn't doing the work, however slowly."""
        f = None
        if own:
            f = self._engine.load(unit, "workflow", own)
        elif request["verb"] == verbs.Undo.verb:
            f = self._engine.load(unit, "workflow", workflow_id(request.get("tenant"), request["intent"]))
        elif kind := _DECIDES.get(request["verb"]):
            owner = transactions.owner(unit, kind, request["input"][kind], request.get("tenant"))
            f = self._engine.load(unit, "id", owner) if owner else None
        return f is not None and (
            any(op.needs_format_2 for op in f.ops.values()) or transactions.is_sealed(unit, f.tx.id)
        )

    async def _reset(self, run: WorkflowHandle[object, object], task: int) -> None:
        await self._client.workflow_service.reset_workflow_execution(
            ResetWorkflowExecutionRequest(
                namespace=self._client.namespace,
                workflow_execution=WorkflowExecution(workflow_id=run.id, run_id=run.run_id or ""),
                workflow_task_finish_event_id=task,
                # So that two workers that have both seen it make one reset.
                request_id=run.run_id or "",
                reason="a worker of version 0.1.0 can't read this transaction",
            ),
            timeout=presence.LOOK_TIMEOUT,
        )
        logger.info("Took %r from a worker of version 0.1.0, which can't read its transaction", run.id)


def _reset_point(task: PendingWorkflowTaskInfo, events: list[HistoryEvent]) -> int | None:
    """A reset can't part events that were stored together, as the end of a task and its renewal are."""
    if events[-3].event_type == EventType.EVENT_TYPE_WORKFLOW_TASK_COMPLETED:
        return events[-3].event_id
    renewed_after = task.scheduled_time.ToMilliseconds() - task.original_scheduled_time.ToMilliseconds()
    return None if renewed_after > 1000 * HELD_SECONDS else events[-1].event_id
