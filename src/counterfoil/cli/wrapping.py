"""`counterfoil mcp --wrap` and `--worker`: a worker, the review page and an MCP server, in one process."""

import asyncio
import logging
import shlex
import signal
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, redirect_stdout, suppress
from pathlib import Path
from secrets import token_urlsafe
from typing import Any

from counterfoil import telemetry
from counterfoil.cli.common import HOST, SERVE_PORT, Options, say, user_name
from counterfoil.client.client import Client, connect
from counterfoil.devserver.command import free_port, is_free
from counterfoil.devserver.embedded import FOLDER, prepare
from counterfoil.devserver.processes import locked
from counterfoil.hosting.loading import load_runtime
from counterfoil.hosting.local import in_this_process
from counterfoil.hosting.runtime import Runtime
from counterfoil.mcp._safest import Wrapping
from counterfoil.model.errors import SetupError
from counterfoil.model.values import digest
from counterfoil.telemetry.logs import format_logs
from counterfoil.temporal import settings
from counterfoil.temporal.core_logs import forward_core_logs
from counterfoil.temporal.servers import Servers
from counterfoil.views.phrases import counted

try:
    from counterfoil.web import Reviewer, Service
except ModuleNotFoundError as error:
    raise SetupError(str(error)) from None

Serve = Callable[[Client, str | None], Awaitable[None]]

COMMAND_FILE = "wrapped"
TOKEN_FILE = "reviewer.token"
PORT_FILE = "review.port"
LOCK_SECONDS = 30.0


def save_contracts(options: Options) -> None:
    source = _wrapping(options).as_python()
    try:
        with open(options.write, "x", encoding="utf-8") as file:
            file.write(source)
    except OSError as error:
        raise SetupError(f"Can't write {options.write}: {error.strerror}. Name a new file.") from None
    print(f"Saved. Refine it, and serve it with: counterfoil mcp --worker {shlex.quote(options.write)}")


def with_own_worker(options: Options, review_url: str | None, serve: Serve) -> None:
    folder, wrapping = Path(options.folder or ".").expanduser().resolve(), None
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    format_logs()
    # Standard output is for MCP's messages alone.
    with redirect_stdout(sys.stderr):
        if options.wrap is None:
            runtime = load_runtime(options.worker)
        else:
            _check_is_embedded()
            wrapping = _wrapping(options)
            runtime = Runtime(wrapping.tools())
        settings.data_converter()
    forward_core_logs("ERROR")
    telemetry.share()

    async def run() -> None:
        signalled = _first_signal()
        async with AsyncExitStack() as stack:
            home = _home(folder)
            migrate = []
            if wrapping:
                await _tie(home, wrapping)
                stack.push_async_callback(wrapping.upstream.close)
                # Nobody wrote these identities, so nobody is asked when --read or the server changes one.
                migrate = [each.key for each in runtime._rules.catalog.tools]
            servers = await stack.enter_async_context(in_this_process(runtime, folder, migrate))
            client = await connect(
                options.agent, options.tenant, temporal=servers.temporal, labels=options.labels
            )
            page = review_url or await stack.enter_async_context(_page(home, servers))
            serving = asyncio.ensure_future(serve(client, page))
            await asyncio.wait([serving, signalled], return_when=asyncio.FIRST_COMPLETED)
            serving.cancel()
        if signalled.done():
            # A thread is reading standard input, and nothing else would end it.
            signal.raise_signal(signalled.result())
        serving.result()

    asyncio.run(run())


def _first_signal() -> "asyncio.Future[Any]":
    """MCP clients send SIGTERM to a server that is slow to leave, and it must not cut the cleanup short."""
    loop = asyncio.get_running_loop()
    first = loop.create_future()

    def on_signal(number: int) -> None:
        # A second one ends the process at once.
        signal.signal(number, signal.SIG_DFL)
        if not first.done():
            first.set_result(number)

    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        with suppress(NotImplementedError, AttributeError):
            loop.add_signal_handler(number := getattr(signal, name), on_signal, number)
    return first


def _wrapping(options: Options) -> Wrapping:
    reads = {name.strip() for each in options.read for name in each.split(",")} - {""}
    found = Wrapping(options.wrap, reads)
    tools, gated = len(found.drafts), len(found.drafts) - len(found.reads)
    say(f"The server has {counted(tools, 'tool')}. A person approves each call of {gated}.")
    if found.said_to_read:
        flag = f"--read {shlex.quote(','.join(found.said_to_read))}"
        say(f"It says that some only read. If you believe it, add: {flag}")
    return found


def _check_is_embedded() -> None:
    if settings.configured() or settings.ledger_url():
        raise SetupError(
            "--wrap keeps its own server and ledger, and TEMPORAL_ADDRESS or COUNTERFOIL_LEDGER names yours. "
            "Unset them; or, to use yours, save the contracts with --write FILE and serve that with --worker."
        )


def _home(folder: Path) -> Path:
    try:
        prepare(folder / FOLDER)
    except OSError as error:
        raise SetupError(f"Can't write in {folder}: {error.strerror}. Name another with --folder.") from None
    return folder / FOLDER


async def _tie(home: Path, wrapping: Wrapping) -> None:
    """Another server would be sent the calls that wait for this one, and be given this one's receipts."""
    # Only a hash, since a command may have a password in it.
    ours = digest(wrapping.target)
    if await _kept(home / COMMAND_FILE, ours) != ours:
        raise SetupError(
            f"The ledger in {home} is of another command. Give each server a folder of its own, with "
            f"--folder. If this is the same server with the same data, delete {home / COMMAND_FILE}."
        )


@asynccontextmanager
async def _page(home: Path, servers: Servers) -> AsyncIterator[str]:
    """Its port and its token last, so that the links in a conversation and a person's session do too."""
    reviewer = Reviewer(user_name(), token=await _kept(home / TOKEN_FILE, token_urlsafe(32)), roles=["*"])
    ui_url = servers.embedded.ui_url if servers.embedded else None
    service = Service(reviewers=[reviewer], temporal_ui=ui_url, ledger=servers.ledger)
    service._token_file = str(home / TOKEN_FILE)
    usual = await _kept(home / PORT_FILE, str(free_port(SERVE_PORT)))
    port = int(usual) if usual.isdecimal() and is_free(int(usual)) else 0
    client = await connect("serve", temporal=servers.temporal)
    async with service.running(client, host=HOST, port=port) as site:
        say(f"The review page is at {site.url}. To sign in once: {site.login_link(reviewer.name)}")
        yield site.url


async def _kept(file: Path, first: str) -> str:
    """What the file says. If it says nothing yet, it gets `first`."""
    async with locked(file.with_name("wrapping.lock"), seconds=LOCK_SECONDS):
        file.touch(0o600)
        if not (kept := file.read_text(encoding="utf-8").strip()):
            file.write_text(f"{first}\n", encoding="utf-8")
        return kept or first
