"""The choices of a case as a person is shown them: what each would do, and what it needs from them."""

from collections.abc import Iterator

from counterfoil.authoring.policy import Person
from counterfoil.core.facts import Facts
from counterfoil.core.forecast import Foreseen
from counterfoil.core.people import takes_result
from counterfoil.core.resolving import foresee_choice
from counterfoil.core.review.cases import choices, needs
from counterfoil.core.review.roles import roles_to_undo
from counterfoil.model.op_record import Op
from counterfoil.model.records import CaseRecord
from counterfoil.model.review_reports import Choice, Entry, Forecast
from counterfoil.model.states import UNSENT, State
from counterfoil.views.phrases import counted
from counterfoil.views.steps import MOST_COMPENSATIONS, compensation_of, headline_of

MOST_ENTRIES = 40


def offered(f: Facts, case: CaseRecord, person: Person) -> Iterator[Choice]:
    op = f.ops[case.op or ""]
    for name in choices(f, case):
        corrective = f.contract(op).outcomes.get(name)
        first = [f"It runs {corrective}."] * bool(corrective)
        lacking = (each for each in roles_to_undo(f, case, op, name) if not person.is_vouched_for(each))
        yield Choice(
            name=name,
            forecast=forecast(f, case, foresee_choice(f, case, name, person), first),
            entries=[*_entries(f, case, op, name, corrective)][:MOST_ENTRIES],
            lacks=next(lacking, None),
        )


def forecast(f: Facts, case: CaseRecord, foreseen: Foreseen, first: list[str]) -> Forecast:
    return Forecast(
        id=foreseen.id,
        undoes=[compensation_of(foreseen.after, *each) for each in foreseen.undoes[:MOST_COMPENSATIONS]],
        undoes_more=len(foreseen.undoes[MOST_COMPENSATIONS:]),
        then=[*first, *_sentences(f, case, foreseen)],
    )


def _sentences(f: Facts, case: CaseRecord, foreseen: Foreseen) -> Iterator[str]:
    after, op = foreseen.after, foreseen.after.ops[case.op or ""]
    for each in foreseen.sends:
        how = "again" if each.tool == op.tool and each.role == op.role else "next"
        once = ", once it is approved" * bool(each.gate_level and each.id not in f.ops)
        yield f"It sends {how}{once}: {headline_of(after, each)}."
    if op.state is State.NOT_EXECUTED and op.role == "undo":
        yield f"It sends again: {headline_of(after, op)}."
    if op.state is State.COMMITTING:
        yield "It is checked at the provider again."
    later = [each for each in map(f.current, f.steps) if each.state in UNSENT and each.step != case.step]
    if left := sum(after.current(each.step).state in UNSENT for each in later):
        yield (
            f"The transaction goes on, with {counted(left, 'step')} still to send."
            if not after.stopped
            else f"{counted(left, 'step')} would still wait."
        )
    if dropped := len(later) - left:
        yield f"{counted(dropped, 'unsent step')} will never be sent."
    if after.tx.halted_by and not f.tx.halted_by:
        yield "The transaction is closed. All that it has done stays as it is."
    if case.id in after.open_cases:
        yield "The case stays open, since this doesn't prove what happened."
    elif any(each not in f.cases for each in after.open_cases):
        yield "A new case opens, about what is to be done then."
    if op.review.blocked:
        yield "It stays unsettled: the same request is refused until this case is resolved again."
    if op.outcome.unapplied:
        yield "Word from the provider that came meanwhile is then applied, and may change this."


def _entries(f: Facts, case: CaseRecord, op: Op, choice: str, corrective: str | None) -> Iterator[Entry]:
    if handler := f.rules.catalog.get(corrective or ""):
        for name, required in handler.arguments.items():
            if name not in op.terms.shown:
                yield Entry(path=name, purpose="correction", required=required)
    elif takes_result(case, op, choice):
        needed, reference = needs(f, case) if choice == "executed" else [], op.contract.reference
        is_open = op.outcome.reference is None or op.outcome.given_by
        if "" not in needed and op.contract.shape != "setter" and (is_open or reference in needed):
            yield Entry(path=reference, purpose="reference", required=reference in needed)
            needed = [each for each in needed if each != reference]
        yield from (Entry(path=each, purpose="later_steps", required=True) for each in needed)
