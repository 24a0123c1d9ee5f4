"""Verbs that take a plan: `run` and `check`."""

from collections.abc import Awaitable, Callable
from functools import partial

from counterfoil.cli.common import FAILED, PARTLY_DONE, REFUSED, Options, print_json, with_client
from counterfoil.cli.planfile import read_plan
from counterfoil.cli.views import batches, previews, reports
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
        output(options, report, partial(reports.report, whole=options.all))
        if report.status == "rejected" and report.refusal:
            return REFUSED
        if options.detach:
            return 0
        if report.status != "committed":
            return FAILED
        return PARTLY_DONE if report.failed and batches.is_batch(report) else 0

    async def dry_run(client: Client, plan: Message) -> int:
        found = await client.dry_run(plan, intent=options.intent, again=options.again)
        optional = {each.step for each in found.envelopes if each.optional}
        output(options, found, partial(previews.dry_run, whole=options.all))
        if found.refusal:
            return REFUSED
        passing = {each.step for each in found.envelopes if each.forecast != "rejected"} | optional
        if any(each.step not in passing for each in found.envelopes):
            return FAILED
        return PARTLY_DONE if previews.failing_steps(found) & optional else 0

    return _with_plan(options, dry_run if options.dry_run else submit)


def check(options: Options) -> int:
    async def preview(client: Client, plan: Message) -> int:
        found = await client.check(plan, intent=options.intent, again=options.again)
        if not options.mermaid:
            output(options, found, partial(previews.check, whole=options.all))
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
