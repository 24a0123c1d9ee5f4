"""The requests of a recall: its preview, the decision, its report, and those of its workflow."""

import asyncio
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import TypeVar

from counterfoil.core import controls
from counterfoil.core.facts import Facts
from counterfoil.core.recall import turns
from counterfoil.core.recall.selection import Selection, residue_of, too_many, totals_of
from counterfoil.core.search import Search
from counterfoil.engine import readings, recalling
from counterfoil.engine.engine import Engine, logger
from counterfoil.engine.invoking import call_of
from counterfoil.engine.paging import NEVER, cursor_after, fitting, position
from counterfoil.engine.probe import Call
from counterfoil.engine.requests.context import Context, handles
from counterfoil.engine.requests.search import searching
from counterfoil.ledger import recalls
from counterfoil.ledger.search import candidates
from counterfoil.ledger.unit import Unit
from counterfoil.model import limits
from counterfoil.model.errors import Refused
from counterfoil.model.identifiers import checked_name
from counterfoil.model.incident_records import Item, RecallRecord
from counterfoil.model.incident_reports import Affected, RecallPage, RecallSummary
from counterfoil.model.op_record import Op
from counterfoil.model.protocol import names, verbs
from counterfoil.model.protocol.answers import RecallInstructions, RecallPreviewPage, RecallReportPage
from counterfoil.model.protocol.request import checked_text
from counterfoil.model.values import Message, digest
from counterfoil.views import incidents

T = TypeVar("T")

TRANSACTIONS_AT_ONCE = 50


@handles(verbs.PreviewRecall)
async def preview(c: Context, r: verbs.PreviewRecall) -> RecallPreviewPage:
    engine, search = c.engine, await searching(c, r, to_recall=True)
    now = await engine.ledger.read(Unit.now)
    empty = RecallRecord(id="", tenant=c.tenant, filters=search.filters, previewed_at=now)
    made, items = (await _select(engine, search)).result(empty)
    # A signature covers only the id, so no other preview may ever have the same.
    shown = [(each.op, each.shown, each.seen) for each in items]
    made = made.but(id=(name := f"recall_{digest(engine.ledger.id, c.id, now, shown, length=24)}"))

    def store(unit: Unit) -> None:
        # A unit may run twice.
        if recalls.get(unit, name) is None:
            recalls.add(unit, made, items)

    await engine.ledger.write(store)
    return await preview_page(c, verbs.GetRecallPreview(recall=name))


@handles(verbs.GetRecallPreview)
async def preview_page(c: Context, r: verbs.GetRecallPreview) -> RecallPreviewPage:
    def work(unit: Unit) -> RecallPreviewPage:
        recall = _own(c, unit, r.recall)
        rows, last = _page(c, unit, recall, r.after)
        lists: Message = {
            name: [shown for item, _, shown in rows if item.shown == name]
            for name in ("undo", "unsent", "cannot")
        }
        return RecallPreviewPage(**incidents.preview_head(recall), **lists, next=last)

    return await c.engine.ledger.read(work, slow=True)


@handles(verbs.Recall)
async def start(c: Context, r: verbs.Recall) -> RecallSummary:
    name = checked_text("preview", r.input.get("preview") or "")

    def work(unit: Unit) -> RecallRecord:
        recall = turns.decided(c.engine.rules.policy, _own(c, unit, name), r, unit.now())
        recalls.put(unit, recall)
        return recall

    return await _tell(c, await c.take(work), "started")


@handles(verbs.CancelRecall)
async def cancel(c: Context, r: verbs.CancelRecall) -> RecallSummary:
    name, by = (
        checked_text("recall", r.input.get("recall") or ""),
        checked_name("person in 'by'", r.input.get("by")),
    )
    controls.check_control(c.engine.rules.policy, "cancel", r.input, r.verb, recall=name)
    return await _tell(c, await c.take(partial(_cancel, c, name, by)), "cancelled")


@handles(verbs.AdvanceRecall)
async def advance(c: Context, r: verbs.AdvanceRecall) -> RecallInstructions:
    recall = await c.engine.ledger.read(lambda unit: _started(c, unit, r.recall))
    try:
        if r.cancel and recall.is_running:
            controls.check_control(c.engine.rules.policy, "cancel", None)
            await c.engine.ledger.write(partial(_cancel, c, r.recall, "Temporal"))
    except Refused as refused:
        logger.warning("Cancelling the workflow of %s was ignored. %s", r.recall, refused.message)
    return await recalling.advance(c.engine, r.recall, r.performed or ())


@handles(verbs.GetRecall)
async def summary(c: Context, r: verbs.GetRecall) -> RecallSummary:
    return incidents.summary(await c.engine.ledger.read(lambda unit: _started(c, unit, r.recall)))


@handles(verbs.GetRecallReport)
async def report(c: Context, r: verbs.GetRecallReport) -> RecallReportPage:
    """Its `residue` and `totals` are those of this page."""

    def work(unit: Unit) -> RecallReportPage:
        recall = _started(c, unit, r.recall)
        rows, last = _page(c, unit, recall, r.after)
        page: Message = {name: [] for name in incidents.LISTS}
        for item, _, shown in rows:
            page[incidents.list_of(item.stage)].append(shown)
        undone = [op for item, op, _ in rows if item.stage == "undone"]
        page |= {"residue": residue_of(undone), "totals": totals_of(undone), "next": last}
        return RecallReportPage(**dict(incidents.summary(recall)), **page)

    return await c.engine.ledger.read(work, slow=True)


@handles(verbs.ListRecalls)
async def listing(c: Context, r: verbs.ListRecalls) -> RecallPage:
    before = position(r.after, NEVER)
    found = await c.engine.ledger.read(lambda unit: recalls.newest(unit, c.tenant, before, r.limit + 1))
    page = fitting(map(incidents.summary, found[: r.limit]))
    order = [(each.decision and each.decision.at, each.id) for each in found]
    return RecallPage(recalls=page, next=cursor_after(order, len(page)))


async def _select(engine: Engine, search: Search) -> Selection:
    most = limits.RECALL_OPERATIONS
    # A hold and its confirm are two in the index, and one in a recall.
    rows = await engine.ledger.read(
        lambda unit: candidates(unit, search, (NEVER, ""), 2 * most + 1), slow=True
    )
    if len(rows) > 2 * most or len({tx for _, _, tx in rows}) > most:
        raise too_many()
    matched: dict[str, list[str]] = {}
    for _, op, tx in rows:
        matched.setdefault(tx, []).append(op)
    selection, calls = Selection(matched), dict[tuple[str, str | None], Call]()

    def add(f: Facts, names: list[str]) -> None:
        selection.add(f, [op for op in map(f.ops.__getitem__, names) if search.matches(f, op)])

    def ask_for_reading(f: Facts, op: Op) -> None:
        if engine.serves(f.rules.catalog[op.tool]) and (op.tool, op.terms.identity) not in calls:
            calls[op.tool, op.terms.identity] = call_of(engine, f, op, "current")

    await _for_each(engine, [*matched.items()], add)
    await _for_each(engine, setters := selection.setters(), ask_for_reading)
    found = await readings.for_preview(engine, [*calls.values()], await engine.ledger.read(Unit.now))
    await _for_each(engine, setters, partial(selection.judge_setter, forecast=selection.forecast(found)))
    return selection


async def _for_each(engine: Engine, pairs: Sequence[tuple[str, T]], work: Callable[[Facts, T], None]) -> None:
    """Each pair has a transaction's id. In short units, so that the worker goes on with its other work."""
    done = 0

    def some(unit: Unit) -> None:
        nonlocal done
        load = cache(lambda tx: engine.by_id(tx)(unit))
        for tx, given in pairs[done : done + TRANSACTIONS_AT_ONCE]:
            work(load(tx), given)
            done += 1

    while done < len(pairs):
        await engine.ledger.read(some, slow=True)
        await asyncio.sleep(0)


def _page(
    c: Context, unit: Unit, recall: RecallRecord, after: int
) -> tuple[list[tuple[Item, Op, Affected]], int | None]:
    """With the place to go on from, if there is more."""
    items, load = (
        recalls.items(unit, recall.id, after, limits.PAGE_ROWS),
        cache(lambda tx: c.engine.by_id(tx)(unit)),
    )
    page = fitting(incidents.affected(load(each.tx), load(each.tx).ops[each.op], each) for each in items)
    rows = [(item, load(item.tx).ops[item.op], shown) for item, shown in zip(items, page, strict=False)]
    return rows, rows[-1][0].place if rows and rows[-1][0].place < sum(recall.counts.values()) else None


def _own(c: Context, unit: Unit, name: str) -> RecallRecord:
    if (found := recalls.get(unit, name)) is None or c.tenant not in (None, found.tenant):
        remedy = "Take its id from the list of recalls, or make a new preview: one is kept for a day."
        raise Refused("not_found", f"There is no recall or preview {name!r} here.", remedy, field="recall")
    return found


def _started(c: Context, unit: Unit, name: str) -> RecallRecord:
    if (found := _own(c, unit, name)).decision is None:
        raise Refused("not_found", f"{name} is only a preview so far.", "Recall it first.", field="recall")
    return found


def _cancel(c: Context, name: str, by: str, unit: Unit) -> RecallRecord:
    recalls.put(unit, recall := turns.cancelled(_started(c, unit, name), by))
    return recall


async def _tell(c: Context, recall: RecallRecord, what: str) -> RecallSummary:
    if recall.is_running:
        logger.warning("The recall %s was %s by %r", recall.id, what, c.message["input"].get("by"))
        await c.engine.wake(names.RECALL_IDS + recall.id)
    return incidents.summary(recall)
