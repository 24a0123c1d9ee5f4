"""The built-in invariants, where a real run would be slow, or would need a fault in the runtime."""

import pytest
from pydantic_core import to_json

from counterfoil.model.contract import Contract, Undo
from counterfoil.model.op_record import Op
from counterfoil.model.records import Effect, Finding, Proof, Terms
from counterfoil.model.reports import Case, Report
from counterfoil.testing.crash.judge import (
    AGREE,
    APPROVED,
    NO_ORPHAN,
    ONE_EFFECT,
    Observed,
    breaches,
    failures,
    without_evidence,
)

WIRE = Contract(name="wire", effect="irreversible", gate="step", visible_within=1)
CHARGE = Contract(name="charge", effect="compensatable", visible_within=1, undo=Undo(name="refund"))
DONE = {"state": "COMMITTED", "confirmed_at": 11, "reference": "a"}


def found(*references, outcome="executed"):
    return [Finding(source="lookup", outcome=outcome, effect=Effect(reference=each)) for each in references]


def stored(**row):
    return Op.from_row(to_json(row | {"terms": {}}))


def judged(contract, fields, lookup, status="committed", approvals=None, answers=()):
    known = {"id": "op", "seq": 1, "step": "pay", "tool": "pay", "agent": "bot", "created_at": 0}
    op = stored(contract=contract, attempt=1, **known, **fields)
    seen = Observed("pay", op, lookup, [*answers], first_sent=10)
    return [each.invariant for each in breaches(Report(intent="i", status=status), [seen], approvals or {})]


@pytest.mark.parametrize(
    ("approvals", "expected"),
    [({"gate": 9}, []), ({"gate": 12}, [APPROVED]), ({"another": 9}, [APPROVED]), ({}, [APPROVED])],
)
def test_irreversible_send_must_follow_the_approval_of_its_own_gate(approvals, expected):
    fields = DONE | {"gate": "gate", "approved_by": "dana"}
    assert judged(WIRE, fields, found("a"), approvals=approvals) == expected


@pytest.mark.parametrize(
    ("fields", "lookup", "status", "expected"),
    [
        (DONE, found("a"), "committed", []),
        (DONE, found("a", "b"), "committed", [ONE_EFFECT]),
        (DONE, found("b"), "committed", [AGREE]),
        (DONE, found("a", outcome="rejected"), "committed", [AGREE]),
        (DONE, found(None, outcome="unknown"), "committed", [AGREE]),
        (DONE, found("a"), "compensated", [NO_ORPHAN]),
        ({"state": "REJECTED"}, [], "compensated", []),
        ({"state": "REJECTED"}, found("a"), "compensated", [NO_ORPHAN]),
        ({"state": "REJECTED"}, found("a"), "committed", [AGREE]),
        (DONE | {"state": "COMPENSATED"}, found("a"), "compensated", []),
    ],
)
def test_ledger_is_set_against_the_lookup(fields, lookup, status, expected):
    assert judged(CHARGE, fields, lookup, status) == expected


def test_two_answers_without_references_are_two_effects_unless_the_provider_knows_keys():
    assert judged(CHARGE, DONE, None, answers=[None, None]) == [ONE_EFFECT]
    assert judged(CHARGE.but(dedupes_for=60), DONE, None, answers=[None, None]) == []


@pytest.mark.parametrize(
    ("lookup_by", "later", "expected"),
    [("key", "a", 1), ("arguments", "a", 0), ("arguments", "b", 1), ("state", "b", 0)],
)
def test_lookup_without_the_key_is_not_believed_after_a_write_that_it_may_see(lookup_by, later, expected):
    def write(n, identity, lookup):
        known = {"id": f"op{n}", "seq": n, "step": f"s{n}", "tool": "pay", "agent": "bot", "created_at": 0}
        op = stored(contract=CHARGE.but(lookup_by=lookup_by), attempt=1, first_sent=10 * n, **known, **DONE)
        return Observed(op.step, op.but(terms=Terms(identity=identity)), lookup, first_sent=10 * n)

    ops = [write(1, "a", found("a", "b")), write(2, later, found("a"))]
    assert len(breaches(Report(intent="i", status="committed"), ops, {})) == expected


def seen_of(role, lookup=None, answers=(), error=None, **fields):
    known = {"id": role, "seq": 1, "step": "pay", "tool": "pay", "agent": "bot", "created_at": 0}
    parent = None if role == "step" else "step"
    op = stored(contract=CHARGE, role=role, parent=parent, **known, **fields)
    return Observed(role, op, lookup, [*answers], error=error)


GIVEN_UP = {"state": "REJECTED", "attempt": CHARGE.attempts}
DECLINED = {"state": "REJECTED", "attempt": 1, "evidence": [Proof(at=1, source="lookup", outcome="rejected")]}


@pytest.mark.parametrize(
    ("seen", "case", "fails"),
    [
        pytest.param(seen_of("undo", error="a bug", **GIVEN_UP), "undo_failed", True, id="always raises"),
        pytest.param(seen_of("undo", **GIVEN_UP), "undo_failed", False, id="a trap used up its attempts"),
        pytest.param(seen_of("undo", error="a bug", attempt=1, **DONE), None, False, id="acts, then raises"),
        pytest.param(seen_of("undo", state="REJECTED"), "undo_failed", True, id="a hook stops it"),
        pytest.param(seen_of("undo", **DONE, failed="half"), "partial", True, id="partly undone"),
        pytest.param(seen_of("step", **DONE), "undo_failed", True, id="too late to undo"),
        pytest.param(seen_of("confirm", **DECLINED), None, True, id="confirm declined"),
        pytest.param(seen_of("step", **DECLINED), None, False, id="step declined by design"),
        pytest.param(seen_of("step", error="slow", state="REJECTED", attempt=1), None, False, id="cancelled"),
        pytest.param(seen_of("step", state="REJECTED", stalls=4), None, True, id="precondition raises"),
        pytest.param(seen_of("step", **DONE, stalls=3), "unverified", True, id="postcondition raises"),
        pytest.param(seen_of("step", **DONE), "unverified", False, id="slow restart"),
    ],
)
def test_only_a_failure_that_the_test_did_not_cause_is_a_breach(seen, case, fails):
    cases = [Case.model_construct(kind=case, step="pay", summary="")] if case else []
    assert len(failures(Report.model_construct(cases=cases), [seen], [], None)) == fails


@pytest.mark.parametrize(
    ("answer", "lookup", "fails"),
    [
        (None, [{"status": "live", "more": 1}], True),
        ("a", [{"status": "live"}], True),
        ("refund-1", [{"status": "live"}], False),
        (None, [{"status": "cancelled"}], False),
        (None, [], False),
    ],
)
def test_compensation_with_no_lookup_needs_a_reference_or_a_change_in_what_it_undoes(answer, lookup, fails):
    now = [Finding(source="lookup", outcome="executed", effect=Effect(result=each)) for each in lookup]
    step = seen_of("step", now, result={"status": "live"}, **DONE)
    assert len(without_evidence([step, seen_of("undo", answers=[answer])])) == fails
