"""One dev server process on a folder's database: finding it, starting it and stopping it.

Whoever starts or stops one must hold the folder's lock.
"""

import asyncio
import json
import os
import re
import subprocess
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from itertools import pairwise
from pathlib import Path

import psutil

from counterfoil.devserver.command import DATABASE, HOST, accepts, server_command, server_environment
from counterfoil.devserver.processes import DETACHED, POLL_SECONDS, log_tail, process_tree, running
from counterfoil.model.errors import SetupError

RECORD = "server.json"
LOG = "temporal.log"
START_SECONDS = 90.0
STOP_SECONDS = 10.0


class Exited(SetupError):
    """The server ended before it was ready."""


@dataclass(frozen=True)
class Record:
    """The last server of a folder. It stays after the server ends, so that the next takes the same ports."""

    pid: int
    port: int
    ui_port: int | None


@dataclass(frozen=True)
class DevServer:
    home: Path
    process: psutil.Process
    port: int
    ui_port: int | None

    @property
    def running(self) -> bool:
        return running(self.process)

    def record(self) -> None:
        draft = self.home / f"{RECORD}.new"
        draft.write_text(json.dumps({"pid": self.process.pid, "port": self.port, "ui_port": self.ui_port}))
        os.replace(draft, self.home / RECORD)

    async def ready(self, *, announced: bool = False) -> None:
        """Wait until it serves the default namespace and, if `announced`, has said that it bound its port."""
        deadline = time.monotonic() + START_SECONDS
        log = self.home / LOG
        while self.running:
            if (not announced or self._announced()) and await self._answers() and self.running:
                _creation_marker(self.home).unlink(missing_ok=True)
                return
            if time.monotonic() > deadline:
                raise SetupError(
                    f"Temporal's dev server (pid {self.process.pid}) didn't answer on port {self.port} "
                    f"within {START_SECONDS:g} s. See {log}, stop this folder's workers, and try again."
                )
            await asyncio.sleep(POLL_SECONDS)
        raise Exited(
            f"Temporal's dev server stopped as it started: {log_tail(log, lines=2)}\n"
            f"Its log is {log}. If that blames the database, move {self.home / DATABASE}* away: "
            "they hold Temporal's workflows, and not the ledger."
        )

    async def stop(self) -> None:
        members = process_tree(self.process)
        for end in (psutil.Process.terminate, psutil.Process.kill):
            for member in members:
                with suppress(psutil.NoSuchProcess):
                    end(member)
            deadline = time.monotonic() + STOP_SECONDS
            while any(map(running, members)) and time.monotonic() < deadline:
                await asyncio.sleep(POLL_SECONDS)

    def _announced(self) -> bool:
        # An answer alone could come from another folder's server, which won a race for the port.
        log = (self.home / LOG).read_bytes()
        return bool(re.search(rb"[Ss]erver\b.{0,20}: +[\w.]+:%d\s" % self.port, log))

    async def _answers(self) -> bool:
        if not all(accepts(port) for port in (self.port, self.ui_port) if port):
            return False
        from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
        from temporalio.service import ConnectConfig, RPCError, ServiceClient

        try:
            async with asyncio.timeout(10):
                client = await ServiceClient.connect(ConnectConfig(target_host=f"{HOST}:{self.port}"))
                await client.workflow_service.describe_namespace(
                    DescribeNamespaceRequest(namespace="default"), timeout=timedelta(seconds=5)
                )
        except (RuntimeError, RPCError, TimeoutError):
            return False
        return True


async def start(home: Path, program: Path, port: int, ui_port: int | None) -> DevServer:
    # Temporal makes its tables only in a file that doesn't exist, so one killed midway would never start.
    if _creation_marker(home).exists() or not (home / DATABASE).exists():
        _creation_marker(home).touch()
        for suffix in ("", "-wal", "-shm", "-journal"):
            (home / f"{DATABASE}{suffix}").unlink(missing_ok=True)
    with suppress(OSError):
        os.replace(home / LOG, home / f"{LOG}.1")
    with (home / LOG).open("wb") as log:
        child = subprocess.Popen(
            server_command(program, port=port, ui_port=ui_port, database=True),
            cwd=home,
            env=server_environment(),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            **DETACHED,
        )
    server = DevServer(home, psutil.Process(child.pid), port, ui_port)
    threading.Thread(target=child.wait, name="counterfoil-server-reaper", daemon=True).start()
    try:
        await server.ready(announced=True)
        server.record()
    except BaseException:
        await server.stop()
        raise
    return server


def read_record(home: Path) -> Record | None:
    try:
        fields = json.loads((home / RECORD).read_bytes())
        record = Record(int(fields["pid"]), int(fields["port"]), int(fields["ui_port"] or 0) or None)
    except (OSError, ValueError, TypeError, KeyError, OverflowError):
        return None
    return record if all(0 < port < 65536 for port in (record.port, record.ui_port or 1)) else None


def recorded(home: Path) -> DevServer | None:
    """The server that the record names, if it still runs."""
    record = read_record(home)
    return _identify(home, record.pid) if record else None


def find(home: Path) -> DevServer | None:
    """The server on this folder's database, even if its starter died before recording it."""
    return recorded(home) or next(filter(None, (_identify(home, pid) for pid in psutil.pids())), None)


def _identify(home: Path, pid: int) -> DevServer | None:
    """Pids are reused and folders are copied, so only the process itself can show that it is ours."""
    try:
        process = psutil.Process(pid)
        if not os.path.samefile(process.cwd(), home):
            return None
        words = process.cmdline()
        after = dict(pairwise(words))
        if after.get("server") != "start-dev" or after.get("--db-filename") != DATABASE:
            return None
        return DevServer(home, process, int(after["--port"]), int(after.get("--ui-port", 0)) or None)
    except (psutil.Error, OSError, ValueError, KeyError, OverflowError):
        return None


def _creation_marker(home: Path) -> Path:
    return home / f"{DATABASE}.creating"
