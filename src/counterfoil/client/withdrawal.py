"""Taking back a request that no worker has begun, or it would run whenever one came up, with nobody waiting.

A workflow task that was started may have committed to the ledger, whatever became of it. Such a workflow has
to go on.
"""

import time
from itertools import takewhile

from temporalio.api.enums.v1 import EventType
from temporalio.api.history.v1 import HistoryEvent
from temporalio.client import Client
from temporalio.converter import WorkflowSerializationContext
from temporalio.service import RPCError, RPCStatusCode

from counterfoil.client.delivery import Delivery
from counterfoil.model.protocol import names

_WHY = "no worker was running"
# All that a workflow's history holds until a worker takes its first task, or someone signals it.
_UNTOUCHED = {
    EventType.EVENT_TYPE_WORKFLOW_EXECUTION_STARTED,
    EventType.EVENT_TYPE_WORKFLOW_TASK_SCHEDULED,
    EventType.EVENT_TYPE_WORKFLOW_EXECUTION_TERMINATED,
}


# Temporal keeps an Update's task in memory until it is late. One that is this much newer than its Update may
# stand in for another, which a worker had begun when the server lost it.
SCHEDULING_SECONDS = 0.5


async def withdraw(temporal: Client, delivery: Delivery) -> bool:
    """Whether it is now certain that no worker began the request, and that none will."""
    if delivery.way == "activity":
        await temporal.get_activity_handle(delivery.workflow).terminate(reason=_WHY)
        return False
    events = await history(temporal, delivery.workflow)
    if delivery.way == "update":
        return await _withdraw_update(temporal, delivery, events)
    if not (_is_untouched(events) and await _carries(temporal, events[0], delivery)):
        return False
    run = events[0].workflow_execution_started_event_attributes.original_execution_run_id
    handle = temporal.get_workflow_handle(delivery.workflow, run_id=run)
    await handle.terminate(reason=_WHY)
    # A worker may have taken it in between. Now that the history is closed, it is proof.
    return _is_untouched(await history(temporal, delivery.workflow, run))


def was_begun(delivery: Delivery, events: list[HistoryEvent]) -> bool:
    """Whether a worker has had a workflow task with the request in it, or may have."""
    if delivery.way == "update":
        accepted = (each.workflow_execution_update_accepted_event_attributes for each in events)
        if any(each.protocol_instance_id == delivery.request["id"] for each in accepted):
            return True
        events = _since_last_task(events)
    return any(each.event_type == EventType.EVENT_TYPE_WORKFLOW_TASK_STARTED for each in events)


async def _withdraw_update(temporal: Client, delivery: Delivery, events: list[HistoryEvent]) -> bool:
    if not events or was_begun(delivery, events):
        return False
    # The workflow gets a signal before any Update that is still waiting.
    await temporal.get_workflow_handle(delivery.workflow).signal(names.WAKE, delivery.request["id"])
    waited = time.monotonic() - delivery.sent_at
    after = await history(temporal, delivery.workflow)
    if after[0] != events[0] or was_begun(delivery, after):
        return False
    scheduled, signalled = (
        [
            each.event_time.ToMilliseconds() / 1000
            for each in _since_last_task(after)
            if each.event_type == kind
        ]
        for kind in (
            EventType.EVENT_TYPE_WORKFLOW_TASK_SCHEDULED,
            EventType.EVENT_TYPE_WORKFLOW_EXECUTION_SIGNALED,
        )
    )
    return bool(scheduled and signalled) and signalled[-1] - scheduled[0] > waited - SCHEDULING_SECONDS


def _since_last_task(events: list[HistoryEvent]) -> list[HistoryEvent]:
    completed = EventType.EVENT_TYPE_WORKFLOW_TASK_COMPLETED
    return [*takewhile(lambda each: each.event_type != completed, reversed(events))][::-1]


async def history(temporal: Client, workflow: str, run: str | None = None) -> list[HistoryEvent]:
    handle = temporal.get_workflow_handle(workflow, run_id=run)
    try:
        return [each async for each in handle.fetch_history_events()]
    except RPCError as error:
        if error.status is not RPCStatusCode.NOT_FOUND:
            raise
        return []


def _is_untouched(events: list[HistoryEvent]) -> bool:
    return bool(events) and all(each.event_type in _UNTOUCHED for each in events)


async def _carries(temporal: Client, started: HistoryEvent, delivery: Delivery) -> bool:
    """Every request with this intent has the same workflow id, so the run may be another caller's."""
    context = WorkflowSerializationContext(namespace=temporal.namespace, workflow_id=delivery.workflow)
    given = started.workflow_execution_started_event_attributes.input.payloads
    inputs = await temporal.data_converter.with_context(context).decode(given)
    return any(isinstance(each, dict) and each.get("id") == delivery.request["id"] for each in inputs)
