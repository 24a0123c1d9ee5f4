"""What every route can reach."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from starlette.requests import Request

from counterfoil.client.client import Client
from counterfoil.temporal.readiness import Readiness
from counterfoil.web._auth import Authenticator
from counterfoil.web._direct import DirectTransport
from counterfoil.web._polling import SharedReads
from counterfoil.web._sign_outs import SignOuts
from counterfoil.web._signatures import Webhook
from counterfoil.web._slack_app import SlackApp


@dataclass(frozen=True)
class Context:
    client: Client
    auth: Authenticator
    webhooks: Mapping[str, Webhook]
    slack: SlackApp | None
    https: bool
    workflows_url: str | None
    direct: DirectTransport | None
    """The client's transport, if the service was given a ledger."""
    sign_outs: SignOuts
    token_file: str | None
    readiness: Readiness = field(default_factory=Readiness)
    reads: SharedReads = field(default_factory=SharedReads)


def context(request: Request) -> Context:
    found: Context = request.app.state.context
    return found
