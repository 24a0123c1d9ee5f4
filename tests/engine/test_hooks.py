"""Conditions, `normalize`, second phases, and what each function is told."""

import re
from typing import Annotated

import pytest
from pydantic import AfterValidator

import counterfoil as cf
from tests.support.provider import LOST_RESPONSE, Slow
from tests.support.world import DECLINED, HOUR, hold, plan, refused, result_of, step, tool


def answering(*answers):
    """A hook that gives these answers in turn, and the last from then on."""
    left = list(answers)

    def hook(op):
        answer = left.pop(0) if len(left) > 1 else left[0]
        if isinstance(answer, Exception):
            raise answer
        return answer

    return hook


def evidence(receipt, source):
    return [(each.outcome, each.detail) for each in receipt.evidence if each.source == source]


@pytest.mark.parametrize("answer", [cf.Rejected("frozen"), False, ConnectionError()])
def test_precondition_that_does_not_hold_keeps_the_step_from_being_sent(world, answer):
    charge = tool("charge")
    charge.precondition(answering(answer))
    w = world(tool("book"), charge)
    assert w.run(plan("book", "charge")).status == "compensated"
    assert (w.provider.asked("charge"), w.provider.live) == ([], [])


def test_the_same_plan_gets_its_report_even_if_its_tools_validator_now_fails(world):
    known = {"1": "1"}

    @cf.tool(effect="read_only")
    async def read(op, ref: Annotated[str, AfterValidator(known.__getitem__)]):
        return ref

    w = world(read)
    first = w.run(plan("read"))
    known.clear()
    assert (first.status, w.run(plan("read")).id) == ("committed", first.id)


def test_precondition_is_checked_before_the_first_send_only_and_kept_as_evidence(world):
    charge = tool("charge")
    charge.precondition(answering(ConnectionError(), {"balance": 7}, False))
    w = world(charge)
    w.provider.next("charge", cf.NotExecuted())
    (receipt,) = w.run(plan("charge")).receipts
    assert (evidence(receipt, "precondition"), w.provider.live) == ([("holds", {"balance": 7})], ["charge-1"])


def test_precondition_is_checked_after_the_approval_and_the_delay(world):
    frozen, wire = [], tool("wire", "irreversible", delay=HOUR)
    wire.precondition(lambda op: not frozen)
    w = world(wire)
    w.client.approve(w.run(plan("wire")).gates[0].id, by="dana")
    w.advance(HOUR - 1)
    frozen.append(True)
    assert (w.settle("it").status, w.provider.requests) == ("rejected", [])


def test_failed_postcondition_compensates_the_step_before_anything_uses_it(world):
    charge = tool("charge")
    charge.postcondition(lambda op: op.result.cents == 5)
    w = world(charge, tool("book"))
    assert w.run(plan("charge", "book")).status == "compensated"
    assert w.provider.history == ["charge", "undo_charge"]


def test_postcondition_that_cannot_be_checked_is_tried_again_without_a_resend(world):
    charge = tool("charge")
    charge.postcondition(answering(ConnectionError(), ConnectionError(), "seen"))
    w = world(charge)
    (receipt,) = w.run(plan("charge")).receipts
    assert (evidence(receipt, "postcondition"), len(w.provider.requests)) == ([("holds", "seen")], 1)


def test_read_that_fails_its_postcondition_feeds_no_step(world):
    read = tool("read", "read_only")
    read.postcondition(answering(False))
    w = world(read, tool("charge"))
    assert w.run(plan("read", step("charge", cents=result_of("read.cents")))).ended
    assert w.provider.asked("charge") == []


def test_compensation_without_its_required_evidence_is_not_sent(world):
    charge = tool("charge")
    charge.undo.precondition(answering(cf.Rejected("the goods aren't back"), "returned"))
    w = world(charge, tool("book"))
    w.provider.next("book", DECLINED)
    (case,) = w.run(plan("charge", "book")).cases
    assert ("the goods aren't back" in case.summary, w.provider.live) == (True, ["charge-1"])
    assert (w.resolve("retry").status, w.provider.live) == ("compensated", [])


@pytest.mark.parametrize(
    ("answer", "code"),
    [
        (cf.Rejected("no such vendor"), "invalid_args"),
        ({"cents": "many"}, "invalid_args"),
        ({"colour": "red"}, "invalid_args"),
        ("vendor-1", "invalid_args"),
        (ConnectionError(), "busy"),
    ],
)
def test_normalize_that_fails_refuses_the_plan_before_any_effect(world, answer, code):
    charge = tool("charge")
    charge.normalize(answering(answer))
    w = world(tool("book"), charge)
    with refused(code):
        w.client.submit(plan("book", "charge"))
    assert w.provider.requests == []


def test_normalize_is_applied_to_an_earlier_result(world):
    charge = tool("charge")
    charge.normalize(lambda op: {"ref": op.args.ref.upper()})
    w = world(tool("book"), charge)
    w.run(plan("book", step("charge", result_of("book.id"))))
    assert w.provider.made("charge")[0]["ref"] == "BOOK-1"


def test_operation_tells_a_tool_and_its_compensation_what_they_serve(world):
    w = world(tool("charge", timeout=10), tool("book"))
    w.provider.next("charge", cf.NotExecuted(retry_after=0))
    w.provider.next("book", DECLINED)
    began = w.now
    w.client.acting_as("bot", "acme").submit(plan(step("charge", cents=5), "book")).result()
    (first, second), (undo,) = w.calls("charge"), w.calls("undo_charge")
    assert (second.intent, second.agent, second.tenant, second.deps) == ("it", "bot", "acme", w.provider)
    assert (first.attempt, second.attempt, first.key, first.id) == (1, 2, second.key, second.id)
    assert (first.deadline - began).total_seconds() == pytest.approx(10, abs=0.1)
    assert (undo.undoes.key, undo.undoes.args.cents, undo.undoes.result.id) == (first.key, 5, "charge-1")
    assert undo.key != first.key
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", each.key) for each in (first, undo))


def test_holds_are_confirmed_once_every_step_has_succeeded(world):
    w = world(hold("card"), hold("seat"), tool("book"))
    w.provider.next("capture_card", LOST_RESPONSE)
    assert w.run(plan("card", "seat", "book")).status == "committed"
    assert w.provider.history == ["card", "seat", "book", "capture_card", "capture_seat"]
    assert w.provider.made("capture_card")[0]["hold"] == "card-1"


def test_hold_is_released_and_never_confirmed_when_a_step_fails(world):
    w = world(hold("card"), tool("book"))
    w.provider.next("book", DECLINED)
    w.run(plan("card", "book"))
    assert w.provider.history == ["card", "undo_card"]


def test_hold_is_confirmed_after_the_approval_and_before_the_irreversible_step(world):
    w = world(hold("card"), tool("ship", "irreversible"))
    w.run(plan("card", "ship"))
    assert w.provider.history == ["card"]
    w.approve()
    assert w.provider.history == ["card", "capture_card", "ship"]


def test_refused_confirm_keeps_the_irreversible_step_from_running(world):
    w = world(hold("card"), tool("ship", "irreversible"))
    w.provider.next("capture_card", DECLINED)
    w.run(plan("card", "ship"))
    assert (w.approve().status, w.provider.history) == ("compensated", ["card", "undo_card"])


def test_confirmed_hold_is_undone_by_the_compensation_of_its_confirm(world):
    w = world(hold("card"), tool("ship", "irreversible"))
    w.provider.next("ship", DECLINED)
    w.run(plan("card", "ship"))
    assert w.approve().status == "compensated"
    assert (w.provider.history[-1], w.provider.live) == ("undo_capture_card", ["card-1"])


def test_cancel_during_a_confirm_waits_for_it_and_refunds(world):
    w = world(hold("card"))
    w.provider.next("capture_card", Slow(5, LOST_RESPONSE))
    w.start(plan("card"))
    assert w.cancel().status == "compensated"
    assert w.provider.history == ["card", "capture_card", "undo_capture_card"]
