"""The verbs that set up, serve and check a deployment."""

from argparse import ArgumentTypeError

from counterfoil.cli.common import HOST, MCP_PORT, SERVE_PORT
from counterfoil.cli.parser.flags import Verbs, add_connection, add_json, add_labels
from counterfoil.hosting.loading import DEFAULT as WORKER
from counterfoil.temporal.flags import add_flags


def project(verbs: Verbs) -> None:
    demo = verbs.add("demo", "project.demo", "watch plans survive faults, with nothing to set up")
    demo.add_argument("--keep", action="store_true", help="keep its web pages up afterwards, until Ctrl-C")
    add_json(demo)

    init = verbs.add("init", "project.init", "start a project")
    init.add_argument("folder", nargs="?", default=".", metavar="FOLDER", help="default: this one")
    about = "one tool, a test and an agent, in place of the whole reference deployment"
    init.add_argument("--minimal", action="store_true", help=about)
    add_json(init)

    worker = verbs.add("worker", "project.worker", "run a worker until Ctrl-C")
    worker.add_argument(
        "runtime", nargs="?", default=WORKER, metavar="FILE[:NAME]", help=f"default: {WORKER}:runtime"
    )
    worker.add_argument("--reload", action="store_true", help="start again when a Python file changes")
    add_flags(worker)

    reset = verbs.add("reset", "resetting.reset", "forget all that this folder's embedded ledger holds")
    reset.add_argument("folder", nargs="?", default=".", metavar="FOLDER", help="default: this one")
    reset.add_argument("--yes", action="store_true", help="don't ask")
    add_json(reset)


def keys(verbs: Verbs) -> None:
    keygen = verbs.add("keygen", "keys.keygen", "make a key that signs a person's decisions")
    keygen.add_argument("name", metavar="NAME", help="the person, as they will give it in --by")
    keygen.add_argument("--role", action="append", default=[], help="a role that they hold; may be repeated")
    keygen.add_argument("--out", metavar="FILE", help="where to keep the private key (default: NAME.key)")
    add_json(keygen)


def serving(verbs: Verbs) -> None:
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

    mcp = verbs.add("mcp", "mcp.run", "serve guarded tools to an MCP client")
    add_connection(mcp, agent_flag=False)
    add = mcp.add_argument
    add("--agent", default="agent", metavar="NAME", help="who every call is from")
    add_labels(mcp)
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

    group = mcp.add_argument_group("in one process, with a worker and the review page")
    tools = group.add_mutually_exclusive_group()
    about = "guard the tools of this MCP server: its whole command in quotes, or its URL"
    tools.add_argument("--wrap", metavar="COMMAND", help=about)
    tools.add_argument("--worker", metavar="FILE[:NAME]", help="serve the tools of this file's runtime")
    add = group.add_argument
    about = "with --wrap: these tools only read, and need no approval; may be repeated"
    add("--read", action="append", default=[], metavar="TOOL[,TOOL]", help=about)
    add("--write", metavar="FILE", help="with --wrap: save the contracts as Python, and exit")
    add("--folder", help="run in this folder, and keep .counterfoil there (default: this one)")


def audit(verbs: Verbs) -> None:
    audit = verbs.add("audit", "audit.audit", "compare the ledger with what providers hold")
    add = audit.add_argument
    add("--since", type=_period, default="24h", metavar="PERIOD", help="30m, 7d or all (default: 24h)")
    add("--tool", action="append", metavar="NAME", help="only this tool; may be repeated")
    add_connection(audit)
    add_json(audit)

    export = verbs.add("export", "audit.export", "write a transaction's whole record, signed")
    export.add_argument("intent", metavar="INTENT")
    export.add_argument("--signing-key", required=True, metavar="FILE", help="a private key, from `keygen`")
    export.add_argument("--out", metavar="FILE", help="a new file to write (default: standard output)")
    add_connection(export)

    verify = verbs.add("verify", "audit.verify", "check an export's signature, offline")
    verify.add_argument("file", metavar="FILE")
    verify.add_argument(
        "--public-key", required=True, metavar="KEY", help="the signer's ed25519:..., or a file that holds it"
    )
    add_json(verify)


def crashtest(verbs: Verbs) -> None:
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
    add_connection(parser)
    add_json(parser)


def _period(text: str) -> float:
    if (plain := text.strip().lower()) == "all":
        return float("inf")
    from counterfoil.model.moments import period

    if (length := period(plain)) is None:
        raise ArgumentTypeError(f"{text!r} is not a period. Write it as 90s, 30m, 24h, 7d or all.")
    return length
