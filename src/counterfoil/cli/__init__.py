"""The `counterfoil` command.

Start at `parser/`, which has every verb and flag, and names the function that runs each. That function asks
a client, prints through `views/`, and returns an exit code, or None for success. An error becomes a message
and an exit code here.
"""

import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

import counterfoil as cf
from counterfoil.cli.common import INTERRUPTED, PIPE_CLOSED, REFUSED, UNAVAILABLE, Options, print_json, say
from counterfoil.cli.parser import build as _parser

__all__ = ["main"]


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
    options, unknown = parser.parse_known_args(argv)
    if unknown:
        quoting = '. Put the whole command in quotes, as in --wrap "mcp-server-git --repository /srv/shop"'
        parser.error(
            f"unrecognized arguments: {' '.join(unknown)}{quoting * bool(vars(options).get('wrap'))}"
        )
    if "run" not in options:
        parser.print_help()
        return 0
    module, function = options.run.split(".")
    data: dict[str, object]
    try:
        _refuse_placeholder(options)
        return getattr(import_module(f"{__name__}.{module}"), function)(options) or 0
    except cf.Refused as error:
        say(f"Refused ({error.code}): {error.message} {error.remedy}")
        code, data = REFUSED, {"refusal": error.refusal}
    except cf.SetupError as error:
        say(*str(error).splitlines())
        code, data = REFUSED, {"error": str(error)}
    except cf.Unavailable as error:
        say(str(error))
        code, data = UNAVAILABLE, {"error": str(error), "queued": error.queued, "not_taken": error.not_taken}
    if getattr(options, "json", False):
        print_json(data)
    return code


def _refuse_placeholder(options: Options) -> None:
    """Our own hints, help and manual print these, and people paste them."""
    if (by := (getattr(options, "by", None) or "").strip()).upper() in ("YOUR_NAME", "NAME"):
        message = f"{by} is a placeholder, and names nobody."
        raise cf.Refused("invalid_args", message, "Put your own name after --by.", field="by")
    if getattr(options, "note", "").strip() == "YOUR_NOTE":
        message = "YOUR_NOTE is a placeholder, and tells the agent nothing."
        raise cf.Refused("invalid_args", message, "Put your own words after --note.", field="note")
