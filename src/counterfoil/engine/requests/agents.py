"""Requests from agents: a plan, and the steps of an open transaction."""

from collections.abc import Callable
from functools import partial
from typing import Any

from counterfoil.authoring.catalog import Handler
from counterfoil.authoring.terms import Who, meant, needs_hooks, sketch
from counterfoil.core import scopes
from counterfoil.core.admission import plans
from counterfoil.core.admission.plans import Draft
from counterfoil.core.facts import Facts
from counterfoil.core.lifecycle import open_transactions
from counterfoil.core.lifecycle.direction import turn_back
from counterfoil.engine.hooks import due_for_hooks, run_hooks, terms_of
from counterfoil.engine.requests.context import Request
from counterfoil.ledger import registry, transactions
from counterfoil.ledger.unit import Unit
from counterfoil.model import limits
from counterfoil.model.errors import Refused
from counterfoil.model.plan import Plan, checked_name, parse, workflow_id
from counterfoil.model.records import Terms, Tx
from counterfoil.model.values import Message, clean, digest, seconds
from counterfoil.views import receipts

LONGEST_OPEN = 366 * 86400.0


async def submit(r: Request) -> Message:
    plan = parse(r.message.get("plan"), r.engine.rules.policy.max_steps)
    who = Who(r.agent, r.tenant, checked_name("intent", r.message.get("intent") or plan.intent))
    fresh = _new(r, who, goal=clean(plan.goal), plan_hash=plan_hash(plan))

    def joins(unit: Unit) -> bool:
        f = r.engine.load(unit, "workflow", fresh.workflow)
        return f is not None and f.tx.plan_hash == fresh.plan_hash and not _runs_again(r, unit, f, fresh)

    # The very same plan needs no hooks, and gets its report even if its tools have changed since.
    drafts: list[Draft] | None
    try:
        drafts = plans.draft(plan, r.engine.rules, who)
    except Exception:
        if not await r.engine.ledger.read(joins):
            raise
        drafts = None
    if drafts and due_for_hooks(r.engine, drafts):
        drafts = None if await r.engine.ledger.read(joins) else await run_hooks(r.engine, drafts, who)

    def enter(f: Facts) -> None:
        if f.stored_tx and f.tx.plan_hash == fresh.plan_hash:
            return
        if drafts is None:
            raise Refused("busy", f"{who.intent!r} has just been run again.", "Ask again.")
        plans.check_same(f, drafts) if f.stored_tx else plans.admit(f, drafts)

    return await _start(r, fresh, enter)


async def current_intent(r: Request) -> Message:
    """Which intent of a scope's series a request has now. A framework's call keeps the first it is given."""
    call_id, own = r.text("call_id"), r.text("own")

    def work(unit: Unit) -> Message:
        def is_taken(first: str, number: int) -> bool:
            return transactions.exists(
                unit, workflow_id(r.tenant, scopes.nth_intent(first, number)), "workflow"
            )

        def pin(first: str) -> str:
            return f"call:{digest(r.tenant, first, call_id)}"

        for first in dict.fromkeys([r.intent, own or r.intent]) if call_id else ():
            if pinned := registry.setting(unit, pin(first)):
                return {"intent": scopes.nth_intent(first, int(pinned))}
        # A request that has once had to give way to another stays with the series that it was given then.
        first = own if own and is_taken(own, 0) else r.intent
        number = scopes.newest(partial(is_taken, first))
        f = r.engine.load(unit, "workflow", workflow_id(r.tenant, scopes.nth_intent(first, number)))
        number += f is not None and scopes.is_spent(f)
        if call_id:
            registry.set_setting(unit, pin(first), str(number))
        return {"intent": scopes.nth_intent(first, number)}

    return await (r.engine.ledger.write if call_id else r.engine.ledger.read)(work)


async def begin(r: Request) -> Message:
    tools = r.get("tools", list)
    for name in tools or ():
        r.engine.rules.catalog.offered(str(name))
    try:
        expires = seconds(r.message.get("expires"))
    except ValueError:
        expires = 0
    if not 0 < expires <= LONGEST_OPEN:
        raise Refused(
            "invalid_args", "'expires' is out of range.", "Give seconds, up to a year.", field="expires"
        )
    goal = clean(r.get("goal", str) or "", limits.NOTE_CHARS)
    fresh = _new(r, r.who, goal=goal, sealed=False, tools=None if tools is None else tuple(tools))

    def enter(f: Facts) -> None:
        if f.stored_tx is None:
            f.update(expires_at=f.now + expires)
            f.note("begun", f"by {r.agent}")
        elif f.tx.plan_hash is not None:
            message = f"The intent {f.tx.intent!r} is taken by a plan. It is {f.tx.status}."
            raise Refused(
                "conflict", message, "Get that transaction's report, or use a new intent.", field="intent"
            )
        elif fresh.tools is not None and f.tx.forward:
            # Joining can narrow its tools, and never widen them.
            narrower = tuple(name for name in fresh.tools if f.tx.tools is None or name in f.tx.tools)
            if narrower != f.tx.tools:
                f.update(tools=narrower)

    return await _start(r, fresh, enter)


async def call(r: Request) -> Message:
    tool, args = r.get("tool", str) or "", r.get("args", dict) or {}
    request = digest(call_id, tool, args) if (call_id := r.get("call_id", str)) else r.id
    drafted: tuple[Handler, Terms] | Refused
    try:
        drafted = await _draft_call(r, tool, args)
    except Refused as refused:
        # It may have been taken before its worker died, or its tool changed. Then a refusal would be a lie.
        if not await r.engine.ledger.read(lambda unit: _has_taken(r, unit, request)):
            raise
        drafted = refused

    def add(f: Facts) -> Message:
        op, repeated = open_transactions.made_by(f, request), False
        if op is None:
            if isinstance(drafted, Refused):
                raise drafted
            op, repeated = open_transactions.call(f, r.agent, *drafted, request)
        return {"op": op.id, "repeated": repeated, "settled": not op.live, "receipt": _receipt(f, op.id)}

    added = await r.change(r.transaction, add)
    return added | {"version": r.changes[workflow_id(r.tenant, r.intent)].next["version"]}


async def _draft_call(r: Request, tool: str, args: Message) -> tuple[Handler, Terms]:
    rules, who = r.engine.rules, r.who
    handler = rules.catalog.offered(tool)
    rules.policy._require(who.agent, handler.key)
    args = meant(handler, args)
    if r.engine.serves(handler) or not needs_hooks(handler, rules.policy, who):
        return handler, await terms_of(r.engine, handler, handler.key, args, who)
    return handler, sketch(handler, args, None)


def _has_taken(r: Request, unit: Unit, request: str) -> bool:
    f = r.engine.load(unit, "workflow", workflow_id(r.tenant, r.intent))
    return f is not None and open_transactions.made_by(f, request) is not None


async def commit(r: Request) -> None:
    named = r.get("despite", list)
    despite = None if named is None else [*map(str, named)]
    await r.change(r.transaction, lambda f: open_transactions.commit(f, r.agent, despite))


async def abort(r: Request) -> None:
    await r.change(r.transaction, lambda f: open_transactions.abort(f, r.agent))


async def cancel(r: Request) -> Message:
    def work(f: Facts) -> None:
        if not f.tx.forward and f.tx.turn is None:
            message = f"{f.tx.intent!r} is {f.tx.status} already."
            raise Refused("prohibited", message, "To reverse a finished transaction, undo it.")
        turn_back(f, "Cancelled." if r.is_signal else f"Cancelled by {r.agent}.")

    await r.change(r.transaction, work)
    return await r.engine.read(r.transaction, lambda f: receipts.summary(f.tx).model_dump(mode="json"))


def plan_hash(plan: Plan) -> str:
    return digest([step.model_dump() for step in plan.steps])


def _new(r: Request, who: Who, **fields: Any) -> Tx:
    workflow = workflow_id(who.tenant, who.intent)
    if r.within not in (None, workflow):
        raise Refused(
            "invalid_plan", f"The workflow's id must be {workflow!r}.", "Start it through the client."
        )
    # The same request, delivered again or after a reset, makes the same transaction.
    made = f"tx_{digest(r.engine.ledger.id, workflow, r.id, length=24)}"
    return Tx(id=made, workflow=workflow, created_at=0, **who._asdict(), **fields)


def _runs_again(r: Request, unit: Unit, f: Facts, fresh: Tx) -> bool:
    wanted = bool(r.get("again", bool)) and plans.may_run_again(f)
    return wanted and not transactions.exists(unit, fresh.id)


async def _start(r: Request, fresh: Tx, enter: Callable[[Facts], None]) -> Message:
    engine = r.engine

    def find(unit: Unit) -> Facts:
        f = engine.load(unit, "workflow", fresh.workflow)
        if f and not _runs_again(r, unit, f, fresh):
            return f
        if f:
            f.update(workflow=f"counterfoil::superseded::{f.tx.id}")
            f.note("superseded", f"by {fresh.id}")
            engine.store(unit, f)
        return transactions.create(
            engine.ledger, unit, engine.rules, fresh.but(denials=f.tx.denials) if f else fresh
        )

    def work(f: Facts) -> Message:
        enter(f)
        answer = {
            "intent": f.tx.intent,
            "transaction": f.tx.id,
            "repeated": f.tx.id != fresh.id,
            "ended": f.tx.ended_at is not None,
        }
        first = next(iter(f.ops), None) if r.message.get("single") else None
        return answer | ({"op": first, "receipt": _receipt(f, first)} if first else {})

    return await r.change(find, work)


def _receipt(f: Facts, op: str) -> Message:
    return receipts.receipt(f, f.ops[op]).model_dump(mode="json")
