"""The requests of an audit. Those that call a provider come to a worker that holds its credentials."""

import asyncio
from collections.abc import Sequence
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from counterfoil.authoring.catalog import Handler
from counterfoil.core import audit
from counterfoil.core.audit import Discrepancy
from counterfoil.core.facts import Facts
from counterfoil.engine.invoking import MOST_FOUND, Ended, call_hook, call_of, findings_of, text_of, wait_for
from counterfoil.engine.probe import Call
from counterfoil.engine.requests.context import Request
from counterfoil.ledger import audit as queries
from counterfoil.ledger.unit import Row, Unit
from counterfoil.model import limits
from counterfoil.model.errors import Refused
from counterfoil.model.records import Finding
from counterfoil.model.states import AT_REST
from counterfoil.model.values import Message, clean, masked, moment

PAGE = 200
PAGE_SECONDS = 10.0
LOOKUPS_AT_ONCE = 8
LISTING_SECONDS = 120.0
MOST_LISTED = 100_000
MOST_REPORTED = 500


class Compared(NamedTuple):
    proved: bool = False
    discrepancy: Discrepancy | None = None
    problem: str | None = None


async def scope(r: Request) -> Message:
    """What there is to audit, and on which task queue."""
    catalog, wanted, period = r.engine.rules.catalog, r.get("tools", list), r.get("period", float) or 0.0
    for name in wanted or ():
        if name not in [each.key for each in catalog.tools]:
            remedy = f"Use one of: {', '.join(each.key for each in catalog.tools[:40])}."
            raise Refused("unknown_tool", f"There is no tool {clean(name, 100)!r}.", remedy, field="tools")
    since = max(await r.engine.ledger.read(Unit.now) - period, 0.0)
    counts = await r.engine.ledger.read(lambda unit: queries.sent_counts(unit, r.tenant, since), slow=True)
    found = []
    for key in dict.fromkeys([*catalog, *counts]):
        handler = catalog.get(key)
        hooks = handler.hooks if handler else {}
        # A provider's list has every tenant's effects in it.
        can = {"lookup": "lookup" in hooks, "listing": "listing" in hooks and r.tenant is None}
        chosen = not wanted or key.partition(".")[0] in wanted
        if (
            chosen
            and (key in counts or can["listing"])
            and not (handler and handler.contract.effect == "read_only")
        ):
            about = {"name": handler.contract.name if handler else key, "queue": handler and handler.queue}
            found.append({"key": key, "operations": counts.get(key, 0), **about, **can})
    return {"ledger": r.engine.ledger.id, "since": since, "tools": found}


async def lookups(r: Request) -> Message:
    """One page. It ends early if the provider is slow, and has no `next` if the provider is down."""
    handler, since, loop = _handler(r, "lookup"), r.get("since", float) or 0.0, asyncio.get_running_loop()
    page = partial(queries.sent, tenant=r.tenant, tool=handler.key, since=since, most=PAGE)
    rows = await r.engine.ledger.read(partial(page, after=r.text("after") or ""), slow=True)
    at_once, until = min(LOOKUPS_AT_ONCE, handler.options["concurrency"]), loop.time() + PAGE_SECONDS
    done: list[Compared] = []
    down = False
    while len(done) < len(rows) and loop.time() < until and not down:
        batch = rows[len(done) : len(done) + at_once]
        done += await asyncio.gather(*(_compare(r, handler, tx, op) for tx, op in batch))
        down = sum(bool(each.problem) for each in done[-LOOKUPS_AT_ONCE:]) == LOOKUPS_AT_ONCE
    more = not down and (len(done) < len(rows) or len(rows) == PAGE)
    return {
        "compared": sum(each.proved for each in done),
        "discrepancies": [each.discrepancy.model_dump() for each in done if each.discrepancy],
        "problem": next((each.problem for each in done if each.problem), None),
        "next": rows[len(done) - 1][1] if more else None,
    }


async def listing(r: Request) -> Message:
    handler, since = _handler(r, "listing"), moment(r.get("since", float) or 0.0)
    if r.tenant is not None:
        raise Refused("not_allowed", "A listing spans every tenant.", "Audit without a tenant.")
    hook = partial(handler.hooks["listing"], r.engine.deps, since)
    value, error = (await wait_for(r.engine, None, hook, LISTING_SECONDS)).ended
    try:
        effects = [] if error else await asyncio.to_thread(_effects, handler, value)
    except Exception as unfit:
        error = unfit
    if error:
        return {"discrepancies": [], "problem": f"Its listing failed: {clean(text_of(error), 300)}"}

    found: list[Discrepancy] = []
    owned: dict[Row, list[Finding]] = {}
    for (key, finding), owner in zip(effects, await _owners(r, handler, effects), strict=True):
        if owner is None:
            detail, reference = "The ledger has no operation for it.", finding.effect.reference
            about: Message = {"tool": handler.contract.name, "references": [reference] if reference else []}
            found.append(Discrepancy(kind="unadmitted", detail=detail, key=key, **about))
        elif key and owner[2] == handler.key:
            owned.setdefault(owner, []).append(finding)
    for (tx, op, _), findings in owned.items():
        if surplus := await _surplus(r, tx, op, findings[:MOST_FOUND]):
            found.append(surplus)
    cut = f"Its listing has {len(found):,} discrepancies, of which {MOST_REPORTED} are shown."
    return {
        "listed": len(effects),
        "discrepancies": [each.model_dump() for each in found[:MOST_REPORTED]],
        "problem": cut if len(found) > MOST_REPORTED else None,
    }


def _handler(r: Request, hook: str) -> Handler:
    handler = r.engine.rules.catalog.get(r.text("tool") or "")
    if r.text("of_ledger") != r.engine.ledger.id:
        message = f"The worker on {r.engine.queue!r} has another ledger."
        raise Refused("conflict", message, "Give every worker the same COUNTERFOIL_LEDGER.")
    if handler is None or hook not in handler.hooks or not r.engine.serves(handler):
        message = f"The worker on {r.engine.queue!r} doesn't run that tool's {hook}."
        raise Refused("unknown_tool", message, "Deploy the same tools to every worker.", field="tool")
    return handler


async def _compare(r: Request, handler: Handler, tx: str, op_id: str) -> Compared:
    engine = r.engine

    def before(f: Facts) -> tuple[Call, float, str] | Compared:
        op = f.ops[op_id]
        # One that is under way has its workflow looking after it.
        if op.state not in AT_REST:
            return Compared(bool(op.outcome.surplus_effects), audit.surplus_of(f, op))
        return call_of(engine, f, op, "lookup"), f.now, op.state

    if isinstance(due := await engine.read(engine.by_id(tx), before), Compared):
        return due
    call, began, state = due
    found = findings_of(handler, await call_hook(engine, call))

    def after(f: Facts) -> Compared | None:
        op = f.ops[op_id]
        if found and found[0].outcome == "unknown":
            return Compared(
                problem=f"A lookup failed: {clean(masked(found[0].reason, op.terms.secrets), 300)}"
            )
        if audit.is_surplus(op, found):
            return None
        if op.state != state or not audit.proves(f, op, began, found):
            return Compared()
        return Compared(True, audit.shortfall_of(f, op, found))

    return await engine.read(engine.by_id(tx), after) or Compared(True, await _surplus(r, tx, op_id, found))


async def _surplus(r: Request, tx: str, op_id: str, found: Sequence[Finding]) -> Discrepancy | None:
    def look(f: Facts) -> tuple[bool, Discrepancy | None]:
        op = f.ops[op_id]
        return op.state in AT_REST and audit.is_surplus(op, found), audit.surplus_of(f, op)

    find = r.engine.by_id(tx)
    is_news, known = await r.engine.read(find, look)
    if not is_news:
        return known
    await r.change(find, lambda f: audit.record_surplus(f, f.ops[op_id], found))
    return (await r.engine.read(find, look))[1]


def _effects(handler: Handler, value: Any) -> list[tuple[str | None, Finding]]:
    pairs = [*islice(value, MOST_LISTED + 1)] if hasattr(value, "__iter__") else [value]
    if len(pairs) > MOST_LISTED:
        raise ValueError(f"it gave over {MOST_LISTED:,} effects. Audit a shorter period.")
    if not all(isinstance(each, tuple | list) and len(each) == 2 for each in pairs):
        raise TypeError("it must return a list of (key, result) pairs.")
    return [
        (clean(key, limits.REFERENCE_CHARS) if key else None, findings_of(handler, Ended([result]))[0])
        for key, result in pairs
    ]


async def _owners(
    r: Request, handler: Handler, effects: list[tuple[str | None, Finding]]
) -> list[Row | None]:
    def work(unit: Unit) -> list[Row | None]:
        return [queries.owner(unit, handler.key, key, each.effect.reference) for key, each in effects]

    return await r.engine.ledger.read(work, slow=True)
