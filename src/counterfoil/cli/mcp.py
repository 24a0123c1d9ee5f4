"""`counterfoil mcp`."""

import os
from functools import partial
from socket import socket

from counterfoil._serving import address_of
from counterfoil.cli.common import HOST, MCP_PORT, Options, say, with_client
from counterfoil.client.client import Client
from counterfoil.model.errors import SetupError

REVIEW_URL_VARIABLE = "COUNTERFOIL_REVIEW_URL"


def run(options: Options) -> None:
    try:
        from counterfoil.mcp import _transports as transports
    except ModuleNotFoundError as error:
        raise SetupError(str(error)) from None

    has_worker = options.wrap is not None or options.worker is not None
    if options.wrap is None and (options.read or options.write is not None):
        raise SetupError("--read and --write are for the tools of another server. Name it with --wrap.")
    if options.folder is not None and not has_worker:
        raise SetupError("--folder is for --wrap and --worker. Leave it out, and run this in that folder.")
    if options.write is not None:
        from counterfoil.cli.wrapping import save_contracts

        return save_contracts(options)

    token = os.environ.get(transports.TOKEN_VARIABLE, "").strip() or None
    review_url = options.review_url or os.environ.get(REVIEW_URL_VARIABLE, "").strip() or None
    listener = None
    if options.http or options.host is not None or options.port is not None:
        host = HOST if options.host is None else options.host
        listener = transports.listen(host, MCP_PORT if options.port is None else options.port, token)
    serve = partial(_serve, options, listener, token)
    if has_worker:
        from counterfoil.cli.wrapping import with_own_worker

        with_own_worker(options, review_url, serve)
    else:
        with_client(options, partial(serve, review_url=review_url))


async def _serve(
    options: Options, listener: socket | None, token: str | None, client: Client, review_url: str | None
) -> None:
    from counterfoil.mcp import _transports as transports, server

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
