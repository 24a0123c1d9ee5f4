"""Taking back a request that no worker has begun, or it would run whenever one came up, with nobody waiting.

A workflow task that was started may have committed to the ledger, whatever became of it. Such a workflow has
to go on.
"""

from temporalio.api.enums.v1 import EventType
from temporalio.api.history.v1 import HistoryEvent
from temporalio.client import Client
from temporalio.converter import WorkflowSerializationContext
from temporalio.service import RPCError, RPCStatusCode

from counterfoil.client.delivery import Delivery

# All that a workflow's history holds until a worker takes its first task, or someone signals it.
_UNTOUCHED = {
    EventType.EVENT_TYPE_WORKFLOW_EXECUTION_STARTED,
    EventType.EVENT_TYPE_WORKFLOW_TASK_SCHEDULED,
    EventType.EVENT_TYPE_WORKFLOW_EXECUTION_TERMINATED,
}


async def withdraw(temporal: Client, delivery: Delivery) -> bool:
    """Whether it is now certain that no worker began the workflow, and that none will."""
    events = await history(temporal, delivery.workflow)
    if not (_is_untouched(events) and await _carries(temporal, events[0], delivery)):
        return False
    run = events[0].workflow_execution_started_event_attributes.original_execution_run_id
    handle = temporal.get_workflow_handle(delivery.workflow, run_id=run)
    await handle.terminate(reason="no worker was running")
    # A worker may have taken it in between. Now that the history is closed, it is proof.
    return _is_untouched(await history(temporal, delivery.workflow, run))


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
