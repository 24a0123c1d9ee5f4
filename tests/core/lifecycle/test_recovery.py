"""When a step can't succeed: retry, alternate, compensate."""

import random

import pytest

import counterfoil as cf
from counterfoil.model import limits
from tests.support.provider import LOST_REQUEST, LOST_RESPONSE, Late, Slow
from tests.support.world import DAY, DECLINED, plan, refused, result_of, states, step, tool


def tools(*names):
    return map(tool, names)


def test_late_failure_undoes_in_reverse_order_once_each_though_a_response_is_lost(world):
    w = world(tool("a", undo={"residue": "A fee"}), *tools("b", "c"))
    w.provider.next("c", DECLINED)
    w.provider.next("undo_b", LOST_RESPONSE)
    w.provider.next("undo_a", LOST_REQUEST)
    w.run(plan("a", "b", "c"))
    report = w.approve()
    assert (report.status, report.residue) == ("compensated", ["A fee"])
    assert (w.provider.history, w.provider.live) == (["a", "b", "undo_b", "undo_a"], [])
    assert len({each["key"] for each in w.provider.records}) == 4
    assert {each.undoes for each in report.receipts[3:]} == {
        each.operation_id for each in report.receipts[:2]
    }


def test_idempotent_step_stays_and_is_reported_as_residue(world):
    w = world(tool("a"), tool("flag", "idempotent", dedupes_for=DAY, residue="The flag stays"), tool("c"))
    w.provider.next("c", DECLINED)
    w.run(plan("a", "flag", "c"))
    report = w.approve()
    assert (report.status, report.residue, w.provider.live) == ("compensated", ["The flag stays"], ["flag-1"])


def test_branches_run_side_by_side_and_join(world):
    w = world(*tools("a", "b", "c"))
    w.provider.next("a", Slow(10))
    w.provider.next("b", Slow(20))
    w.run(plan("a", step("b", after=[]), step("c", after=["a"], link=[{"of b": result_of("b.id")}])))
    assert [round(each["at"]) for each in w.provider.requests] == [0, 0, 20]
    assert w.provider.made("c")[0]["link"] == [{"of b": "b-1"}]


def test_failure_in_one_branch_waits_for_the_unknown_outcome_of_another(world):
    w = world(*tools("root", "left", "right", "last"))
    w.provider.next("left", Late(80))
    w.provider.next("right", DECLINED)
    w.run(plan("root", "left", step("right", after=["root"]), step("last", after=["left"])))
    assert w.provider.history == ["root", "left", "undo_left", "undo_root"]


def test_wide_plan_has_only_so_many_steps_under_way(world):
    w = world(tool("a"))
    w.provider.always("a", Slow(10))
    w.start(plan(*(step("a", n, id=f"s{n}", after=[]) for n in range(limits.STEPS_AT_ONCE + 6))))
    assert len(w.provider.requests) == limits.STEPS_AT_ONCE
    assert (w.settle("it").status, len(w.provider.live)) == ("committed", limits.STEPS_AT_ONCE + 6)


def test_thousand_steps_commit_in_order_and_all_have_receipts(world):
    w = world(tool("a"))
    report = w.run(plan(*(step("a", n, id=f"s{n}") for n in range(1000))))
    assert [each["ref"] for each in w.provider.requests] == [str(n) for n in range(1000)]
    assert [each.provider_reference for each in report.receipts] == w.provider.live


def test_alternates_are_tried_in_order_and_feed_later_steps(world):
    w = world(*tools("eu", "us", "asia", "mars", "book"))
    w.provider.next("eu", DECLINED)
    w.provider.always("us", cf.NotExecuted("full"))
    ways = [step("us"), step("asia"), step("mars")]
    report = w.run(plan(step("eu", otherwise=ways), step("book", link=result_of("eu.id"))))
    assert (report.status, w.provider.live) == ("committed", ["asia-1", "book-1"])
    assert w.provider.made("book")[0]["link"] == "asia-1"
    assert "mars" not in states(report)


@pytest.mark.parametrize(("act", "live"), [(Late(80), ["eu-1"]), (LOST_REQUEST, ["us-1"])])
def test_alternate_runs_only_once_the_step_is_known_not_to_have_happened(world, act, live):
    w = world(tool("eu", attempts=1), tool("us"))
    w.provider.next("eu", act)
    assert (w.run(plan(step("eu", otherwise=[step("us")]))).status, w.provider.live) == ("committed", live)


def test_plan_turns_back_when_every_way_fails(world):
    w = world(*tools("book", "eu", "us"))
    w.provider.next("eu", DECLINED)
    w.provider.next("us", DECLINED)
    assert w.run(plan("book", step("eu", otherwise=[step("us")]))).status == "compensated"
    assert w.provider.live == []


def test_step_that_was_done_by_its_alternate_is_not_done_again_the_first_way(world):
    w = world(*tools("eu", "us"))
    w.provider.next("eu", DECLINED)
    for intent in "ab":
        assert w.run(plan(step("eu", otherwise=[step("us")]), intent=intent)).status == "committed"
    assert w.provider.live == ["us-1"]


@pytest.mark.parametrize(("act", "cents", "code"), [(LOST_RESPONSE, 100, "busy"), (None, 5, "conflict")])
def test_no_alternate_is_taken_for_a_step_that_another_transaction_has(world, act, cents, code):
    w = world(tool("read", "read_only"), tool("card", lookup=None), tool("bank"))
    w.provider.next("card", act)
    w.run(plan("card", intent="first"))
    pay = step("card", result_of("read.ref"), cents=cents, otherwise=[step("bank")])
    report = w.run(plan("read", pay))
    assert w.provider.live == ["card-1", "read-1"]
    assert (report.status, report.refusal.code) == ("rejected", code)


def test_missing_part_of_a_result_fails_the_step_that_needs_it(world):
    w = world(*tools("charge", "book"))
    report = w.run(plan("charge", step("book", link=result_of("charge.total"))))
    assert (report.status, w.provider.history) == ("compensated", ["charge", "undo_charge"])
    assert "has no 'total'" in report.receipts[1].refusal.message


def test_result_is_never_searched_for_references(world):
    @cf.tool(effect="read_only")
    def read(op, ref: str):
        return {"text": result_of("charge.id")}

    w = world(read, *tools("charge", "book"))
    w.run(plan("charge", "read", step("book", link=result_of("read.text"))))
    assert w.provider.made("book")[0]["link"] == {"$from": "charge.id"}


def test_partly_executed_step_is_compensated_and_never_sent_again(world):
    @cf.tool(effect="compensatable", identity=["ref"], dedupes_for=DAY)
    async def mail(op, ref: str):
        raise cf.PartlyExecuted("one of three was refused", await op.deps.send("mail", op.key))

    mail.compensation(residue=None, name="retract")(
        lambda op: op.deps.send("x", op.key, of=op.undoes.result.id)
    )
    w = world(mail, tool("post"))
    assert w.run(plan(step("mail", otherwise=[step("post")]))).status == "compensated"
    assert (w.provider.history, w.provider.live) == (["mail", "x"], [])


def test_cancel_at_any_moment_leaves_every_effect_or_none(world):
    w, chance, endings = world(*tools("a", "b", "c", "d")), random.Random(7), set()
    for run in range(50):
        for name in "abcd":
            w.provider.always(name, Slow(chance.uniform(0.05, 0.15)))
            w.provider.always(f"undo_{name}", Slow(chance.uniform(0.05, 0.15)))
        w.provider.records.clear()
        tx = w.client.submit(plan(*(step(name, run) for name in "abcd"), intent=f"run-{run}"))
        w.advance(chance.uniform(0, 0.5))
        if not tx.report().ended:
            w.client.cancel(tx.intent)
            w.advance(chance.uniform(0, 0.2))
            w.client.cancel(tx.intent)
        status = w.settle(tx.intent).status
        assert (status, len(w.provider.live)) in [("committed", 4), ("compensated", 0)]
        endings.add(status)
    assert len(endings) == 2


def test_finished_transaction_cannot_be_cancelled(world):
    w = world(tool("a"))
    w.run(plan("a"))
    with refused("prohibited", "undo it"):
        w.client.cancel("it")


def test_paused_tool_uses_up_no_attempt_and_is_sent_once_resumed(world):
    w = world(tool("a", attempts=1))
    w.client.pause("a", by="dana")
    w.start(plan("a"))
    w.advance(600)
    assert (w.provider.requests, w.report().receipts[0].reason) == ([], "a is paused by dana")
    w.client.resume("a", by="dana")
    assert (w.settle("it").status, w.provider.live) == ("committed", ["a-1"])


def test_sends_past_the_concurrency_of_a_tool_wait_their_turn(world):
    w = world(tool("a", concurrency=2, attempts=1))
    w.provider.always("a", Slow(10))
    w.start(plan(*(step("a", n, id=f"s{n}", after=[]) for n in range(5))))
    assert len(w.provider.requests) == 2
    assert (w.settle("it").status, len(w.provider.live)) == ("committed", 5)


def test_retired_tool_is_still_looked_up_and_undone(world):
    w = world(tool("a"))
    w.provider.next("a", Late(50))
    w.start(plan("a"))
    w.replace_worker(tool("a", retired=True))
    assert (w.cancel().status, w.provider.history) == ("compensated", ["a", "undo_a"])


@pytest.mark.parametrize("ref", ["1", result_of("read.ref")], ids=["literal", "from"])
def test_step_done_by_its_alternate_with_another_amount_conflicts(world, ref):
    w = world(tool("read", "read_only"), tool("card"), tool("bank"))
    w.run(plan(step("bank", cents=5), intent="first"))
    try:
        refusal = w.run(plan("read", step("card", ref, otherwise=[step("bank", ref)]))).refusal
    except cf.Refused as error:
        refusal = error
    assert w.provider.asked("card") == []
    assert refusal.code == "conflict"


@pytest.mark.parametrize("first_way", [None, DECLINED])
def test_ways_that_share_an_identity_are_replayed_under_a_new_intent(world, first_way):
    w = world(tool("charge"), tool("open"))
    w.provider.next("open", first_way)
    ways = step("open", memo="eu", link=result_of("charge.id"), otherwise=[step("open", link="us")])
    for intent in "ab":
        assert w.run(plan("charge", ways, intent=intent)).status == "committed"
    assert w.provider.live == ["charge-1", "open-1"]
