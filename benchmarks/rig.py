"""PostgreSQL, Temporal, the sandbox's providers and some workers, each a process that can be killed."""

import asyncio
import json
import os
import shutil
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import temporalio.client
from temporalio.runtime import Runtime, TelemetryConfig

import counterfoil as cf
from counterfoil.sandbox import Sandbox
from tests.support.postgres import PostgresServer
from tests.support.processes import Tethered
from tests.support.serving import ROOT
from tests.support.temporal import TemporalServer
from tests.support.waiting import eventually


class Rig:
    """A subclass has a `name`, a worker in its `worker_module`, and a `run()` whose result has `faults`."""

    name: str

    def __init__(self, options, folder, stack):
        self.options, self.folder = options, folder
        self.servers = {
            "postgresql": stack.enter_context(PostgresServer()),
            "temporal": stack.enter_context(TemporalServer(folder / "temporal")),
        }
        self.ledger = self.servers["postgresql"].create_database()
        self.sandbox = stack.enter_context(Sandbox())
        self.started, self.workers = 0, []
        stack.callback(lambda: [each.end() for each in self.workers])

    @property
    def worker_module(self):
        return f"benchmarks.{self.name}_worker"

    @classmethod
    def main(cls, options):
        """Prints the result, and gives the exit status."""
        folder = Path(tempfile.mkdtemp(prefix=f"counterfoil-{cls.name}-"))
        print(f"Logs are in {folder}, and stay there if the run fails.", file=sys.stderr)
        with ExitStack() as stack:
            result = asyncio.run(cls(options, folder, stack).run())
        print(json.dumps(result, indent=2))
        if any(result["faults"].values()):
            return 1
        shutil.rmtree(folder)
        return 0

    async def start(self, workers):
        self.workers += [self.worker() for _ in range(workers)]
        await eventually(lambda: all(map(is_ready, self.workers)), 300)
        # The SDK would log every call that it retries while the server is down.
        quiet = Runtime(telemetry=TelemetryConfig(logging=None))
        address = self.servers["temporal"].address
        self.temporal = await temporalio.client.Client.connect(address, runtime=quiet)
        self.client = await cf.connect(self.name, temporal=self.temporal, task_queue=self.name)

    def worker(self):
        self.started += 1
        env = {name: value for name, value in os.environ.items() if not name.startswith("TEMPORAL_")} | {
            "TEMPORAL_ADDRESS": self.servers["temporal"].address,
            "COUNTERFOIL_TASK_QUEUE": self.name,
            "COUNTERFOIL_LEDGER": self.ledger,
            "SANDBOX_URL": self.sandbox.url,
            "BENCHMARK_WINDOW": str(self.options.window),
        }
        command = [sys.executable, "-m", self.worker_module]
        return Tethered(command, log=self.folder / f"worker-{self.started}.log", cwd=ROOT, env=env)

    def replace(self, place):
        self.workers[place].end()
        self.workers[place] = self.worker()

    async def supervise(self, may_have_ended):
        """Replaces each worker that has ended, if `may_have_ended` is true of its log."""
        while True:
            await asyncio.sleep(0.5)
            for place, each in enumerate(self.workers):
                if not each.running:
                    assert may_have_ended(each.log.read_text()), f"See {each.log}"
                    self.replace(place)


def is_ready(worker):
    return "worker is ready" in worker.log.read_text()


async def insist(ask, unless=None):
    while True:
        try:
            return await ask()
        except cf.Unavailable:
            pass
        except cf.Refused as refused:
            if refused.code == unless:
                return None
            if refused.code != "busy":
                raise
        await asyncio.sleep(1)
