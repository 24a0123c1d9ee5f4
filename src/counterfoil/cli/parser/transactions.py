"""The verbs that run, read, decide and steer transactions."""

from counterfoil.cli.parser.flags import (
    Verbs,
    add_by,
    add_decision,
    add_json,
    add_labels,
    add_paging,
    add_signing_key,
)
from counterfoil.hosting.loading import DEFAULT as WORKER


def running(verbs: Verbs) -> None:
    run = verbs.add_client("run", "running.run", "run a plan, and follow it to its end")
    check = verbs.add_client("check", "running.check", "show what a plan would do, without running it")
    for add in (run.add_argument, check.add_argument):
        add("plan", metavar="PLAN", help="a JSON or YAML file, or - for standard input")
        add("--intent", help="use this intent, in place of the plan's")
        add("--again", action="store_true", help="rerun one that was compensated or rejected")
        add("--all", action="store_true", help="leave nothing out of a long report")
    add_labels(run)
    add_labels(check)
    how = run.add_mutually_exclusive_group()
    how.add_argument("--detach", action="store_true", help="return once the plan is admitted")
    how.add_argument("--dry-run", action="store_true", help="run its checks and reads, and simulate effects")
    check.add_argument("--mermaid", action="store_true", help="draw the plan as a Mermaid flowchart")


def reading(verbs: Verbs) -> None:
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
    add_paging(listing)

    inbox = verbs.add_client("inbox", "reading.inbox", "show the gates and cases that wait for a person")
    inbox.add_argument("--all", action="store_true", help="list every step of a long gate")
    add_paging(inbox)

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
    add_json(reach)


def deciding(verbs: Verbs) -> None:
    approve = verbs.add_client("approve", "deciding.approve", "approve a gate's steps, or amend one of them")
    approve.add_argument("id", metavar="GATE_ID")
    add_decision(approve)
    about = "amend this argument; may be repeated. NAME:=JSON gives exactly that JSON"
    approve.add_argument("--arg", action="append", default=[], metavar="NAME=VALUE", help=about)
    approve.add_argument("--step", metavar="ID", help="the step to amend, if the gate has several")

    for verb, summary in (
        ("send-back", "fail a gate's steps with a note, so that the agent may ask again"),
        ("deny", "refuse a gate's steps, and undo their transaction"),
    ):
        parser = verbs.add_client(verb, "deciding.refuse", summary)
        parser.add_argument("id", metavar="GATE_ID")
        add_decision(parser)
        parser.add_argument("--yes", action="store_true", help="at a terminal, don't ask before undoing")
        parser.add_argument(
            "--preview", metavar="ID", help="go ahead only if this is still the gate's preview"
        )

    resolve = verbs.add_client("resolve", "deciding.resolve", "settle a case")
    resolve.add_argument("id", metavar="CASE_ID")
    resolve.add_argument("--as", dest="choice", required=True, help="one of the case's choices")
    resolve.add_argument("--result", metavar="JSON", help="what the tool would have returned")
    add_decision(resolve)

    undo = verbs.add_client("undo", "deciding.undo", "compensate a finished transaction, or one step of it")
    undo.add_argument("intent", metavar="INTENT")
    undo.add_argument("--step", metavar="ID", help="only this step, and those that come after it")
    undo.add_argument("--only", action="store_true", help="with --step: leave those that come after it")
    undo.add_argument("--preview", metavar="ID", help="go ahead only if this is still its preview")
    undo.add_argument("--yes", action="store_true", help="don't ask before going ahead")
    add_decision(undo, has_signal=False)


def steering(verbs: Verbs) -> None:
    evidence = verbs.add_client("evidence", "steering.evidence", "file what a provider says of an operation")
    about = evidence.add_mutually_exclusive_group(required=True)
    about.add_argument("key", nargs="?", metavar="KEY", help="the operation's key, as `show` gives it")
    about.add_argument("--reference", metavar="ID", help="the provider's own id for it")
    about.add_argument("--unmatched", action="store_true", help="list the evidence that matches nothing yet")
    evidence.add_argument("--outcome", type=str.lower, choices=["executed", "rejected", "reversed"])
    evidence.add_argument("--result", metavar="JSON", help="what the tool would have returned")
    evidence.add_argument("--source", metavar="NAME", help="where it comes from")
    evidence.add_argument("--event-id", metavar="ID", help="the source's id for it, so a repeat counts once")
    add_paging(evidence)

    cancel = verbs.add_client("cancel", "steering.cancel", "turn a running transaction back")
    cancel.add_argument("intent", metavar="INTENT")
    add_by(cancel, required=False)
    add_signing_key(cancel)

    for verb, summary in (("pause", "hold back every send of a tool"), ("resume", "let a paused tool send")):
        parser = verbs.add_client(verb, "steering.pause_or_resume", summary)
        parser.add_argument("tool", metavar="TOOL", help="a tool, a compensation or a confirm")
        add_by(parser)
        add_signing_key(parser)
    summary = "stop evidence from standing in for sends"
    add_by(verbs.add_client("end-restore", "steering.end_restore", summary))
