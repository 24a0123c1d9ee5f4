"""A worker's flags, the same for `python worker.py` and `counterfoil worker`. It imports nothing slow."""

import argparse
import re


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--queue", metavar="NAME", help="run only the tools whose contract names this queue")
    parser.add_argument(
        "--migrate-identity",
        metavar="TOOL",
        action="append",
        default=[],
        help="move the ledger's operations of this tool to its new identity first",
    )
    parser.add_argument(
        "--without-erased",
        action="store_true",
        help="with --migrate-identity: accept that a repeat of an erased or pruned operation is done again",
    )
    parser.add_argument(
        "--restored", action="store_true", help="the ledger is from a backup: pause every tool first"
    )
    parser.add_argument(
        "--health-port",
        metavar="[HOST:]PORT",
        type=_address,
        help="answer GET /readyz and /healthz there (default host: 127.0.0.1)",
    )
    parser.add_argument(
        "--log-level", default="info", type=str.lower, choices=["debug", "info", "warning", "error"]
    )


def _address(given: str) -> tuple[str, int]:
    found = re.fullmatch(r"(?:\[(.+)\]:|([^:]+):)?([0-9]{1,5})", given)
    if not found or int(found[3]) > 65535:
        raise argparse.ArgumentTypeError(f"{given!r} is not a port. Give one like 8401 or 0.0.0.0:8401.")
    return found[1] or found[2] or "127.0.0.1", int(found[3])
