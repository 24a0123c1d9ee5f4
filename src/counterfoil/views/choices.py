"""The choices of a case as a person is shown them: what each would do, and what it needs from them."""

from collections.abc import Iterator

from counterfoil.authoring.policy import Person
from counterfoil.authoring.summaries import in_words
from counterfoil.core.admission.halts import halt_on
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
from counterfoil.views.steps import MOST_COMPENSATIONS, compensation_of, headline_of, is_in_cents

MOST_ENTRIES = 40
MOST_SENTENCES = 10


def offered(f: Facts, case: CaseRecord, person: Person) -> Iterator[Choice]:
    op = f.ops[case.op or ""]
    for name in choices(f, case):
        corrective = f.contract(op).outcomes.get(name)
        first = [_correction(f, op, corrective)] if corrective else []
        lacking = (each for each in roles_to_undo(f, case, op, name) if not person.is_vouched_for(each))
        yield Choice(
            name=name,
            forecast=forecast(f, case, foresee_choice(f, case, name, person), first),
            entries=[*_entries(f, case, op, name, corrective)][:MOST_ENTRIES],
            lacks=next(lacking, None),
        )


def _correction(f: Facts, op: Op, tool: str) -> str:
    """Its amount would take a user's code, so it is given only where an argument spells the step's own."""
    if (handler := f.rules.catalog.get(tool)) is None:
        return f"It would run {tool}, which no worker has any more."
    args, money = op.terms.shown, op.terms.amount
    given = [
        f"{name} {in_words(args, {}, name)}"
        + f" ({money})" * bool(money and is_in_cents(args[name], money.value))
        for name in handler.arguments
        if name in args
    ]
    final = " That can't be undone." * handler.contract.is_final
    return f"It sends {tool}, with no further approval{': ' * bool(given)}{', '.join(given)}.{final}"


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
        once += ", once its agent is released" * bool(halt_on(after, each))
        yield f"It sends {how}{once}: {headline_of(after, each)}."
    for why in foreseen.obstacles[:MOST_SENTENCES]:
        yield f"{why} A case opens for that, and the steps before it wait."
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
    for hold in foreseen.confirms[:MOST_SENTENCES]:
        money = f" ({hold.terms.amount})" if hold.terms.amount else ""
        when = "If the rest succeeds" if after.tx.sealed else "If its agent commits"
        yield f"{when}, this hold is then confirmed: {headline_of(after, hold)}{money}."
    if more := len(foreseen.confirms[MOST_SENTENCES:]):
        yield f"So are {counted(more, 'more hold')}."
    if dropped := len(later) - left:
        yield f"{counted(dropped, 'unsent step')} will never be sent."
    if after.tx.halted_by and not f.tx.halted_by:
        yield "The transaction is closed. It begins no further step, and no further undo."
    for each in foreseen.may_undo[:MOST_SENTENCES]:
        yield f"If it turns out to have gone wrong, this is still undone: {headline_of(after, each)}."
    if more := len(foreseen.may_undo[MOST_SENTENCES:]):
        yield f"The same goes for {counted(more, 'more step')}."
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
