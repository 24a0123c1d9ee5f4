"""Serving over stdio, and over streamable HTTP."""

import hmac
import ipaddress
import socket
from typing import Any

import uvicorn
from mcp.server import Server
from mcp.server.stdio import stdio_server
from mcp.server.transport_security import TransportSecuritySettings
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from counterfoil import _serving
from counterfoil.model import limits
from counterfoil.model.errors import SetupError

TOKEN_VARIABLE = "COUNTERFOIL_MCP_TOKEN"
REQUEST_BYTES = 2 * limits.PLAN_BYTES
DRAIN_SECONDS = 5


async def over_stdio(server: Server[Any]) -> None:
    async with stdio_server() as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


def listen(host: str, port: int, token: str | None) -> socket.socket:
    if token is not None:
        _serving.checked_secret(TOKEN_VARIABLE, token)
    elif not _is_loopback(host):
        raise SetupError(
            f"Whoever reaches {host!r} could act as this agent. Set {TOKEN_VARIABLE}, or leave out --host. "
            "Make a token with: openssl rand -hex 24"
        )
    return _serving.listen(host, port)


async def over_http(server: Server[Any], listener: socket.socket, token: str | None) -> None:
    hosts = [_serving.address_of(listener), f"localhost:{listener.getsockname()[1]}"]
    # With no token, this is all that keeps a web page in the operator's browser out.
    security = TransportSecuritySettings(
        enable_dns_rebinding_protection=token is None,
        allowed_hosts=hosts,
        allowed_origins=[f"http://{each}" for each in hosts],
    )
    app: ASGIApp = server.streamable_http_app(
        stateless_http=True, max_request_body_size=REQUEST_BYTES, transport_security=security
    )
    config = uvicorn.Config(
        _guarded(app, token) if token else app,
        log_level="warning",
        ws="none",
        timeout_graceful_shutdown=DRAIN_SECONDS,
    )
    await uvicorn.Server(config).serve([listener])


def _guarded(app: ASGIApp, token: str) -> ASGIApp:
    refusal = JSONResponse(
        {"error": "Send the server's token as `Authorization: Bearer TOKEN`."},
        status_code=401,
        headers={"WWW-Authenticate": "Bearer"},
    )

    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        scheme, _, given = dict(scope.get("headers", ())).get(b"authorization", b"").partition(b" ")
        known = scheme.lower() == b"bearer" and hmac.compare_digest(given.strip(), token.encode())
        await (app if known or scope["type"] == "lifespan" else refusal)(scope, receive, send)

    return guard


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
