"""Each rule that a check is there for, taken out by patching. The library itself has no such switches."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

from counterfoil.authoring import terms
from counterfoil.core import forecast, scopes, undo
from counterfoil.core.facts import Facts
from counterfoil.core.lifecycle import attempts, direction, open_transactions, outcomes, readiness, reconcile
from counterfoil.core.review import cases
from counterfoil.engine.actions import perform, send  # noqa: F401
from counterfoil.engine.requests import dispatch  # noqa: F401 (patches reach only what is loaded)
from counterfoil.ledger import requests
from counterfoil.model.op_record import Doubt, Op
from counterfoil.model.records import Finding, Tx
from counterfoil.model.states import State
from counterfoil.views import gates
from simulation.approvals import removals as approvals
from simulation.erasing import removals as erasing
from simulation.incidents import removals as incidents
from simulation.patches import Patches
from simulation.reach import removals as reach
from simulation.shapes import removals as shapes


def _claims() -> Patches:
    """1. An activity that runs again finds the claim, and sends all the same."""
    claim = send._claim

    async def unguarded(engine: Any, action: Any, *rest: Any) -> Any:
        def call_again(f: Facts) -> Any:
            op = f.ops[action["subject"]]
            return send.call_of(engine, f, op, "send") if op.state is State.DISPATCHED else None

        change = await engine.change(engine.by_id(action["tx"]), call_again)
        if change.value is None:
            return await claim(engine, action, *rest)
        return type(change)(send.Claim(change.value, lambda: 1.0), change.workflow, change.next, True)

    return {claim: unguarded}


def _proof() -> Patches:
    """2. Any empty lookup counts as proof, however early."""
    looked = reconcile.apply_lookup
    return {looked: lambda f, op, began, *rest: looked(f, op, float("inf"), *rest)}


def _sticky_doubt() -> Patches:
    """3. A later attempt's refusal speaks for the earlier ones."""
    answered = attempts.apply_answer

    def forgetful(f: Facts, op: Op, attempt: int, answer: Finding) -> Op:
        if answer.outcome in ("rejected", "not_executed") and attempt in op.doubt.attempts:
            op = f.put(op, Doubt(attempts=(attempt,)))
        return answered(f, op, attempt, answer)

    return {answered: forgetful}


def _evidence() -> Patches:
    """4. Evidence is filed, and changes nothing."""
    return {reconcile.apply_evidence: lambda f, op, finding: op}


def _escalation() -> Patches:
    """5. An unknown outcome never becomes a case."""
    settle = reconcile.reconcile
    return {settle: lambda f, op, agenda: settle(f, op.but(Doubt(resolve_by=f.now + 86400)), agenda)}


def _second_look() -> Patches:
    """6. A verdict of absence is never checked again."""
    verdict = outcomes.did_not_happen
    return {verdict: lambda f, *rest, **more: f.put(verdict(f, *rest, **more), Doubt(recheck_at=None))}


def _direction() -> Patches:
    """7. The turn leaves unsent operations as they are, and a claim doesn't read the direction."""
    may_send = readiness.may_send

    def heedless(f: Facts, *rest: Any) -> bool:
        with patch.object(Tx, "forward", True):
            return may_send(f, *rest)

    return {direction._withdraw: lambda f, why: None, may_send: heedless}


def _straggler() -> Patches:
    """8. A resend under a key doesn't wait for a call that is still in the tool."""
    return {readiness.resend_at: lambda f, op: op.attempts.not_before}


def _aliases() -> Patches:
    """9. An argument that was given under an alias is taken to have its default."""
    known = terms._known

    def by_name_only(handler: Any, model: Any, args: Any, awaited: Any) -> Any:
        values, found = known(handler, model, args, awaited)
        return values, found.but(
            defaulted=tuple(name for name in found.material if name not in args), spelled_out=()
        )

    return {known: by_name_only}


def _lapse() -> Patches:
    """10. A scope answers a call with its first receipt for ever."""
    return {scopes.is_spent: lambda f: False}


def _despite() -> Patches:
    """11. What an agent has read decides which failures a commit accepts, whichever it names."""
    return {open_transactions._accept_only: lambda f, despite: None}


def _ticket() -> Patches:
    """12. A gate lists only the steps that need it, and not those that wait behind it."""
    return {gates.released_at: lambda f, record: [f.ops[each] for each in record.ops]}


def _total() -> Patches:
    """13. A gate's total is that of its first step."""
    totals = gates.totals
    return {totals: lambda ops: totals([*ops][:1])}


def _preview() -> Patches:
    """14. An undo goes ahead whatever has changed since its preview."""
    return {undo.preview_id: lambda *_: "any"}


def _surplus() -> Patches:
    """15. A case stays as it was when a further surplus effect turns up."""
    return {cases.reopen: lambda f, op, news: op}


def _forecast() -> Patches:
    """16. A choice's forecast stops at the case's own step, and leaves out what its failure turns back."""
    return {forecast._follow_through: lambda f: None}


def _final_refusal() -> Patches:
    """17. Each attempt of a request ends as it finds things, however an earlier one ended."""
    return {requests.end: lambda *_: lambda: True}


_ONCE = {
    "claims": _claims,
    "proof": _proof,
    "sticky-doubt": _sticky_doubt,
    "evidence": _evidence,
    "escalation": _escalation,
    "second-look": _second_look,
    "direction": _direction,
    "straggler": _straggler,
    "aliases": _aliases,
    "lapse": _lapse,
    "despite": _despite,
    "ticket": _ticket,
    "total": _total,
    "preview": _preview,
    "surplus": _surplus,
    "forecast": _forecast,
    "final-refusal": _final_refusal,
}
_BY_WORLD = {
    "once": _ONCE,
    "shapes": shapes.REMOVALS,
    "approvals": approvals.REMOVALS,
    "reach": reach.REMOVALS,
    "incidents": incidents.REMOVALS,
    "erasing": erasing.REMOVALS,
}
REMOVALS = {rule: patches for rules in _BY_WORLD.values() for rule, patches in rules.items()}


def world_of(rule: str) -> str:
    """The one whose checks notice that it is gone."""
    return next(world for world, rules in _BY_WORLD.items() if rule in rules)


@contextmanager
def without(rule: str) -> Iterator[None]:
    """A function is replaced in every module that has imported it."""
    modules = [module for name, module in sys.modules.items() if name.startswith("counterfoil.")]
    with ExitStack() as stack:
        for real, instead in REMOVALS[rule]().items():
            for module in modules:
                for name in [name for name, value in vars(module).items() if value is real]:
                    stack.enter_context(patch.object(module, name, instead))
        yield
