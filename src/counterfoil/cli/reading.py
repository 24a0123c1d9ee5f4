"""Verbs that change nothing."""

from functools import partial

from counterfoil._spelling import safe
from counterfoil.cli.common import Options, print_json, with_client
from counterfoil.cli.views import overviews, reports
from counterfoil.cli.views.screen import heading, indented, output, show
from counterfoil.client.client import Client
from counterfoil.model.reports import Event, Report


def transaction(options: Options) -> None:
    async def read(client: Client) -> tuple[Report, list[Event]]:
        tx = await client.get(options.intent)
        return await tx._report(watching=not options.brief), await tx.journal() if options.journal else []

    report, events = with_client(options, read)
    if options.json:
        more = {"journal": events} if options.journal else {"brief": str(report)} if options.brief else {}
        print_json(dict(report) | more)
    elif options.brief:
        print(*map(safe, str(report).split("\n")), sep="\n")
    else:
        journal = [*heading("Journal"), indented(reports.journal(events))] if events else []
        show([*reports.report(report, details=True, whole=options.all), *journal])


def listing(options: Options) -> None:
    filters = {"status": options.status, "agent": options.of_agent, "after": options.after}
    found = with_client(options, lambda client: client.list(**filters, limit=options.limit))
    output(options, found, overviews.transactions)


def inbox(options: Options) -> None:
    found = with_client(options, lambda client: client.inbox(limit=options.limit, after=options.after))
    output(options, found, partial(overviews.inbox, whole=options.all))


def tools(options: Options) -> None:
    options.agent = options.of_agent or options.agent
    found = with_client(options, lambda client: client.tools(every=not options.of_agent))
    output(options, found, overviews.tools)


def exposure(options: Options) -> None:
    output(options, with_client(options, lambda client: client.exposure()), overviews.exposure)


def stats(options: Options) -> None:
    output(options, with_client(options, lambda client: client.stats()), overviews.stats)
