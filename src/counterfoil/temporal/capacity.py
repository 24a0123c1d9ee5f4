"""How much work a worker of our own takes at once."""

from datetime import timedelta

from temporalio.client import Client
from temporalio.worker import Plugin, PollerBehaviorSimpleMaximum, Worker

from counterfoil.engine.engine import Engine

SLOTS = 1000
POLLERS = 16
CACHED_WORKFLOWS = 1000


def new_worker(client: Client, queue: str, plugin: Plugin, engine: Engine, drain_seconds: float) -> Worker:
    return Worker(
        client,
        task_queue=queue,
        plugins=[plugin],
        max_cached_workflows=CACHED_WORKFLOWS,
        max_concurrent_workflow_tasks=SLOTS // 2,
        # With no poll waiting, the server has to store a task and read it back.
        workflow_task_poller_behavior=PollerBehaviorSimpleMaximum(POLLERS),
        max_concurrent_activities=SLOTS,
        max_concurrent_local_activities=SLOTS,
        # These two, and the heartbeat timeout, are how long others wait for a worker that was killed.
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=1),
        max_heartbeat_throttle_interval=timedelta(seconds=0.5),
        graceful_shutdown_timeout=timedelta(seconds=drain_seconds),
    )
