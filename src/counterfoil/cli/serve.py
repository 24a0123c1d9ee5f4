"""`counterfoil serve`: the review page, the HTTP API and webhooks."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from counterfoil._spelling import safe
from counterfoil.cli.common import Commands, Options, add_verb, say, with_client

if TYPE_CHECKING:
    from counterfoil.client.client import Client
    from counterfoil.web import Service, Site

PORT = 8400


def register(commands: Commands) -> None:
    parser = add_verb(commands, "serve", _serve, "serve the review page, the HTTP API and webhooks")
    parser.add_argument(
        "service",
        nargs="?",
        metavar="FILE[:NAME]",
        help="the file that makes your Service (default: one reviewer and one agent, with new tokens)",
    )
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: 127.0.0.1)")
    parser.add_argument("--port", type=int, default=PORT, metavar="N", help=f"(default: {PORT}; 0 takes any)")
    parser.add_argument("--url", help="where people reach it, if that is through a proxy")
    parser.add_argument("--temporal-ui", metavar="URL", help="Temporal's Web UI (default: the dev server's)")
    parser.set_defaults(agent="serve", tenant=None)


def _serve(options: Options) -> int:
    import asyncio
    import logging
    import signal
    from contextlib import suppress
    from dataclasses import replace

    service = _service(options.service)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")

    async def serve(client: Client) -> None:
        stop = asyncio.Event()
        for each in (signal.SIGINT, signal.SIGTERM):
            with suppress(NotImplementedError):
                asyncio.get_running_loop().add_signal_handler(each, stop.set)
        temporal_ui = options.temporal_ui or service.temporal_ui or _dev_ui()
        complete = replace(service, url=options.url or service.url, temporal_ui=temporal_ui)
        async with complete.running(client, host=options.host, port=options.port) as site:
            _announce(options, complete, site)
            await stop.wait()

    with_client(options, serve)
    return 0


def _service(target: str | None) -> Service:
    from secrets import token_urlsafe

    from counterfoil.model.errors import SetupError
    from counterfoil.temporal.loading import load

    try:
        from counterfoil.web import Agent, Reviewer, Service
    except ModuleNotFoundError as error:
        raise SetupError(str(error)) from None
    if target:
        return load(target, Service, "Service", "reviewers=[...]", "leave it out to get new tokens")
    return Service(
        agents=[Agent("http-agent", token=token_urlsafe(32))],
        reviewers=[Reviewer(_user(), token=token_urlsafe(32), roles=["*"])],
    )


def _user() -> str:
    from getpass import getuser

    try:
        return getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return "reviewer"


def _dev_ui() -> str | None:
    from counterfoil.devserver.embedded import find_server
    from counterfoil.temporal import settings

    server = None if settings.configured() else find_server(Path.cwd())
    return server.ui_url if server else None


def _announce(options: Options, service: Service, site: Site) -> None:
    if options.host not in ("127.0.0.1", "::1", "localhost") and not site.url.startswith("https:"):
        say("Tokens cross the network unencrypted. Put a TLS proxy in front, and name it with --url.")
    lines = [f"Serving at {site.url}"]
    if not options.service:
        [agent], [reviewer] = service.agents, service.reviewers
        lines = [
            "These are shown once, and last until the service stops.",
            f"  Sign in as {reviewer.name}: {site.login_link(reviewer.name)}",
            f"  Reviewer's token: {reviewer.token}",
            f"  Agent's token: {agent.token}",
            *lines,
        ]
    print(*map(safe, lines), sep="\n", flush=True)
