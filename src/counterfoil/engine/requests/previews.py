"""`check` and dry runs. Only hooks and ungated read-only tools are called, and nothing is stored."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from counterfoil.authoring.drafts import Draft, draft
from counterfoil.authoring.sums import Who
from counterfoil.core.admission import identity, plans
from counterfoil.core.admission.halts import require_free
from counterfoil.core.facts import Facts
from counterfoil.core.lifecycle.current import shows_asked
from counterfoil.engine import readings
from counterfoil.engine.engine import Engine
from counterfoil.engine.hooks import run_hooks, terms_of, unbound_operation
from counterfoil.engine.invoking import answer_of, before_of, call_hook, call_tool, verdict_of
from counterfoil.engine.probe import Call
from counterfoil.engine.requests.context import Context, handles
from counterfoil.ledger import transactions
from counterfoil.ledger.unit import Unit
from counterfoil.model.errors import Refused
from counterfoil.model.identifiers import checked_name, workflow_id
from counterfoil.model.op_record import Op, Place
from counterfoil.model.plan import parse, sources, with_results
from counterfoil.model.protocol import verbs
from counterfoil.model.records import Terms, Tx
from counterfoil.model.reports import Preview
from counterfoil.model.values import clean
from counterfoil.views.envelopes import Trial, preview


@handles(verbs.Check, verbs.DryRun)
async def check(c: Context, r: verbs.Check) -> Preview:
    engine, rules = c.engine, c.engine.rules
    plan = parse(r.plan, rules.policy.max_steps)
    named = r.intent or plan.intent
    who = Who(c.agent, c.tenant, checked_name("intent", named) if named else "")
    if isinstance(r, verbs.DryRun):
        # It calls providers.
        await engine.ledger.read(lambda unit: require_free(_unstored(engine, unit, who), who.agent))
    drafts = await run_hooks(engine, draft(plan, rules.catalog, rules.policy, who), who)
    trials = await _try_all(engine, drafts, who) if isinstance(r, verbs.DryRun) else {}

    def work(unit: Unit) -> Preview:
        existing = c.load(unit, who.intent)
        found = preview(unstored := _unstored(engine, unit, who, clean(plan.goal)), drafts, trials)
        if existing is None or (r.again and plans.may_run_again(existing)):
            try:
                require_free(unstored, who.agent)
            except Refused as refused:
                return found.model_copy(update={"refusal": refused.refusal})
            return found
        try:
            plans.check_same(existing, drafts)
        except Refused as refused:
            return found.model_copy(update={"refusal": refused.refusal})
        reason = "its transaction exists already; nothing more would be sent"
        replays = [one.model_copy(update={"forecast": "replay", "reason": reason}) for one in found.envelopes]
        return found.model_copy(update={"joins": existing.tx.status, "refusal": None, "envelopes": replays})

    return await engine.ledger.write(work)


async def _try_all(engine: Engine, drafts: list[Draft], who: Who) -> dict[tuple[str, int], Trial]:
    trials: dict[tuple[str, int], Trial] = {}
    results: dict[str, Trial] = {}
    passed: set[str] = set()
    spent: Counter[str] = Counter()
    written: set[str | None] = set()
    excused: set[str] = set()
    for each in drafts:
        if each.step in passed:
            continue
        has_turn = all(name in passed or name in excused for name in each.after)
        can_run = has_turn and passed.issuperset(each.needs)
        if has_turn and (each.optional or not can_run):
            excused.add(each.step)
        if not can_run:
            trials[each.step, each.alternate] = Trial(forecast="skip", reason="a step before it would fail")
            continue
        trial = trials[each.step, each.alternate] = await _try(engine, each, who, results, spent, written)
        if trial.terms and trial.forecast == "send" and each.handler.contract.shape != "once":
            written.add(trial.terms.identity)
        if trial.forecast != "rejected":
            passed.add(each.step)
        if trial.result is not None:
            results[each.step] = trial
    return trials


async def _try(
    engine: Engine,
    each: Draft,
    who: Who,
    results: dict[str, Trial],
    spent: Counter[str],
    written: set[str | None],
) -> Trial:
    """`written` has the series that earlier steps would add to, of which the ledger's newest says nothing."""
    handler, terms = each.handler, each.terms
    if not engine.serves(handler):
        return Trial(forecast="unknown", reason=f"its hooks run only on the queue {handler.queue}")
    if not terms.final:
        if missing := sorted({*sources(terms.args)} - results.keys()):
            why = f"it needs the result of {missing[0]}, which isn't simulated"
            return Trial(forecast="unknown", reason=why)
        secrets = [secret for step in sources(terms.args) for secret in results[step].secrets]
        try:
            args = with_results(terms.args, lambda step: results[step].result)
            terms = (await terms_of(engine, handler, each.step, args, who, secrets)).hiding(secrets)
        except Refused as refused:
            return Trial(forecast="unknown" if refused.code == "busy" else "rejected", reason=refused.message)
    op = replace(unbound_operation(engine, handler, terms.args, who), id="op_dry_run", key="cf_dry_run")

    def call(hook: str) -> Call:
        return Call(hook, handler, each.step, op, terms.secrets)

    first = await engine.ledger.read(lambda unit: _replayed(_unstored(engine, unit, who), each, terms))
    first = None if terms.identity in written else first
    is_read = handler.current and (first is None or handler.contract.shape == "setter")
    reading = await readings.read(engine, call("current"), 0.0) if is_read else None
    if reading and reading.failure:
        why = f"its current value can't be read: {reading.failure}"
        return Trial(terms, "rejected" if reading.refusal else "unknown", why)
    if first and (reading is None or shows_asked(reading, first)):
        return Trial(terms, result=first.outcome.result, secrets=first.terms.secrets)
    op = replace(op, before=before_of(handler, reading))
    trial = await _try_send(engine, each._replace(terms=terms), who, spent, call)
    return trial._replace(
        before=None if terms.identity in written else reading, outdated=first.id if first else None
    )


async def _try_send(
    engine: Engine, each: Draft, who: Who, spent: Counter[str], call: Callable[[str], Call]
) -> Trial:
    handler, terms = each.handler, each.terms
    reads = handler.contract.effect == "read_only"
    if reads and (stopped := await engine.ledger.write(partial(_held_back, engine, who, each, terms, spent))):
        return stopped
    spent.update({charge.bucket: charge.units for charge in terms.charges})

    if "precondition" in handler.hooks:
        verdict = verdict_of("precondition", await call_hook(engine, call("precondition")))
        if verdict.outcome != "executed":
            return Trial(terms, verdict.outcome, f"its precondition: {verdict.reason}")
    forecast = "read" if reads else "send"
    if reads and handler.contract.gate is None:
        ended = (await call_tool(engine, call("send"), handler.contract.timeout)).ended
    elif "simulate" in handler.hooks:
        ended = await call_hook(engine, call("simulate"))
    else:
        return Trial(terms, forecast)
    answer = answer_of(handler, ended)
    if answer.outcome == "executed":
        return Trial(terms, forecast, result=answer.effect.result, secrets=answer.effect.secrets)
    return Trial(terms, "rejected" if answer.outcome in ("rejected", "partial") else "unknown", answer.reason)


def _held_back(
    engine: Engine, who: Who, each: Draft, terms: Terms, spent: Counter[str], unit: Unit
) -> Trial | None:
    """A dry run really sends a read, so what would stop it in a real run stops it here."""
    f = _unstored(engine, unit, who)
    if by := f.shared.paused.get(name := each.handler.contract.name):
        return Trial(terms, "unknown", f"{name} is paused by {by}")
    charges = tuple(charge.but(units=charge.units + spent[charge.bucket]) for charge in terms.charges)
    try:
        identity.bind(f, f.add(each.handler.key, terms.but(charges=charges), each.step))
    except Refused as refused:
        return Trial(terms, refused.code, refused.message)
    return None


def _unstored(engine: Engine, unit: Unit, who: Who, goal: str = "") -> Facts:
    unit.keep = False
    workflow = workflow_id(who.tenant, who.intent)
    tx = Tx(id="tx_preview", workflow=workflow, created_at=0, goal=goal, plan_hash="", **who._asdict())
    return transactions.create(engine.ledger, unit, engine.rules, tx)


def _replayed(f: Facts, each: Draft, terms: Terms) -> Op | None:
    """The operation whose result a replay would give to later steps. A refusal is the preview's to show."""
    try:
        return identity.first_receipt(
            f, f.add(each.handler.key, terms, each.step, Place(another=each.another))
        )
    except Refused:
        return None
