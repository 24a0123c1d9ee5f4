"""What every verb needs: defaults, exit codes, a client, and printing that is safe on a terminal.

`--help` imports this, so what is slow to import is imported only when used.
"""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, TypeVar

import counterfoil as cf
from counterfoil._spelling import safe

if TYPE_CHECKING:
    from counterfoil.devserver.embedded import Server

Options: TypeAlias = argparse.Namespace
T = TypeVar("T")

AGENT = "cli"
HOST = "127.0.0.1"
SERVE_PORT = 8400
MCP_PORT = 8765
PAGE = 50
# In `.counterfoil`, the start of the name of each file in which `mcp --wrap` remembers its server.
WRAPPED = "wrapped"

FAILED = 1
REFUSED = 2
UNAVAILABLE = 3
PARTLY_DONE = 4
INTERRUPTED = 130
PIPE_CLOSED = 141


def with_client(options: Options, work: Callable[[cf.Client], Awaitable[T]]) -> T:
    """Connect as `--agent`, `--tenant` and `--label` say, and do some work."""
    import asyncio

    from counterfoil.temporal import settings
    from counterfoil.temporal.core_logs import forward_core_logs

    # The user's module comes first, since it may set a runtime of its own.
    settings.data_converter()
    # Left alone, the SDK's core writes its warnings to stdout, among our JSON or MCP's messages.
    forward_core_logs("ERROR")

    async def connected() -> T:
        labels = getattr(options, "labels", None)
        return await work(await cf.connect(options.agent, options.tenant, labels=labels))

    return asyncio.run(connected())


def user_name() -> str:
    from getpass import getuser

    try:
        return getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return "reviewer"


def dev_server() -> Server | None:
    """This folder's dev server, if it is running and no other address is set."""
    from counterfoil.devserver.embedded import find_server
    from counterfoil.temporal import settings

    return None if settings.configured() else find_server(Path.cwd())


def print_json(value: object) -> None:
    """Models, or plain values that hold them. The output is ASCII, so it is safe on any terminal."""
    from pydantic_core import to_jsonable_python

    print(json.dumps(to_jsonable_python(value), indent=2))


def answer(options: Options, data: object, *lines: str) -> None:
    """A short answer: the data with `--json`, and otherwise the lines."""
    if options.json:
        print_json(data)
    else:
        print(*map(safe, lines), sep="\n")


def confirmed() -> bool:
    """Ask the person. With no terminal, the answer is no."""
    if not (sys.stdin and sys.stdin.isatty()):
        return False
    print("Go ahead? [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def say(*lines: str) -> None:
    """Tell the person something on standard error, which leaves standard output to the data."""
    print(*map(safe, lines), sep="\n", file=sys.stderr, flush=True)
