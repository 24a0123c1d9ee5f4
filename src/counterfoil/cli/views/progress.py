"""Following a transaction or a recall to its end. Progress goes to standard error, away from the report."""

import asyncio
import sys
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence

from rich.console import Group, RenderableType
from rich.live import Live
from rich.spinner import Spinner

from counterfoil.cli.views import batches, recalls, reports
from counterfoil.cli.views.screen import Piece, command, console, indented, line, show, text
from counterfoil.client.recall import Recall
from counterfoil.client.transaction import Transaction
from counterfoil.model.errors import Unavailable
from counterfoil.model.reports import Case, Gate, Report
from counterfoil.model.states import AT_REST
from counterfoil.views.phrases import still_needs

LIVE_ROWS = 12
COUNTS_SECONDS = 5.0
WORKER_CHECK_SECONDS = 2.0
# A recall has no query, so each of these checks is a request.
RECALL_CHECK_SECONDS = 10.0


async def follow(tx: Transaction, tenant: str | None) -> Report:
    """The last report. Each gate and case is announced once, with the command that decides it."""
    live, news = _live(), _News()
    checks = _report_outages("transaction", lambda: _is_answered(tx), WORKER_CHECK_SECONDS, live)
    outages = asyncio.create_task(checks)
    try:
        async for report in tx.watch():
            counts = [] if sys.stderr.isatty() else news.of_counts(report)
            if pieces := [*news.of_people(report), *news.of_halt(report), *counts]:
                live.stop()
                show(pieces, stderr=True)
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


async def follow_recall(recall: Recall, tenant: str | None) -> None:
    live, is_announced, next_count = _live(), False, time.monotonic()
    checks = _report_outages("recall", lambda: _is_recall_answered(recall), RECALL_CHECK_SECONDS, live)
    outages = asyncio.create_task(checks)
    try:
        async for now in recall.watch():
            if now.ended:
                return
            counts = recalls.progress(now)
            if not is_announced:
                show(
                    [
                        "It is under way. To see what is left, and why:",
                        command("recalls", now.id, tenant=tenant),
                    ],
                    stderr=True,
                )
                is_announced = True
            if sys.stderr.isatty():
                live.update(Spinner("dots", counts))
                live.start(refresh=True)
            elif time.monotonic() >= next_count:
                show([counts], stderr=True)
                next_count = time.monotonic() + COUNTS_SECONDS
    except asyncio.CancelledError:
        live.stop()
        show(["Stopped watching. The recall carries on.", *recalls.ways_on(recall.id, tenant)], stderr=True)
        raise
    finally:
        outages.cancel()
        live.stop()


def _live() -> Live:
    return Live(console=console(stderr=True), transient=True, redirect_stdout=False, redirect_stderr=False)


class _News:
    """What has changed since the last report, in few enough lines for a batch of any size."""

    def __init__(self) -> None:
        self._announced: set[str] = set()
        self._approvals: dict[str, int] = {}
        self._is_held = False
        self._counts = ""
        self._counted_at = time.monotonic()

    def of_people(self, report: Report) -> Iterator[Piece]:
        """Only a few gates and cases are announced at once. Others follow as those are decided."""
        for gate in (each for each in report.gates if each.id in self._announced):
            if new_names := [str(each.by) for each in gate.approvals[self._approvals[gate.id] :]]:
                who, needs = ", ".join(new_names), still_needs(gate.needs)
                yield f"{gate.id} has the approval of {who}, and still needs {needs}."
        self._approvals = {each.id: len(each.approvals) for each in report.gates}
        new: list[Gate | Case] = []
        unannounced = 0
        kinds: list[Sequence[Gate | Case]] = [report.gates, report.cases]
        for waiting in kinds:
            fresh = [each for each in waiting if each.id not in self._announced]
            room = reports.AWAITED_SHOWN - (len(waiting) - len(fresh))
            new += fresh[:room]
            unannounced += len(fresh[room:])
        if new:
            self._announced.update(each.id for each in new)
            yield from (*reports.awaited(new), "")
            if unannounced:
                yield f"{unannounced:,} more are waiting for a person: see `counterfoil inbox`."
            yield "Waiting. Decide from another terminal."

    def of_halt(self, report: Report) -> Iterator[Piece]:
        held, was_held = reports.held(report), self._is_held
        self._is_held = held is not None
        if held and not was_held:
            yield line("Held:", held)
            yield "Waiting for a person to release the agent, or to recall this: see `counterfoil halts`."
        elif was_held and not held and not report.ended:
            yield "Nothing is held any more."

    def of_counts(self, report: Report) -> Iterator[Piece]:
        """For a log, which can't be redrawn."""
        is_due = time.monotonic() >= self._counted_at + COUNTS_SECONDS and not report.ended
        if is_due and batches.is_batch(report) and (counts := batches.counts(report)).plain != self._counts:
            self._counts, self._counted_at = counts.plain, time.monotonic()
            yield counts


async def _report_outages(
    what: str, is_answered: Callable[[], Awaitable[bool]], every: float, live: Live
) -> None:
    """`watch` waits silently through an outage, which would look like a slow step."""
    answering = True
    while True:
        await asyncio.sleep(every)
        if await is_answered() == answering:
            continue
        answering, drawing = not answering, live.is_started
        live.stop()
        gone = f"No worker is answering. The {what} carries on when one is back."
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


async def _is_recall_answered(recall: Recall) -> bool:
    try:
        await recall.progress()
    except Unavailable:
        return False
    return True


def _frame(report: Report) -> RenderableType:
    """One frame of the live display. Of a long plan, it shows the rows around the first active step."""
    if batches.is_batch(report):
        return Spinner("dots", line(reports.title(report), batches.counts(report), reports.held(report)))
    active = [place for place, each in enumerate(report.receipts) if each.current_state not in AT_REST]
    start = max(min(active[0] - 2 if active else 0, len(report.receipts) - LIVE_ROWS), 0)
    count = text(f"({len(report.receipts) - len(active)} of {len(report.receipts)} at rest)", "dim")
    rows = reports.receipts(report.receipts[start : start + LIVE_ROWS])
    labels = text(reports.labels(*report.receipts), "dim")
    return Group(Spinner("dots", line(reports.title(report), count, labels)), indented(rows))
