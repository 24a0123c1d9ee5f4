"""How much work a worker of our own takes at once.

A task that is taken and not finished within seconds times out, and is done again. So a worker takes one only
while few of its tasks need the processor, and the rest wait in Temporal. A task that waits for a provider
needs none. Work that is under way gets more room than new work, so it goes first.
"""

import asyncio
import time
from datetime import timedelta

from temporalio.client import Client
from temporalio.worker import (
    CustomSlotSupplier,
    FixedSizeSlotSupplier,
    Plugin,
    PollerBehaviorSimpleMaximum,
    SlotMarkUsedContext,
    SlotPermit,
    SlotReleaseContext,
    SlotReserveContext,
    Worker,
    WorkerTuner,
)

from counterfoil.engine.engine import Engine

POLLERS = 16
CACHED_WORKFLOWS = 1000
MOST_TASKS = {"workflow": 500, "activity": 1000}
MOST_LOCAL_ACTIVITIES = 1000
# These count each poll that is waiting for a task as one.
BUSY_FOR_NEW_WORK = 48
BUSY_FOR_ANY_WORK = 96
# No kind of task is shut out for longer, whatever the load. A person's decision starts a workflow too.
LONGEST_WAIT = 2.0
LOOK_SECONDS = 0.02


class Slots(CustomSlotSupplier):
    """The SDK asks for a slot before each poll. It calls all but `reserve_slot` from threads of its own."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._taken: dict[str, set[SlotPermit]] = {kind: set() for kind in MOST_TASKS}
        self._given_at: dict[tuple[str, bool], float] = {}

    async def reserve_slot(self, ctx: SlotReserveContext) -> SlotPermit:
        while not (permit := self.try_reserve_slot(ctx)):
            await asyncio.sleep(LOOK_SECONDS)
        return permit

    def try_reserve_slot(self, ctx: SlotReserveContext) -> SlotPermit | None:
        kind, taken, now = ctx.slot_type, self._taken, time.monotonic()
        busy = sum(map(len, taken.values())) - self._engine.calls_awaited
        # A sticky task is of a workflow that this worker has already.
        is_new = kind == "workflow" and not ctx.is_sticky
        has_room = busy < (BUSY_FOR_NEW_WORK if is_new else BUSY_FOR_ANY_WORK)
        is_overdue = now > self._given_at.get((kind, is_new), 0) + LONGEST_WAIT
        if len(taken[kind]) >= MOST_TASKS[kind] or not (has_room or is_overdue):
            return None
        self._given_at[kind, is_new] = now
        taken[kind].add(permit := SlotPermit())
        return permit

    def mark_slot_used(self, ctx: SlotMarkUsedContext) -> None:
        pass

    def release_slot(self, ctx: SlotReleaseContext) -> None:
        for each in self._taken.values():
            each.discard(ctx.permit)


def new_worker(client: Client, queue: str, plugin: Plugin, engine: Engine, drain_seconds: float) -> Worker:
    slots, local = Slots(engine), FixedSizeSlotSupplier(MOST_LOCAL_ACTIVITIES)
    return Worker(
        client,
        task_queue=queue,
        plugins=[plugin],
        max_cached_workflows=CACHED_WORKFLOWS,
        tuner=WorkerTuner.create_composite(
            workflow_supplier=slots,
            activity_supplier=slots,
            local_activity_supplier=local,
            nexus_supplier=local,
        ),
        # With no poll waiting, the server has to store a task and read it back.
        workflow_task_poller_behavior=PollerBehaviorSimpleMaximum(POLLERS),
        # These two, and the heartbeat timeout, are how long others wait for a worker that was killed.
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=1),
        max_heartbeat_throttle_interval=timedelta(seconds=0.5),
        graceful_shutdown_timeout=timedelta(seconds=drain_seconds),
    )
