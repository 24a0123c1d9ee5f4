"""What the demo runs on, all of it temporary: Temporal's dev server, a ledger, the sandbox and a worker."""

import asyncio
import logging
import os
import shlex
import signal
import sys
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path
from secrets import token_urlsafe
from tempfile import TemporaryDirectory

from counterfoil.cli.common import FAILED, INTERRUPTED, print_json, say
from counterfoil.cli.demo.stories import PERSON, Demo, leave_decisions_open, run_stories
from counterfoil.cli.views.screen import Command, Piece, heading, show
from counterfoil.client.client import connect
from counterfoil.devserver import program
from counterfoil.devserver.embedded import Server
from counterfoil.hosting.loading import load_runtime
from counterfoil.model.errors import SetupError
from counterfoil.sandbox import Sandbox, SandboxError
from counterfoil.sandbox.reference import reference_dir
from counterfoil.temporal import settings, worker
from counterfoil.temporal.servers import servers_for

STORIES_SECONDS = 600.0


def run_demo(*, keep: bool, as_json: bool) -> int:
    # Made-up charges must never reach a real cluster, ledger or collector.
    for name in list(os.environ):
        if name.startswith(("TEMPORAL_", "OTEL_", "COUNTERFOIL_")) and name != program.SETTING:
            del os.environ[name]
    # The faults are deliberate, and the stories explain them, so warnings would only be noise.
    logging.getLogger("counterfoil").setLevel(logging.ERROR)
    say("Starting Temporal's dev server, stand-in providers and a worker, in a temporary folder.")
    try:
        with TemporaryDirectory(prefix="counterfoil-demo-") as folder, Sandbox() as sandbox:
            os.environ["SANDBOX_URL"] = sandbox.url
            return asyncio.run(_run(Path(folder), sandbox, keep, as_json))
    except SandboxError as error:
        raise SetupError(str(error)) from None
    except asyncio.CancelledError:
        return INTERRUPTED


async def _run(folder: Path, sandbox: Sandbox, keep: bool, as_json: bool) -> int:
    _cancel_on_signals()
    runtime = load_runtime(str(reference_dir() / "worker.py"))
    async with AsyncExitStack() as stack:
        queue = settings.task_queue()
        servers = await stack.enter_async_context(servers_for(runtime, queue, folder, ui=keep))
        temporal, ledger, server = servers.temporal, servers.ledger, servers.embedded
        assert server and ledger
        await stack.enter_async_context(worker.running(runtime, temporal, queue, ledger))
        demo = Demo(await connect("demo-agent", temporal=temporal), sandbox, partial(show, stderr=as_json))
        try:
            await asyncio.wait_for(run_stories(demo), STORIES_SECONDS)
        except TimeoutError:
            demo.check("The stories", "finished", f"still running after {STORIES_SECONDS:g} s")
        code = conclude(demo, as_json)
        if keep:
            await _keep_running(demo, server, await _review_page(stack, demo, server, ledger))
    return code


def _cancel_on_signals() -> None:
    """The dev server is a process of its own, and would outlive this one if a signal simply ended it."""
    task = asyncio.current_task()
    assert task
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        with suppress(NotImplementedError, AttributeError):
            # Only once: a second Ctrl-C must not cut the cleanup short.
            asyncio.get_running_loop().add_signal_handler(
                getattr(signal, name), lambda: task.cancelling() or task.cancel()
            )


def conclude(demo: Demo, as_json: bool) -> int:
    wrong = sum(not each.ok for each in demo.checks)
    if wrong:
        demo.show(heading(f"{wrong} of {len(demo.checks)} checks went wrong.", "bold red"))
    else:
        demo.show(heading(f"All {len(demo.checks)} checks hold.", "bold green"))
        demo.show(["`counterfoil init FOLDER` gives you this project, to run and to change."])
    if as_json:
        print_json({"ok": not wrong, "checks": demo.checks, "records": demo.sandbox.records()})
        sys.stdout.flush()
    return FAILED if wrong else 0


async def _review_page(stack: AsyncExitStack, demo: Demo, server: Server, ledger: str) -> list[Piece]:
    try:
        from counterfoil.web import Reviewer, Service
    except ModuleNotFoundError:
        return [Command("install counterfoil[web] to see it")]
    token = token_urlsafe(24)
    service = Service(
        reviewers=[Reviewer(PERSON, token=token, roles=["*"])], temporal_ui=server.ui_url, ledger=ledger
    )
    site = await stack.enter_async_context(service.running(demo.client.acting_as("serve")))
    return [
        Command(site.login_link(PERSON)),
        "That link works once. To sign in again, give this token:",
        Command(token),
    ]


async def _keep_running(demo: Demo, server: Server, review_page: list[Piece]) -> None:
    await leave_decisions_open(demo)
    demo.show(
        [
            *heading("Three more transactions are waiting for you"),
            "The review page:",
            *review_page,
            "Temporal's Web UI:",
            Command(server.ui_url or ""),
            "The command line:",
            Command(f"TEMPORAL_ADDRESS={shlex.quote(server.address)} counterfoil inbox"),
            "",
            "Ctrl-C ends the demo, and removes all that it made.",
        ]
    )
    with suppress(asyncio.CancelledError):
        await asyncio.Event().wait()
