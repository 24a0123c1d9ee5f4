"""`counterfoil serve`: the review page, the HTTP API and webhooks."""

import logging
from dataclasses import replace
from secrets import token_urlsafe

from counterfoil._spelling import safe
from counterfoil.cli.common import Options, dev_server, say, user_name, with_client
from counterfoil.client.client import Client
from counterfoil.devserver.ledger import ledger_url
from counterfoil.devserver.processes import first_signal
from counterfoil.hosting.loading import load
from counterfoil.model.errors import SetupError
from counterfoil.temporal import settings

try:
    from counterfoil.web import Agent, Reviewer, Service, Site
except ModuleNotFoundError as error:
    raise SetupError(str(error)) from None


def run(options: Options) -> None:
    service = _service(options.service)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")

    async def serve(client: Client) -> None:
        stop = first_signal()
        temporal_ui = options.temporal_ui or service.temporal_ui
        ledger = settings.ledger_url(options.ledger or service.ledger)
        if server := dev_server():
            temporal_ui, ledger = temporal_ui or server.ui_url, ledger or ledger_url(server.home)
        complete = replace(service, url=options.url or service.url, temporal_ui=temporal_ui, ledger=ledger)
        async with complete.running(client, host=options.host, port=options.port) as site:
            _announce(options, complete, site)
            await stop

    with_client(options, serve)


def _service(target: str | None) -> Service:
    if target:
        return load(target, Service, "Service", "reviewers=[...]", "leave it out to get new tokens")
    return Service(
        agents=[Agent("http-agent", token=token_urlsafe(32))],
        reviewers=[Reviewer(user_name(), token=token_urlsafe(32), roles=["*"])],
    )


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
