"""Requests from agents: a plan, and the steps of an open transaction."""

from functools import partial

from counterfoil.authoring.catalog import Handler
from counterfoil.authoring.drafts import Draft, draft
from counterfoil.authoring.sums import Who, under_rules
from counterfoil.authoring.terms import as_intended, citation, needs_hooks, provisional_terms
from counterfoil.core import scopes
from counterfoil.core.admission import plans
from counterfoil.core.facts import Facts
from counterfoil.core.lifecycle import open_transactions
from counterfoil.core.taking_back import take_back
from counterfoil.engine.engine import decide_fully
from counterfoil.engine.hooks import due_for_hooks, run_hooks, terms_of
from counterfoil.engine.requests.context import Context, handles
from counterfoil.engine.requests.previews import check
from counterfoil.ledger import registry, transactions
from counterfoil.ledger.unit import Unit
from counterfoil.model import limits
from counterfoil.model.errors import Refused
from counterfoil.model.identifiers import checked_name, superseded_workflow, workflow_id
from counterfoil.model.op_record import Op
from counterfoil.model.plan import Plan, parse
from counterfoil.model.protocol import verbs
from counterfoil.model.protocol.answers import Called, Named, Started
from counterfoil.model.records import Terms, Tx
from counterfoil.model.reports import Receipt
from counterfoil.model.values import Message, clean, digest, size
from counterfoil.views.receipts import receipt, to_hand_over

LONGEST_OPEN = 366 * 86400.0


@handles(verbs.Submit)
async def submit(c: Context, r: verbs.Submit) -> Started:
    engine, rules = c.engine, c.engine.rules
    plan = parse(r.plan, rules.policy.max_steps)
    who = Who(c.agent, c.tenant, checked_name("intent", r.intent or plan.intent))
    fresh = _new(c, who).but(goal=clean(plan.goal), plan_hash=plan_hash(plan))

    def joins(unit: Unit) -> bool:
        f = c.load(unit, who.intent)
        return f is not None and f.tx.plan_hash == fresh.plan_hash and not _runs_again(r, unit, f, fresh)

    # The very same plan needs no hooks, and gets its report even if its tools have changed since.
    drafts: list[Draft] | None
    try:
        drafts = draft(plan, rules.catalog, rules.policy, who)
    except Exception:
        if not await engine.ledger.read(joins):
            raise
        drafts = None
    if drafts and due_for_hooks(engine, drafts):
        drafts = None if await engine.ledger.read(joins) else await run_hooks(engine, drafts, who)

    def enter(f: Facts) -> Started:
        if not (f.stored_tx and f.tx.plan_hash == fresh.plan_hash):
            if drafts is None:
                raise Refused("busy", f"{who.intent!r} has just been run again.", "Ask again.")
            plans.check_same(f, drafts) if f.stored_tx else plans.admit(f, drafts, r.labels)
        return _started(f, fresh, next(iter(f.ops.values()), None) if r.single else None)

    asked_for = await _envelope(c, r.plan, who.intent) if r.envelope else {}
    return (await c.take_in(partial(_find_or_create, c, r, fresh), enter)).model_copy(update=asked_for)


@handles(verbs.CurrentIntent)
async def current_intent(c: Context, r: verbs.CurrentIntent) -> Named:
    """Which intent of a scope's series a request has now. A framework's call keeps the first it is given."""

    def pin(first: str) -> str:
        return f"call:{digest(c.tenant, first, r.call_id)}"

    def work(unit: Unit) -> Named:
        def exists(intent: str) -> bool:
            return transactions.exists(unit, workflow_id(c.tenant, intent), "workflow")

        for first in dict.fromkeys([r.intent, r.own or r.intent]) if r.call_id else ():
            if pinned := registry.setting(unit, pin(first)):
                return Named(intent=scopes.nth_intent(first, int(pinned)))
        first, number = scopes.current(r.intent, r.own, exists, partial(c.load, unit))
        if r.call_id:
            registry.set_setting(unit, pin(first), str(number))
        return Named(intent=scopes.nth_intent(first, number))

    return await (c.engine.ledger.write if r.call_id else c.engine.ledger.read)(work)


@handles(verbs.Begin)
async def begin(c: Context, r: verbs.Begin) -> Started:
    tools = None if r.tools is None else tuple(c.engine.rules.catalog.offered(name).key for name in r.tools)
    if type(r.expires) not in (int, float) or not 0 < r.expires <= LONGEST_OPEN:
        remedy = "Give seconds, up to a year."
        raise Refused("invalid_args", "'expires' is out of range.", remedy, field="expires")
    fresh = _new(c, Who(c.agent, c.tenant, r.intent)).but(goal=clean(r.goal or ""), sealed=False, tools=tools)

    def enter(f: Facts) -> Started:
        open_transactions.begin(f, c.agent, r.expires, tools)
        return _started(f, fresh, None)

    return await c.take_in(partial(_find_or_create, c, r, fresh), enter)


@handles(verbs.AddCall)
async def call(c: Context, r: verbs.AddCall) -> Called:
    request = digest(r.call_id, r.tool, r.args or {}) if r.call_id else c.id
    drafted: tuple[Handler, Terms, str | None] | Refused

    def was_taken(unit: Unit) -> bool:
        f = c.load(unit, r.intent)
        return f is not None and open_transactions.made_by(f, request) is not None

    try:
        drafted = await _draft_call(c, r)
    except Refused as refused:
        # It may have been taken before its worker died, or its tool changed. Then a refusal would be a lie.
        if not await c.engine.ledger.read(was_taken):
            raise
        drafted = refused

    def add(f: Facts) -> Called:
        c.met = c.met or f.tx.id
        open_transactions.require_same(f, c.met)
        op, repeated = open_transactions.made_by(f, request), False
        if op is None:
            if isinstance(drafted, Refused):
                raise drafted
            op, repeated = open_transactions.call(f, c.agent, *drafted, request, r.labels)
        shown, settled = receipt(f, f.ops[op.id]), not op.live
        if c.within and size(shown.result) > limits.HANDED_BYTES:
            shown, settled = shown.model_copy(update={"result": None}), False
        return Called(op=op.id, repeated=repeated, settled=settled, receipt=shown, request=c.id)

    alone = {"steps": [{"id": "call", "tool": r.tool, "args": r.args or {}}]}
    asked_for = await _envelope(c, alone, r.intent) if r.envelope else {}
    added = await c.take_in(c.transaction(r.intent), add)
    return added.model_copy(update=asked_for | {"version": c.version})


@handles(verbs.UndoCall)
async def undo_call(c: Context, r: verbs.UndoCall) -> Called:
    def undo(f: Facts) -> Called:
        op = take_back(f, c.agent, r.step)
        # With no result, since that may be too large for a history.
        shown = receipt(f, op).model_copy(update={"result": None})
        return Called(op=op.id, repeated=False, settled=False, receipt=shown, request=c.id)

    undone = await c.take_in(c.transaction(r.intent), undo)
    return undone.model_copy(update={"version": c.version})


@handles(verbs.HandOver)
async def hand_over(c: Context, r: verbs.HandOver) -> Receipt | None:
    def work(f: Facts) -> Receipt | None:
        return to_hand_over(f, f.ops[r.op], repeated=r.repeated) if r.op in f.ops else None

    return await c.engine.read(c.transaction(r.intent), work)


@handles(verbs.Commit)
async def commit(c: Context, r: verbs.Commit) -> None:
    await c.take_in(c.transaction(r.intent), lambda f: open_transactions.commit(f, c.agent, r.despite))


@handles(verbs.Abort)
async def abort(c: Context, r: verbs.Abort) -> None:
    await c.take_in(c.transaction(r.intent), lambda f: open_transactions.abort(f, c.agent))


@handles(verbs.Advance)
async def advance(c: Context, r: verbs.Advance) -> None:
    """Every reply to a transaction's workflow says what comes next, so there is nothing more to do."""


def plan_hash(plan: Plan) -> str:
    return digest([step._wording for step in plan.steps])


async def _envelope(c: Context, plan: Message, intent: str) -> Message:
    """The field for an answer, if it can be had. Only the request itself may be refused."""
    try:
        return {"envelope": (await check(c, verbs.Check(plan=plan, intent=intent))).envelopes[0]}
    except Refused:
        return {}


async def _draft_call(c: Context, r: verbs.AddCall) -> tuple[Handler, Terms, str | None]:
    rules, who = c.engine.rules, Who(c.agent, c.tenant, r.intent)
    handler = rules.catalog.offered(r.tool)
    rules.policy._require(who.agent, handler.key)
    args, another = citation(handler, r.args or {})
    args = as_intended(handler, args)
    if c.engine.serves(handler) or not needs_hooks(handler, rules.policy, who):
        return handler, await terms_of(c.engine, handler, handler.key, args, who), another
    return handler, under_rules(handler, provisional_terms(handler, args, None), rules.policy, who), another


def _new(c: Context, who: Who) -> Tx:
    workflow = workflow_id(who.tenant, who.intent)
    if c.within not in (None, workflow):
        message = f"The workflow's id must be {workflow!r}."
        raise Refused("invalid_plan", message, "Start it through the client.")
    # The same request, delivered again or after a reset, makes the same transaction.
    made = f"tx_{digest(c.engine.ledger.id, workflow, c.id, length=24)}"
    runs = (c.message["run"],) if c.within and c.message.get("run") else ()
    return Tx(id=made, workflow=workflow, created_at=0, runs=runs, **who._asdict())


def _runs_again(r: verbs.Submit | verbs.Begin, unit: Unit, f: Facts, fresh: Tx) -> bool:
    return bool(r.again) and plans.may_run_again(f) and not transactions.exists(unit, fresh.id)


def _find_or_create(c: Context, r: verbs.Submit | verbs.Begin, fresh: Tx, unit: Unit) -> Facts:
    if f := c.load(unit, fresh.intent):
        if not _runs_again(r, unit, f, fresh):
            return f
        f.update(workflow=superseded_workflow(f.tx.id))
        f.note("superseded", f"by {fresh.id}")
        c.engine.store(unit, f)
        fresh = fresh.but(denials=f.tx.denials)
    return transactions.create(c.engine.ledger, unit, c.engine.rules, fresh)


def _started(f: Facts, fresh: Tx, only: Op | None) -> Started:
    tx, ended = f.tx, f.tx.ended_at is not None
    one: Message = {}
    if only:
        if only.contract.gate:
            # So that the receipt names its gate, and a caller who stops there needs nothing more.
            decide_fully(f)
        one = {"op": only.id, "receipt": receipt(f, f.ops[only.id])}
    return Started(intent=tx.intent, transaction=tx.id, repeated=tx.id != fresh.id, ended=ended, **one)
