"""Runs of the plain saga, judged by the providers' own records."""

import asyncio
import os
import secrets
import sys
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError

import invariants
from benchmarks.baseline.saga import UNDO, Upgrade
from counterfoil.testing.crash.boundaries import BOUNDARIES
from counterfoil.testing.crash.supervisor import supervising

ROOT = Path(__file__).parents[2]
STEPS = {"pay": "charges", "book": "entries", "open": "accounts"}
# A saga has no ledger to update, and takes neither evidence nor a second run of a finished activity.
SHARED = [each for each in BOUNDARIES if each not in ("ledger_update", "repeat_request", "repeat_response")]
PATIENCE_SECONDS = 300


@asynccontextmanager
async def saga_supervisor():
    # Its workers import this package, which isn't installed.
    with mock.patch.dict(os.environ, PYTHONPATH=os.pathsep.join([str(ROOT), *sys.path])):
        async with supervising() as supervisor:
            supervisor.preload = ["httpx", "httpcore", "anyio"]
            yield supervisor


def honour_keys(sandbox, honoured):
    for action in (*UNDO, *UNDO.values()):
        sandbox.configure(action, dedupes_for=86400 if honoured else 0)


async def breached(supervisor, step, boundary, *, look_first):
    """Whether one run, disturbed at this boundary, leaves the providers in a state that isn't allowed."""
    run = str(10**11 + secrets.randbelow(9 * 10**11))
    config = {"address": supervisor.address, "run": run, "look_first": look_first, "action": STEPS[step]}
    config |= {"boundary": boundary, "kills": 0, "reached": False, "held": None}
    inbox, workers = asyncio.Queue(), []

    def start_worker():
        env = {"SANDBOX_URL": os.environ["SANDBOX_URL"]}
        workers.append(supervisor.start("benchmarks.baseline.killable", config, env, inbox))

    async def submit():
        with suppress(WorkflowAlreadyStartedError):
            await supervisor.temporal.start_workflow(
                Upgrade.run,
                run,
                id=run,
                task_queue=run,
                task_timeout=timedelta(seconds=4),
                id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
            )

    async def supervise():
        while True:
            worker, message = await inbox.get()
            config["reached"] |= message.get("reached", False)
            if message["kind"] == "cancel":
                await handle.signal(Upgrade.cancel)
                worker.reply()
            elif message["kind"] == "dying":
                config.update(kills=config["kills"] + 1, held=message.get("held"))
                await submit()
            elif message["kind"] == "gone":
                assert config["kills"] == len(workers), worker.log_tail()
                start_worker()

    handle = supervisor.temporal.get_workflow_handle(run)
    start_worker()
    await submit()
    async with asyncio.timeout(PATIENCE_SECONDS), asyncio.TaskGroup() as group:
        watching = group.create_task(supervise())
        ending = await handle.result()
        watching.cancel()
    supervisor.end(workers[-1])
    assert config["reached"], f"{step} never reached {boundary}"
    records = await asyncio.to_thread(invariants.records, SimpleNamespace(id=run))
    standing = [each["action"] for each in records if each["action"] in UNDO and each["status"] == "live"]
    undone = [each["of"] for each in records if "of" in each]
    return standing != ([*UNDO] if ending == "committed" else []) or len(set(undone)) < len(undone)
