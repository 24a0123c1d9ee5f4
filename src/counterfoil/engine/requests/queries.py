"""Requests to be shown something."""

from collections.abc import Callable
from functools import cache
from typing import TypeVar

from counterfoil.authoring.catalog import Handler
from counterfoil.core.facts import Facts
from counterfoil.core.lifecycle.open_transactions import accept_failures, failures_shown
from counterfoil.engine.paging import NEVER, cursor_after, fitting, position
from counterfoil.engine.readings import before_undoing
from counterfoil.engine.requests.context import Context, handles
from counterfoil.engine.requests.evidence import filed
from counterfoil.ledger import evidence, overview, postings, registry, transactions
from counterfoil.ledger.unit import Unit
from counterfoil.model import reports
from counterfoil.model.errors import Refused
from counterfoil.model.identifiers import workflow_id
from counterfoil.model.protocol import answers, verbs
from counterfoil.model.states import Status
from counterfoil.views import phrases, receipts, tickets
from counterfoil.views.reach import reach

T = TypeVar("T")

JOURNAL_ROWS = 200


@handles(verbs.Hello)
async def hello(c: Context, r: verbs.Hello) -> answers.Greeting:
    return answers.Greeting(ledger=c.engine.ledger.id, signed=c.engine.rules.policy._needs_signatures)


@handles(verbs.GetReport)
async def report(c: Context, r: verbs.GetReport) -> answers.ReportPage:
    reader = None if r.watching else c.message.get("agent")
    return await _show(c, r.intent, lambda f: receipts.report_page(f, r.after), reader, None)


@handles(verbs.GetSummary)
async def summary(c: Context, r: verbs.GetSummary) -> reports.Summary:
    return await c.engine.read(c.transaction(r.intent), receipts.summary_of)


@handles(verbs.GetReceipt)
async def receipt(c: Context, r: verbs.GetReceipt) -> reports.Receipt:
    def work(f: Facts) -> reports.Receipt:
        if r.op not in f.ops:
            raise Refused("not_found", f"{r.intent!r} has no such operation.", "Read its report.", field="op")
        return receipts.receipt(f, f.ops[r.op], repeated=bool(r.repeated))

    return await _show(c, r.intent, work, c.message.get("agent"), r.op)


@handles(verbs.GetJournal)
async def journal(c: Context, r: verbs.GetJournal) -> answers.JournalPage:
    def work(unit: Unit) -> answers.JournalPage:
        f = c.transaction(r.intent)(unit)
        rows = transactions.journal(unit, f.tx.id, r.after, JOURNAL_ROWS)
        if (erased := f.tx.erased) and erased.is_pruned and not r.after:
            # Its lines went when it was pruned.
            rows.insert(0, (0, erased.at, "pruned", None, ""))
        events = fitting(receipts.event(f, *row[1:]) for row in rows)
        if len(events) < len(rows) or len(rows) >= JOURNAL_ROWS:
            return answers.JournalPage(events=events, next=rows[len(events) - 1][0])
        return answers.JournalPage(events=events)

    return await c.engine.ledger.read(work)


@handles(verbs.PreviewUndo)
async def undo_preview(c: Context, r: verbs.PreviewUndo) -> reports.UndoPreview:
    find, step = c.transaction(r.intent), r.step or None
    readings = await before_undoing(c.engine, find, step, bool(r.only))
    return await c.engine.read(find, lambda f: tickets.undo_preview(f, step, bool(r.only), readings))


@handles(verbs.GetInbox)
async def inbox(c: Context, r: verbs.GetInbox) -> reports.Inbox:
    def work(unit: Unit) -> reports.Inbox:
        rows = overview.awaited(unit, c.tenant, position(r.after, 0.0), r.limit + 1)
        load = cache(lambda tx: c.engine.by_id(tx)(unit))
        items = fitting(tickets.gate_or_case(load(tx), name) for _, name, tx in rows[: r.limit])
        gates = [each for each in items if isinstance(each, reports.Gate)]
        cases = [each for each in items if isinstance(each, reports.Case)]
        if cursor := cursor_after(rows, len(items)):
            return reports.Inbox(gates=gates, cases=cases, next=cursor)
        return reports.Inbox(gates=gates, cases=cases)

    return await c.engine.ledger.read(work)


@handles(verbs.ListTransactions)
async def listing(c: Context, r: verbs.ListTransactions) -> reports.TransactionPage:
    if (status := (r.status or "").lower()) and status not in [*Status]:
        remedy = f"Use one of: {', '.join(Status)}."
        raise Refused("invalid_args", f"There is no status {status!r}.", remedy, field="status")
    under = r.under and workflow_id(c.tenant, r.under)
    filters = {"status": status, "tenant": c.tenant, "agent": r.of_agent, "under": under}
    before = position(r.after, NEVER)
    found = await c.engine.ledger.read(lambda unit: overview.newest(unit, before, r.limit + 1, **filters))
    page = fitting(receipts.summary(*each) for each in found[: r.limit])
    cursor = cursor_after([(tx.created_at, tx.id) for tx, _ in found], len(page))
    return reports.TransactionPage(transactions=page, next=cursor)


@handles(verbs.ListUnmatched)
async def unmatched(c: Context, r: verbs.ListUnmatched) -> reports.Unmatched:
    after = position(r.after, 0.0)
    found = await c.engine.ledger.read(
        lambda unit: evidence.unmatched(unit, c.tenant, after, r.limit + 1, r.text)
    )
    cursor = cursor_after([(each.received_at, each.id) for each in found], r.limit)
    return reports.Unmatched(evidence=[*map(filed, found[: r.limit])], next=cursor)


@handles(verbs.ListTools)
async def tools(c: Context, r: verbs.ListTools) -> answers.ToolList:
    catalog, policy = c.engine.rules.catalog, c.engine.rules.policy
    paused = await c.engine.ledger.read(registry.paused)
    offered = (each for each in catalog.tools if not each.options["retired"])
    allowed = (each for each in offered if r.every or policy._allows(c.agent, each.key))

    def is_ruled(tool: Handler) -> bool:
        return any(each._covers(tool, c.agent, c.tenant) for each in policy.rules)

    return answers.ToolList(
        tools=[phrases.describe(each, catalog, paused, is_ruled=is_ruled(each)) for each in allowed]
    )


@handles(verbs.GetReach)
async def get_reach(c: Context, r: verbs.GetReach) -> answers.ReachList:
    rules, tenants = c.engine.rules, [c.tenant] if c.tenant else []
    return answers.ReachList(rows=reach(rules.catalog, rules.policy, c.engine.clock(), tenants))


@handles(verbs.GetExposure)
async def exposure(c: Context, r: verbs.GetExposure) -> reports.Exposure:
    return await c.engine.ledger.read(lambda unit: postings.exposure(unit, c.tenant), slow=True)


@handles(verbs.GetStats)
async def stats(c: Context, r: verbs.GetStats) -> reports.Stats:
    catalog = c.engine.rules.catalog
    count = len(catalog.tools)
    lacking = {each.tool for each in catalog.values() if not each.contract.is_complete}
    counts = await c.engine.ledger.read(lambda unit: overview.counts(unit, c.tenant), slow=True)
    return reports.Stats(**counts, tools=count, tools_with_full_contract=count - len(lacking))


async def _show(c: Context, intent: str, view: Callable[[Facts], T], reader: str | None, op: str | None) -> T:
    """A read takes no lock, so it writes only if the core says that it has shown the agent a failure."""
    find = c.transaction(intent)
    shown, failed = await c.engine.read(find, lambda f: (view(f), failures_shown(f, reader, op)))
    if failed:
        await c.change(find, lambda f: accept_failures(f, failed))
    return shown
