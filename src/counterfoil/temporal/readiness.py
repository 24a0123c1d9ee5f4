"""`/readyz`: whether a process can do its work now. Anyone may ask, so an answer names no address."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client

from counterfoil.engine.engine import logger

CHECK_SECONDS = 3.0

Check = Callable[[], Awaitable[object]]


class NotReady(Exception):
    """A check's own words for what is wrong. Those of any other error could hold a secret."""


class Verdict(NamedTuple):
    status: int
    text: str


class Readiness:
    def __init__(self) -> None:
        self.checks: dict[str, Check] = {}
        """It is still starting until it has some."""
        self.draining = False
        self._asked: dict[str, asyncio.Task[str]] = {}

    async def verdict(self) -> Verdict:
        if not self.checks:
            return Verdict(503, "starting\n")
        for name, check in self.checks.items():
            # A part that hangs is left with one check, however many probes come.
            if name not in self._asked or self._asked[name].done():
                self._asked[name] = asyncio.create_task(_finding(name, check))
        asked = dict(self._asked)
        await asyncio.wait(asked.values(), timeout=CHECK_SECONDS)
        found = {name: each.result() if each.done() else "not answering" for name, each in asked.items()}
        lines = [f"{name}: {finding}\n" for name, finding in found.items()] + ["draining\n"] * self.draining
        is_ready = {*found.values()} == {"ok"} and not self.draining
        return Verdict(200 if is_ready else 503, "".join(lines))


async def check_temporal(client: Client, queue: str) -> None:
    """Unlike the server's own health check, this needs the namespace and the credentials to be right."""
    request = DescribeTaskQueueRequest(
        namespace=client.namespace,
        task_queue=TaskQueue(name=queue),
        task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,
    )
    async with asyncio.timeout(CHECK_SECONDS):
        await client.workflow_service.describe_task_queue(request)


async def _finding(name: str, check: Check) -> str:
    try:
        await check()
    except NotReady as problem:
        return str(problem)
    except Exception as error:
        logger.debug("The readiness check of %s failed: %r", name, error)
        return "not answering"
    return "ok"
