"""Declaring a verb, and the flags that many verbs have."""

from argparse import Action, ArgumentError, ArgumentParser, Namespace
from typing import Any

from counterfoil.cli.common import AGENT, PAGE


class Verbs:
    def __init__(self, parser: ArgumentParser) -> None:
        self._commands = parser.add_subparsers(title="verbs", metavar="VERB")

    def add(self, name: str, run: str, summary: str) -> ArgumentParser:
        """`run` is `MODULE.FUNCTION` in this folder. The module is imported only if the verb is used."""
        description = f"{summary[0].upper()}{summary[1:]}."
        parser = self._commands.add_parser(name, help=summary, description=description, allow_abbrev=False)
        parser.set_defaults(run=run, verb=name)
        return parser

    def add_client(self, name: str, run: str, summary: str, *, agent_flag: bool = True) -> ArgumentParser:
        """A verb that asks a worker and prints the answer."""
        parser = self.add(name, run, summary)
        add_connection(parser, agent_flag=agent_flag)
        add_json(parser)
        return parser


def add_json(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON, for programs")


def add_connection(parser: ArgumentParser, *, agent_flag: bool = True) -> None:
    """Without `agent_flag`, the verb gives `--agent` a meaning of its own."""
    if agent_flag:
        parser.add_argument("--agent", metavar="NAME", help=f"who is asking (default: {AGENT})")
    parser.set_defaults(agent=AGENT)
    parser.add_argument("--tenant", metavar="NAME", help="the tenant to act for")


def add_paging(parser: ArgumentParser) -> None:
    about = f"the most to show (default: {PAGE})"
    parser.add_argument("--limit", type=int, default=PAGE, metavar="N", help=about)
    parser.add_argument("--after", metavar="CURSOR", help="where the last page ended")


def add_labels(parser: ArgumentParser) -> None:
    about = "keep this on each operation, as in prompt=v42; may be repeated"
    parser.add_argument("--label", action=Labels, dest="labels", metavar="NAME=VALUE", help=about)


def add_by(parser: ArgumentParser, *, required: bool = True) -> None:
    parser.add_argument("--by", required=required, metavar="NAME", help="the person who decides")


def add_signing_key(parser: ArgumentParser) -> None:
    about = "sign with this private key; - reads standard input"
    parser.add_argument("--signing-key", metavar="FILE", help=about)


def add_decision(parser: ArgumentParser, *, has_signal: bool = True) -> None:
    add_by(parser)
    add = parser.add_argument
    add("--note", default="", metavar="TEXT", help="why, for the journal and the agent")
    add_signing_key(parser)
    if has_signal:
        about = "print the `temporal` command that does this; send nothing"
        add("--print-signal", action="store_true", help=about)
        add("--intent", help="with --print-signal: the transaction, so that no server is needed")


class Labels(Action):
    """Gathers each NAME=VALUE into a dict."""

    def __call__(self, _: ArgumentParser, options: Namespace, given: Any, flag: str | None = None) -> None:
        name, equals, value = given.partition("=")
        labels = getattr(options, self.dest) or {}
        if not equals:
            raise ArgumentError(self, f"{given!r} has no '='. Write it as prompt=v42.")
        if labels.get(name, value) != value:
            raise ArgumentError(self, f"{name!r} is given twice, and an operation has one value for it.")
        setattr(options, self.dest, labels | {name: value})
