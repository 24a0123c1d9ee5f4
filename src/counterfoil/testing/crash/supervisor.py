"""A throwaway Temporal server, and worker processes that can't outlive the tester."""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil
from temporalio.client import Client

from counterfoil.devserver import instance
from counterfoil.devserver.command import HOST, free_port, server_command, server_environment
from counterfoil.devserver.processes import DETACHED, kill_tree, log_tail
from counterfoil.devserver.program import temporal_program
from counterfoil.model.errors import SetupError
from counterfoil.model.values import Message

# On macOS a fork isn't safe once system libraries are loaded.
FORK = sys.platform == "linux"
START_ATTEMPTS = 3
MESSAGE_BYTES = 64 * 1024 * 1024

Inbox = asyncio.Queue[tuple["Process", Message]]


@dataclass(eq=False)
class Process:
    """Its messages go to `inbox`. The last is `gone`."""

    inbox: Inbox
    log: Path
    _writer: asyncio.StreamWriter | None = None
    _process: psutil.Process | None = None

    def reply(self, line: bytes = b"\n") -> None:
        assert self._writer
        self._writer.write(line)

    def log_tail(self) -> str:
        return log_tail(self.log, lines=3)


@dataclass
class Supervisor:
    folder: Path
    address: str
    temporal: Client
    _fork_server: subprocess.Popen[bytes]
    port: int = 0
    preload: list[str] = field(default_factory=list)
    """Libraries that the fork server should import on the workers' behalf."""
    _processes: dict[str, Process] = field(default_factory=dict)

    def start(self, module: str, config: Message, env: Mapping[str, str], inbox: Inbox) -> Process:
        """Run `module.main(link, config)` in a new process."""
        token = uuid.uuid4().hex
        process = self._processes[token] = Process(inbox, self.folder / f"{token}.log")
        request = {"module": module, "config": config, "env": {**env}, "preload": self.preload}
        _write(self._fork_server, request | {"token": token, "port": self.port, "log": str(process.log)})
        self.preload = []
        return process

    def end(self, process: Process) -> None:
        """Kill it. If it hasn't connected yet, its connection will be closed, and it then ends by itself."""
        self._processes = {token: each for token, each in self._processes.items() if each is not process}
        if process._process:
            kill_tree(process._process)

    async def listen(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        process = None
        try:
            with suppress(OSError, ValueError, KeyError, TypeError, psutil.NoSuchProcess):
                hello = json.loads(await reader.readline())
                process = self._processes[hello["token"]]
                process._writer = writer
                # It may have ended already. What it said is still read, and may be replied to.
                process._process = psutil.Process(hello["pid"])
            with suppress(OSError, ValueError):
                while process and (line := await reader.readline()):
                    process.inbox.put_nowait((process, json.loads(line)))
        finally:
            writer.close()
            if process:
                process.inbox.put_nowait((process, {"kind": "gone", "at": time.time()}))


@asynccontextmanager
async def supervising() -> AsyncIterator[Supervisor]:
    supervisor = await _open(await temporal_program())
    try:
        listener = await asyncio.start_server(supervisor.listen, HOST, 0, limit=MESSAGE_BYTES)
        supervisor.port = listener.sockets[0].getsockname()[1]
        try:
            yield supervisor
        finally:
            listener.close()
            for process in list(supervisor._processes.values()):
                supervisor.end(process)
    finally:
        await asyncio.to_thread(supervisor._fork_server.communicate)


async def _open(program: Path, attempts: int = START_ATTEMPTS) -> Supervisor:
    folder, port = Path(tempfile.mkdtemp(prefix="counterfoil-crashtest-")), free_port()
    address = f"{HOST}:{port}"
    # Whatever in the user's code reads these finds the throwaway server, and no real ledger.
    env = server_environment() | {"TEMPORAL_ADDRESS": address, "TEMPORAL_CONFIG_FILE": os.devnull}
    env.pop("COUNTERFOIL_LEDGER", None)
    fork_server = subprocess.Popen(
        [sys.executable, "-P", "-m", f"{__package__}.fork_server"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=env,
        **DETACHED,
    )
    try:
        command = server_command(program, port=port, ui_port=None, database=False)
        # Each run has task queues of its own, and every partition of each would be loaded and polled.
        for kind in ("Read", "Write"):
            command += ["--dynamic-config-value", f"matching.numTaskqueue{kind}Partitions=1"]
        log = str(folder / instance.LOG)
        _write(fork_server, {"folder": str(folder), "log": log, "server": command, "fork": FORK})
        assert fork_server.stdout
        if not (pid := await asyncio.to_thread(fork_server.stdout.readline)):
            raise SetupError("The crash test's processes can't be started. The reason is on standard error.")
        try:
            server = instance.DevServer(folder, psutil.Process(int(pid)), port, None)
        except psutil.NoSuchProcess:
            raise instance.Exited(f"Temporal didn't start: {log_tail(Path(log), lines=2)}") from None
        await server.ready(announced=True)
        return Supervisor(folder, address, await Client.connect(address), fork_server)
    except BaseException as error:
        await asyncio.to_thread(fork_server.communicate)
        # Another process can take a port between our choosing it and the server binding it.
        if isinstance(error, instance.Exited) and attempts > 1:
            return await _open(program, attempts - 1)
        raise


def _write(fork_server: subprocess.Popen[bytes], message: Message) -> None:
    assert fork_server.stdin
    fork_server.stdin.write(f"{json.dumps(message)}\n".encode())
    fork_server.stdin.flush()
