"""Child processes, signals, and locks between processes."""

import asyncio
import os
import signal
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil

from counterfoil.model.errors import SetupError

if TYPE_CHECKING:
    from filelock import BaseFileLock

POLL_SECONDS = 0.05

# Popen's options for a child that Ctrl-C in the terminal doesn't reach.
DETACHED: dict[str, Any]
if sys.platform == "win32":
    DETACHED = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
else:
    DETACHED = {"start_new_session": True}


def try_lock(path: Path) -> "BaseFileLock | None":
    """Take a lock that the system frees when its holder dies, unless someone has it."""
    import filelock

    lock = filelock.FileLock(path, thread_local=False)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        return None
    return lock


@asynccontextmanager
async def locked(
    path: Path, *, seconds: float, on_wait: Callable[[], None] | None = None
) -> AsyncIterator[None]:
    deadline = time.monotonic() + seconds
    while (lock := try_lock(path)) is None:
        if time.monotonic() > deadline:
            raise SetupError(
                f"Another process has held {path} for {seconds:g} s. "
                "Resume or end any suspended Counterfoil process, and try again."
            )
        if on_wait:
            on_wait()
            on_wait = None
        await asyncio.sleep(POLL_SECONDS)
    try:
        yield
    finally:
        lock.release()


def first_signal() -> "asyncio.Future[int]":
    """The first signal that asks this process to stop. The same one again ends the process at once."""
    loop = asyncio.get_running_loop()
    first = loop.create_future()

    def on_signal(number: int) -> None:
        signal.signal(number, signal.SIG_DFL)
        if not first.done():
            first.set_result(number)

    # Under nohup, a closed terminal must stop nothing.
    hangs_up = sys.platform != "win32" and signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN
    for number in (signal.SIGINT, signal.SIGTERM, *([signal.SIGHUP] if hangs_up else [])):
        with suppress(NotImplementedError, RuntimeError, ValueError):
            loop.add_signal_handler(number, on_signal, number)
    return first


def running(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def process_tree(process: psutil.Process) -> list[psutil.Process]:
    """A process and its descendants. psutil won't signal one whose pid has since been reused."""
    try:
        return [process, *process.children(recursive=True)]
    except psutil.NoSuchProcess:
        return []


def kill_tree(process: psutil.Process) -> None:
    for member in process_tree(process):
        with suppress(psutil.NoSuchProcess):
            member.kill()


def log_tail(log: Path, *, lines: int) -> str:
    """The end of a child's output, fit for an error message."""
    text = ""
    with suppress(OSError), log.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - 16_384))
        text = file.read().decode(errors="replace")
    written = [line for line in text.splitlines() if line.strip()]
    errors = [line for line in written if line.startswith(("Error:", "panic:"))]
    shown = ("".join(filter(str.isprintable, line))[:400] for line in (errors or written)[-lines:])
    return "\n".join(shown) or "it ended without a message"
