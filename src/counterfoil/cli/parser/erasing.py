"""The verbs that remove what the ledger holds, or encrypt it."""

from counterfoil.cli.parser.flags import Verbs, add_decision, add_json, add_paging

_TEXT = "something that only this person has, such as an e-mail address; - reads standard input"
_BEFORE = "a date, as in 2031-05-17, in UTC unless it has a zone; or how long ago, as in 400d"


def erasing(verbs: Verbs) -> None:
    summary = "show what holds a person's data, and change nothing"
    preview = verbs.add_client("preview-erase", "erasing.preview_erase", summary, agent_flag=False)
    summary = "remove the content of what holds a person's data, for good"
    erase = verbs.add_client("erase", "erasing.erase", summary, agent_flag=False)
    for parser in (preview, erase):
        parser.add_argument("text", metavar="TEXT", help=_TEXT)
        parser.add_argument("--all", action="store_true", help="leave nothing out of a long list")
    erase.add_argument("--preview", metavar="ID", help="go ahead only if it is still as that preview showed")

    summary = "show what a prune would remove, and change nothing"
    preview = verbs.add_client("preview-prune", "erasing.preview_prune", summary, agent_flag=False)
    summary = "reduce old transactions to stubs, for good"
    prune = verbs.add_client("prune", "erasing.prune", summary, agent_flag=False)
    for parser in (preview, prune):
        parser.add_argument("--before", required=True, metavar="TIME", help=_BEFORE)
    about = "first write each transaction there, as an export signed with --signing-key"
    prune.add_argument("--export-to", metavar="FOLDER", help=about)

    for parser in (erase, prune):
        add_decision(parser, has_signal=False)
        parser.add_argument("--yes", action="store_true", help="don't ask before going ahead")
        parser.add_argument("--detach", action="store_true", help="return once it has started")

    summary = "list erasures and prunes; or show or follow one"
    erasures = verbs.add_client("erasures", "erasing.erasures", summary, agent_flag=False)
    erasures.add_argument("id", nargs="?", metavar="ID")
    erasures.add_argument(
        "--wait", action="store_true", help="follow it to its end, and exit as `erase` does"
    )
    add_paging(erasures)

    summary = "rewrite the ledger's rows under the first key in COUNTERFOIL_LEDGER_KEY"
    add_json(verbs.add("encrypt", "encrypting.encrypt", summary))
