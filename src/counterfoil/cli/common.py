"""What every verb needs: flags, a client, exit codes, and printing that is safe on a terminal."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeAlias, TypeVar

from counterfoil._spelling import safe as safe

if TYPE_CHECKING:
    from counterfoil.client.client import Client

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"
Options: TypeAlias = argparse.Namespace
T = TypeVar("T")

FAILED = 1
REFUSED = 2
UNAVAILABLE = 3
INTERRUPTED = 130
PIPE_CLOSED = 141


def add_verb(
    commands: Commands, name: str, run: Callable[[Options], int], summary: str
) -> argparse.ArgumentParser:
    description = f"{summary[0].upper()}{summary[1:]}."
    parser = commands.add_parser(name, help=summary, description=description, allow_abbrev=False)
    parser.set_defaults(run=run)
    return parser


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON, for programs")


def add_connection(parser: argparse.ArgumentParser, *, asker: bool = True) -> None:
    """Without `asker`, `--agent` is left for the verb to define as a filter."""
    if asker:
        parser.add_argument("--agent", metavar="NAME", help="who is asking (default: cli)")
    parser.set_defaults(agent="cli")
    parser.add_argument("--tenant", metavar="NAME", help="the tenant to act for")


def add_client_verb(
    commands: Commands, name: str, run: Callable[[Options], int], summary: str, *, asker: bool = True
) -> argparse.ArgumentParser:
    """A verb that asks a worker and prints the answer."""
    parser = add_verb(commands, name, run, summary)
    add_connection(parser, asker=asker)
    add_json(parser)
    return parser


def add_paging(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--limit", type=int, default=50, metavar="N", help="the most to show (default: 50)")
    parser.add_argument("--after", metavar="CURSOR", help="where the last page ended")


def check_person(options: Options) -> None:
    """Our own hints, help and manual print these after `--by`, and people paste them."""
    if (by := (getattr(options, "by", None) or "").strip()).upper() in ("YOUR_NAME", "NAME"):
        from counterfoil.model.errors import Refused

        message = f"{by} is a placeholder, and names nobody."
        raise Refused("invalid_args", message, "Put your own name after --by.", field="by")


def with_client(options: Options, work: Callable[[Client], Awaitable[T]]) -> T:
    """Connect as the flags of `add_connection` say, and do some work."""
    import asyncio

    from counterfoil.client.client import connect

    async def connected() -> T:
        return await work(await connect(options.agent, options.tenant))

    return asyncio.run(connected())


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


def say(*lines: str) -> None:
    """Tell the person something on standard error, which leaves standard output to the data."""
    print(*map(safe, lines), sep="\n", file=sys.stderr, flush=True)
