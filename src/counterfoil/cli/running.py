"""Verbs that take a plan: `run` and `check`."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from counterfoil.cli.common import (
    FAILED,
    REFUSED,
    Commands,
    Options,
    add_client_verb,
    print_json,
    with_client,
)

if TYPE_CHECKING:
    from counterfoil.client.client import Client
    from counterfoil.model.reports import Report
    from counterfoil.model.values import Message


def register(commands: Commands) -> None:
    run = add_client_verb(commands, "run", _run, "run a plan, and follow it to its end")
    check = add_client_verb(commands, "check", _check, "show what a plan would do, without running it")
    for parser in (run, check):
        parser.add_argument("plan", metavar="PLAN", help="a JSON or YAML file, or - for standard input")
        parser.add_argument("--intent", help="use this intent, in place of the plan's")
        parser.add_argument("--again", action="store_true", help="rerun one that was compensated or rejected")
    how = run.add_mutually_exclusive_group()
    how.add_argument("--detach", action="store_true", help="return once the plan is admitted")
    how.add_argument("--dry-run", action="store_true", help="run its checks and reads, and simulate effects")
    check.add_argument("--mermaid", action="store_true", help="draw the plan as a Mermaid flowchart")


def _run(options: Options) -> int:
    from counterfoil.cli.views import previews
    from counterfoil.cli.views.progress import follow
    from counterfoil.cli.views.screen import output

    async def submit(client: Client, plan: Message) -> int:
        tx = await client.submit(plan, intent=options.intent, again=options.again)
        report = await (tx.report() if options.detach else follow(tx, client.tenant))
        _print_report(options, report)
        if report.status == "rejected" and report.refusal:
            return REFUSED
        return 0 if options.detach or report.status == "committed" else FAILED

    async def rehearse(client: Client, plan: Message) -> int:
        found = await client.dry_run(plan, intent=options.intent, again=options.again)
        output(options, found, previews.dry_run)
        passing = {each.step for each in found.envelopes if each.forecast != "rejected"}
        fails = any(each.step not in passing for each in found.envelopes)
        return REFUSED if found.refusal else FAILED if fails else 0

    return _with_plan(options, rehearse if options.dry_run else submit)


def _check(options: Options) -> int:
    from counterfoil.cli.views import previews
    from counterfoil.cli.views.screen import output

    async def check(client: Client, plan: Message) -> int:
        found = await client.check(plan, intent=options.intent, again=options.again)
        if not options.mermaid:
            output(options, found, previews.check)
        elif options.json:
            print_json({"mermaid": previews.mermaid(found)})
        else:
            print(previews.mermaid(found))
        return 0

    return _with_plan(options, check)


def _with_plan(options: Options, work: Callable[[Client, Message], Awaitable[int]]) -> int:
    """A refusal is printed as a report, so that a program reads one shape whatever happens."""
    from counterfoil.cli.planfile import read_plan
    from counterfoil.model.errors import Refused
    from counterfoil.model.reports import Report
    from counterfoil.model.states import Status
    from counterfoil.model.values import clean

    plan: Message = {}
    try:
        plan = read_plan(options.plan)
        return with_client(options, lambda client: work(client, plan))
    except Refused as refused:
        named = options.intent or next((plan[key] for key in plan if key.lower() == "intent"), None)
        report = Report(intent=clean(named or "", 200), status=Status.REJECTED, refusal=refused.refusal)
        _print_report(options, report)
        return REFUSED


def _print_report(options: Options, report: Report) -> None:
    from counterfoil.cli.views import reports
    from counterfoil.cli.views.screen import output

    output(options, report, reports.report)
