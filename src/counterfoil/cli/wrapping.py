"""`counterfoil mcp --wrap` and `--worker`: a worker, the review page and an MCP server, in one process."""

import asyncio
import json
import logging
import os
import shlex
import signal
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, redirect_stdout
from functools import partial
from pathlib import Path
from secrets import token_urlsafe
from typing import Any

from filelock import FileLock

from counterfoil import telemetry
from counterfoil.cli.common import HOST, SERVE_PORT, WRAPPED, Options, say, user_name
from counterfoil.client.client import Client, connect
from counterfoil.devserver.command import is_free
from counterfoil.devserver.embedded import FOLDER, prepare
from counterfoil.devserver.processes import first_signal
from counterfoil.engine.upgrades import Migration
from counterfoil.hosting.loading import load_runtime, split
from counterfoil.hosting.local import in_this_process
from counterfoil.hosting.runtime import Runtime
from counterfoil.mcp._safest import Wrapping, relative_path_in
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

COMMAND_FILE = f"{WRAPPED}-command"
TOOLS_FILE = f"{WRAPPED}-tools.json"
TOKEN_FILE = "reviewer.token"
# Each folder has its own of these, so that an old link doesn't lead to another server's page.
PORTS = 1000
SAVED_FILE = f"{WRAPPED}-saved"


def save_contracts(options: Options) -> None:
    file, folder = Path(options.write).expanduser().resolve(), _enter_folder(options)
    wrapping = _wrapping(options)
    source = wrapping.as_python()
    try:
        # The command may have a password in it.
        with open(file, "x", encoding="utf-8", opener=partial(os.open, mode=0o600)) as opened:
            opened.write(source)
    except OSError as error:
        raise SetupError(f"Can't write {file}: {error.strerror}. Name a new file.") from None
    if (tie := folder / FOLDER / COMMAND_FILE).exists() and _kept(tie, "") == digest(wrapping.target):
        _replace(tie.with_name(SAVED_FILE), digest(str(file)))
    say(f"Saved {file}. It has the server's command: take any secret out of that before you share it.")
    say(f"Serve it with: counterfoil mcp {shlex.join(['--worker', str(file), '--folder', str(folder)])}")


def with_own_worker(options: Options, review_url: str | None, serve: Serve) -> None:
    target = options.worker and os.path.abspath(os.path.expanduser(options.worker))
    folder, wrapping, migration = _enter_folder(options), None, None
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    format_logs()
    # Standard output is for MCP's messages alone.
    with redirect_stdout(sys.stderr):
        if options.wrap is None:
            runtime = load_runtime(target)
            _take_over(_home(folder), digest(str(Path(split(target)[0]).resolve())))
        else:
            _check_is_embedded()
            wrapping = _wrapping(options)
            runtime = _wrapped_runtime(wrapping, _home(folder))
            # Nobody wrote these identities, so nobody is asked when --read or the server changes one.
            # What can't be moved may be asked for again, but a person approves that too.
            migration = Migration([each.key for each in runtime._rules.catalog.tools], True, True)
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


def _enter_folder(options: Options) -> Path:
    """The server runs where its ledger is, so a relative path means the same to it at every start."""
    folder = Path(options.folder or ".").expanduser().resolve()
    if options.wrap is not None and folder != Path.cwd() and (relative := relative_path_in(options.wrap)):
        raise SetupError(
            f"The server runs in --folder, so {relative!r} would mean a place in there. "
            f"Give its whole path, such as {Path(relative).resolve()}."
        )
    try:
        folder.mkdir(parents=True, exist_ok=True)
        os.chdir(folder)
    except OSError as error:
        raise _unusable(folder, error) from None
    return folder


def _home(folder: Path) -> Path:
    try:
        prepare(folder / FOLDER)
    except OSError as error:
        raise _unusable(folder, error) from None
    return folder / FOLDER


def _unusable(folder: Path, error: OSError) -> SetupError:
    return SetupError(f"Can't write in {folder}: {error.strerror}. Name another with --folder.")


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
    if settings.configured() or settings.ledger_url():
        raise SetupError(
            "--wrap keeps its own server and ledger, and TEMPORAL_ADDRESS or COUNTERFOIL_LEDGER names yours. "
            "Unset them; or, to use yours, save the contracts with --write FILE and serve that with --worker."
        )


def _tie(home: Path, ours: str) -> None:
    """Another server would be sent the calls that wait for this one, and be given this one's receipts.

    `ours` is the hash of a command, which may have a password in it, or of a file's path.
    """
    if _kept(home / COMMAND_FILE, ours) != ours:
        raise SetupError(
            f"The ledger in {home} is of another command or file. Give each server a folder of its own, with "
            f"--folder. If this is the same server with the same data, delete {home / COMMAND_FILE}."
        )


def _take_over(home: Path, file: str) -> None:
    """The file that --write made of this folder's command takes that command's place."""
    if (home / SAVED_FILE).exists() and _kept(home / SAVED_FILE, "") == file:
        _replace(home / COMMAND_FILE, file)
        (home / SAVED_FILE).unlink(missing_ok=True)
    _tie(home, file)


def _wrapped_runtime(wrapping: Wrapping, home: Path) -> Runtime:
    _tie(home, digest(wrapping.target))
    try:
        earlier = json.loads(_kept(home / TOOLS_FILE, "{}"))
    except ValueError:
        raise SetupError(f"{home / TOOLS_FILE} is damaged. Delete it: it is made again.") from None
    tools, schemas = wrapping.with_retired(earlier)
    runtime = Runtime(tools)
    _replace(home / TOOLS_FILE, json.dumps(schemas))
    return runtime


@asynccontextmanager
async def _page(home: Path, servers: Servers) -> AsyncIterator[str]:
    """Its port and its token last, so that the links in a conversation and a person's session do too."""
    reviewer = Reviewer(user_name(), token=_kept(home / TOKEN_FILE, token_urlsafe(32)), roles=["*"])
    ui_url = servers.embedded.ui_url if servers.embedded else None
    service = Service(reviewers=[reviewer], temporal_ui=ui_url, ledger=servers.ledger)
    service._token_file = str(home / TOKEN_FILE)
    usual = SERVE_PORT + 1 + int(digest(str(home)), 16) % PORTS
    port = usual if is_free(usual) else 0
    client = await connect("serve", temporal=servers.temporal)
    async with service.running(client, host=HOST, port=port) as site:
        say(f"The review page is at {site.url}. To sign in once: {site.login_link(reviewer.name)}")
        yield site.url


def _kept(file: Path, first: str) -> str:
    """What the file says. If there is none yet, it gets `first`."""
    # An MCP client may start the same entry twice at once.
    with FileLock(file.with_name("wrapping.lock")):
        if not file.exists():
            _replace(file, first)
        return file.read_text(encoding="utf-8-sig").strip()


def _replace(file: Path, text: str) -> None:
    (draft := file.with_name(f"{WRAPPED}.{os.getpid()}")).touch(0o600)
    draft.write_text(f"{text}\n", encoding="utf-8")
    draft.replace(file)
