"""Slow, late, doubled and reversed effects."""

from collections import Counter

import pytest

import counterfoil as cf
from counterfoil.engine.driver import TURNS_PER_RUN, Driver
from counterfoil.model.values import size
from tests.support.provider import LOST_REQUEST, LOST_RESPONSE, After, Late, Slow
from tests.support.world import DAY, DECLINED, HOUR, plan, refused, states, tool

PENDING = cf.Pending("transfer-1", expect_within=5 * DAY)


def test_pending_for_days_is_never_resent_and_is_settled_by_evidence(world):
    w = world(tool("transfer", dedupes_for=cf.FOREVER), tool("book"))
    w.provider.next("transfer", PENDING)
    w.start(plan("transfer", "book"))
    w.advance(4 * DAY)
    report = w.report()
    assert (report.status, report.receipts[0].observed_status) == ("reconciling", "pending")

    assert w.client.evidence(reference="transfer-1", outcome="executed", source="bank").matched
    w.advance(1)
    assert (w.report().status, w.report().receipts[0].verification_method) == ("committed", "evidence:bank")
    assert [each["kind"] for each in w.provider.requests] == ["transfer", "book"]


def test_pending_past_its_time_is_a_case_that_cannot_be_called_not_executed(world):
    w = world(tool("transfer", lookup=None))
    w.provider.next("transfer", PENDING)
    (case,) = w.run(plan("transfer")).cases
    assert case.choices == ["executed", "accept"]
    with refused("prohibited", "--outcome rejected"):
        w.client.resolve(case.id, "not_executed", by="dana")


@pytest.mark.parametrize("before", [[], [cf.NotExecuted("429")]], ids=["first attempt", "after a 429"])
def test_pending_effect_that_the_provider_refuses_turns_the_plan_back(world, before):
    w = world(tool("book"), tool("transfer", lookup=None))
    w.provider.next("transfer", *before, PENDING)
    w.run(plan("book", "transfer"))
    w.client.evidence(w.key("transfer"), outcome="rejected")
    assert (w.settle("it").status, w.provider.history) == ("compensated", ["book", "undo_book"])


def test_cancelled_pending_payment_is_refunded_once_when_evidence_comes_twice(world):
    w = world(tool("transfer", lookup=None))
    w.provider.next("transfer", After(PENDING))
    w.start(plan("transfer"))
    w.client.cancel("it")
    w.advance(DAY)
    assert w.provider.history == ["transfer"]
    for _ in range(2):
        w.client.evidence(w.key("transfer"), outcome="executed", reference="transfer-1")
    report = w.settle("it")
    assert (report.status, report.cases) == ("compensated", [])
    assert (w.provider.history, w.provider.live) == (["transfer", "undo_transfer"], [])


def test_evidence_that_comes_before_its_reference_is_known_is_kept(world):
    w = world(tool("transfer", lookup=None))
    w.provider.next("transfer", Slow(5, After(PENDING)))
    w.start(plan("transfer"))
    assert not w.client.evidence(reference="transfer-1", outcome="executed").matched
    assert len(w.client.unmatched().evidence) == 1
    w.advance(6)
    assert (w.report().status, w.client.unmatched().evidence) == ("committed", [])


def test_evidence_that_overtakes_the_answer_is_no_second_effect(world):
    w = world(tool("charge", lookup=None))
    w.provider.next("charge", Slow(5))
    w.start(plan("charge"))
    w.client.evidence(w.key("charge"), outcome="executed", result={"id": "charge-1"})
    report = w.settle("it")
    assert (report.status, report.cases) == ("committed", [])


def test_repeated_event_is_applied_once(world):
    w = world(tool("charge"))
    w.run(plan("charge"))
    told = {"outcome": "reversed", "event_id": "evt_1"}
    assert not w.client.evidence(w.key("charge"), **told).repeat
    w.resolve("executed")
    assert w.client.evidence(w.key("charge"), **told).repeat
    assert w.report().cases == []


@pytest.mark.parametrize(
    ("choice", "status"), [("executed", "committed"), ("undone", "closed"), ("accept", "closed")]
)
def test_reversal_after_commit_opens_a_case(world, choice, status):
    w = world(tool("charge"))
    w.run(plan("charge"))
    w.advance(40 * DAY)
    w.client.evidence(reference="charge-1", outcome="reversed")
    assert (w.case().kind, w.case().choices) == ("reversed", ["executed", "undone", "accept"])
    assert (w.resolve(choice).status, w.provider.history) == (status, ["charge"])


def test_refund_that_fails_three_weeks_later_opens_a_case_and_can_be_made_again(world):
    w = world(tool("charge"), tool("book"))
    w.provider.next("book", DECLINED)
    w.run(plan("charge", "book"))
    w.advance(21 * DAY)
    failed = w.provider.records.pop()
    w.client.evidence(failed["key"], outcome="rejected")
    assert [each.kind for each in w.client.inbox().cases] == ["undo_failed"]

    assert (w.resolve("retry").status, w.provider.live) == ("compensated", [])
    assert w.key("undo_charge") != failed["key"]


@pytest.mark.parametrize(
    ("choice", "status", "live"),
    [
        ("compensate", "committed", ["charge-1", "book-1"]),
        ("undone", "committed", ["charge-1", "charge-2", "book-1"]),
        ("accept", "closed", ["charge-1", "charge-2"]),
    ],
)
def test_two_effects_under_one_key_are_a_case_that_names_both(world, choice, status, live):
    w = world(tool("charge"), tool("book"))
    w.provider.next("charge", Slow(1, LOST_RESPONSE))
    w.start(plan("charge", "book"))
    w.provider.land("charge", w.key("charge"))
    (case,) = w.settle("it").cases
    assert case.kind == "duplicate"
    assert "charge-1" in case.summary and "charge-2" in case.summary
    with refused("busy"):
        w.client.submit(plan("charge", intent="second"))
    assert (w.resolve(choice).status, w.provider.live) == (status, live)


def test_second_look_finds_a_request_that_landed_after_its_retry(world):
    w = world(tool("charge"))
    w.provider.next("charge", Late(400))
    assert w.run(plan("charge")).status == "committed"
    w.advance(2 * HOUR)
    assert w.case().kind == "duplicate"
    assert (w.resolve("compensate").status, w.provider.live) == ("committed", ["charge-1"])


@pytest.mark.parametrize(
    ("choice", "status", "live"),
    [
        ("compensate", "compensated", []),
        ("undone", "compensated", ["charge-1"]),
        ("accept", "closed", ["charge-1"]),
    ],
)
def test_second_look_finds_an_effect_on_a_transaction_that_turned_back(world, choice, status, live):
    w = world(tool("charge", attempts=1))
    w.provider.next("charge", Late(400))
    assert states(w.run(plan("charge"))) == {"charge": "REJECTED"}
    w.advance(2 * HOUR)
    assert w.case().kind == "late_effect"
    assert (w.resolve(choice).status, w.provider.live) == (status, live)


def test_second_looks_that_find_nothing_new_come_to_an_end(world):
    w = world(tool("charge"))
    w.provider.next("charge", LOST_REQUEST)
    tx = w.start(plan("charge"))
    w.advance(30 * DAY)
    assert [each.kind for each in tx.journal()].count("second_look") == 3
    assert tx.report().cases == []


@pytest.mark.parametrize(("choice", "refunds"), [("undone", 0), ("executed", 1)])
def test_a_reversal_that_comes_before_the_refund_has_left_stops_it_for_a_person(world, choice, refunds):
    w = world(tool("charge"), tool("book"))
    w.provider.next("book", DECLINED)
    w.client.pause("undo_charge", by="dana")
    w.start(plan("charge", "book"))
    w.advance(60)
    w.client.evidence(reference="charge-1", outcome="reversed")
    w.client.resume("undo_charge", by="dana")
    w.advance(600)
    assert (w.case().kind, w.report().receipts[0].observed_status) == ("reversed", "unknown")
    assert w.provider.history == ["charge"]
    assert (w.resolve(choice).status, w.provider.history.count("undo_charge")) == ("compensated", refunds)


def test_thirty_days_in_doubt_are_many_short_runs_of_small_messages(world, monkeypatch):
    turns, sizes, hear = Counter(), [], Driver._hear

    def counting(self, word, heard):
        turns[self] += 1
        sizes.append(size(word))
        hear(self, word, heard)

    monkeypatch.setattr(Driver, "_hear", counting)
    w = world(tool("transfer", lookup=cf.FOREVER))
    w.provider.next("transfer", TimeoutError())
    w.start(plan("transfer"))
    w.advance(30 * DAY)
    assert (w.case().kind, len(w.provider.asked("transfer"))) == ("unknown", 1)
    assert len(turns) > 5
    assert max(turns.values()) <= TURNS_PER_RUN + 1
    assert len(sizes) < 2000 and max(sizes) < 4096

    w.provider.land("transfer", w.key("transfer"))
    w.advance(3601)
    assert w.report().status == "committed"
