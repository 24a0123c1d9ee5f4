"""`counterfoil mcp`."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from counterfoil.cli.common import Commands, Options, add_connection, add_verb, say, with_client

if TYPE_CHECKING:
    from counterfoil.client.client import Client

HOST = "127.0.0.1"
PORT = 8765


def register(commands: Commands) -> None:
    parser = add_verb(commands, "mcp", run, "serve the worker's tools to an MCP client")
    add_connection(parser, asker=False)
    parser.add_argument("--agent", default="agent", metavar="NAME", help="who every call is from")
    naming = parser.add_mutually_exclusive_group()
    naming.add_argument("--intent", help="make every call a step of this open transaction")
    naming.add_argument("--scope", help="the start of every intent made here (default: mcp/AGENT)")
    parser.add_argument(
        "--wait",
        type=float,
        default=20,
        metavar="SECONDS",
        help="when to give the receipt so far (default: 20)",
    )
    parser.add_argument(
        "--expires",
        type=float,
        default=3600,
        metavar="SECONDS",
        help="when an open transaction aborts by itself (default: 3600)",
    )
    parser.add_argument("--http", action="store_true", help="serve streamable HTTP at /mcp, not stdio")
    parser.add_argument("--host", help=f"default: {HOST}; beyond loopback, set COUNTERFOIL_MCP_TOKEN")
    parser.add_argument("--port", type=int, metavar="N", help=f"default: {PORT}; 0 takes any that is free")


def run(options: Options) -> int:
    from counterfoil._serving import address_of
    from counterfoil.model.errors import SetupError

    try:
        from counterfoil.mcp import _transports as transports
        from counterfoil.mcp import server
    except ModuleNotFoundError as error:
        raise SetupError(str(error)) from None

    token = os.environ.get(transports.TOKEN_VARIABLE, "").strip() or None
    listener = None
    if options.http or options.host is not None or options.port is not None:
        host = HOST if options.host is None else options.host
        listener = transports.listen(host, PORT if options.port is None else options.port, token)

    async def serve(client: Client) -> None:
        made = server(
            client, intent=options.intent, scope=options.scope, wait=options.wait, expires=options.expires
        )
        if listener is None:
            await transports.over_stdio(made)
        else:
            say(f"Serving MCP as {client.agent} at http://{address_of(listener)}/mcp")
            await transports.over_http(made, listener, token)

    with_client(options, serve)
    return 0
