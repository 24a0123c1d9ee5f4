"""`Service`: who may use it, and the server that runs it."""

import asyncio
import re
from collections import Counter
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from typing import cast
from urllib.parse import quote

import uvicorn

from counterfoil._serving import address_of, listen
from counterfoil.client.client import Client
from counterfoil.client.transport import TemporalTransport, Transport
from counterfoil.ledger.ledger import Location
from counterfoil.model.errors import SetupError
from counterfoil.temporal import settings
from counterfoil.web._app import build
from counterfoil.web._auth import Authenticator
from counterfoil.web._callers import Agent, Reviewer, SingleSignOn
from counterfoil.web._context import Context
from counterfoil.web._direct import DirectTransport
from counterfoil.web._readiness import checks
from counterfoil.web._sign_outs import SignOuts
from counterfoil.web._signatures import Webhook
from counterfoil.web._slack_app import SlackApp

DRAIN_SECONDS = 5


@dataclass(frozen=True)
class Site:
    """A service that is running."""

    url: str
    _auth: Authenticator = field(repr=False)

    def login_link(self, reviewer: str) -> str:
        """A link that signs this reviewer in, once."""
        return f"{self.url}/login?code={self._auth.new_code(reviewer)}"


@dataclass(kw_only=True)
class Service:
    """`url` is where people reach it, if that is through a proxy. `temporal_ui` is Temporal's Web UI.

    `ledger` stands in for COUNTERFOIL_LEDGER. The service only reads it, to spare the workers.
    """

    agents: Sequence[Agent] = ()
    reviewers: Sequence[Reviewer] = ()
    webhooks: Mapping[str, Webhook] = field(default_factory=dict)
    slack: SlackApp | None = None
    single_sign_on: SingleSignOn | None = None
    url: str | None = None
    temporal_ui: str | None = None
    ledger: str | None = field(default=None, repr=False)
    _token_file: str | None = field(default=None, init=False, repr=False)
    """For the sign-in page, where the service has no terminal on which to show its reviewer's token."""

    def __post_init__(self) -> None:
        everyone: list[Agent | Reviewer] = [*self.agents, *self.reviewers]
        tokens = Counter(each.token for each in everyone if each.token)
        if sharing := [each.name for each in everyone if tokens[each.token or ""] > 1]:
            raise SetupError(f"{' and '.join(sharing)} have the same token. Give each their own.")
        names = Counter(each.name.casefold() for each in self.reviewers)
        if twice := [name for name, count in names.items() if count > 1]:
            raise SetupError(f"The reviewer {twice[0]!r} is listed twice. List each once.")
        users = Counter(each.slack_user for each in self.reviewers if each.slack_user)
        if sharing := [each.name for each in self.reviewers if users[each.slack_user or ""] > 1]:
            raise SetupError(f"{' and '.join(sharing)} have the same slack_user. Give each their own.")
        if invalid := [name for name in self.webhooks if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name)]:
            raise SetupError(f"The webhook {invalid[0]!r} needs a name of letters, digits, '-' and '_'.")
        if self.url is not None and not re.fullmatch(r"https?://[^/\s?#]+/?", self.url):
            raise SetupError("The service's url must be like https://review.example.com, with no path.")
        if self.temporal_ui is not None and not re.fullmatch(r"https?://\S+", self.temporal_ui):
            raise SetupError("The address of Temporal's Web UI must start with https:// or http://.")

    @asynccontextmanager
    async def running(self, client: Client, *, host: str = "127.0.0.1", port: int = 0) -> AsyncIterator[Site]:
        """Serve on this event loop until the block ends. Port 0 takes any that is free."""
        context = self._context(client)
        direct = context.direct
        # No access log: a login link's code is in its address.
        config = uvicorn.Config(
            build(context),
            log_config=None,
            access_log=False,
            lifespan="off",
            ws="none",
            server_header=False,
            timeout_graceful_shutdown=DRAIN_SECONDS,
        )
        with listen(host, port) as listener:
            url = self.url or f"http://{address_of(listener)}"
            server = _Server(config)
            serving = asyncio.create_task(server.serve([listener]))
            try:
                if direct:
                    # So that the log says at once if the ledger is of no use.
                    await direct.obstacle()
                yield Site(url.rstrip("/"), context.auth)
            finally:
                context.readiness.draining = server.should_exit = True
                await serving
                context.reads.cancel()
                context.sign_outs.close()
                if direct:
                    await direct.close()

    def _context(self, client: Client) -> Context:
        auth = Authenticator(self.agents, self.reviewers, self.single_sign_on, self._token_file)
        https = (self.url or "").startswith("https:")
        workflows_url, direct = self._workflows_url(client), self._direct(client)
        transport = cast(Transport, direct) if direct else client._sender.transport
        own = client._sender.transport
        sign_outs = SignOuts(own if isinstance(own, TemporalTransport) else None)
        # Its labels are left out, or every agent would inherit them, and a recall by one would take in all.
        unlabelled = Client(transport, client.agent, client.tenant)
        context = Context(
            unlabelled,
            auth,
            self.webhooks,
            self.slack,
            https,
            workflows_url,
            direct,
            sign_outs,
            self._token_file,
        )
        context.readiness.checks = checks(transport, direct)
        return context

    def _direct(self, client: Client) -> DirectTransport | None:
        transport, url = client._sender.transport, settings.ledger_url(self.ledger)
        if url is None or not isinstance(transport, TemporalTransport):
            return None
        return DirectTransport(transport, Location.of(url))

    def _workflows_url(self, client: Client) -> str | None:
        transport = client._sender.transport
        if self.temporal_ui is None or not isinstance(transport, TemporalTransport):
            return None
        return f"{self.temporal_ui.rstrip('/')}/namespaces/{quote(transport.temporal.namespace)}/workflows"


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals belong to the program that runs the service."""
        yield
