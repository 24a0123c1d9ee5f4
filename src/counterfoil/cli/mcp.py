"""`counterfoil mcp`."""

import os

from counterfoil._serving import address_of
from counterfoil.cli.common import HOST, MCP_PORT, Options, say, with_client
from counterfoil.client.client import Client
from counterfoil.model.errors import SetupError

REVIEW_URL_VARIABLE = "COUNTERFOIL_REVIEW_URL"


def run(options: Options) -> None:
    try:
        from counterfoil.mcp import _transports as transports, server
    except ModuleNotFoundError as error:
        raise SetupError(str(error)) from None

    token = os.environ.get(transports.TOKEN_VARIABLE, "").strip() or None
    review_url = options.review_url or os.environ.get(REVIEW_URL_VARIABLE, "").strip() or None
    listener = None
    if options.http or options.host is not None or options.port is not None:
        host = HOST if options.host is None else options.host
        listener = transports.listen(host, MCP_PORT if options.port is None else options.port, token)

    async def serve(client: Client) -> None:
        made = server(
            client,
            intent=options.intent,
            scope=options.scope,
            wait=options.wait,
            expires=options.expires,
            review_url=review_url,
        )
        if listener is None:
            await transports.over_stdio(made)
        else:
            say(f"Serving MCP as {client.agent} at http://{address_of(listener)}/mcp")
            await transports.over_http(made, listener, token)

    with_client(options, serve)
