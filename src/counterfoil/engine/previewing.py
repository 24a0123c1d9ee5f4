"""`check` and dry runs. Only hooks and ungated read-only tools are called, and nothing is stored."""

import math
from dataclasses import replace
from typing import Any

from counterfoil.core import admission
from counterfoil.core.admission import Draft
from counterfoil.core.envelopes import Trial, preview
from counterfoil.core.errors import Refused
from counterfoil.core.plan import checked_name, parse, pick, references, substitute, workflow_id
from counterfoil.core.records import Op, Terms, Tx
from counterfoil.core.reports import Preview
from counterfoil.core.terms import Who, differences
from counterfoil.core.values import Message, clean
from counterfoil.engine.calling import answer_of, call_hook, call_tool, verdict_of
from counterfoil.engine.drafting import run_hooks, terms_of, unbound_operation
from counterfoil.engine.engine import Engine
from counterfoil.engine.probe import Call
from counterfoil.engine.request import Request
from counterfoil.ledger import transactions
from counterfoil.ledger.shared import Shared
from counterfoil.ledger.unit import Unit


async def check(r: Request) -> Message:
    engine = r.engine
    plan = parse(r.message.get("plan"), engine.rules.policy.max_steps)
    named = r.message.get("intent") or plan.intent
    who = Who(r.agent, r.tenant, checked_name("intent", named) if named else "")
    drafts = await run_hooks(engine, admission.draft(plan, engine.rules, who), who)
    trials = await _try_all(engine, drafts, who) if r.message["verb"] == "dry_run" else {}

    def work(unit: Unit) -> Preview:
        unit.keep = False
        workflow = workflow_id(who.tenant, who.intent)
        existing = engine.load(unit, "workflow", workflow)
        tx = Tx(
            id="tx_preview",
            workflow=workflow,
            created_at=0,
            goal=clean(plan.goal),
            plan_hash="",
            **who._asdict(),
        )
        found = preview(transactions.create(engine.ledger, unit, engine.rules, tx), drafts, trials)
        if existing is None or (r.get("again", bool) and admission.may_run_again(existing)):
            return found
        try:
            admission.check_same(existing, drafts)
        except Refused as refused:
            return found.but(refusal=refused.refusal)
        joined = {
            "forecast": "replay",
            "reason": "its transaction exists already; nothing more would be sent",
        }
        return found.but(
            joins=existing.tx.status, refusal=None, envelopes=[each.but(**joined) for each in found.envelopes]
        )

    return (await engine.ledger.write(work)).model_dump(mode="json")


async def _try_all(engine: Engine, drafts: list[Draft], who: Who) -> dict[tuple[str, int], Trial]:
    trials: dict[tuple[str, int], Trial] = {}
    results: dict[str, Any] = {}
    passed: set[str] = set()
    for each in drafts:
        if each.step in passed:
            continue
        if not passed.issuperset(each.after):
            trials[each.step, each.way] = Trial(forecast="skip", reason="a step before it would fail")
            continue
        trial = trials[each.step, each.way] = await _try(engine, each, who, results)
        if trial.forecast != "rejected":
            passed.add(each.step)
        if trial.result is not None:
            results[each.step] = trial.result
    return trials


async def _try(engine: Engine, each: Draft, who: Who, results: dict[str, Any]) -> Trial:
    handler, terms = each.handler, each.terms
    if not engine.serves(handler):
        return Trial(forecast="unknown", reason=f"its hooks run only on the queue {handler.queue}")
    if not terms.final:
        sources = {reference["$from"].partition(".")[0] for reference in references([*terms.args.values()])}
        if missing := sorted(sources - results.keys()):
            return Trial(
                forecast="unknown", reason=f"it needs the result of {missing[0]}, which isn't simulated"
            )
        try:
            args = {
                name: substitute(value, lambda source: pick(results[source.partition(".")[0]], source))
                for name, value in terms.args.items()
            }
            terms = await terms_of(engine, handler, each.step, args, who)
        except Refused as refused:
            return Trial(forecast="unknown" if refused.code == "busy" else "rejected", reason=refused.message)
    if first := await engine.ledger.read(lambda unit: _replayed(engine, unit, terms)):
        return Trial(terms, result=first.result, secrets=first.terms.secrets)

    op = replace(unbound_operation(engine, handler, terms.args, who), id="op_dry_run", key="cf_dry_run")
    if "precondition" in handler.hooks:
        verdict = verdict_of(
            "precondition", await call_hook(engine, Call("precondition", handler, each.step, op))
        )
        if verdict.outcome != "executed":
            return Trial(terms, verdict.outcome, f"its precondition: {verdict.reason}")
    reads = handler.contract.effect == "read_only"
    if reads and handler.contract.gate is None:
        ended = (
            await call_tool(engine, Call("send", handler, each.step, op), handler.contract.timeout)
        ).ended
    elif "simulate" in handler.hooks:
        ended = await call_hook(engine, Call("simulate", handler, each.step, op))
    else:
        return Trial(terms, "read" if reads else "send")
    answer = answer_of(handler, ended)
    if answer.outcome == "executed":
        return Trial(
            terms, "read" if reads else "send", result=answer.effect.result, secrets=answer.effect.secrets
        )
    return Trial(terms, "rejected" if answer.outcome in ("rejected", "partial") else "unknown", answer.reason)


def _replayed(engine: Engine, unit: Unit, terms: Terms) -> Op | None:
    """The operation whose result a replay would give to later steps."""
    for op, _ in Shared(unit, engine.ledger.id).holders(terms.identity)[:1] if terms.identity else ():
        if op.stands and not differences(op.terms, terms):
            lapsed = unit.now() >= (op.confirmed_at or 0) + (op.contract.identity_for or math.inf)
            return None if lapsed else op
    return None
