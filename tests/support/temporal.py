"""A real Temporal server, tuned like the embedded one."""

import asyncio
import re
import shutil
import signal
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

from counterfoil.devserver.command import HOST, free_port, server_command, server_environment
from counterfoil.devserver.program import temporal_program
from tests.support.processes import Server, Tethered

# Each test has task queues of its own. A stock server loads four partitions of each, keeps metrics of each
# for good, and tends each for five minutes after its last poll.
MANY_QUEUES = {
    "matching.numTaskqueueReadPartitions": "1",
    "matching.numTaskqueueWritePartitions": "1",
    # Not zero, which means never, but makes the server spin once it has unloaded a queue.
    "matching.backlogMetricsEmitInterval": '"1h"',
    "matching.ephemeralDataUpdateInterval": '"1h"',
    "matching.enableMigration": "false",
    "metrics.breakdownByTaskQueue": "false",
    "metrics.breakdownByPartition": "false",
    "metrics.breakdownByBuildID": "false",
}


@cache
def temporal_cli():
    # In a thread, since the caller may be inside an event loop.
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(asyncio.run, temporal_program()).result()


class TemporalServer(Server):
    """It has a database file, so that workflows survive a kill, unless `persistent` is false.

    stop() removes its files, unless they are in a `folder` of yours.
    """

    def __init__(self, folder=None, *, persistent=True, ui=False, settings=None):
        self._temporary = folder is None
        self.folder = Path(folder or tempfile.mkdtemp(prefix="counterfoil-temporal-"))
        self._persistent = persistent
        self._ui = ui
        self._settings = settings or {}
        self.ui_port = None

    @property
    def address(self):
        return f"{HOST}:{self.port}"

    @property
    def ui_url(self):
        return f"http://{HOST}:{self.ui_port}" if self._ui else None

    @property
    def metrics_url(self):
        return re.search(r"Metrics:\s+(\S+)", self._process.log.read_text())[1]

    def stop(self):
        self._end(signal.SIGKILL if self._temporary else signal.SIGTERM)
        if self._temporary:
            shutil.rmtree(self.folder, ignore_errors=True)

    def _choose_ports(self):
        super()._choose_ports()
        self.ui_port = free_port(other_than=self.port) if self._ui else None

    def _launch(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        command = server_command(
            temporal_cli(), port=self.port, ui_port=self.ui_port, database=self._persistent
        )
        for name, value in self._settings.items():
            command += ["--dynamic-config-value", f"{name}={value}"]
        return Tethered(command, log=self.folder / "temporal.log", cwd=self.folder, env=server_environment())

    def _answers(self):
        return re.search(r"Server:\s+\S+:\d+", self._process.log.read_text())
