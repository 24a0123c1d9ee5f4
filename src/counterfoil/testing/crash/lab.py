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
from counterfoil.devserver.processes import DETACHED, family, last_words
from counterfoil.devserver.program import temporal_program
from counterfoil.model.errors import SetupError
from counterfoil.model.values import Message

# On macOS a fork isn't safe once system libraries are loaded.
FORK = sys.platform == "linux"
START_ATTEMPTS = 3
MESSAGE_BYTES = 64 * 1024 * 1024


@dataclass(eq=False)
class Process:
    """Its messages go to `inbox`. The last is `gone`."""

    inbox: "asyncio.Queue[tuple[Process, Message]]"
    log: Path
    _writer: asyncio.StreamWriter | None = None
    _process: psutil.Process | None = None

    def reply(self) -> None:
        assert self._writer
        self._writer.write(b"\n")

    def last_words(self) -> str:
        return last_words(self.log, lines=3)


@dataclass
class Lab:
    folder: Path
    address: str
    temporal: Client
    _nursery: "subprocess.Popen[bytes]"
    port: int = 0
    preload: list[str] = field(default_factory=list)
    """Libraries that the nursery should import on the workers' behalf."""
    _processes: dict[str, Process] = field(default_factory=dict)

    def start(
        self,
        module: str,
        orders: Message,
        env: Mapping[str, str],
        inbox: "asyncio.Queue[tuple[Process, Message]]",
    ) -> Process:
        """Run `module.main(link, orders)` in a new process."""
        token = uuid.uuid4().hex
        process = self._processes[token] = Process(inbox, self.folder / f"{token}.log")
        order = {"module": module, "orders": orders, "env": {**env}, "preload": self.preload}
        _write(self._nursery, order | {"token": token, "port": self.port, "log": str(process.log)})
        self.preload = []
        return process

    def end(self, process: Process) -> None:
        """One that hasn't yet said hello is turned away when it does, and so ends by itself."""
        self._processes = {token: each for token, each in self._processes.items() if each is not process}
        for member in family(process._process) if process._process else ():
            with suppress(psutil.NoSuchProcess):
                member.kill()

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
async def laboratory() -> AsyncIterator[Lab]:
    lab = await _open(await temporal_program())
    try:
        listener = await asyncio.start_server(lab.listen, HOST, 0, limit=MESSAGE_BYTES)
        lab.port = listener.sockets[0].getsockname()[1]
        try:
            yield lab
        finally:
            listener.close()
            for process in list(lab._processes.values()):
                lab.end(process)
    finally:
        await asyncio.to_thread(lab._nursery.communicate)


async def _open(program: Path, attempts: int = START_ATTEMPTS) -> Lab:
    folder, port = Path(tempfile.mkdtemp(prefix="counterfoil-crashtest-")), free_port()
    address = f"{HOST}:{port}"
    # Whatever in the user's code reads these finds the throwaway server, and no real ledger.
    env = server_environment() | {"TEMPORAL_ADDRESS": address, "TEMPORAL_CONFIG_FILE": os.devnull}
    env.pop("COUNTERFOIL_LEDGER", None)
    nursery = subprocess.Popen(
        [sys.executable, "-P", "-m", f"{__package__}.nursery"],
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
        _write(nursery, {"folder": str(folder), "log": log, "server": command, "fork": FORK})
        assert nursery.stdout
        if not (pid := await asyncio.to_thread(nursery.stdout.readline)):
            raise SetupError("The crash test's processes can't be started. The reason is on standard error.")
        try:
            server = instance.DevServer(folder, psutil.Process(int(pid)), port, None)
        except psutil.NoSuchProcess:
            raise instance.Exited(f"Temporal didn't start: {last_words(Path(log), lines=2)}") from None
        await server.ready(announced=True)
        return Lab(folder, address, await Client.connect(address), nursery)
    except BaseException as error:
        await asyncio.to_thread(nursery.communicate)
        # Another process can take a port between our choosing it and the server binding it.
        if isinstance(error, instance.Exited) and attempts > 1:
            return await _open(program, attempts - 1)
        raise


def _write(nursery: "subprocess.Popen[bytes]", message: Message) -> None:
    assert nursery.stdin
    nursery.stdin.write(f"{json.dumps(message)}\n".encode())
    nursery.stdin.flush()
