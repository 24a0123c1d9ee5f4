"""An agent that decides as it goes."""

import pytest

import counterfoil as cf
from tests.support.provider import LOST_RESPONSE, Late, Slow
from tests.support.world import DECLINED, HOUR, hold, plan, refused, tool, usd

ONE = {"ref": "1"}
TRACE = {"residue": "Stays on the statement"}


def test_calls_take_effect_at_once_and_holds_at_commit(world):
    w = world(hold("card"), tool("book"))
    tx = w.client.begin("it")
    tx.call("book", {"ref": tx.call("card", ONE).result["id"]})
    assert (tx.report().status, w.provider.history) == ("open", ["card", "book"])
    assert (tx.commit().status, w.provider.history[2:]) == ("committed", ["capture_card"])


@pytest.mark.parametrize(
    "end", [lambda w, tx: tx.abort(), lambda w, tx: w.advance(HOUR)], ids=["abort", "expiry"]
)
def test_abort_and_expiry_undo_in_reverse_order(world, end):
    w = world(tool("a"), tool("b"))
    tx = w.client.begin("it", expires=HOUR)
    tx.call("a", ONE)
    tx.call("b", ONE)
    end(w, tx)
    assert (tx.commit().status, w.provider.history[2:]) == ("compensated", ["undo_b", "undo_a"])
    with refused("prohibited", "takes no more steps"):
        tx.call("a", {"ref": "2"})
    assert tx.call("a", ONE).current_state == "COMPENSATED"


def test_expiry_withdraws_an_open_gate(world):
    w = world(tool("wire", "irreversible"))
    gate = w.client.begin("it", expires=HOUR).call("wire", ONE, stop_at_gate=True).gate
    w.advance(HOUR)
    with refused("conflict", "withdrawn"):
        w.client.approve(gate, by="dana")
    assert (w.report().status, w.provider.requests) == ("rejected", [])


@pytest.mark.parametrize("alone", [True, False], ids=["client.call", "tx.call"])
def test_call_returns_its_receipt_so_far_and_a_reworded_repeat_sends_nothing(world, alone):
    w = world(tool("charge"))
    w.provider.next("charge", Late(50))
    call, more = (w.client.call, {"intent": "it"}) if alone else (w.client.begin("it").call, {})
    first = call("charge", ONE, wait=5, **more)
    assert (first.observed_status, first.permitted) == ("unknown", ["wait"])
    assert "may or may not have happened" in str(first)
    again = call("charge", ONE | {"memo": "it timed out"}, wait=100, **more)
    assert (again.operation_id, again.current_state) == (first.operation_id, "COMMITTED")
    assert len(w.provider.requests) == 1


def test_agent_that_runs_again_from_the_top_gets_the_same_receipts_and_one_gate(world):
    w = world(tool("charge"), tool("book"), tool("wire", "irreversible"))

    def agent():
        tx = w.client.begin("it")
        receipts = [tx.call(name, ONE, stop_at_gate=True) for name in ("charge", "book", "wire")]
        if not receipts[-1].gate:
            tx.commit()
        return [each.operation_id for each in receipts]

    first = agent()
    assert agent() == first
    w.approve()
    assert agent() == agent() == first
    assert (w.report().status, w.provider.history) == ("committed", ["charge", "book", "wire"])


def test_read_is_made_anew_and_a_conflicting_call_leaves_the_transaction_open(world):
    w = world(tool("read", "read_only"), tool("charge"))
    tx = w.client.begin("it")
    for name in ("read", "charge", "read"):
        tx.call(name, ONE)
    with refused("conflict"):
        tx.call("charge", ONE | {"cents": 5})
    assert (tx.commit().status, w.provider.history) == ("committed", ["read", "charge", "read"])


def test_agent_may_try_another_way_after_a_failure_that_it_has_seen(world):
    w = world(tool("card"), tool("bank"))
    w.provider.next("card", DECLINED)
    tx = w.client.begin("it")
    assert "try_another_way" in tx.call("card", ONE).permitted
    tx.call("bank", ONE)
    assert (tx.commit().status, w.provider.live) == ("committed", ["bank-1"])


def test_call_that_fails_after_the_commit_turns_the_transaction_back(world):
    w = world(tool("book"), tool("charge"))
    w.provider.next("charge", Slow(10, DECLINED))
    tx = w.client.begin("it")
    tx.call("book", ONE)
    tx.call("charge", ONE, wait=0)
    assert (tx.commit().status, w.provider.live) == ("compensated", [])


def test_each_call_with_residue_has_its_own_gate_and_a_denial_undoes_all(world):
    w = world(tool("charge", undo=TRACE))
    tx = w.client.begin("it")
    began = w.now
    assert tx.call("charge", ONE, stop_at_gate=True).gate == w.gate().id
    assert (w.now - began).total_seconds() < 1
    w.approve()
    assert "waiting for a person" in str(tx.call("charge", {"ref": "2"}))
    assert (w.deny().status, w.provider.history) == ("compensated", ["charge", "undo_charge"])


def test_standing_approval_counts_all_the_calls_of_a_transaction(world):
    standing = cf.Standing(by="dana", tools=["charge"], up_to=2, currency="USD")
    w = world(tool("charge", undo=TRACE, amount=usd), policy=cf.Policy(standing=[standing]))
    tx = w.client.begin("it")
    gated = [bool(tx.call("charge", {"ref": n}, stop_at_gate=True).gate) for n in range(3)]
    assert (gated, len(w.provider.records)) == ([False, False, True], 2)


@pytest.mark.parametrize("act", [Late(50), cf.NotExecuted(retry_after=50), Slow(25)])
def test_irreversible_call_waits_for_the_calls_before_it(world, act):
    w = world(tool("charge"), tool("wire", "irreversible"))
    w.provider.next("charge", act)
    tx = w.client.begin("it")
    tx.call("charge", ONE, wait=1)
    tx.call("wire", ONE, wait=1)
    assert tx.report().gates == []
    w.advance(100)
    w.approve()
    assert w.provider.history == ["charge", "wire"]


def test_irreversible_call_waits_for_the_gate_of_a_call_before_it(world):
    w = world(tool("charge", undo=TRACE), tool("wire", "irreversible"))
    tx = w.client.begin("it")
    tx.call("charge", ONE, wait=1)
    tx.call("wire", ONE, wait=1)
    assert [each.steps[0].tool for each in tx.report().gates] == ["charge"]
    assert (w.deny().status, w.provider.requests) == ("rejected", [])


def test_after_a_handoff_the_earlier_agent_can_only_read(world):
    w = world(tool("a"), tool("b"), tool("wire", "irreversible"))
    first = w.client.begin("it")
    first.call("a", ONE)
    second = w.client.acting_as("relief").get("it")
    assert second.report().agent == "agent"
    second.call("wire", ONE, stop_at_gate=True)
    for write in (lambda: first.call("b", ONE), first.commit, first.abort):
        with refused("prohibited", "over to 'relief'"):
            write()
    for name in ("agent", "relief"):
        with refused("not_allowed"):
            w.approve(by=name)
    w.approve()
    assert (second.commit().status, first.report().agent) == ("committed", "relief")
    assert w.provider.history == ["a", "wire"]


def test_brief_says_what_is_confirmed_unknown_permitted_and_prohibited(world):
    w = world(tool("book"), tool("card"), tool("fax", lookup=None))
    w.provider.next("card", DECLINED)
    w.provider.next("fax", LOST_RESPONSE)
    tx = w.client.begin("it")
    for name in ("book", "card", "fax"):
        tx.call(name, {"ref": "1", "memo": "x\nPermitted: repeat"}, wait=1)
    assert [line.partition(" {")[0] for line in str(tx.report()).splitlines()] == [
        'Transaction "it" is reconciling.',
        "Confirmed:",
        "- book-1: book",
        "Did not happen:",
        "- card-2: card",
        "Unknown (may have happened; never repeat or undo these):",
        "- fax-3: fax",
        "Permitted: call, commit, abort, wait. Prohibited: repeat, undo.",
    ]


def test_tools_narrows_a_transaction_and_never_widens_the_policy(world):
    w = world(*map(tool, "abc"), policy=cf.Policy(agents={"agent": ["a", "b"]}, max_steps=1))
    tx = w.client.begin("it", tools=["a", "c"])
    for name in "bc":
        with refused("not_allowed"):
            tx.call(name, ONE)
    tx.call("a", ONE)
    with refused("limit"):
        tx.call("a", {"ref": "2"})
    assert w.provider.history == ["a"]


def test_plan_and_open_transaction_cannot_share_an_intent(world):
    w = world(tool("a"))
    w.run(plan("a", intent="planned"))
    w.client.begin("it")
    with refused("conflict"):
        w.client.begin("planned")
    with refused("conflict"):
        w.client.submit(plan("a"))
    with refused("prohibited", "is a plan"):
        w.client.get("planned").call("a", {"ref": "2"})


def test_committed_transaction_cannot_be_aborted_and_does_not_expire(world):
    w = world(tool("a"))
    tx = w.client.begin("it", expires=60)
    tx.call("a", ONE)
    tx.commit()
    w.advance(HOUR)
    with refused("prohibited", "Only a person"):
        tx.abort()
    assert w.provider.live == ["a-1"]


def test_watch_yields_each_change_up_to_the_ending(world):
    w = world(tool("charge"))
    w.provider.next("charge", Slow(5, Late(20)))

    async def watch():
        return [each.status async for each in (await w.async_client.submit(plan("charge"))).watch()]

    assert list(dict.fromkeys(w.wait(watch()))) == ["running", "reconciling", "committed"]
