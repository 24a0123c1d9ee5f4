"""A request that a person has refused before: its next gate shows what they said."""

from counterfoil.core.admission.series import mismatch
from counterfoil.core.facts import Facts
from counterfoil.model.identifiers import scope_of
from counterfoil.model.op_record import Approval, Op
from counterfoil.model.states import GONE, State
from counterfoil.model.values import digest


def inherited(f: Facts, op: Op, last: Op | None) -> Approval:
    """`last` is the newest operation with its identity. What was sent back never goes without a person."""
    earlier = [last] if last else []
    if op.contract.gate or op.terms.tallies:
        earlier += [] if last else _take_answer(f, _questions(f, op))
        earlier += _take_answer(f, _of_its_key(op))
    said = [_said_of(f, each, op) for each in reversed(earlier)]
    return next((each for each in said if each.asked_again), said[0] if said else Approval())


def _take_answer(f: Facts, questions: list[str]) -> list[Op]:
    for question in questions:
        if found := f.holder(f.shared.answer_to(question)):
            f.shared.keep_answer(question, "")
            return [found.op]
    return []


def _said_of(f: Facts, last: Op, op: Op) -> Approval:
    if last.state not in GONE:
        return Approval()
    was = last.approval
    is_refused = last.state is State.REJECTED and (was.sent_back_by or (was.asked_again and not was.by))
    return Approval(denial=was.denial, asked_again=bool(is_refused) and not mismatch(f, last, op))


def remember_sent_back(f: Facts, op: Op) -> None:
    for question in _questions(f, op) if op.binding.key else [*_questions(f, op), *_of_its_key(op)]:
        f.shared.keep_answer(question, op.id)


def _of_its_key(op: Op) -> list[str]:
    """A stored format. A step that is sent back while it waits for its identity is never found by that."""
    has_key = isinstance(op.contract.identity, tuple) and op.terms.identity
    return [digest("sent back", op.terms.identity)] if has_key else []


def _questions(f: Facts, op: Op) -> list[str]:
    """A stored format. In a scope it is asked again under a new intent, and only a business key would last.

    The first is for the same request, and the second for the tool's next call, in whatever words.
    """
    scope = None if isinstance(op.contract.identity, tuple) else scope_of(f.tx.intent)
    wordings = [op.as_asked(final=True).material, None] if scope else []
    return [digest("sent back", f.tx.tenant, scope, op.tool, each) for each in wordings]
