"""What stays of each record once it is erased.

Each is built anew from the fields that are named here, so a field that is added later goes unless it is too.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from pydantic import BaseModel

from counterfoil.authoring.terms import fingerprint
from counterfoil.model.contract import Confirm, Contract
from counterfoil.model.identifiers import erased_intent, hashed_reference, workflow_id
from counterfoil.model.op_record import SKIPPED, Erasure, Op, Review
from counterfoil.model.records import (
    Awaited,
    CaseRecord,
    Decision,
    Erased,
    GateRecord,
    Need,
    Terms,
    Turn,
    Tx,
    Version,
)

M = TypeVar("M", bound=BaseModel)
Steps = Mapping[str, str]
"""A model names a plan's steps, perhaps after a person, so each gets a new name."""

ERASED = "(erased)"

_OPERATION_ID = re.compile(r"op_[0-9a-f]{24}")
_SAY_NOTHING = {"gate", "case", "as", "transaction", "preview", "only", "by", "nonce", "signature"}


def of_op(op: Op, mark: Erasure, steps: Steps, reference: Callable[[str], str]) -> Op:
    """`reference` gives what is kept of each of the provider's references."""
    place, binding, approval, outcome = op.place, op.binding, op.approval, op.outcome
    asked = op.amendment.asked
    made = _keeping(
        op,
        "id seq tool contract agent created_at role parent state",
        step=steps.get(op.step, op.step),
        terms=of_terms(op.terms, keeps_sums=not mark.is_pruned),
        place=_keeping(
            place,
            "alternate request progress excuse optional",
            after=_renamed(place.after, steps),
            needs=_renamed(place.needs, steps),
            another=place.another and (place.another if _OPERATION_ID.fullmatch(place.another) else ERASED),
        ),
        binding=_keeping(
            binding,
            "bound_at generation key replays",
            provisional_terms=binding.provisional_terms and of_terms(binding.provisional_terms),
        ),
        approval=_keeping(
            approval,
            "gate by approvers sent_back_by asked_again",
            denial=approval.denial and ERASED,
            rules=tuple(map(_of_need, approval.rules)),
        ),
        amendment=_keeping(
            op.amendment, "by", versions=(Version(terms=of_terms(asked), gates=()),) if asked else ()
        ),
        attempts=_keeping(op.attempts, "count first_sent sent_at deadline"),
        doubt=_keeping(op.doubt, "ever refused"),
        current=_keeping(op.current, "restored_at"),
        outcome=_keeping(
            outcome,
            "given_by confirmed_at verified captured reported",
            # Whoever files evidence names its source.
            method="evidence" if (outcome.method or "").startswith("evidence:") else outcome.method,
            reason=f"{SKIPPED} {ERASED}" if op.was_skipped else "",
            failed=outcome.failed and ERASED,
            reference=outcome.reference and reference(outcome.reference),
            seen=tuple(each and reference(each) for each in outcome.seen),
        ),
        undoing=_keeping(op.undoing, "allowed_by"),
        review=_keeping(op.review, "case"),
        stop=_keeping(op.stop, "recall recalled_by"),
        erasure=mark,
    )
    return _pruned(made) if mark.is_pruned else made


def of_tx(tx: Tx, mark: Erased, steps: Steps) -> Tx:
    workflow = workflow_id(tx.tenant, tx.intent)
    intent, turn = erased_intent(workflow), tx.turn
    return _keeping(
        tx,
        "id agent created_at tenant plan_hash sealed former_agents halted_by status ended_at active",
        # One that has been run again has given its name up.
        workflow=workflow_id(tx.tenant, intent) if tx.workflow == workflow else tx.workflow,
        intent=intent,
        denials=("A person refused this before, in words that have been erased.",) if tx.denials else (),
        turn=turn and Turn(reason=ERASED, by=turn.by, scope=turn.scope and _renamed(turn.scope, steps)),
        undos=tuple(map(of_decision, tx.undos)),
        erased=mark,
    )


def of_awaited(awaited: Awaited, steps: Steps) -> Awaited:
    common = {
        "summary": ERASED,
        "step": awaited.step and steps[awaited.step],
        "decision": awaited.decision and of_decision(awaited.decision),
    }
    if isinstance(awaited, CaseRecord):
        return _keeping(awaited, "id opened_at due_at role kind op remind_at", **common)
    assert isinstance(awaited, GateRecord)
    return _keeping(
        awaited,
        "id opened_at due_at role ops releases replaces",
        quorums=tuple(tuple(map(_of_need, each)) for each in awaited.quorums),
        approvals=tuple(map(of_decision, awaited.approvals)),
        **common,
    )


def of_decision(decision: Decision) -> Decision:
    """A signature covers the note and the arguments, so it stays only where there were none."""
    signed = decision.signed if decision.signed and decision.signed.keys() <= _SAY_NOTHING else None
    return _keeping(decision, "choice at by request roles made_at_gate", signed=signed)


def of_terms(terms: Terms, *, keeps_sums: bool = False) -> Terms:
    """With its sums, a budget still gets its share back if the effect is reversed."""
    tallies = (each.but(need=_of_need(each.need), across=each.across and ERASED) for each in terms.tallies)
    sums = {"charges": terms.charges, "tallies": tuple(tallies)} if keeps_sums else {}
    return _keeping(terms, "final identity amount", fingerprint=fingerprint(terms), **sums)


def to_microseconds(at: float) -> float:
    """As exact as any report or view shows it. A stub's columns hold no more."""
    return round(at, 6)


def _of_need(need: Need) -> Need:
    return _keeping(need, "rule role people")


def _pruned(op: Op) -> Op:
    """Only what tells a repeat, a late webhook and the books what they need."""
    contract, at = op.contract, to_microseconds(op.requested_at)
    confirmed_at = op.outcome.confirmed_at
    confirm = contract.confirm and Confirm(name=contract.confirm.name)
    brief: Contract = _keeping(contract, "name effect identity identity_for shape group", confirm=confirm)
    # An erasure can search a stub for no text but the reference of its own effect.
    own = None if op.is_read or op.binding.replays else op.outcome.reference
    seen = tuple(each if each in (own, "") else hashed_reference(each) for each in op.outcome.seen)
    changes = {
        "contract": brief,
        "created_at": at,
        "place": op.place.model_copy(update={"request": op.place.request and ERASED}),
        "binding": op.binding.model_copy(update={"bound_at": None if op.binding.bound_at is None else at}),
        "approval": op.approval.model_copy(update={"gate": None, "rules": ()}),
        "attempts": _keeping(op.attempts, "count", first_sent=op.attempts.first_sent and at),
        "outcome": op.outcome.model_copy(
            update={
                "confirmed_at": confirmed_at and to_microseconds(confirmed_at),
                "reference": own,
                "seen": seen,
            }
        ),
        "review": Review(),
    }
    return op.model_copy(update=changes)


def _renamed(names: tuple[str, ...], steps: Steps) -> tuple[str, ...]:
    return tuple(steps.get(each, each) for each in names)


def _keeping(record: M, names: str, **others: Any) -> M:
    return type(record)(**{name: getattr(record, name) for name in names.split()}, **others)
