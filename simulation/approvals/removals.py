"""The rules of approvals that checks are there for, each as the patches that take it out."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace
from typing import Any

import counterfoil as cf
from counterfoil.authoring import quorums, sums
from counterfoil.core import amending, approving, taking_back, undo
from counterfoil.core.admission import asking_again, budgets, identity
from counterfoil.core.facts import Facts
from counterfoil.core.lifecycle import direction, optional
from counterfoil.core.review import approvals, gates
from counterfoil.model.op_record import Amendment, Approval, Op, Place
from counterfoil.model.records import Decision, GateRecord
from counterfoil.model.states import GONE, State
from counterfoil.model.values import digest
from counterfoil.views import receipts
from simulation.patches import Patches, calling_with


def _spelling() -> Patches:
    """A second spelling of a name is a second person."""
    return {
        approvals.counted: calling_with(approvals.counted, approvals, "name_key", str),
        approving._check_counts: lambda *_: None,
    }


def _two_roles() -> Patches:
    """Someone with two roles fills a place for each."""
    empty_seats = quorums.empty_seats

    def by_role(seats: Any, *rest: Any) -> list[str | None]:
        return [seat for role, count in Counter(seats).items() for seat in empty_seats([role] * count, *rest)]

    return {empty_seats: by_role}


def _sums() -> Patches:
    """Each step is judged by its own amount."""
    tally = sums._tally

    def alone(handler: Any, terms: Any, *rest: Any) -> Any:
        found = tally(handler, terms, *rest)
        own = digest(handler.key, terms.args)
        return [each.but(charge=each.charge and each.charge.but(bucket=own)) for each in found]

    return {tally: alone}


def _void() -> Patches:
    """Approvals outlast an amendment."""
    replace_gate = gates.replace_gate

    def keeping(f: Facts, gate: GateRecord, decision: Decision) -> GateRecord:
        new = replace_gate(f, gate, decision)
        f.put_awaited(new := new.but(approvals=gate.approvals))
        return new

    return {replace_gate: keeping}


def _old_gate() -> Patches:
    """An approval of a gate that has been amended counts for the new one."""
    decide_gate = approving.decide_gate

    def forwarding(f: Facts, r: Any, *rest: Any) -> None:
        newest = approving.successor(f, f.gates[r.input["gate"]])
        decide_gate(f, replace(r, input=r.input | {"gate": newest.id}), *rest)

    return {decide_gate: forwarding}


def _amended_args() -> Patches:
    """An amendment is recorded, and the agent's arguments are sent."""
    return {identity.rebind: lambda f, op, terms: None}


def _amended_rules() -> Patches:
    """An amended step needs only the people that it needed before."""
    return {amending.amend: calling_with(amending.amend, amending, "judge", lambda *_, **__: None)}


def _amended_budget() -> Patches:
    """An amendment isn't held to the budgets."""
    return {amending.amend: calling_with(amending.amend, budgets, "check", lambda *_: None)}


def _all_or_nothing() -> Patches:
    """What a refused amendment had changed so far is stored."""
    decide_gate = approving.decide_gate

    def careless(*args: Any) -> None:
        with suppress(cf.Refused):
            decide_gate(*args)

    return {decide_gate: careless}


def _first_request() -> Patches:
    """Once a step is amended, the agent's first request is a new one."""
    amend = amending.amend

    def forgetful(f: Facts, amended: amending.Amended, by: str) -> None:
        amend(f, amended, by)
        op = f.ops[amended.op.id]
        f.put(op, Amendment(versions=tuple(each.but(terms=op.terms) for each in op.amendment.versions)))

    return {amend: forgetful}


def _send_back() -> Patches:
    """Sending a step back only closes its gate, and another opens."""

    def closing(f: Facts, gate: GateRecord, decision: Decision) -> None:
        gates.replace_gate(f, gate, decision)

    return {direction.send_back: closing}


def _asked_again() -> Patches:
    """A request that was sent back is judged as any other."""
    return {asking_again.inherited: lambda *_: Approval()}


def _stays_open() -> Patches:
    """Sending a step back is a denial."""
    return {direction.send_back: direction.deny}


def _denial_preview() -> Patches:
    """A denial goes ahead whatever has changed since its preview."""
    return {undo.refusal_preview: lambda *_: "any"}


def _take_back() -> Patches:
    """A call that has happened is only marked as taken back."""
    take_back = taking_back.take_back

    def marking(f: Facts, agent: str, step: str) -> Op:
        op = taking_back._named(f, step)
        is_done = op.state is State.COMMITTED
        return f.put(op, Place(excuse="taken_back")) if is_done else take_back(f, agent, step)

    return {take_back: marking}


def _optional() -> Patches:
    """An optional step's failure turns the plan back."""

    def failing(f: Facts, op: Op) -> None:
        if op.state in GONE:
            direction.fail(f, op, "An optional step failed.")

    return {optional.excuse_if_failed: failing}


def _skip() -> Patches:
    """A step goes ahead without one that it needs."""
    return {optional.skips: lambda f, op: False}


def _counts() -> Patches:
    """A skipped step is counted as failed."""
    counts = receipts._counts

    def merged(f: Facts) -> Any:
        true = counts(f)
        return true | {"failed": true["failed"] + true["skipped"], "skipped": 0}

    return {counts: merged}


REMOVALS = {
    "spelling": _spelling,
    "two-roles": _two_roles,
    "sums": _sums,
    "void": _void,
    "old-gate": _old_gate,
    "amended-args": _amended_args,
    "amended-rules": _amended_rules,
    "amended-budget": _amended_budget,
    "all-or-nothing": _all_or_nothing,
    "first-request": _first_request,
    "send-back": _send_back,
    "asked-again": _asked_again,
    "stays-open": _stays_open,
    "denial-preview": _denial_preview,
    "take-back": _take_back,
    "optional": _optional,
    "skip": _skip,
    "counts": _counts,
}
