"""Waiting for a request's answer: through outages, for as long as a worker is there, and no longer."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any

from temporalio.api.enums.v1 import EventType
from temporalio.client import (
    Client,
    WorkflowContinuedAsNewError,
    WorkflowFailureError,
    WorkflowUpdateFailedError,
    WorkflowUpdateRPCTimeoutOrCancelledError,
)
from temporalio.service import RPCError, RPCStatusCode

from counterfoil.client.delivery import Delivery
from counterfoil.client.withdrawal import history, was_begun, withdraw
from counterfoil.model.errors import Unavailable
from counterfoil.model.protocol.wire import Reply, hold_seconds
from counterfoil.temporal.presence import Presence

# A worker that is restarting gets this long to appear.
WORKER_SECONDS = 6.0
# Temporal gets this long to come back, and a worker that has begun a request this long to finish it.
OUTAGE_SECONDS = 20.0
RESEND_SECONDS = 0.5
# How often workers are looked for within WORKER_SECONDS, at most.
LOOKS = 6
ANSWER_SECONDS = 300.0
RPC_TIMEOUT = timedelta(seconds=5)
RPC_FAILED = (RPCError, WorkflowUpdateRPCTimeoutOrCancelledError, TimeoutError)
# The workflow can't say, or the server won't ask it: update-with-start is off before 1.26, and Updates fail
# while a workflow's task keeps timing out. The ledger can say.
NO_REPLY = (WorkflowUpdateFailedError, WorkflowFailureError, WorkflowContinuedAsNewError, RPCError)
# Sent again, a call would get the same answer.
_LASTING = (
    RPCStatusCode.INVALID_ARGUMENT,
    RPCStatusCode.NOT_FOUND,
    RPCStatusCode.PERMISSION_DENIED,
    RPCStatusCode.UNAUTHENTICATED,
    RPCStatusCode.FAILED_PRECONDITION,
    RPCStatusCode.UNIMPLEMENTED,
)


class Attendant:
    """It sends a request again through a short outage. The request's id makes that safe."""

    def __init__(self, temporal: Client, queue: str) -> None:
        self.temporal = temporal
        self.queue = queue
        # Workers need time to find a server that has come back. Until then, none is called absent.
        self._rejoined = 0.0
        self._presence = Presence(queue)
        self._found_absent_at = -math.inf
        self._no_worker = (
            f"No worker is running on the task queue {queue!r}. Start one with `counterfoil worker`."
        )

    async def attended(self, delivery: Delivery, send: Callable[[], Awaitable[Reply]]) -> Reply:
        """Wait for an answer, for as long as there is a worker to give one. A lasting RPCError is raised."""
        began = heard = time.monotonic()
        # Since when Temporal has kept saying that there is no worker. A send can fail without any outage.
        absent_since = math.inf
        task = asyncio.ensure_future(send())
        # A worker is known to be alive by a poll that is newer than the last, so it takes two looks.
        soon = WORKER_SECONDS / LOOKS
        first_look = asyncio.get_running_loop().call_later(soon, self._presence.look, self.temporal, soon)
        try:
            while time.monotonic() < began + ANSWER_SECONDS:
                sent = bool((await asyncio.wait([task], timeout=WORKER_SECONDS))[0])
                try:
                    if sent:
                        reply = task.result()
                        self._presence.note_answer()
                        self._found_absent_at = -math.inf
                        # The ledger may have committed as its connection broke.
                        if "unavailable" in reply:
                            raise delivery.unanswered(reply["unavailable"])
                        return reply
                    async with asyncio.timeout(2 * RPC_TIMEOUT.total_seconds()):
                        problem = await self._absence(delivery, time.monotonic() - began)
                    heard = time.monotonic()
                    absent_since = min(absent_since, heard) if problem else math.inf
                    is_sure = heard > min(self._rejoined, absent_since + OUTAGE_SECONDS)
                    if problem and is_sure and not task.done():
                        task.cancel()
                        if problem is self._no_worker:
                            self._found_absent_at = heard
                        raise await self._give_up(delivery, problem)
                except RPC_FAILED as error:
                    if sent and isinstance(error, RPCError) and error.status in _LASTING:
                        raise
                    if not sent and task.done():
                        continue
                    if time.monotonic() > heard + OUTAGE_SECONDS:
                        raise delivery.unanswered(self._trouble(error)) from None
                    self._rejoined = time.monotonic() + OUTAGE_SECONDS
                    if sent:
                        delivery.doubtful = True
                        await asyncio.sleep(RESEND_SECONDS)
                        task = asyncio.ensure_future(send())
                    else:
                        absent_since = math.inf
            raise delivery.unanswered(f"No answer came in {ANSWER_SECONDS:g} s. See the worker's log.")
        finally:
            first_look.cancel()
            discard(task)

    async def _absence(self, delivery: Delivery, waited: float) -> str | None:
        """Why no answer is to be expected, unless a worker has shown itself, or may yet finish."""
        silence = await self._presence.silence(self.temporal, WORKER_SECONDS / LOOKS)
        # Without a beacon, a worker that is at work on the request may show nothing for as long as it takes.
        patience = OUTAGE_SECONDS if self._presence.has_beacon else math.inf
        seen_since_sent = silence < waited - WORKER_SECONDS / 3
        if seen_since_sent and silence < max(patience, WORKER_SECONDS / 2):
            return None
        events = [] if delivery.way == "activity" else await history(self.temporal, delivery.workflow)
        if not was_begun(delivery, events):
            return self._no_worker
        problem = "A worker began the request, and then stopped or stalled. See its log."
        if delivery.way == "update":
            patience = max(OUTAGE_SECONDS, hold_seconds(delivery.request))
        elif not any(each.event_type == EventType.EVENT_TYPE_WORKFLOW_TASK_COMPLETED for each in events):
            patience = OUTAGE_SECONDS
        return problem if waited > patience else None

    async def _give_up(self, delivery: Delivery, problem: str) -> Unavailable:
        with suppress(*RPC_FAILED):
            async with asyncio.timeout(2 * RPC_TIMEOUT.total_seconds()):
                if not delivery.durable and await withdraw(self.temporal, delivery):
                    return delivery.withdrawn(problem)
        return delivery.unanswered(problem)

    def _trouble(self, error: Exception) -> str:
        address, said = self.temporal.service_client.config.target_host, str(error)[:300].rstrip(".")
        if isinstance(error, RPCError) and error.status in _LASTING:
            return f"Temporal at {address} answered: {said}. Check TEMPORAL_NAMESPACE and its credentials."
        return f"Temporal at {address} is down or overloaded ({said or 'no answer in time'})."


def discard(task: asyncio.Future[Any]) -> None:
    """Cancel it, and keep asyncio from logging what it may have raised."""
    task.cancel()
    task.add_done_callback(lambda done: done.cancelled() or done.exception())
