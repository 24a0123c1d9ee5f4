"""One task queue, one ledger. Two ledgers on a queue would each miss the other's identities."""

import asyncio
import uuid
from contextlib import suppress
from datetime import timedelta

from temporalio.client import (
    Client,
    ScheduleActionStartWorkflow,
    ScheduleAlreadyRunningError,
    ScheduleUpdate,
    WorkflowFailureError,
)
from temporalio.service import RPCError, RPCStatusCode

from counterfoil.engine.engine import Engine, logger
from counterfoil.ledger import registry
from counterfoil.model.errors import SetupError
from counterfoil.model.protocol import names
from counterfoil.model.protocol.wire import VERSION
from counterfoil.temporal import ids, sweeper

HELLO_SECONDS = 4.0


async def pair(engine: Engine, client: Client, queue: str) -> None:
    """Raises if a running worker has this ledger on another queue, or another ledger on this queue."""
    ledger = engine.ledger
    before = await ledger.read(lambda unit: registry.setting(unit, registry.QUEUE))
    if before not in (None, queue) and await _ledger_behind(client, before or "") == ledger.id:
        raise SetupError(
            f"This ledger is in use on the task queue {before!r}. Set COUNTERFOIL_TASK_QUEUE to that, "
            f"or give {queue!r} a ledger of its own."
        )
    try:
        await _keep_schedule(engine, client, queue)
    except RPCError as error:
        if error.status not in (RPCStatusCode.PERMISSION_DENIED, RPCStatusCode.UNIMPLEMENTED):
            raise
        logger.error(
            "Nothing checks that this queue has only one ledger: allow this worker schedules (%s).", error
        )
    if before != queue:
        await ledger.write(lambda unit: registry.set_setting(unit, registry.QUEUE, queue))


async def _keep_schedule(engine: Engine, client: Client, queue: str) -> None:
    wanted, name = sweeper.schedule(queue, engine.ledger.id), await _schedule_id(client, queue)
    with suppress(ScheduleAlreadyRunningError):
        await client.create_schedule(name, wanted)
        return
    handle = client.get_schedule_handle(name)
    found = (await handle.describe()).schedule
    assert isinstance(found.action, ScheduleActionStartWorkflow)
    theirs = (await client.data_converter.decode(list(found.action.args)))[0]["ledger"]
    if theirs != engine.ledger.id:
        running = await client.count_workflows(f"{sweeper.of_queue(queue)} AND ExecutionStatus = 'Running'")
        if running.count or await _ledger_behind(client, queue) not in (None, engine.ledger.id):
            raise SetupError(
                f"The task queue {queue!r} has workers or running transactions of another ledger ({theirs}; "
                f"this one is {engine.ledger.id}). Set COUNTERFOIL_LEDGER to that ledger, "
                "or COUNTERFOIL_TASK_QUEUE to another queue."
            )
        logger.warning(
            "The task queue %r had the ledger %s, and now has %s.", queue, theirs, engine.ledger.id
        )
        for each in (await handle.describe()).info.running_actions:
            with suppress(RPCError):
                await client.get_workflow_handle(getattr(each, "workflow_id", "")).terminate(
                    reason="another ledger's sweep"
                )
    # A schedule outlives every history, so it has to follow a codec to each new key.
    (encoded,) = await client.data_converter.encode([{}])
    is_encoded_alike = found.action.args[0].metadata == encoded.metadata
    is_as_often = found.spec.intervals[0].every == wanted.spec.intervals[0].every
    if not (theirs == engine.ledger.id and is_as_often and is_encoded_alike):
        await handle.update(lambda _: ScheduleUpdate(wanted))


async def _schedule_id(client: Client, queue: str) -> str:
    """A schedule that version 0.1.0 made under a longer id keeps it."""
    short, full = sweeper.schedule_id(queue), names.OWN_IDS.format(kind="sweeper", name=queue)
    if short != full:
        try:
            return (await client.get_schedule_handle(full).describe()).id
        except RPCError as error:
            if error.status not in ids.ABSENT:
                raise
    return short


async def _ledger_behind(client: Client, queue: str) -> str | None:
    """The ledger of whichever worker answers on a queue."""
    handle = await client.start_workflow(
        names.REQUEST,
        {"v": VERSION, "verb": "hello"},
        id=names.OWN_IDS.format(kind="hello", name=uuid.uuid4().hex),
        task_queue=queue,
        execution_timeout=timedelta(seconds=HELLO_SECONDS),
    )
    with suppress(WorkflowFailureError, TimeoutError):
        return str((await asyncio.wait_for(handle.result(), HELLO_SECONDS))["answer"]["ledger"])
    return None
