"""`decide` runs no code of a user's."""

import traceback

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
