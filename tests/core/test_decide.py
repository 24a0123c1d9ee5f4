"""`decide` runs no code of a user's."""

import asyncio
import traceback

from tests.support.provider import Slow
from tests.support.world import plan, result_of, step, tool


def test_terms_that_wait_for_a_result_are_worked_out_outside_decide(world):
    stacks = []

    def locks(args):
        stacks.append({frame.name for frame in traceback.extract_stack()})
        return [args.ref]

    w = world(tool("first"), tool("second", locks=locks))
    assert w.run(plan("first", step("second", ref=result_of("first.id")))).status == "committed"
    assert w.provider.asked("second")[0]["ref"] == "first-1"
    assert stacks and not any("decide" in each for each in stacks)


def test_a_claim_sends_nothing_if_terms_that_come_due_with_it_turn_the_transaction_back(world):
    checked = tool("checked")
    checked.precondition(lambda op: asyncio.sleep(2))
    w = world(tool("read", "read_only"), tool("shared"), tool("count"), checked)
    w.provider.next("shared", Slow(1))
    w.start(plan(step("shared", "read-1"), intent="other"))
    # `shared` waits for the other transaction, and what it then replays is no number.
    waiting = step("shared", result_of("read.id")), step("count", cents=result_of("shared.id"))
    w.start(plan("read", *waiting, step("checked", after=["read"])))
    # So that the claim, after its precondition, is the first to find that out.
    with w.delaying("activity", 5):
        w.advance(5)
    assert w.settle("it").refusal.step == "count"
    assert w.provider.asked("checked") == []
