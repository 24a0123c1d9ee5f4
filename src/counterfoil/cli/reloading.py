"""`counterfoil worker --reload`: a worker in a child process, replaced whenever its code changes.

The old one finishes its sends before the new one starts, just as in a restart by hand.
"""

import asyncio
import os
import signal
import sys
import threading
import time
from asyncio.subprocess import Process
from contextlib import AsyncExitStack, suppress
from importlib.util import cache_from_source
from pathlib import Path
from typing import Any

import psutil
from watchfiles import Change, PythonFilter, awatch

from counterfoil.cli import main
from counterfoil.cli.common import Options, dev_server, say
from counterfoil.devserver.embedded import FOLDER, embedded_server
from counterfoil.devserver.ledger import FILE
from counterfoil.devserver.processes import DETACHED, first_signal, running
from counterfoil.hosting.loading import split
from counterfoil.model.errors import SetupError


def keep_reloading(options: Options) -> None:
    command = [sys.executable, "-P", "-m", __name__, str(os.getpid()), "worker", *lasting_flags(options)]
    if not (file := Path(split(options.runtime)[0])).is_file():
        raise SetupError(f"There is no file {file}. Name the one that makes your cf.Runtime.")
    asyncio.run(_supervise([*command, "--", options.runtime], {Path.cwd(), file.resolve().parent}))


def lasting_flags(flags: Options) -> list[str]:
    """The worker's flags, for each child."""
    if flags.restored or flags.migrate_identity or flags.without_erased:
        raise SetupError(
            "A restore or a migration would be made at each reload. Start once without --reload."
        )
    words = [f"--log-level={flags.log_level}", *[f"--queue={flags.queue}"] * bool(flags.queue)]
    return words + (["--health-port=[{}]:{}".format(*flags.health_port)] if flags.health_port else [])


async def _supervise(command: list[str], folders: set[Path]) -> None:
    stop, ledger, is_python = first_signal(), Path.cwd() / FOLDER / FILE, PythonFilter()
    stop.add_done_callback(lambda _: say("Waiting for the worker to finish its sends."))

    def matters(change: Change, path: str) -> bool:
        # A worker that didn't fit the ledger can start once that is reset.
        return is_python(change, path) or (change, Path(path)) == (Change.deleted, ledger)

    watching = awatch(*folders, watch_filter=matters, ignore_permission_denied=True)
    async with AsyncExitStack() as holding:
        while not stop.done():
            changed = asyncio.ensure_future(anext(watching))
            # Detached, or a signal to the whole group would be its second, which cuts its sends short.
            worker = await asyncio.create_subprocess_exec(*command, **DETACHED)
            try:
                await _first_of(changed, stop, asyncio.ensure_future(worker.wait()))
                if worker.returncode is not None:
                    await holding.aclose()
                    say("The worker has stopped. It starts again when a file changes.")
                    await _first_of(changed, stop)
                if changed.done():
                    paths = sorted(Path(path) for _, path in changed.result())
                    say(f"Reloading, since {paths[0].name} has changed.")
                    _forget_compiled(paths)
                    await _hold_server(holding)
            finally:
                await _end(worker)


async def _first_of(*events: "asyncio.Future[Any]") -> None:
    await asyncio.wait(events, return_when=asyncio.FIRST_COMPLETED)


async def _hold_server(holding: AsyncExitStack) -> None:
    """Keep the dev server up between two workers, so that clients and pages keep their connections."""
    server = dev_server()
    if server and server.home == Path.cwd().resolve() / FOLDER:
        async with holding.pop_all():
            await holding.enter_async_context(embedded_server(server.home))


async def _end(worker: Process) -> None:
    with suppress(ProcessLookupError):
        worker.terminate()
    await worker.wait()


def _forget_compiled(paths: list[Path]) -> None:
    """Python would take an edit for none, if it keeps the file's length and falls in the same second."""
    for path in paths:
        with suppress(OSError):
            Path(cache_from_source(path)).unlink()


def _stop_with(supervisor: psutil.Process) -> None:
    """However that ends, or the worker would go on taking work with old code."""
    while running(supervisor):
        time.sleep(0.5)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    threading.Thread(target=_stop_with, args=[psutil.Process(int(sys.argv[1]))], daemon=True).start()
    sys.exit(main(sys.argv[2:]))
