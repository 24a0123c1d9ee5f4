"""Faults that the simulator's world `erasing` has found."""

import asyncio

from counterfoil.engine.actions.perform import perform
from tests.support.erasing import ANN
from tests.support.provider import LOST_RESPONSE
from tests.support.world import HOUR, plan, refused, step, tool


def test_a_late_decision_of_a_pruned_case_does_not_settle_a_new_one(world):
    w = world(tool("charge"))
    key, earlier = w.client.call("charge", {"ref": "1"}, intent="it").key, []
    for reference in ("charge-2", "charge-3", "charge-4"):
        w.client.evidence(key, outcome="executed", reference=reference)
        for each in earlier:
            with refused("not_found"):
                w.client.resolve(each, "undone", by="dana")
        earlier.append(w.case("it").id)
        w.resolve("undone", "it")
        assert w.client.prune(before=0, by="dana").transactions == 1


def test_a_notification_that_runs_again_after_a_prune_tells_nobody(world):
    told = []
    w = world(tool("wire", "irreversible"), notify=told.append)
    w.run(plan("wire"))
    action = {"kind": "notify", "tx": w.report().id, "subject": w.gate().id}
    w.approve()
    assert w.client.prune(before=0, by="dana").transactions == 1
    w.wait(perform(w._cluster.engine, action))
    assert len(told) == 1


def test_a_notification_may_end_after_a_prune(world):
    async def slowly(item):
        await asyncio.sleep(5)

    w = world(tool("wire", "irreversible"), notify=slowly)
    w.client.submit(plan("wire"), intent="it")
    w.approve()
    assert w.client.prune(before=0, by="dana").transactions == 1
    w.advance(HOUR)
    assert (w.report().status, w._cluster.errors) == ("committed", [])


def test_an_effect_that_had_no_reference_is_no_duplicate_of_itself(world, forget):
    w = world(tool("charge"))
    w.provider.next("charge", LOST_RESPONSE)
    key = w.client.call("charge", {"ref": "1", "memo": ANN}, intent="it", wait=0).key
    w.client.evidence(key, outcome="executed")
    w.settle("it")
    assert w.report().receipts[0].provider_reference is None
    assert forget(w).transactions == 1
    w.client.evidence(key, outcome="executed", reference="charge-1")
    assert w.client.inbox().cases == []


def test_a_plan_whose_only_gated_step_has_failed_leaves_no_gate_open(world):
    w = world(tool("charge", undo={"residue": "It stays on the statement"}))
    w.client.begin("other").call("charge", {"ref": "1"}, wait=0)
    w.client.submit(plan(step("charge", "1") | {"optional": True}), intent="it")
    w.advance(60)
    assert w.report("it").status == "committed"
    assert [each.intent for each in w.client.inbox().gates] == ["other"]
