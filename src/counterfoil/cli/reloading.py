"""`counterfoil worker --reload`: a worker in a child process, replaced whenever its code changes.

The old one finishes its sends before the new one starts, just as in a restart by hand.
"""

import asyncio
import sys
from asyncio.subprocess import Process
from contextlib import AsyncExitStack, suppress
from importlib.util import cache_from_source
from pathlib import Path

from watchfiles import Change, PythonFilter, awatch

from counterfoil.cli.common import Options, cancel_on_signals, say
from counterfoil.devserver.embedded import FOLDER, embedded_server, find_server
from counterfoil.devserver.ledger import FILE
from counterfoil.hosting.loading import load_runtime, split
from counterfoil.model.errors import SetupError
from counterfoil.temporal import settings
from counterfoil.temporal.flags import as_arguments

LOOK_MILLISECONDS = 250


def keep_reloading(options: Options) -> None:
    file = Path(split(options.runtime)[0]).resolve()
    if not file.is_file():
        load_runtime(options.runtime)
    if options.restored:
        raise SetupError("--restored would pause every tool at each reload. Start without --reload once.")
    command = [
        sys.executable,
        "-P",
        "-m",
        "counterfoil",
        "worker",
        *as_arguments(options),
        "--",
        options.runtime,
    ]
    with suppress(asyncio.CancelledError):
        asyncio.run(_supervise(command, {Path.cwd(), file.parent}))


async def _supervise(command: list[str], folders: set[Path]) -> None:
    cancel_on_signals()
    ledger, is_python = Path.cwd() / FOLDER / FILE, PythonFilter()

    def matters(change: Change, path: str) -> bool:
        # A worker that didn't fit the ledger can start once that is reset.
        return is_python(change, path) or (change, Path(path)) == (Change.deleted, ledger)

    watching = awatch(
        *folders,
        watch_filter=matters,
        rust_timeout=LOOK_MILLISECONDS,
        yield_on_timeout=True,
        ignore_permission_denied=True,
    )
    # The watch begins here, so that no change is missed while the first worker loads.
    await anext(watching)
    worker: Process | None = await asyncio.create_subprocess_exec(*command)
    async with AsyncExitStack() as holding:
        try:
            async for changes in watching:
                if changes:
                    say(f"Reloading, since {Path(min(path for _, path in changes)).name} has changed.")
                    await _hold_server(holding)
                    await _stop(worker)
                    _forget_compiled([path for _, path in changes])
                    worker = await asyncio.create_subprocess_exec(*command)
                elif worker and worker.returncode is not None:
                    worker = None
                    await holding.aclose()
                    say("The worker has stopped. It starts again when a file changes.")
        finally:
            await _stop(worker)


async def _hold_server(holding: AsyncExitStack) -> None:
    """Keep the dev server up between two workers, so that clients and pages keep their connections."""
    server = None if settings.configured() else find_server(Path.cwd())
    if server and server.home == Path.cwd().resolve() / FOLDER:
        async with holding.pop_all():
            await holding.enter_async_context(embedded_server(server.home))


async def _stop(worker: Process | None) -> None:
    if worker:
        with suppress(ProcessLookupError):
            worker.terminate()
        await worker.wait()


def _forget_compiled(paths: list[str]) -> None:
    """Python would take an edit for none, if it keeps the file's length and falls in the same second."""
    for path in paths:
        with suppress(OSError):
            Path(cache_from_source(path)).unlink()
