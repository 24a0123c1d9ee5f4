"""The sweeper: what outlives a workflow.

Workers take turns at it. Each task queue's Temporal schedule also runs it, but seldom, since such a run is
billed and listed. That schedule records which ledger the queue has, and serves workers of version 0.1.0.
"""

import asyncio
from datetime import UTC, datetime, timedelta

from temporalio.client import (
    Client,
    Schedule,
    ScheduleActionStartWorkflow,
    ScheduleIntervalSpec,
    SchedulePolicy,
    ScheduleSpec,
    WorkflowExecutionStatus,
)
from temporalio.common import Priority, WorkflowIDConflictPolicy
from temporalio.service import RPCError

from counterfoil.engine import upkeep
from counterfoil.engine.driver import ADVANCE
from counterfoil.engine.engine import Engine, logger
from counterfoil.ledger import overview, recalls, registry, transactions
from counterfoil.ledger.unit import Unit
from counterfoil.model.errors import Unavailable
from counterfoil.model.identifiers import TEMPORAL_ID_BYTES, temporal_id
from counterfoil.model.protocol import names
from counterfoil.model.protocol.wire import VERSION
from counterfoil.model.values import Message
from counterfoil.temporal import ids

# Temporal's list of workflows lags a little, so one that changed just now isn't missing yet.
SETTLING_SECONDS = 3.0
# A workflow that the ledger doesn't know is taken to be waiting for a worker for this long.
QUEUED_SECONDS = 600.0
RESTARTS_AT_ONCE = 20
RESTARTS_PER_SWEEP = 2000
SCHEDULED_EVERY = timedelta(hours=1)
SWEEP_SECONDS = 120.0
RECENTLY = timedelta(minutes=5)


def schedule_id(queue: str) -> str:
    return _own_id("sweeper", queue, added="temporal-sys-scheduler:")


def _own_id(kind: str, queue: str, added: str = "") -> str:
    """It leaves room for what the server adds to it."""
    return temporal_id(names.OWN_IDS.format(kind=kind, name=queue), TEMPORAL_ID_BYTES - len(added))


def schedule(queue: str, ledger: str) -> Schedule:
    return Schedule(
        action=ScheduleActionStartWorkflow(
            names.SWEEP,
            {"v": VERSION, "ledger": ledger},
            id=_own_id("sweep", queue, added="-2030-01-01T00:00:00Z"),
            task_queue=queue,
            task_timeout=names.TASK_TIMEOUT,
            execution_timeout=timedelta(minutes=10),
        ),
        spec=ScheduleSpec(intervals=[ScheduleIntervalSpec(SCHEDULED_EVERY)]),
        policy=SchedulePolicy(catchup_window=timedelta(seconds=10)),
    )


async def wake(client: Client, queue: str, ledger: str, workflow: str) -> None:
    is_recall = workflow.startswith(names.RECALL_IDS)
    try:
        await client.start_workflow(
            names.RECALL if is_recall else names.TRANSACTION,
            ids.with_full_name(({"v": VERSION} if is_recall else ADVANCE) | {"ledger": ledger}, workflow),
            id=await ids.current_id(client, workflow),
            task_queue=queue,
            task_timeout=names.TASK_TIMEOUT,
            start_signal=names.WAKE,
            priority=Priority(names.URGENT),
        )
    except RPCError as error:
        raise Unavailable(f"Temporal didn't answer: {error}") from error


async def keep_sweeping(engine: Engine, client: Client, every: float) -> None:
    """Until cancelled. Of all the workers, about one sweeps in each period."""

    def take_turn(unit: Unit) -> bool:
        now, last = unit.now(), float(registry.setting(unit, registry.SWEPT) or 0)
        # A time in the future is from before a clock was set back.
        if is_due := not 0 <= now - last < 0.9 * every:
            registry.set_setting(unit, registry.SWEPT, str(now))
        return is_due

    first = True
    while True:
        try:
            async with asyncio.timeout(SWEEP_SECONDS):
                if await engine.ledger.write(take_turn) or first:
                    await sweep(engine, client, {})
        except (Unavailable, RPCError, TimeoutError) as error:
            logger.warning("The sweeper has to wait. %s", str(error) or "A sweep took too long.")
        except Exception:
            logger.exception("A sweep failed")
        first = False
        await asyncio.sleep(every)


async def sweep(engine: Engine, client: Client, about: Message) -> Message:
    engine.check_ledger(about)
    queue = engine.queue or ""
    if rechecks := await upkeep.sweep(engine):
        await client.start_workflow(
            names.RECHECK,
            rechecks,
            id=_own_id("recheck", queue),
            task_queue=queue,
            execution_timeout=timedelta(minutes=30),
            id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
        )
    suspects, woken = [*(await _out_of_step(engine, client, queue)).items()][:RESTARTS_PER_SWEEP], 0
    for start in range(0, len(suspects), RESTARTS_AT_ONCE):
        batch = suspects[start : start + RESTARTS_AT_ONCE]
        woken += sum(await asyncio.gather(*(_put_in_step(engine, client, *each) for each in batch)))
    for recall in await engine.ledger.read(recalls.running):
        if not await _is_running(client, workflow := names.RECALL_IDS + recall.id):
            await engine.wake(workflow)
            woken += 1
    if woken:
        logger.info("The sweeper woke or restarted %d workflows", woken)
    return {"second_looks": len(rechecks), "woken": woken}


async def _is_running(client: Client, workflow: str) -> bool:
    try:
        found = await client.get_workflow_handle(await ids.current_id(client, workflow)).describe()
    except RPCError as error:
        if error.status not in ids.ABSENT:
            raise
        return False
    return found.status is WorkflowExecutionStatus.RUNNING


async def _put_in_step(engine: Engine, client: Client, workflow: str, should_run: bool) -> bool:
    """Under load, Temporal's list lags by minutes, and needless waking would add to the load."""
    if await _is_running(client, workflow) == should_run:
        return False

    def is_active(unit: Unit) -> bool:
        f = engine.load(unit, "workflow", workflow)
        return f is not None and f.tx.active and workflow not in recalls.driven(unit)

    # It may have ended, or begun, since the ledger was first read.
    if is_due := await engine.ledger.read(is_active) == should_run:
        await engine.wake(workflow)
    return is_due


def of_queue(queue: str, kind: str = names.TRANSACTION) -> str:
    return f"WorkflowType = '{kind}' AND TaskQueue = {quoted(queue)}"


def quoted(text: str) -> str:
    """For a query of Temporal's list."""
    escaped = text.replace("\\", "\\\\").replace("'", "\\'")
    return f"'{escaped}'"


async def _out_of_step(engine: Engine, client: Client, queue: str) -> dict[str, bool]:
    """Transactions with no workflow, and workflows that never heard of their end: whether each should run."""
    running = f"{of_queue(queue)} AND ExecutionStatus = 'Running'"
    since = (datetime.now(UTC) - RECENTLY).isoformat()
    cut_short = "ExecutionStatus IN ('Terminated', 'Failed', 'TimedOut', 'Canceled')"
    broken = f"{of_queue(queue)} AND {cut_short} AND CloseTime > '{since}'"
    counts = await asyncio.gather(client.count_workflows(running), client.count_workflows(broken))
    # Two counts are all that it costs while any number of transactions wait for people.
    if counts[0].count == await engine.ledger.read(overview.active_count) and not counts[1].count:
        return {}
    started = {each.id: each.start_time async for each in client.list_workflows(running)}
    active = await engine.ledger.read(overview.active, slow=True)
    settled = (workflow for workflow, age in active.items() if age > SETTLING_SECONDS)
    lost = [each for each in settled if each not in started and temporal_id(each) not in started]
    needed, now = {*active, *map(temporal_id, active)}, datetime.now(UTC)
    ages = {each: (now - at).total_seconds() for each, at in started.items() if each not in needed}

    def overdue(unit: Unit) -> list[str]:
        return [
            workflow
            for workflow, age in ages.items()
            if age > engine.rules.busy_wait + 30
            and (age > QUEUED_SECONDS or transactions.exists(unit, workflow, "workflow"))
        ]

    return dict.fromkeys(lost, True) | dict.fromkeys(await engine.ledger.read(overdue, slow=True), False)
