"""A timeout is never read as failure, and an unknown effect is never repeated or undone blindly."""

import asyncio

import pytest
from pydantic import BaseModel

import counterfoil as cf
from counterfoil.engine.probe import Probe
from counterfoil.model import limits
from tests.support.provider import LOST_REQUEST, LOST_RESPONSE, After, Late, Slow
from tests.support.world import DAY, DECLINED, HOUR, plan, result_of, states, step, tool

BUSY = cf.NotExecuted("429")


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


@pytest.mark.parametrize(
    ("act", "sends"),
    [
        (LOST_RESPONSE, 1),
        (LOST_REQUEST, 2),
        (Late(89), 1),
        (Slow(31), 2),
        (After(RuntimeError("HTTP 500")), 1),
        (After(RuntimeError("busy, try again")), 1),
        (After(SystemExit(1)), 1),
        (After(asyncio.CancelledError()), 1),
        (After(Unprintable()), 1),
    ],
)
def test_provider_that_does_not_deduplicate_is_charged_once(world, act, sends):
    w = world(tool("charge"))
    w.provider.next("charge", act)
    report = w.run(plan("charge"))
    w.advance(DAY)
    assert (report.status, report.receipts[0].provider_reference) == ("committed", "charge-1")
    assert w.provider.live == ["charge-1"]
    assert [each["key"] for each in w.provider.requests] == [report.receipts[0].key] * sends


def test_resend_waits_for_the_deadline_the_visibility_and_the_pause_allowance(world):
    w = world(tool("charge", timeout=10, lookup=100), pause_allowance=7)
    w.provider.next("charge", LOST_REQUEST)
    w.run(plan("charge"))
    first, second = (each["at"] for each in w.provider.requests)
    assert 117 <= second - first < 119


def test_lookup_that_began_too_early_proves_nothing_however_late_it_answers(world):
    charge = tool("charge", lookup=None, timeout=30)

    @charge.lookup(visible_within=0)
    async def stale(op):
        found = await op.deps.find("charge", op.key)
        await asyncio.sleep(25)
        return found

    w = world(charge)
    w.provider.next("charge", Late(29))
    assert w.run(plan("charge")).status == "committed"
    assert len(w.provider.requests) == 1


@pytest.mark.parametrize("answer", [ConnectionError(), cf.NotExecuted(), None, {}, ""])
def test_lookup_that_fails_or_returns_no_list_proves_nothing(world, answer):
    charge = tool("charge", lookup=None)

    @charge.lookup(visible_within=0)
    def broken(op):
        if isinstance(answer, Exception):
            raise answer
        return answer

    w = world(charge)
    w.provider.next("charge", LOST_RESPONSE)
    assert [each.kind for each in w.run(plan("charge")).cases] == ["unknown"]
    assert len(w.provider.requests) == 1


def test_unknown_operation_is_resent_at_once_under_a_live_key(world):
    w = world(tool("charge", lookup=None, dedupes_for=DAY))
    w.provider.dedupes.add("charge")
    w.provider.next("charge", LOST_RESPONSE, LOST_REQUEST)
    receipt = w.client.call("charge", {"ref": "1"}, intent="it")
    assert (receipt.current_state, receipt.attempts, w.provider.live) == ("COMMITTED", 3, ["charge-1"])


@pytest.mark.parametrize(("dedupes_for", "sends"), [(35, 1), (36, 2)])
def test_resend_must_land_safely_inside_the_life_of_its_key(world, dedupes_for, sends):
    w = world(tool("charge", lookup=None, timeout=30, dedupes_for=dedupes_for), pause_allowance=5)
    w.provider.next("charge", LOST_REQUEST)
    w.run(plan("charge"))
    assert len(w.provider.requests) == sends


@pytest.mark.parametrize(("lookup", "status"), [(60, "committed"), (None, "needs_review")])
def test_worker_that_was_down_past_the_life_of_the_key_does_not_resend(world, lookup, status):
    w = world(tool("charge", lookup=lookup, dedupes_for=HOUR))
    w.provider.next("charge", Slow(1, LOST_RESPONSE))
    w.provider.lookups_work = False
    w.start(plan("charge"))
    w.advance(1.1)
    w.provider.lookups_work = True
    w.replace_worker(after=2 * HOUR)
    assert w.settle("it").status == status
    assert len(w.provider.requests) == 1


def test_shorter_of_the_stored_and_the_current_key_life_applies(world):
    w = world(tool("charge", lookup=None, dedupes_for=60, resolve_within=DAY))
    w.provider.next("charge", LOST_RESPONSE)
    w.start(plan("charge"))
    w.replace_worker(tool("charge", lookup=None, dedupes_for=cf.FOREVER), after=HOUR)
    assert w.settle("it").status == "needs_review"
    assert len(w.provider.requests) == 1


def test_later_refusals_say_nothing_of_an_earlier_unknown_attempt(world):
    w = world(tool("charge", dedupes_for=DAY))
    w.provider.lookups_work = False
    w.provider.next("charge", LOST_RESPONSE, BUSY, DECLINED)
    w.start(plan("charge"))
    w.advance(60)
    w.client.evidence(w.key("charge"), outcome="rejected")
    report = w.settle("it")
    assert (report.status, report.receipts[0].observed_status) == ("needs_review", "unknown")

    w.provider.lookups_work = True
    w.advance(2 * HOUR)
    assert (w.report().status, w.report().cases) == ("committed", [])
    assert (len(w.provider.requests), w.provider.live) == (3, ["charge-1"])


def test_decline_after_a_lost_request_stands_once_a_lookup_has_settled(world):
    w = world(tool("charge", dedupes_for=DAY))
    w.provider.next("charge", LOST_REQUEST, DECLINED)
    assert states(w.run(plan("charge"))) == {"charge": "REJECTED"}
    assert len(w.provider.requests) == 2


def test_stored_500_with_a_lookup_that_cannot_rule_it_out_becomes_a_case(world):
    w = world(tool("charge", lookup=cf.FOREVER, dedupes_for=DAY, attempts=3, resolve_within=600))
    w.provider.always("charge", RuntimeError("HTTP 500, stored"))
    began = w.now
    (case,) = w.run(plan("charge")).cases
    assert (case.opened_at - began).total_seconds() == pytest.approx(600, abs=1)
    assert [each["key"] for each in w.provider.requests] == [case.key] * 3


def test_stored_500_over_an_effect_that_the_lookup_misses_is_never_a_second_effect(world):
    charge = tool("charge", lookup=None, dedupes_for=HOUR, resolve_within=600)
    charge.lookup(visible_within=cf.FOREVER)(lambda op: [])
    w = world(charge)
    w.provider.dedupes.add("charge")
    w.provider.always("charge", After(RuntimeError("HTTP 500, stored")))
    (case,) = w.run(plan("charge")).cases
    w.provider.dedupes.clear()
    w.advance(2 * DAY)
    assert (case.kind, w.case().id, w.provider.live) == ("unknown", case.id, ["charge-1"])


def test_no_key_and_no_lookup_is_one_send_and_then_a_case(world):
    w = world(tool("book"), tool("fax", lookup=None))
    w.provider.next("fax", LOST_RESPONSE)
    w.start(plan("book", "fax"))
    receipt = w.report().receipts[1]
    assert (w.report().status, receipt.current_state) == ("reconciling", "RECONCILING")
    assert (receipt.expected_resolution_by - w.now).total_seconds() == pytest.approx(900, abs=1)
    assert {"repeat", "undo", "assume_failure"} <= set(receipt.prohibited)

    w.advance(7 * DAY)
    assert (w.case().kind, len(w.provider.requests)) == ("unknown", 2)


def test_not_executed_is_retried_when_the_provider_says_until_attempts_run_out(world):
    w = world(tool("charge", attempts=3))
    w.provider.always("charge", cf.NotExecuted("429", retry_after=40))
    report = w.run(plan("charge"))
    assert [round(each["at"]) for each in w.provider.requests] == [0, 40, 80]
    assert "3 attempts did nothing. The last: 429" in report.receipts[0].reason


def test_read_is_simply_tried_again(world):
    w = world(tool("read", "read_only"))
    w.provider.next("read", LOST_REQUEST, Slow(HOUR))
    assert w.run(plan("read")).receipts[0].attempts == 3


def test_tool_that_cannot_be_cancelled_keeps_absence_from_being_proof(world):
    @cf.tool(effect="irreversible", identity=["ref"], timeout=1)
    async def wire(op, ref: str):
        return await keep_on(asyncio.ensure_future(op.deps.send("wire", op.key)))

    async def keep_on(sending):
        try:
            return await asyncio.shield(sending)
        except asyncio.CancelledError:
            return await sending

    wire.lookup(visible_within=1)(lambda op: op.deps.find("wire", op.key))
    w = world(wire)
    w.provider.next("wire", Slow(300))
    w.run(plan("wire"))
    assert w.approve().status == "committed"
    assert len(w.provider.requests) == 1


class Charge(BaseModel):
    id: str
    cents: int


@pytest.mark.parametrize(
    "result",
    [{"id": "ch"}, object(), {"id": "ch", "cents": 1, "more": float("nan")}, "x" * limits.RESULT_BYTES],
    ids=["invalid", "opaque", "not finite", "too large"],
)
def test_result_that_does_not_fit_still_happened(world, result):
    @cf.tool(effect="idempotent", identity=["ref"], dedupes_for=DAY, residue=None)
    async def charge(op, ref: str) -> Charge:
        await op.deps.send("charge", op.key)
        return result

    w = world(charge)
    assert w.run(plan("charge")).status == "committed"
    assert len(w.provider.requests) == 1


def test_result_too_large_to_store_keeps_its_reference_and_can_be_undone(world):
    w = world(tool("charge"))
    w.provider.next("charge", Slow(1, LOST_RESPONSE))
    w.provider.dedupes.add("charge")
    w.start(plan("charge"))
    w.provider.land("charge", w.key("charge"), statement="x" * limits.RESULT_BYTES)
    (receipt,) = w.settle("it").receipts
    assert (receipt.provider_reference, receipt.result) == ("charge-1", {"id": "charge-1"})
    assert (w.client.undo("it", by="dana").result().status, w.provider.live) == ("compensated", [])


class Freeze(Probe):
    def __init__(self, point, seconds):
        self.point, self.seconds = point, seconds

    async def at(self, point, call):
        if point == self.point:
            await asyncio.sleep(self.seconds)


@pytest.mark.parametrize("point", ["claimed", "answered", "recorded"])
def test_worker_killed_at_any_point_of_a_send_charges_once(world, point):
    w = world(tool("charge"))
    w.add_probe(Freeze(point, DAY))
    w.start(plan("charge"))
    w.replace_worker()
    assert (w.settle("it").status, w.provider.live) == ("committed", ["charge-1"])


def test_worker_that_wakes_after_the_verdict_of_absence_does_not_send(world):
    w = world(tool("charge"))
    w.add_probe(Freeze("claimed", HOUR))
    w.start(plan("charge"))
    w.replace_worker(kill=False)
    assert w.settle("it").receipts[0].attempts == 2
    w.advance(2 * HOUR)
    assert (len(w.provider.requests), w.report().cases) == (1, [])


def test_late_answer_of_a_worker_that_was_given_up_on_is_no_new_effect(world):
    w = world(tool("charge"))
    w.add_probe(Freeze("answered", HOUR))
    w.start(plan("charge"))
    w.replace_worker(kill=False)
    w.advance(2 * HOUR)
    assert (w.report().status, w.report().cases, w.provider.live) == ("committed", [], ["charge-1"])


def test_activity_delayed_until_after_the_turn_sends_nothing(world):
    w = world(tool("charge"))
    with w.delaying("perform", 60):
        w.start(plan("charge"))
    assert w.cancel().status == "rejected"
    w.advance(HOUR)
    assert w.provider.requests == []


def test_cancel_waits_for_an_unknown_effect_and_then_undoes_it(world):
    w = world(tool("book"), tool("charge"))
    w.provider.next("charge", Late(80))
    w.start(plan("book", "charge"))
    assert w.cancel().status == "compensated"
    assert w.provider.history == ["book", "charge", "undo_charge", "undo_book"]


def test_cancel_does_not_resend_what_a_lookup_can_rule_out(world):
    w = world(tool("charge", dedupes_for=DAY))
    w.provider.next("charge", LOST_REQUEST)
    w.start(plan("charge"))
    assert w.cancel().status == "compensated"
    assert (len(w.provider.requests), w.provider.records) == (1, [])


def test_result_found_by_a_lookup_feeds_the_next_step(world):
    w = world(tool("charge"), tool("book"))
    w.provider.next("charge", LOST_RESPONSE)
    report = w.run(plan("charge", step("book", link=result_of("charge.id"))))
    assert w.provider.made("book")[0]["link"] == "charge-1"
    assert report.receipts[0].verification_method == "lookup"
    events = [each.kind for each in w.client.get("it").journal() if each.step == "charge"]
    assert (
        " ".join(filter(str.isupper, events))
        == "DISPATCHED UNKNOWN RECONCILING CONFIRMED COMMITTING COMMITTED"
    )
