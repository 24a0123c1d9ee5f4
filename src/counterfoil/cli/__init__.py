"""The `counterfoil` command.

Each module in `VERBS` has `register(commands)`, and imports nothing slow until one of its verbs runs.
"""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from counterfoil.cli.common import (
    INTERRUPTED,
    PIPE_CLOSED,
    REFUSED,
    UNAVAILABLE,
    check_person,
    print_json,
    say,
)

__all__ = ["main"]

VERBS = [
    "project",
    "running",
    "reading",
    "deciding",
    "keys",
    "steering",
    "serve",
    "mcp",
    "audit",
    "crashtest",
]


def main(argv: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        try:
            return _run(argv)
        finally:
            sys.stdout.flush()
    except KeyboardInterrupt:
        return INTERRUPTED
    except OSError as error:
        # Python flushes once more as it exits, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return PIPE_CLOSED
        say(f"The command couldn't finish: {error}. Put that right, and ask again.")
        return UNAVAILABLE


def _run(argv: Sequence[str] | None) -> int:
    parser = _parser()
    options = parser.parse_args(argv)
    if "run" not in options:
        parser.print_help()
        return 0
    try:
        check_person(options)
        code: int = options.run(options)
    except Exception as error:
        from counterfoil.model.errors import Refused, SetupError, Unavailable

        data: dict[str, object]
        if isinstance(error, Refused):
            say(f"Refused ({error.code}): {error.message} {error.remedy}")
            code, data = REFUSED, {"refusal": error.refusal}
        elif isinstance(error, SetupError):
            say(*str(error).splitlines())
            code, data = REFUSED, {"error": str(error)}
        elif isinstance(error, Unavailable):
            say(str(error))
            code = UNAVAILABLE
            data = {"error": str(error), "queued": error.queued, "not_taken": error.not_taken}
        else:
            raise
        if getattr(options, "json", False):
            print_json(data)
    return code


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="counterfoil",
        description="Let AI agents act on the real world safely. Start with `counterfoil demo`.",
        epilog="`counterfoil VERB --help` lists a verb's options.",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(title="verbs", metavar="VERB")
    for name in VERBS:
        import_module(f"counterfoil.cli.{name}").register(commands)
    return parser


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(f"counterfoil {version('counterfoil')}")
        parser.exit()
