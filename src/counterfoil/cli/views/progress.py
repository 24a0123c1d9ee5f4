"""Following a transaction to its end. Progress goes to standard error, which leaves the report alone."""

import asyncio
import sys

from rich.console import Group, RenderableType
from rich.live import Live
from rich.spinner import Spinner

from counterfoil.cli.views import reports
from counterfoil.cli.views.screen import command, console, indented, line, show, text
from counterfoil.client.transaction import Transaction
from counterfoil.model.errors import Unavailable
from counterfoil.model.reports import Case, Gate, Report
from counterfoil.model.states import AT_REST

LIVE_ROWS = 12
WORKER_CHECK_SECONDS = 2.0


async def follow(tx: Transaction, tenant: str | None) -> Report:
    """The last report. Each gate and case is announced once, with the command that decides it."""
    live = Live(console=console(stderr=True), transient=True, redirect_stdout=False, redirect_stderr=False)
    announced: set[str] = set()
    outages = asyncio.create_task(_report_outages(tx, live))
    try:
        async for report in tx.watch():
            waiting: list[Gate | Case] = [*report.gates, *report.cases]
            if new := [each for each in waiting if each.id not in announced]:
                live.stop()
                show([*reports.awaited(new), "", "Waiting. Decide from another terminal."], stderr=True)
                announced.update(each.id for each in new)
            if sys.stderr.isatty() and not report.ended:
                live.update(_frame(report))
                live.start(refresh=True)
    except asyncio.CancelledError:
        live.stop()
        show(
            [
                "Stopped watching. The transaction carries on. To see it, or to turn it back:",
                command("show", tx.intent, tenant=tenant),
                command("cancel", tx.intent, tenant=tenant),
            ],
            stderr=True,
        )
        raise
    finally:
        outages.cancel()
        live.stop()
    return report


async def _report_outages(tx: Transaction, live: Live) -> None:
    """`watch` waits silently through an outage, which would look like a slow step."""
    answering = True
    while True:
        await asyncio.sleep(WORKER_CHECK_SECONDS)
        if await _is_answered(tx) == answering:
            continue
        answering, drawing = not answering, live.is_started
        live.stop()
        gone = "No worker is answering. The transaction carries on when one is back."
        show(["A worker is answering again." if answering else gone], stderr=True)
        if drawing:
            live.start(refresh=True)


async def _is_answered(tx: Transaction) -> bool:
    # A query leaves nothing in Temporal, as a report does, but it also fails when the workflow is gone.
    if await tx._sender.transport.progress(tx._workflow) is None:
        try:
            await tx.report()
        except Unavailable:
            return False
    return True


def _frame(report: Report) -> RenderableType:
    """One frame of the live display. Of a long plan, it shows the rows around the first active step."""
    active = [place for place, each in enumerate(report.receipts) if each.current_state not in AT_REST]
    start = max(min(active[0] - 2 if active else 0, len(report.receipts) - LIVE_ROWS), 0)
    count = text(f"({len(report.receipts) - len(active)} of {len(report.receipts)} at rest)", "dim")
    rows = reports.receipts(report.receipts[start : start + LIVE_ROWS])
    return Group(Spinner("dots", line(reports.title(report), count)), indented(rows))
