"""Every verb and flag. It imports nothing slow, so that `--help` is quick."""

from argparse import Action, ArgumentParser, ArgumentTypeError

from counterfoil.cli.common import AGENT, HOST, MCP_PORT, SERVE_PORT
from counterfoil.temporal.flags import add_flags
from counterfoil.temporal.loading import DEFAULT as WORKER


def build() -> ArgumentParser:
    parser = ArgumentParser(
        prog="counterfoil",
        description="Let AI agents act on the real world safely. Start with `counterfoil demo`.",
        epilog="`counterfoil VERB --help` lists a verb's options.",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    verbs = _Verbs(parser)
    for register in (_project, _running, _reading, _deciding, _keys, _steering, _serving, _audit, _crashtest):
        register(verbs)
    return parser


class _Verbs:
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
        _add_connection(parser, agent_flag=agent_flag)
        _add_json(parser)
        return parser


def _project(verbs: _Verbs) -> None:
    demo = verbs.add("demo", "project.demo", "watch plans survive faults, with nothing to set up")
    demo.add_argument("--keep", action="store_true", help="keep its web pages up afterwards, until Ctrl-C")
    _add_json(demo)

    init = verbs.add("init", "project.init", "start a project from the reference deployment")
    init.add_argument("folder", nargs="?", default=".", metavar="FOLDER", help="default: this one")
    _add_json(init)

    worker = verbs.add("worker", "project.worker", "run a worker until Ctrl-C")
    worker.add_argument(
        "runtime", nargs="?", default=WORKER, metavar="FILE[:NAME]", help=f"default: {WORKER}:runtime"
    )
    add_flags(worker)


def _running(verbs: _Verbs) -> None:
    run = verbs.add_client("run", "running.run", "run a plan, and follow it to its end")
    check = verbs.add_client("check", "running.check", "show what a plan would do, without running it")
    for add in (run.add_argument, check.add_argument):
        add("plan", metavar="PLAN", help="a JSON or YAML file, or - for standard input")
        add("--intent", help="use this intent, in place of the plan's")
        add("--again", action="store_true", help="rerun one that was compensated or rejected")
        add("--all", action="store_true", help="leave nothing out of a long report")
    how = run.add_mutually_exclusive_group()
    how.add_argument("--detach", action="store_true", help="return once the plan is admitted")
    how.add_argument("--dry-run", action="store_true", help="run its checks and reads, and simulate effects")
    check.add_argument("--mermaid", action="store_true", help="draw the plan as a Mermaid flowchart")


def _reading(verbs: _Verbs) -> None:
    show = verbs.add_client("show", "reading.transaction", "show where a transaction stands")
    show.add_argument("intent", metavar="INTENT")
    show.add_argument("--all", action="store_true", help="leave nothing out of a long report")
    form = show.add_mutually_exclusive_group()
    form.add_argument("--journal", action="store_true", help="add all that has happened to it, in order")
    form.add_argument("--brief", action="store_true", help="a few lines for a model that takes the work over")

    summary = "list transactions, the newest first"
    listing = verbs.add_client("list", "reading.listing", summary, agent_flag=False)
    listing.add_argument("--status", help="only those with this status, such as needs_review")
    listing.add_argument("--agent", dest="of_agent", metavar="NAME", help="only those of this agent")
    _add_paging(listing)

    inbox = verbs.add_client("inbox", "reading.inbox", "show the gates and cases that wait for a person")
    inbox.add_argument("--all", action="store_true", help="list every step of a long gate")
    _add_paging(inbox)

    summary = "show which tools can be retried, verified and undone"
    tools = verbs.add_client("tools", "reading.tools", summary, agent_flag=False)
    tools.add_argument("--agent", dest="of_agent", metavar="NAME", help="only those that this agent may use")

    verbs.add_client("exposure", "reading.exposure", "show the money and effects whose outcome is open")
    verbs.add_client("stats", "reading.stats", "count contracts, recoveries and endings")

    reach = verbs.add("reach", "reach.run", "show the most that each agent can move in a day with no person")
    where = reach.add_mutually_exclusive_group().add_argument
    where("runtime", nargs="?", metavar="FILE[:NAME]", help=f"default: {WORKER}:runtime")
    where("--worker", metavar="FILE[:NAME]", help="the same, as `crashtest` takes it")
    about = 'exit 1 if an agent can pass this, such as "5000 USD"; give one for each currency'
    reach.add_argument("--max", action="append", default=[], metavar="AMOUNT", help=about)
    reach.add_argument("--tenant", metavar="NAME", help="only in this tenant (default: the worst of any)")
    _add_json(reach)


def _deciding(verbs: _Verbs) -> None:
    approve = verbs.add_client("approve", "deciding.approve", "approve a gate's steps, or amend one of them")
    approve.add_argument("id", metavar="GATE_ID")
    _add_decision(approve)
    about = "amend this argument; may be repeated. NAME:=JSON gives exactly that JSON"
    approve.add_argument("--arg", action="append", default=[], metavar="NAME=VALUE", help=about)
    approve.add_argument("--step", metavar="ID", help="the step to amend, if the gate has several")

    for verb, summary in (
        ("send-back", "fail a gate's steps with a note, so that the agent may ask again"),
        ("deny", "refuse a gate's steps, and undo their transaction"),
    ):
        parser = verbs.add_client(verb, "deciding.refuse", summary)
        parser.add_argument("id", metavar="GATE_ID")
        _add_decision(parser)
        parser.add_argument("--yes", action="store_true", help="at a terminal, don't ask before undoing")
        parser.add_argument(
            "--preview", metavar="ID", help="go ahead only if this is still the gate's preview"
        )

    resolve = verbs.add_client("resolve", "deciding.resolve", "settle a case")
    resolve.add_argument("id", metavar="CASE_ID")
    resolve.add_argument("--as", dest="choice", required=True, help="one of the case's choices")
    resolve.add_argument("--result", metavar="JSON", help="what the tool would have returned")
    _add_decision(resolve)

    undo = verbs.add_client("undo", "deciding.undo", "compensate a finished transaction, or one step of it")
    undo.add_argument("intent", metavar="INTENT")
    undo.add_argument("--step", metavar="ID", help="only this step, and those that come after it")
    undo.add_argument("--yes", action="store_true", help="don't ask before going ahead")
    _add_decision(undo, has_signal=False)


def _keys(verbs: _Verbs) -> None:
    keygen = verbs.add("keygen", "keys.keygen", "make a key that signs a person's decisions")
    keygen.add_argument("name", metavar="NAME", help="the person, as they will give it in --by")
    keygen.add_argument("--role", action="append", default=[], help="a role that they hold; may be repeated")
    keygen.add_argument("--out", metavar="FILE", help="where to keep the private key (default: NAME.key)")
    _add_json(keygen)


def _steering(verbs: _Verbs) -> None:
    evidence = verbs.add_client("evidence", "steering.evidence", "file what a provider says of an operation")
    about = evidence.add_mutually_exclusive_group(required=True)
    about.add_argument("key", nargs="?", metavar="KEY", help="the operation's key, as `show` gives it")
    about.add_argument("--reference", metavar="ID", help="the provider's own id for it")
    about.add_argument("--unmatched", action="store_true", help="list the evidence that matches nothing yet")
    evidence.add_argument("--outcome", type=str.lower, choices=["executed", "rejected", "reversed"])
    evidence.add_argument("--result", metavar="JSON", help="what the tool would have returned")
    evidence.add_argument("--source", metavar="NAME", help="where it comes from")
    evidence.add_argument("--event-id", metavar="ID", help="the source's id for it, so a repeat counts once")
    _add_paging(evidence)

    cancel = verbs.add_client("cancel", "steering.cancel", "turn a running transaction back")
    cancel.add_argument("intent", metavar="INTENT")

    for verb, summary in (("pause", "hold back every send of a tool"), ("resume", "let a paused tool send")):
        parser = verbs.add_client(verb, "steering.pause_or_resume", summary)
        parser.add_argument("tool", metavar="TOOL", help="a tool, a compensation or a confirm")
        _add_by(parser)
    summary = "stop evidence from standing in for sends"
    _add_by(verbs.add_client("end-restore", "steering.end_restore", summary))


def _serving(verbs: _Verbs) -> None:
    serve = verbs.add("serve", "serve.run", "serve the review page, the HTTP API and webhooks")
    serve.set_defaults(agent="serve", tenant=None)
    add = serve.add_argument
    about = "the file that makes your Service (default: one reviewer and one agent, with new tokens)"
    add("service", nargs="?", metavar="FILE[:NAME]", help=about)
    add("--host", default=HOST, help=f"the address to listen on (default: {HOST})")
    add("--port", type=int, default=SERVE_PORT, metavar="N", help=f"(default: {SERVE_PORT}; 0 takes any)")
    add("--url", help="where people reach it, if that is through a proxy")
    add("--temporal-ui", metavar="URL", help="Temporal's Web UI (default: the dev server's)")
    add(
        "--ledger",
        metavar="URL",
        help="read from this ledger (default: COUNTERFOIL_LEDGER, or this folder's)",
    )

    mcp = verbs.add("mcp", "mcp.run", "serve the worker's tools to an MCP client")
    _add_connection(mcp, agent_flag=False)
    add = mcp.add_argument
    add("--agent", default="agent", metavar="NAME", help="who every call is from")
    naming = mcp.add_mutually_exclusive_group()
    naming.add_argument("--intent", help="make every call a step of this open transaction")
    naming.add_argument("--scope", help="the start of every intent made here (default: mcp/AGENT)")
    for flag, default, about in (
        ("--wait", 20, "when to give the receipt so far"),
        ("--expires", 3600, "when an open transaction aborts by itself"),
    ):
        add(flag, type=float, default=default, metavar="SECONDS", help=f"{about} (default: {default})")
    add("--review-url", metavar="URL", help="where people reach `serve`, for links (COUNTERFOIL_REVIEW_URL)")
    add("--http", action="store_true", help="serve streamable HTTP at /mcp, not stdio")
    add("--host", help=f"default: {HOST}; beyond loopback, set COUNTERFOIL_MCP_TOKEN")
    add("--port", type=int, metavar="N", help=f"default: {MCP_PORT}; 0 takes any that is free")


def _audit(verbs: _Verbs) -> None:
    audit = verbs.add("audit", "audit.audit", "compare the ledger with what providers hold")
    add = audit.add_argument
    add("--since", type=_period, default="24h", metavar="PERIOD", help="30m, 7d or all (default: 24h)")
    add("--tool", action="append", metavar="NAME", help="only this tool; may be repeated")
    _add_connection(audit)
    _add_json(audit)

    export = verbs.add("export", "audit.export", "write a transaction's whole record, signed")
    export.add_argument("intent", metavar="INTENT")
    export.add_argument("--signing-key", required=True, metavar="FILE", help="a private key, from `keygen`")
    export.add_argument("--out", metavar="FILE", help="a new file to write (default: standard output)")
    _add_connection(export)

    verify = verbs.add("verify", "audit.verify", "check an export's signature, offline")
    verify.add_argument("file", metavar="FILE")
    verify.add_argument(
        "--public-key", required=True, metavar="KEY", help="the signer's ed25519:..., or a file that holds it"
    )
    _add_json(verify)


def _crashtest(verbs: _Verbs) -> None:
    summary = "kill a plan's worker at every boundary, and check what the providers hold"
    parser = verbs.add("crashtest", "crashtest.run", summary)
    add = parser.add_argument
    add("plan", metavar="PLAN", help="a JSON or YAML file; $run in it stands for each run's own number")
    add("--test-providers", action="store_true", help="say that the worker's providers are test ones")
    add("--worker", default=WORKER, metavar="FILE[:NAME]", help="where the runtime is (default: worker.py)")
    add("--invariants", metavar="FILE", help="your checks (default: invariants.py beside the worker)")
    add("--step", action="append", default=[], help="only this step; may be repeated")
    add("--at", action="append", default=[], metavar="BOUNDARY", help="only this boundary; may be repeated")
    add("--times", type=int, default=1, metavar="N", help="run each cell N times")
    add("--jobs", type=int, metavar="N", help="runs at once (default: 4 if each has its own $run, or 1)")
    add("--local", action="store_true", help="run the tools as local activities")
    add("--junit", metavar="FILE", help="also write JUnit XML")
    add("--out", metavar="FILE", help="also write the JSON")
    _add_connection(parser)
    _add_json(parser)


def _add_json(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON, for programs")


def _add_connection(parser: ArgumentParser, *, agent_flag: bool = True) -> None:
    """Without `agent_flag`, the verb gives `--agent` a meaning of its own."""
    if agent_flag:
        parser.add_argument("--agent", metavar="NAME", help=f"who is asking (default: {AGENT})")
    parser.set_defaults(agent=AGENT)
    parser.add_argument("--tenant", metavar="NAME", help="the tenant to act for")


def _add_paging(parser: ArgumentParser) -> None:
    parser.add_argument("--limit", type=int, default=50, metavar="N", help="the most to show (default: 50)")
    parser.add_argument("--after", metavar="CURSOR", help="where the last page ended")


def _add_by(parser: ArgumentParser) -> None:
    parser.add_argument("--by", required=True, metavar="NAME", help="the person who decides")


def _add_decision(parser: ArgumentParser, *, has_signal: bool = True) -> None:
    _add_by(parser)
    add = parser.add_argument
    add("--note", default="", metavar="TEXT", help="why, for the journal and the agent")
    add("--signing-key", metavar="FILE", help="sign with this private key; - reads standard input")
    if has_signal:
        about = "print the `temporal` command that does this; send nothing"
        add("--print-signal", action="store_true", help=about)
        add("--intent", help="with --print-signal: the transaction, so that no server is needed")


def _period(text: str) -> float:
    if (plain := text.strip().lower()) == "all":
        return float("inf")
    from counterfoil.model.moments import period

    if (length := period(plain)) is None:
        raise ArgumentTypeError(f"{text!r} is not a period. Write it as 90s, 30m, 24h, 7d or all.")
    return length


class _Version(Action):
    def __call__(self, parser: ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(f"counterfoil {version('counterfoil')}")
        parser.exit()
