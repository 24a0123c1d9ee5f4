"""What a setter's resource must be left at, given the ledger."""

import pytest

from counterfoil.model.contract import Contract, Undo
from counterfoil.model.op_record import Attempts, Binding, Current, Doubt, Op, Outcome
from counterfoil.model.records import Reading, Terms
from counterfoil.model.reports import Report
from counterfoil.testing.crash.judge import AGREE, NO_ORPHAN, Observed, blind_spots, breaches, idle_writes

SETTER = Contract(name="set", effect="compensatable", shape="setter", visible_within=1, lookup_by="current")
OWN_UNDO = SETTER.but(visible_within=None, lookup_by="key")
CLOSE = Contract(name="close", effect="idempotent", dedupes_for=60)


def reading(plan, at=99):
    return Reading(at=at, value={"plan": plan}, hashes={"plan": plan}) if plan else Reading(failure="down")


def sent(n, contract, state="COMMITTED", **fields):
    known = {"id": f"op{n}", "seq": n, "step": f"s{n}", "tool": "set", "agent": "bot", "created_at": 0}
    known |= {"terms": Terms(), "attempts": Attempts(count=1), "binding": Binding(generation=n)}
    outcome = Outcome(confirmed_at=n + 0.5 if state in ("COMMITTED", "COMPENSATED") else None)
    return Op(contract=contract, state=state, outcome=outcome, **known | fields)


def write(n, was, plan, state="COMMITTED", **fields):
    terms, contract = Terms(identity="acme", material={"plan": plan}), SETTER.but(undo=Undo(name="undo"))
    return sent(n, contract, state, terms=terms, current=Current(before=reading(was, n)), **fields)


def undo(n, of, contract=SETTER):
    return sent(n, contract, role="undo", parent=f"op{of}")


def observed(ops, last):
    return [Observed(op.step, op, first_sent=op.seq, value=reading(last)) for op in ops]


THERE_AND_BACK = [write(1, "free", "pro"), write(2, "pro", "basic"), write(3, "basic", "pro")]
UNDONE = write(1, "free", "pro", "COMPENSATED")
UNKNOWN = write(2, "pro", "basic", "MANUAL_REVIEW", doubt=Doubt(attempts=(1,)))


@pytest.mark.parametrize(
    ("ops", "status", "right", "wrong", "invariant"),
    [
        (THERE_AND_BACK, "committed", "pro", "basic", AGREE),
        (THERE_AND_BACK, "committed", "pro", "PRO", AGREE),
        (THERE_AND_BACK, "committed", "pro", None, AGREE),
        ([THERE_AND_BACK[0], write(2, "pro", "basic", "REJECTED")], "committed", "pro", "basic", AGREE),
        ([UNDONE, undo(2, of=1)], "compensated", "free", "pro", NO_ORPHAN),
        ([UNDONE, undo(2, of=1), write(3, "free", "basic")], "committed", "basic", "free", AGREE),
        ([UNDONE, undo(2, 1, OWN_UNDO)], "compensated", "suspended", "pro", NO_ORPHAN),
        ([THERE_AND_BACK[0], sent(2, CLOSE)], "committed", "closed", "free", AGREE),
    ],
    ids=["older", "respelled", "unread", "refused", "undone", "alternate", "own undo", "another tool"],
)
def test_last_value_is_set_against_the_ledger(ops, status, right, wrong, invariant):
    ops = [op.but(Current(restored_at=2.5)) if op is UNDONE else op for op in ops]
    report = Report(intent="i", status=status)
    assert breaches(report, observed(ops, right), {}) == []
    assert [each.invariant for each in breaches(report, observed(ops, wrong), {})] == [invariant]


def test_write_whose_outcome_is_unknown_may_have_left_any_value():
    seen = observed([THERE_AND_BACK[0], UNKNOWN], "gold")
    assert breaches(Report(intent="i", status="needs_review"), seen, {}) == []


def test_what_no_reading_can_show_is_called_unchecked():
    changed = blind_spots(observed([THERE_AND_BACK[0], sent(2, CLOSE)], "closed"))
    assert "a later step" in next(changed)
    [idle] = idle_writes(observed([write(1, "pro", "pro"), write(2, "pro", "basic")], "basic"))
    assert idle.startswith("s1 set the value that was there already")
