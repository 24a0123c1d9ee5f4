"""The verbs of an incident. Their `--agent` and `--label` are filters, and never say who is asking."""

from argparse import Action, ArgumentError, ArgumentParser, Namespace
from typing import Any

from counterfoil.cli.parser.flags import Labels, Verbs, add_by, add_decision, add_paging, add_signing_key

_ALL = "leave nothing out of a long list"


def finding(verbs: Verbs) -> None:
    find = verbs.add_client("find", "finding.find", "find operations, the newest first", agent_flag=False)
    _add_filters(find)
    add_paging(find)
    find.set_defaults(limit=None)
    find.add_argument("--csv", action="store_true", help="write every page as CSV, for a spreadsheet")


def halting(verbs: Verbs) -> None:
    summary = "refuse an agent's requests, and hold all that it hasn't sent"
    halt = verbs.add_client("halt", "halting.halt", summary, agent_flag=False)
    summary = "end an agent's halt, and send what was held"
    release = verbs.add_client("release", "halting.release", summary, agent_flag=False)
    for parser in (halt, release):
        parser.add_argument("of_agent", metavar="AGENT")
        add_decision(parser, has_signal=False)
    release.add_argument("--yes", action="store_true", help="don't ask before letting anything go")

    halts = verbs.add_client("halts", "halting.listing", "show the halted agents", agent_flag=False)
    for parser in (release, halts):
        parser.add_argument("--all", action="store_true", help="list up to 100 of the held operations")


def recalling(verbs: Verbs) -> None:
    summary = "show what a recall would do, and change nothing"
    preview = verbs.add_client("preview-recall", "recalling.preview", summary, agent_flag=False)
    summary = "undo the operations that match, and withdraw those that are unsent"
    recall = verbs.add_client("recall", "recalling.recall", summary, agent_flag=False)
    for parser in (preview, recall):
        _add_filters(parser)
        parser.add_argument("--preview", metavar="ID", help="an earlier preview, in place of filters")
        parser.add_argument("--all", action="store_true", help=_ALL)
    add_decision(recall, has_signal=False)
    recall.add_argument("--yes", action="store_true", help="don't ask before going ahead")
    recall.add_argument("--detach", action="store_true", help="return once it has started")

    summary = "list recalls; or show, follow or cancel one"
    recalls = verbs.add_client("recalls", "recalling.recalls", summary, agent_flag=False)
    add = recalls.add_argument
    add("id", nargs="?", metavar="ID")
    add("--all", action="store_true", help=_ALL)
    add("--wait", action="store_true", help="follow it to its end, and exit as `recall` does")
    add("--cancel", action="store_true", help="with --by: have it begin nothing more")
    add_by(recalls, required=False)
    add_signing_key(recalls)
    add_paging(recalls)


def _add_filters(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("filters", "An operation must match them all.").add_argument
    about = "an argument's whole value, a reference, a key, an operation's id, or words of an intent"
    add("text", nargs="?", metavar="TEXT", help=about)
    add("--agent", action=_Once, dest="of_agent", metavar="NAME", help="only those of this agent")
    add("--tool", action=_Once, metavar="NAME", help="only those of this tool")
    about = "only those with this label; may be repeated"
    add("--label", action=Labels, dest="with_labels", metavar="NAME=VALUE", help=about)
    add("--state", action=_Once, help="only those in this state, such as committed")
    about = "how long ago, as in 1h; or a date, as in 2031-05-17T14:00, in UTC unless it has a zone"
    add("--since", action=_Once, metavar="TIME", help=about)
    add("--until", action=_Once, metavar="TIME", help="only those before this time")
    add("--min-amount", action=_Once, metavar="AMOUNT", help="only those of at least this, in any currency")
    add("--max-amount", action=_Once, metavar="AMOUNT", help="only those of at most this")


class _Once(Action):
    """Someone who gives two means both, and argparse would silently keep the last."""

    def __call__(self, _: ArgumentParser, options: Namespace, given: Any, flag: str | None = None) -> None:
        if getattr(options, self.dest) is not None:
            raise ArgumentError(self, "it takes one value. Run the command once for each.")
        setattr(options, self.dest, given)
