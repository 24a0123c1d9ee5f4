"""For the doors that serve HTTP: opening a port, and what makes a token good enough."""

import os
import socket

from counterfoil.model.errors import SetupError

SHORTEST_SECRET = 24


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError, TypeError, UnicodeError) as error:
        number = getattr(error, "errno", None) or 0
        why = os.strerror(number) if number > 0 else "there is no such address"
        raise SetupError(f"Can't listen on {host!r}, port {port}: {why}. Choose another.") from None


def address_of(listener: socket.socket) -> str:
    """Where to reach it from this machine."""
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def checked_secret(what: str, given: object) -> str:
    text = given.strip().lstrip("\ufeff") if isinstance(given, str) else ""
    if len(text) < SHORTEST_SECRET or not (text.isascii() and text.isprintable()):
        raise SetupError(
            f"{what} must be at least {SHORTEST_SECRET} ASCII characters. Make one: openssl rand -hex 24"
        )
    return text
