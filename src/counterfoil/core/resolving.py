"""Settling a case just as its person was shown: by a choice, or by attaching evidence to it."""

from collections.abc import Callable

from counterfoil.authoring.policy import Person
from counterfoil.core.facts import Facts
from counterfoil.core.forecast import Foreseen, foresee
from counterfoil.core.lifecycle.outcomes import only
from counterfoil.core.lifecycle.reconcile import apply_evidence, as_its_tool_reads
from counterfoil.core.people import (
    carry_out,
    check_has_what_is_needed,
    check_reference,
    decision_of,
    resolve_case,
    said_by,
    too_late,
)
from counterfoil.core.review.cases import choices
from counterfoil.core.review.roles import authorize
from counterfoil.model.errors import Refused
from counterfoil.model.protocol.verbs import Decide
from counterfoil.model.records import CaseRecord, Decision, Finding


def foresee_choice(f: Facts, case: CaseRecord, choice: str, person: Person) -> Foreseen:
    decision = Decision(choice=choice, at=f.now, by=person.name)
    given = said_by(f, f.ops[case.op or ""], person, None)
    return foresee(f, case, lambda copy: carry_out(copy, case, decision, person, given))


def resolve_as_shown(f: Facts, r: Decide, request_id: str) -> None:
    case, choice = f.cases[r.input["case"] or ""], r.input.get("as")
    is_repeat = case.decision is not None and case.decision.request == request_id
    if not is_repeat and choice in choices(f, case):
        _, person = decision_of(f, choice, r, request_id)
        _check_as_shown(f, r, lambda: foresee_choice(f, case, choice, person))
    resolve_case(f, r, request_id)


def takes_evidence(f: Facts, case: CaseRecord) -> bool:
    """Only while its outcome is unknown. Otherwise another reference would count as a second effect."""
    return case.kind == "unknown" and bool(choices(f, case))


def foresee_attaching(f: Facts, case: CaseRecord, finding: Finding) -> Foreseen:
    """Raises if it can't be attached."""
    if not takes_evidence(f, case):
        message = f"The outcome in {case.id} is known, so it takes no evidence."
        raise too_late(case) if case.decision else Refused("prohibited", message, "Make one of its choices.")
    op = f.ops[case.op or ""]
    effect = as_its_tool_reads(f, op, finding).effect
    check_reference(f, op, effect.reference)
    if finding.shows_effect:
        check_has_what_is_needed(
            f, case, only(op, effect.reference) if effect.result is None else effect.result
        )
    return foresee(f, case, lambda copy: apply_evidence(copy, op, finding))


def attach(f: Facts, r: Decide, request_id: str, finding: Finding) -> None:
    """It then counts as if it had carried the operation's key."""
    case = f.cases[r.input["case"] or ""]
    decision, person = decision_of(f, r.verb, r, request_id)
    authorize(f, r.verb, r.input, person, [case.role])
    foreseen = foresee_attaching(f, case, finding)
    _check_as_shown(f, r, lambda: foreseen)
    op = f.ops[case.op or ""]
    f.note("attached", f"{case.id}: {r.input['evidence']}, {decision}", op)
    op = f.add_evidence(op, f"person:{person.name}", "attached", finding.effect.reference, decision.note)
    apply_evidence(f, op, finding)


def _check_as_shown(f: Facts, r: Decide, foreseen: Callable[[], Foreseen]) -> None:
    if r.input.get("preview") is not None and r.input["preview"] != foreseen().id:
        message = f"What this would do in {f.tx.intent!r} has changed since it was shown."
        raise Refused("conflict", message, "Read it again, and decide then.", field="preview")
