"""Requests to be shown something."""

from collections.abc import Callable

from counterfoil.core.facts import Facts
from counterfoil.core.lifecycle import open_transactions
from counterfoil.engine.requests.context import Request, cursor_of
from counterfoil.engine.requests.people import filed
from counterfoil.ledger import evidence, overview, postings, registry, transactions
from counterfoil.ledger.unit import Unit
from counterfoil.model import limits
from counterfoil.model.errors import Refused
from counterfoil.model.op_record import Op
from counterfoil.model.plan import workflow_id
from counterfoil.model.reports import Event
from counterfoil.model.states import Status
from counterfoil.model.values import Frozen, Message, moment, size
from counterfoil.views import phrases, receipts
from counterfoil.views.tickets import ticket

_NEVER = 1e300
JOURNAL_ROWS = 200


async def hello(r: Request) -> Message:
    return {
        "ledger": r.engine.ledger.id,
        "signed": any(each.keys for each in r.engine.rules.policy.approvers),
    }


async def report(r: Request) -> Message:
    after = r.get("after", list)
    return await _show(r, lambda f: receipts.report_page(f, (after[0], after[1]) if after else None), None)


async def summary(r: Request) -> Message:
    return await r.engine.read(r.transaction, lambda f: _plain(receipts.summary(f.tx)))


async def receipt(r: Request) -> Message:
    def work(f: Facts) -> Message:
        if (op := f.ops.get(r.text("op") or "")) is None:
            raise Refused(
                "not_found", f"{f.tx.intent!r} has no such operation.", "Read its report.", field="op"
            )
        return _plain(receipts.receipt(f, op, repeated=bool(r.get("repeated", bool))))

    return await _show(r, work, r.text("op"))


async def _show(r: Request, work: Callable[[Facts], Message], only: str | None) -> Message:
    """Showing an open transaction's agent that a call failed is what lets it commit without that call."""

    def read(f: Facts) -> tuple[Message, list[Op]]:
        return work(f), open_transactions.news_for(
            f, None if r.get("watching", bool) else r.message.get("agent"), only
        )

    shown, failed = await r.engine.read(r.transaction, read)
    if failed:
        await r.change(r.transaction, lambda f: open_transactions.excuse(f, failed))
    return shown


async def journal(r: Request) -> Message:
    def work(unit: Unit) -> Message:
        f = r.transaction(unit)
        rows = transactions.journal(unit, f.tx.id, r.get("after", int) or 0, JOURNAL_ROWS)
        events, room = [], limits.PAGE_BYTES
        for number, at, kind, op_id, text in rows:
            op = f.ops.get(op_id)
            event = Event(
                at=moment(at),
                kind=kind,
                text=text,
                operation_id=op_id,
                step=op.step if op else None,
                tool=op.name if op else None,
            )
            events.append(_plain(event))
            if (room := room - size(events[-1])) < 0 or len(events) == JOURNAL_ROWS:
                return {"events": events, "next": number}
        return {"events": events}

    return await r.engine.ledger.read(work)


async def undo_preview(r: Request) -> Message:
    return await r.engine.read(r.transaction, lambda f: _plain(receipts.undo_preview(f, r.text("step"))))


async def inbox(r: Request) -> Message:
    def work(unit: Unit) -> Message:
        page: Message = {"gates": [], "cases": []}
        room, last = limits.PAGE_BYTES, None
        rows = overview.awaited(unit, r.tenant, r.cursor((0.0, "")), r.page_size + 1)
        loaded: dict[str, Facts] = {}
        for count, (due, name, tx) in enumerate(rows):
            if count == r.page_size:
                return page | {"next": last}
            f = loaded[tx] = loaded.get(tx) or r.engine.by_id(tx)(unit)
            item = _plain(ticket(f, f.gates[name]) if name in f.gates else receipts.case(f, f.cases[name]))
            if (room := room - size(item)) < 0 and last:
                return page | {"next": last}
            page["gates" if name in f.gates else "cases"].append(item)
            last = cursor_of(due, name)
        return page

    return await r.engine.ledger.read(work)


async def awaited(r: Request) -> Message:
    """One gate or case, open or not, with its decision."""
    kind, name = "gate" if r.text("kind") == "gate" else "case", r.text("name") or ""

    def work(unit: Unit) -> Message:
        if (owner := transactions.owner(unit, kind, name, r.tenant)) is None:
            raise Refused("not_found", f"There is no {kind} {name!r} here.", "Take its id from the inbox.")
        f = r.engine.by_id(owner)(unit)
        item = ticket(f, f.gates[name]) if kind == "gate" else receipts.case(f, f.cases[name])
        decision = (f.gates[name] if kind == "gate" else f.cases[name]).decision
        shown = decision and decision.model_dump(include={"choice", "by", "note", "at"})
        return {"item": _plain(item), "decision": shown}

    return await r.engine.ledger.read(work)


async def listing(r: Request) -> Message:
    status = r.text("status")
    if status and (status := status.lower()) not in [*Status]:
        raise Refused(
            "invalid_args",
            f"There is no status {status!r}.",
            f"Use one of: {', '.join(Status)}.",
            field="status",
        )
    filters = {"status": status, "tenant": r.tenant, "agent": r.text("of_agent")}
    if under := r.text("under"):
        filters["under"] = workflow_id(r.tenant, under)
    found = await r.engine.ledger.read(
        lambda unit: overview.newest(unit, r.cursor((_NEVER, "")), r.page_size + 1, **filters)
    )
    page, room = [], limits.PAGE_BYTES
    for tx in found[: r.page_size]:
        page.append(_plain(receipts.summary(tx)))
        if (room := room - size(page[-1])) < 0:
            break
    last = found[len(page) - 1] if len(page) < len(found) else None
    return {"transactions": page, "next": last and cursor_of(last.created_at, last.id)}


async def unmatched(r: Request) -> Message:
    found = await r.engine.ledger.read(
        lambda unit: evidence.unmatched(unit, r.tenant, r.cursor((0.0, "")), r.page_size + 1)
    )
    last = found[r.page_size - 1] if len(found) > r.page_size else None
    return {
        "evidence": [_plain(filed(each)) for each in found[: r.page_size]],
        "next": last and cursor_of(last.received_at, last.id),
    }


async def tools(r: Request) -> Message:
    catalog, policy = r.engine.rules.catalog, r.engine.rules.policy
    paused = [*await r.engine.ledger.read(registry.paused)]
    return {
        "tools": [
            _plain(
                phrases.describe(
                    each, [catalog[key] for key in catalog if key.startswith(f"{each.key}.")], paused
                )
            )
            for each in catalog.tools
            if not each.options["retired"] and (r.get("every", bool) or policy._allows(r.agent, each.key))
        ]
    }


async def exposure(r: Request) -> Message:
    return _plain(await r.engine.ledger.read(lambda unit: postings.exposure(unit, r.tenant), slow=True))


async def stats(r: Request) -> Message:
    catalog = r.engine.rules.catalog
    lacking = {
        key.partition(".")[0] for key, each in catalog.items() if not phrases.is_complete(each.contract)
    }
    counts = await r.engine.ledger.read(lambda unit: overview.counts(unit, r.tenant), slow=True)
    return counts | {
        "tools": len(catalog.tools),
        "tools_with_full_contract": len(catalog.tools) - len(lacking),
    }


def _plain(model: Frozen) -> Message:
    return model.model_dump(mode="json")
