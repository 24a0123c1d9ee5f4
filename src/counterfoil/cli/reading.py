"""Verbs that change nothing."""

from __future__ import annotations

from typing import TYPE_CHECKING

from counterfoil._spelling import safe
from counterfoil.cli.common import Commands, Options, add_client_verb, add_paging, print_json, with_client

if TYPE_CHECKING:
    from counterfoil.client.client import Client
    from counterfoil.model.reports import Event, Report


def register(commands: Commands) -> None:
    show = add_client_verb(commands, "show", _show, "show where a transaction stands")
    show.add_argument("intent", metavar="INTENT")
    show.add_argument("--all", action="store_true", help="leave nothing out of a long report")
    form = show.add_mutually_exclusive_group()
    form.add_argument("--journal", action="store_true", help="add all that has happened to it, in order")
    form.add_argument("--brief", action="store_true", help="a few lines for a model that takes the work over")

    listing = add_client_verb(commands, "list", _list, "list transactions, the newest first", asker=False)
    listing.add_argument("--status", help="only those with this status, such as needs_review")
    listing.add_argument("--agent", dest="of_agent", metavar="NAME", help="only those of this agent")
    add_paging(listing)

    add_paging(add_client_verb(commands, "inbox", _inbox, "show the gates and cases that wait for a person"))

    summary = "show which tools can be retried, verified and undone"
    tools = add_client_verb(commands, "tools", _tools, summary, asker=False)
    tools.add_argument("--agent", dest="of_agent", metavar="NAME", help="only those that this agent may use")

    add_client_verb(commands, "exposure", _exposure, "show the money and effects whose outcome is open")
    add_client_verb(commands, "stats", _stats, "count contracts, recoveries and endings")


def _show(options: Options) -> int:
    from counterfoil.cli.views import reports
    from counterfoil.cli.views.screen import heading, indented, show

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
        show([*reports.report(report, in_full=True, whole=options.all), *journal])
    return 0


def _list(options: Options) -> int:
    from counterfoil.cli.views import overviews, screen

    found = with_client(
        options,
        lambda client: client.list(
            status=options.status, agent=options.of_agent, limit=options.limit, after=options.after
        ),
    )
    screen.output(options, found, overviews.transactions)
    return 0


def _inbox(options: Options) -> int:
    from counterfoil.cli.views import overviews, screen

    found = with_client(options, lambda client: client.inbox(limit=options.limit, after=options.after))
    screen.output(options, found, overviews.inbox)
    return 0


def _tools(options: Options) -> int:
    from counterfoil.cli.views import overviews, screen

    options.agent = options.of_agent or options.agent
    found = with_client(options, lambda client: client.tools(every=not options.of_agent))
    screen.output(options, found, overviews.tools)
    return 0


def _exposure(options: Options) -> int:
    from counterfoil.cli.views import overviews, screen

    screen.output(options, with_client(options, lambda client: client.exposure()), overviews.exposure)
    return 0


def _stats(options: Options) -> int:
    from counterfoil.cli.views import overviews, screen

    screen.output(options, with_client(options, lambda client: client.stats()), overviews.stats)
    return 0
