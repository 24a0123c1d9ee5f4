"""Temporal's dev server, kept in a `.counterfoil` folder and shared by that folder's workers.

Each user holds a lock on a file of its own under `users/`, which the system frees however the user ends.
The last to leave stops the server. Joining, leaving, restarting and resetting happen under one more lock.
"""

import asyncio
import logging
import uuid
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from counterfoil.devserver import instance
from counterfoil.devserver.command import DATABASE, HOST, free_port, is_free
from counterfoil.devserver.instance import DevServer
from counterfoil.devserver.processes import locked, try_lock
from counterfoil.devserver.program import temporal_program
from counterfoil.model.errors import SetupError

if TYPE_CHECKING:
    from filelock import BaseFileLock

FOLDER = ".counterfoil"
USERS = "users"
PORT = 7233
UI_PORT = 8233
START_ATTEMPTS = 3
LOCK_SECONDS = 300.0
WATCH_SECONDS = 0.25
LONGEST_RETRY_SECONDS = 30.0

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Server:
    address: str
    ui_url: str | None
    home: Path


def find_server(start: Path) -> Server | None:
    """The server of the nearest `.counterfoil` folder that has had one, if it is running now.

    A dead server's address is never returned, nor an outer folder's server in its place: either could
    hand a plan to another project's workers.
    """
    start = start.resolve()
    for folder in (start, *start.parents):
        if instance.read_record(folder / FOLDER):
            server = instance.recorded(folder / FOLDER)
            return _public(server) if server else None
    return None


@asynccontextmanager
async def embedded_server(home: Path, *, ui: bool = True, note: str = "") -> AsyncIterator[Server]:
    """Start or join the server in `home`, and keep it running at one address until the block ends.

    A server that others are using is shared as it is, so `ui_url` is None if they started it with no UI.
    `note` is for the other users to read.
    """
    home = home.resolve()
    user = _User(home, ui, note)
    try:
        try:
            prepare(home)
            server = await user.join()
        except OSError as error:
            raise SetupError(
                f"Can't keep Temporal's dev server in {home}: {error}. Run from a folder that you can "
                "write to, or set TEMPORAL_ADDRESS and COUNTERFOIL_LEDGER to use servers of your own."
            ) from error
        watcher = asyncio.create_task(user.watch(server))
        try:
            yield _public(server)
        finally:
            watcher.cancel()
            await asyncio.wait([watcher])
    finally:
        await user.leave()


def notes_of_users(home: Path) -> list[str]:
    """For a user that has just joined, which removed the notes of those that had ended."""
    notes = []
    for file in (home / USERS).glob("*.note"):
        with suppress(FileNotFoundError):
            notes.append(file.read_text())
    return notes


async def reset(home: Path, *files: str) -> None:
    """Remove the server's data, and then the files that match these patterns, unless the folder is in use."""
    async with _locked(home):
        _check_unused(home)
        if server := instance.find(home):
            await server.stop()
        # Temporal's first: if this is cut short, a ledger can do without its workflows, but not the reverse.
        for pattern in (f"{DATABASE}*", f"{instance.LOG}*", *files, instance.RECORD):
            for file in sorted(home.glob(pattern)):
                file.unlink()


async def check_unused(home: Path) -> None:
    async with _locked(home):
        _check_unused(home)


def _check_unused(home: Path) -> None:
    if _live_users(home):
        raise SetupError(f"Nothing was reset: a worker is using {home}. Stop it first.")


def _locked(home: Path) -> AbstractAsyncContextManager[None]:
    return locked(home / "server.lock", seconds=LOCK_SECONDS)


def _live_users(home: Path) -> set[Path]:
    """Their lock files. Under the folder's lock, since it removes the files of users that have ended."""
    found = set()
    for file in (home / USERS).glob("*.lock"):
        if lock := try_lock(file):
            lock.release()
            file.unlink(missing_ok=True)
        else:
            found.add(file)
    for note in (home / USERS).glob("*.note"):
        if note.with_suffix(".lock") not in found:
            note.unlink(missing_ok=True)
    return found


def _public(server: DevServer) -> Server:
    ui_url = f"http://{HOST}:{server.ui_port}" if server.ui_port else None
    return Server(f"{HOST}:{server.port}", ui_url, server.home)


def prepare(home: Path) -> None:
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    # Some mounted file systems have no modes to set.
    with suppress(PermissionError):
        home.chmod(0o700)
    (home / USERS).mkdir(exist_ok=True)
    if not (home / ".gitignore").exists():
        (home / ".gitignore").write_text("*\n")


class _User:
    def __init__(self, home: Path, ui: bool, note: str) -> None:
        self._home = home
        self._ui = ui
        self._note = note
        self._file = home / USERS / f"{uuid.uuid4().hex}.lock"
        self._user_lock: BaseFileLock | None = None
        self._server: DevServer | None = None

    async def join(self) -> DevServer:
        # Before the lock, since it may mean a download. Even a joiner may have to restart the server.
        self._program = await temporal_program()
        async with _locked(self._home):
            self._user_lock = try_lock(self._file)
            self._file.with_suffix(".note").write_text(self._note)
            shared = self._has_other_users()
            server = instance.find(self._home)
            if server and not shared and self._ui and not server.ui_port:
                await server.stop()
            adopted = await self._adopt(shared)
            self._server = adopted or await self._start(instance.read_record(self._home), shared)
            return self._server

    async def watch(self, server: DevServer) -> None:
        pause = WATCH_SECONDS
        while True:
            await asyncio.sleep(pause)
            if server.running:
                continue
            try:
                async with _locked(self._home):
                    last = instance.Record(server.process.pid, server.port, server.ui_port)
                    self._server = server = await self._adopt(True) or await self._start(last, True)
            except (SetupError, OSError) as error:
                pause = min(pause * 2, LONGEST_RETRY_SECONDS)
                logger.error("Temporal's dev server is down; trying again in %g s. %s", pause, error)
            else:
                pause = WATCH_SECONDS
                logger.warning("Temporal's dev server had stopped, and is running again.")

    async def leave(self) -> None:
        if self._user_lock is None:
            return
        try:
            if not self._file.exists():
                # The folder was deleted under us, so nobody else could ever find this server.
                if self._server:
                    await self._server.stop()
                return
            async with _locked(self._home):
                # Inside the lock, or two who leave together could each leave the stopping to the other.
                self._user_lock.release()
                if not self._has_other_users() and (server := instance.find(self._home)):
                    await server.stop()
        finally:
            self._user_lock.release()

    def _has_other_users(self) -> bool:
        return bool(_live_users(self._home) - {self._file})

    async def _adopt(self, shared: bool) -> DevServer | None:
        if (server := instance.find(self._home)) is None:
            return None
        try:
            await server.ready()
        except SetupError:
            if shared and server.running:
                raise
            await server.stop()
            return None
        server.record()
        return server

    async def _start(self, last: instance.Record | None, shared: bool) -> DevServer:
        attempts = START_ATTEMPTS
        preferred: tuple[int | None, ...] = (last.port if last else None, PORT)
        preferred_ui: tuple[int | None, ...] = (last.ui_port if last else None, UI_PORT)
        while True:
            port = last.port if last and shared else free_port(*preferred)
            if shared and not is_free(port):
                raise SetupError(
                    f"Another program has taken port {port}, where this folder's workers expect Temporal. "
                    "End that program, or stop all the workers and start them again."
                )
            wants_ui = self._ui or bool(shared and last and last.ui_port)
            ui_port = free_port(*preferred_ui, other_than=port) if wants_ui else None
            try:
                return await instance.start(self._home, self._program, port, ui_port)
            except instance.Exited:
                attempts -= 1
                if not attempts:
                    raise
                # It may have lost a race for a port, and the winner may not have bound the other one yet.
                preferred = preferred_ui = ()
