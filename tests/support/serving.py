"""Workers on a real Temporal server: in this process, or as processes that a test can kill."""

import os
import secrets
import signal
import sqlite3
import sys
import time
from contextlib import AsyncExitStack, closing, suppress
from pathlib import Path

import temporalio.client
from temporalio.service import RPCError

import counterfoil as cf
from counterfoil.ledger.ledger import Ledger
from counterfoil.temporal import sweeper, worker
from tests.support.processes import Tethered
from tests.support.waiting import eventually

ROOT = Path(__file__).parents[2]


class Deployment:
    """One task queue and one ledger. Set `ledger` before the first worker starts to use PostgreSQL."""

    def __init__(self, address, temporal, queue, folder):
        self.address = address
        self.temporal = temporal
        self.queue = queue
        self.folder = folder
        self._file = folder / "ledger.db"
        self.ledger = f"sqlite:///{self._file}"
        self.engine = None
        self._workers = AsyncExitStack()
        self._processes = []

    @classmethod
    async def on(cls, address, queue, folder):
        return cls(address, await temporalio.client.Client.connect(address), queue, folder)

    @property
    def env(self):
        """For a worker's or the CLI's process."""
        ours = {"TEMPORAL_ADDRESS": self.address, "COUNTERFOIL_TASK_QUEUE": self.queue}
        return os.environ | ours | {"COUNTERFOIL_LEDGER": self.ledger}

    async def client(self, agent="agent", tenant=None):
        return await cf.connect(agent, tenant, temporal=self.temporal, task_queue=self.queue)

    async def serve(self, runtime, *, queue=None):
        """Start a worker in this process, and return a client."""
        if self.ledger == f"sqlite:///{self._file}" and not self._file.exists():
            _write_empty_ledger(self._file)
        running = worker.running(runtime, self.temporal, queue or self.queue, self.ledger)
        self.engine = await self._workers.enter_async_context(running)
        return await self.client()

    async def stop(self):
        """Stop the workers in this process."""
        await self._workers.aclose()

    async def spawn(self, script, *args, cwd=ROOT, **env):
        """Start `python SCRIPT` and wait until it is a worker. `.end()` kills it with SIGKILL."""
        log = self.folder / f"worker-{len(self._processes)}.log"
        process = Tethered([sys.executable, str(script), *args], log=log, cwd=cwd, env=self.env | env)
        self._processes.append(process)
        await eventually(lambda: "worker is ready" in log.read_text() or not process.running, 120)
        assert process.running, log.read_text()
        return process

    def kill(self):
        """Kill the workers that were spawned."""
        for process in self._processes:
            with suppress(ProcessLookupError, ValueError):
                process.end(signal.SIGKILL)

    async def close(self):
        await self.stop()
        self.kill()
        with suppress(RPCError):
            await self.temporal.get_schedule_handle(sweeper.schedule_id(self.queue)).delete()
        # So that the next test on this server can use the same intents.
        async for each in self.temporal.list_workflows(
            f"TaskQueue = '{self.queue}' AND ExecutionStatus = 'Running'"
        ):
            with suppress(RPCError):
                await self.temporal.get_workflow_handle(each.id).terminate()


def _write_empty_ledger(file):
    """What the migrations would make, which run only once in a process for a ledger in memory."""
    file.parent.mkdir(parents=True, exist_ok=True)
    file.touch(0o600)
    with closing(Ledger.in_memory(time.time)) as empty, closing(sqlite3.connect(file)) as copy, copy:
        empty.database.connection.backup(copy)
        own_id = f"ledger_{secrets.token_hex(12)}"
        copy.execute("UPDATE counterfoil_settings SET value = ? WHERE name = 'ledger_id'", [own_id])


async def until(tx, status):
    """The report, once the transaction has this status."""

    async def reached():
        report = await tx.report()
        assert report.status == status, str(report)
        return report

    return await eventually(reached, interval=0.1)
