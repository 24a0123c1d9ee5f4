"""An engine that has only the outline of a worker's rules must show what that worker shows."""

import pytest

import counterfoil as cf
from counterfoil.engine.engine import Engine
from counterfoil.engine.outline import outline_of, rules_from
from counterfoil.engine.requests.dispatch import ask
from tests.support.provider import LOST_RESPONSE
from tests.support.world import HOUR, hold, plan, result_of, step, tool, usd


def agreed(w, verb, **fields):
    worker, request = w._cluster.engine, {"verb": verb, "id": "1", "agent": "dana", **fields}
    reader = Engine(rules_from(outline_of(worker.rules)), worker.ledger.twin())
    reply = w.wait(ask(reader, request))
    assert reply == w.wait(ask(worker, request))
    return reply["answer"]


def test_gate_names_the_standing_approval_and_the_amount_that_is_not_known(world):
    policy = cf.Policy(
        standing=[
            cf.Standing(by="ivan", tools="fee"),
            cf.Standing(by="femi", tools="fee", up_to="5.50", currency="USD"),
        ],
        approvers=[cf.Approver(name="ivan"), cf.Approver(name="femi", roles="finance")],
        budgets=[cf.Budget(name="all", tools="fee", limit=lambda op: 100)],
    )
    fee = tool("fee", amount=usd, authority="finance")
    w = world(tool("wire", gate="step"), fee, tool("pay", amount=usd), tool("tag"), policy=policy)
    later = {"cents": result_of("wire.cents")}
    w.start(plan("wire", "fee", step("pay", **later), step("tag", **later)))
    [gate] = agreed(w, "inbox")["gates"]
    assert gate["steps"][1]["passed_by"] == "femi's standing approval of fee up to 5.50 USD"
    assert [each["amount_known"] for each in gate["steps"]] == [True, True, False, True]


def test_case_offers_what_todays_contract_and_pause_allowance_allow(world):
    def tools(**more):
        return hold("seat", timeout=1, resolve_within=1, **more)

    w = world(tools())
    w.provider.next("seat", LOST_RESPONSE)
    w.provider.lookups_work = False
    w.start(plan("seat"))
    w.advance(600)
    w.replace_worker(tools(outcomes=["written_off"]), pause_allowance=HOUR)
    [case] = agreed(w, "inbox")["cases"]
    assert (case["choices"], case["needs"]) == (["executed", "accept", "written_off"], ["id"])


def test_undo_preview_knows_of_a_compensation_that_was_removed(world):
    w = world(tool("pay"), tool("tag"))
    w.start(plan("pay", "tag"))
    w.settle("it")
    w.replace_worker(tool("pay"))
    preview = agreed(w, "undo_preview", intent="it")
    assert [each["tool"] for each in preview["compensations"]] == ["undo_pay"]
    assert [each["reason"] for each in preview["cannot"]] == ["no worker has its compensation any more"]
    assert agreed(w, "stats")["tools"] == 1


def test_what_is_left_out_of_the_outline_has_no_default():
    rules = rules_from(outline_of(cf.Runtime([tool("pay")], policy=cf.Policy(agents={}))._rules))
    with pytest.raises(AttributeError):
        rules.policy._allows("agent", "pay")
    with pytest.raises(KeyError):
        rules.catalog["pay"].options["retired"]
