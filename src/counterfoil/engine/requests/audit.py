"""The requests of an audit. Those that call a provider come to a worker that holds its credentials."""

import asyncio
from collections.abc import Sequence
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from counterfoil.authoring.catalog import Handler
from counterfoil.core import audit
from counterfoil.core.facts import Facts
from counterfoil.core.lifecycle.reconcile import may_look_again
from counterfoil.engine import readings
from counterfoil.engine.invoking import MOST_FOUND, Ended, call_hook, call_of, findings_of, text_of, wait_for
from counterfoil.engine.probe import Call
from counterfoil.engine.requests.context import Context, handles
from counterfoil.ledger import audit as queries
from counterfoil.ledger.unit import Row, Unit
from counterfoil.model import limits
from counterfoil.model.contract import keys_within
from counterfoil.model.errors import Refused
from counterfoil.model.plan import unknown_tool
from counterfoil.model.protocol import verbs
from counterfoil.model.protocol.answers import AuditedHandler, AuditPage, AuditScope
from counterfoil.model.records import Finding
from counterfoil.model.reports import Discrepancy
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


@handles(verbs.ScopeAudit)
async def scope(c: Context, r: verbs.ScopeAudit) -> AuditScope:
    """What there is to audit, and on which task queue."""
    catalog, ledger = c.engine.rules.catalog, c.engine.ledger
    tools = [each.key for each in catalog.tools]
    if (name := next((each for each in r.tools or () if each not in tools), None)) is not None:
        raise unknown_tool(name, tools, "tools")
    wanted = {key for tool in r.tools or () for key in keys_within(tool)}
    since = max(await ledger.read(Unit.now) - r.period, 0.0)
    counts = await ledger.read(lambda unit: queries.sent_counts(unit, c.tenant, since), slow=True)
    found = []
    for key in dict.fromkeys([*catalog, *counts]):
        handler = catalog.get(key)
        name, queue = (handler.contract.name, handler.queue) if handler else (key, None)
        hooks, sent = handler.hooks if handler else {}, counts.get(key, 0)
        # A provider's list has every tenant's effects in it.
        can = {
            "lookup": bool(handler and handler.hook_for("lookup") in hooks),
            "listing": "listing" in hooks and c.tenant is None,
        }
        reads = handler and handler.contract.effect == "read_only"
        if (key in wanted or not wanted) and (key in counts or can["listing"]) and not reads:
            found.append(AuditedHandler(key=key, name=name, queue=queue, operations=sent, **can))
    return AuditScope(ledger=ledger.id, since=since, tools=found)


@handles(verbs.AuditLookups)
async def lookups(c: Context, r: verbs.AuditLookups) -> AuditPage:
    """One page. It ends early if the provider is slow, and has no `next` if the provider is down."""
    handler, since, loop = _handler(c, r, "lookup"), r.since, asyncio.get_running_loop()
    page = partial(queries.sent, tenant=c.tenant, tool=handler.key, since=since, most=PAGE)
    rows = await c.engine.ledger.read(partial(page, after=r.after), slow=True)
    at_once, until = min(LOOKUPS_AT_ONCE, handler.options["concurrency"]), loop.time() + PAGE_SECONDS
    done: list[Compared] = []
    down = False
    while len(done) < len(rows) and loop.time() < until and not down:
        batch = rows[len(done) : len(done) + at_once]
        done += await asyncio.gather(*(_compare(c, handler, tx, op) for tx, op in batch))
        down = sum(bool(each.problem) for each in done[-LOOKUPS_AT_ONCE:]) == LOOKUPS_AT_ONCE
    more = not down and (len(done) < len(rows) or len(rows) == PAGE)
    return AuditPage(
        compared=sum(each.proved for each in done),
        discrepancies=[each.discrepancy for each in done if each.discrepancy],
        problem=next((each.problem for each in done if each.problem), None),
        next=rows[len(done) - 1][1] if more else None,
    )


@handles(verbs.AuditListing)
async def listing(c: Context, r: verbs.AuditListing) -> AuditPage:
    handler, since = _handler(c, r, "listing"), moment(r.since)
    if c.tenant is not None:
        raise Refused("not_allowed", "A listing spans every tenant.", "Audit without a tenant.")
    hook = partial(handler.hooks["listing"], c.engine.deps, since)
    value, error = (await wait_for(c.engine, None, hook, LISTING_SECONDS)).ended
    try:
        effects = [] if error else await asyncio.to_thread(_effects, handler, value)
    except Exception as unfit:
        error = unfit
    if error:
        return AuditPage(discrepancies=[], problem=f"Its listing failed: {clean(text_of(error), 300)}")

    found: list[Discrepancy] = []
    owned: dict[Row, list[Finding]] = {}
    for (key, finding), owner in zip(effects, await _owners(c, handler, effects), strict=True):
        if owner is None:
            detail, reference = "The ledger has no operation for it.", finding.effect.reference
            about: Message = {"tool": handler.contract.name, "references": [reference] if reference else []}
            found.append(Discrepancy(kind="unadmitted", detail=detail, key=key, **about))
        elif key and owner[2] == handler.key:
            owned.setdefault(owner, []).append(finding)
    for (tx, op, _), findings in owned.items():
        if surplus := await _surplus(c, tx, op, findings[:MOST_FOUND]):
            found.append(surplus)
    cut = f"Its listing has {len(found):,} discrepancies, of which {MOST_REPORTED} are shown."
    problem = cut if len(found) > MOST_REPORTED else None
    return AuditPage(listed=len(effects), discrepancies=found[:MOST_REPORTED], problem=problem)


def _handler(c: Context, r: verbs.AuditListing, hook: str) -> Handler:
    handler = c.engine.rules.catalog.get(r.tool)
    if r.of_ledger != c.engine.ledger.id:
        message = f"The worker on {c.engine.queue!r} has another ledger."
        raise Refused("conflict", message, "Give every worker the same COUNTERFOIL_LEDGER.")
    if handler is None or handler.hook_for(hook) not in handler.hooks or not c.engine.serves(handler):
        message = f"The worker on {c.engine.queue!r} doesn't run that tool's {hook}."
        raise Refused("unknown_tool", message, "Deploy the same tools to every worker.", field="tool")
    return handler


async def _compare(c: Context, handler: Handler, tx: str, op_id: str) -> Compared:
    engine = c.engine
    if not handler.contract.can_look_again:
        return await _compare_value(c, handler, tx, op_id)

    def before(f: Facts) -> tuple[Call, float, str] | Compared:
        op = f.ops[op_id]
        # One that is under way has its workflow looking after it.
        if op.state not in AT_REST or not may_look_again(f, op):
            return Compared(bool(op.outcome.surplus_effects), audit.surplus_of(f, op))
        return call_of(engine, f, op, "lookup"), f.now, op.state

    if isinstance(due := await engine.read(engine.by_id(tx), before), Compared):
        return due
    call, began, state = due
    found = findings_of(handler, await call_hook(engine, call))

    def after(f: Facts) -> Compared | None:
        op = f.ops[op_id]
        if found and found[0].outcome == "unknown":
            why = clean(masked(found[0].reason, op.terms.secrets), 300)
            return Compared(problem=f"A lookup failed: {why}")
        if not may_look_again(f, op):
            return Compared()
        if audit.is_surplus(op, found):
            return None
        if op.state != state or not audit.proves(f, op, began, found):
            return Compared()
        return Compared(True, audit.shortfall_of(f, op, found))

    return await engine.read(engine.by_id(tx), after) or Compared(True, await _surplus(c, tx, op_id, found))


async def _compare_value(c: Context, handler: Handler, tx: str, op_id: str) -> Compared:
    """Without a key, only a setter's newest write can be compared: any later one hides the others."""
    find, is_setter = c.engine.by_id(tx), handler.contract.shape == "setter"

    def is_newest(f: Facts) -> bool:
        return is_setter and audit.is_newest_write(f, f.ops[op_id])

    due = await c.engine.read(find, is_newest)
    found = await readings.of_operation(c.engine, find, op_id, lambda op: True) if due else None

    def after(f: Facts) -> Compared:
        op = f.ops[op_id]
        if surplus := audit.surplus_of(f, op):
            return Compared(True, surplus)
        if found is None or not is_newest(f):
            return Compared()
        if failure := found[1].failure:
            return Compared(problem=f"A current hook failed: {clean(masked(failure, op.terms.secrets), 300)}")
        return Compared(*audit.compare_value(f, op, found[1]))

    return await c.engine.read(find, after)


async def _surplus(c: Context, tx: str, op_id: str, found: Sequence[Finding]) -> Discrepancy | None:
    def look(f: Facts) -> tuple[bool, Discrepancy | None]:
        op = f.ops[op_id]
        return op.state in AT_REST and audit.is_surplus(op, found), audit.surplus_of(f, op)

    find = c.engine.by_id(tx)
    is_news, known = await c.engine.read(find, look)
    if not is_news:
        return known
    await c.change(find, lambda f: audit.record_surplus(f, f.ops[op_id], found))
    return (await c.engine.read(find, look))[1]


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
    c: Context, handler: Handler, effects: list[tuple[str | None, Finding]]
) -> list[Row | None]:
    def work(unit: Unit) -> list[Row | None]:
        return [queries.owner(unit, handler.key, key, each.effect.reference) for key, each in effects]

    return await c.engine.ledger.read(work, slow=True)
