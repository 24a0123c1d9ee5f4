"""Verbs that take a plan: `run` and `check`."""

from collections.abc import Awaitable, Callable

from counterfoil.cli.common import FAILED, REFUSED, Options, print_json, with_client
from counterfoil.cli.planfile import read_plan
from counterfoil.cli.views import previews, reports
from counterfoil.cli.views.progress import follow
from counterfoil.cli.views.screen import output
from counterfoil.client.client import Client
from counterfoil.model.errors import Refused
from counterfoil.model.reports import Report
from counterfoil.model.states import Status
from counterfoil.model.values import Message, clean


def run(options: Options) -> int:
    async def submit(client: Client, plan: Message) -> int:
        tx = await client.submit(plan, intent=options.intent, again=options.again)
        report = await (tx.report() if options.detach else follow(tx, client.tenant))
        output(options, report, reports.report)
        if report.status == "rejected" and report.refusal:
            return REFUSED
        return 0 if options.detach or report.status == "committed" else FAILED

    async def dry_run(client: Client, plan: Message) -> int:
        found = await client.dry_run(plan, intent=options.intent, again=options.again)
        output(options, found, previews.dry_run)
        passing = {each.step for each in found.envelopes if each.forecast != "rejected"}
        fails = any(each.step not in passing for each in found.envelopes)
        return REFUSED if found.refusal else FAILED if fails else 0

    return _with_plan(options, dry_run if options.dry_run else submit)


def check(options: Options) -> int:
    async def preview(client: Client, plan: Message) -> int:
        found = await client.check(plan, intent=options.intent, again=options.again)
        if not options.mermaid:
            output(options, found, previews.check)
        elif options.json:
            print_json({"mermaid": previews.mermaid(found)})
        else:
            print(previews.mermaid(found))
        return 0

    return _with_plan(options, preview)


def _with_plan(options: Options, work: Callable[[Client, Message], Awaitable[int]]) -> int:
    """A refusal is printed as a report, so that a program reads one shape whatever happens."""
    plan: Message = {}
    try:
        plan = read_plan(options.plan)
        return with_client(options, lambda client: work(client, plan))
    except Refused as refused:
        named = options.intent or next((plan[key] for key in plan if key.lower() == "intent"), None)
        report = Report(intent=clean(named or "", 200), status=Status.REJECTED, refusal=refused.refusal)
        output(options, report, reports.report)
        return REFUSED
