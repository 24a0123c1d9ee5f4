"""Whether any worker is there, however busy.

Temporal says when each queue was last polled, but a worker with no room for work doesn't poll its queue. So
each one also polls another, its beacon, which never has work. Polls aren't billed.
"""

import asyncio
import math
import time
from contextlib import suppress
from datetime import timedelta

from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest, PollActivityTaskQueueRequest
from temporalio.client import Client
from temporalio.service import RPCError

from counterfoil.model.identifiers import temporal_id
from counterfoil.model.protocol import names

BEACON_SECONDS = 1.5
LOOK_TIMEOUT = timedelta(seconds=5)
# The server refuses a poll with a short deadline, so each has a long one, and is cancelled.
_POLL_TIMEOUT = timedelta(seconds=70)


async def shine(client: Client, queue: str, identity: str | None = None) -> None:
    """Poll the beacon of a queue, until cancelled. `identity` is the worker's, if that isn't its client's."""
    request = PollActivityTaskQueueRequest(
        namespace=client.namespace,
        task_queue=TaskQueue(name=_beacon(queue)),
        identity=identity or client.identity,
    )
    while True:
        with suppress(TimeoutError):
            async with asyncio.timeout(BEACON_SECONDS):
                with suppress(RPCError):
                    await client.workflow_service.poll_activity_task_queue(request, timeout=_POLL_TIMEOUT)
                await asyncio.Event().wait()


async def without_beacon(client: Client, queue: str) -> set[str]:
    """The identities of the workers of version 0.1.0 that have polled in the last five minutes."""
    own = await _polls(client, queue, TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW)
    beacon = await _polls(client, _beacon(queue), TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY)
    # Where no worker may poll the beacon, its absence says nothing.
    return own.keys() - beacon.keys() if beacon else set()


class Presence:
    """What one client knows of a queue's workers. All of its waiting requests share each look."""

    def __init__(self, queue: str) -> None:
        self._queue = queue
        self._look: tuple[float, asyncio.Task[None]] | None = None
        self._unchanged_since = 0.0
        self._answered_at = -math.inf
        self._last_poll: float | None = None
        """On the server's clock. Temporal remembers a worker for five minutes."""
        self.has_beacon = False
        """A worker of version 0.1.0 has none."""
        self.is_mixed = False
        """Whether there are workers with a beacon, and others without."""

    def note_answer(self) -> None:
        self._answered_at = time.monotonic()

    async def silence(self, client: Client, within: float) -> float:
        """For how many seconds there has been no sign of a worker, as of `within` seconds ago at most."""
        if time.monotonic() - self._answered_at < within:
            return 0.0
        await asyncio.shield(self.look(client, within))
        return math.inf if self._last_poll is None else time.monotonic() - self._unchanged_since

    def seems_alive(self, patience: float) -> bool:
        """As of the last look."""
        if self._last_poll is None or time.time() - self._last_poll > _POLL_TIMEOUT.total_seconds():
            return False
        return not self.has_beacon or time.monotonic() - self._unchanged_since < patience

    def look(self, client: Client, within: float) -> asyncio.Task[None]:
        now, loop = time.monotonic(), asyncio.get_running_loop()
        if self._look is None or self._look[1].get_loop() is not loop or now >= self._look[0] + within:
            self._look = now, loop.create_task(self._describe(client))
            self._look[1].add_done_callback(lambda done: done.cancelled() or done.exception())
        return self._look[1]

    async def _describe(self, client: Client) -> None:
        beacon = await _polls(client, _beacon(self._queue), TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY)
        own = await _polls(client, self._queue, TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW)
        self.has_beacon = bool(beacon)
        self.is_mixed = bool(beacon and own.keys() - beacon.keys())
        # Only compared with its last value, so that no two clocks need agree.
        if (latest := max([*beacon.values(), *own.values()], default=None)) != self._last_poll:
            self._last_poll, self._unchanged_since = latest, time.monotonic()


async def _polls(client: Client, queue: str, kind: TaskQueueType.ValueType) -> dict[str, float]:
    """When each worker last polled, by its identity."""
    request = DescribeTaskQueueRequest(
        namespace=client.namespace, task_queue=TaskQueue(name=queue), task_queue_type=kind
    )
    found = await client.workflow_service.describe_task_queue(request, timeout=LOOK_TIMEOUT)
    return {each.identity: each.last_access_time.ToMilliseconds() / 1000 for each in found.pollers}


def _beacon(queue: str) -> str:
    return temporal_id(names.OWN_IDS.format(kind="alive", name=queue), 200)
