"""`counterfoil mcp --wrap` and `--worker`: a worker, the review page and an MCP server, in one process."""

import asyncio
import logging
import os
import shlex
import signal
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

from counterfoil import telemetry
from counterfoil.cli import wrapped_folder
from counterfoil.cli.common import HOST, SERVE_PORT, Options, say, user_name
from counterfoil.client.client import Client, connect
from counterfoil.devserver.command import is_free
from counterfoil.devserver.embedded import FOLDER
from counterfoil.devserver.processes import first_signal
from counterfoil.engine.upgrades import Migration
from counterfoil.hosting.loading import load_runtime, split
from counterfoil.hosting.local import in_this_process
from counterfoil.mcp._safest import Wrapping
from counterfoil.model.errors import SetupError
from counterfoil.model.values import clean, digest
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

# Each folder has its own of these, so that an old link doesn't lead to another server's page.
PORTS = 1000


def save_contracts(options: Options) -> None:
    file, folder = Path(options.write).expanduser().resolve(), wrapped_folder.enter(options)
    wrapping = _wrapping(options)
    source = wrapping.as_python()
    try:
        # The command may have a password in it.
        with open(file, "x", encoding="utf-8", opener=partial(os.open, mode=0o600)) as opened:
            opened.write(source)
    except OSError as error:
        raise SetupError(f"Can't write {file}: {error.strerror}. Name a new file.") from None
    wrapped_folder.note_saved(wrapped_folder.prepared(folder), wrapping, file)
    say(f"Saved {file}. It has the server's command: take any secret out of that before you share it.")
    say(f"Serve it with: counterfoil mcp {shlex.join(['--worker', str(file), '--folder', str(folder)])}")


def with_own_worker(options: Options, review_url: str | None, serve: Serve) -> None:
    target = options.worker and os.path.abspath(os.path.expanduser(options.worker))
    folder, wrapping, migration = wrapped_folder.enter(options), None, None
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    format_logs()
    # Standard output is for MCP's messages alone.
    with redirect_stdout(sys.stderr):
        if options.wrap is None:
            runtime = load_runtime(target)
            wrapped_folder.take_over(wrapped_folder.prepared(folder), Path(split(target)[0]).resolve())
        else:
            _check_is_embedded()
            wrapping = _wrapping(options)
            runtime = wrapped_folder.wrapped_runtime(wrapping, wrapped_folder.prepared(folder))
            # Nobody wrote these identities, so nobody is asked when --read or the server changes one.
            # What can't be moved may be asked for again, but a person approves that too.
            tools = [each.key for each in runtime._rules.catalog.tools]
            migration = Migration(tools, without_erased=True, without_unfit=True)
        settings.data_converter()
    forward_core_logs("ERROR")
    telemetry.share()

    async def run() -> None:
        # MCP clients signal a server that is slow to leave, and that must not cut the cleanup short.
        signalled = first_signal()
        async with AsyncExitStack() as stack:
            if wrapping:
                stack.push_async_callback(wrapping.upstream.close)
            servers = await stack.enter_async_context(in_this_process(runtime, folder, migration))
            client = await connect(
                options.agent, options.tenant, temporal=servers.temporal, labels=options.labels
            )
            page = review_url or await stack.enter_async_context(_page(folder / FOLDER, servers))
            serving = asyncio.ensure_future(serve(client, page))
            events: list[asyncio.Future[Any]] = [serving, signalled]
            await asyncio.wait(events, return_when=asyncio.FIRST_COMPLETED)
            serving.cancel()
        if signalled.done():
            # A thread is reading standard input, and nothing else would end it.
            signal.signal(signalled.result(), signal.SIG_DFL)
            signal.raise_signal(signalled.result())
        serving.result()

    asyncio.run(run())


def _wrapping(options: Options) -> Wrapping:
    reads = {name.strip() for each in options.read for name in each.split(",")} - {""}
    found = Wrapping(options.wrap, reads)
    tools, gated = len(found.drafts), len(found.drafts) - len(found.reads)
    say(f"The server has {counted(tools, 'tool')}. A person approves each call of {gated}.")
    if found.said_to_read:
        flag = f"--read {shlex.quote(','.join(found.said_to_read))}"
        say(f"It says that some only read. If you believe it, add: {flag}")
    for name, why in found.problems.items():
        say(f"Some calls of {clean(name, 100)} will be refused: {why}.")
    return found


def _check_is_embedded() -> None:
    if settings.names_own_server():
        raise SetupError(
            "--wrap keeps its own server and ledger, and TEMPORAL_ADDRESS or COUNTERFOIL_LEDGER names yours. "
            "Unset them; or, to use yours, save the contracts with --write FILE and serve that with --worker."
        )


@asynccontextmanager
async def _page(home: Path, servers: Servers) -> AsyncIterator[str]:
    """Its port and its token last, so that the links in a conversation and a person's session do too."""
    reviewer = Reviewer(user_name(), token=wrapped_folder.reviewer_token(home), roles=["*"])
    ui_url = servers.embedded.ui_url if servers.embedded else None
    service = Service(reviewers=[reviewer], temporal_ui=ui_url, ledger=servers.ledger)
    service._token_file = str(home / wrapped_folder.TOKEN_FILE)
    usual = SERVE_PORT + 1 + int(digest(str(home)), 16) % PORTS
    port = usual if is_free(usual) else 0
    client = await connect("serve", temporal=servers.temporal)
    async with service.running(client, host=HOST, port=port) as site:
        say(f"The review page is at {site.url}. To sign in once: {site.login_link(reviewer.name)}")
        yield site.url
