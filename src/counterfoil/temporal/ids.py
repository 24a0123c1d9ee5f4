"""Workflow ids that are too long for some servers.

The ledger knows a transaction's workflow by its full name, `workflow_id`. Temporal knows it by `temporal_id`
of that, and where the two differ, the workflow's input carries the full name.
"""

from temporalio.client import Client, WorkflowExecutionStatus
from temporalio.service import RPCError, RPCStatusCode

from counterfoil.model.identifiers import temporal_id
from counterfoil.model.values import Message

# What a server says of an id that it doesn't have, or can't hold.
ABSENT = (RPCStatusCode.NOT_FOUND, RPCStatusCode.INVALID_ARGUMENT)


def with_full_name(request: Message, workflow: str) -> Message:
    return request if temporal_id(workflow) == workflow else request | {"workflow": workflow}


def full_name(request: object, own_id: str) -> str:
    given = request.get("workflow") if isinstance(request, dict) else None
    return given if isinstance(given, str) and temporal_id(given) == own_id else own_id


async def current_id(client: Client, workflow: str) -> str:
    """Version 0.1.0 shortened nothing. A workflow that it started keeps its id for as long as it runs."""
    if (short := temporal_id(workflow)) == workflow:
        return workflow
    try:
        found = await client.get_workflow_handle(workflow).describe()
    except RPCError as error:
        if error.status not in ABSENT:
            raise
        return short
    return workflow if found.status is WorkflowExecutionStatus.RUNNING else short
