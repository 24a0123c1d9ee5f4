import pytest

import counterfoil as cf
from tests.support.provider import LOST_REQUEST, Slow
from tests.support.world import DECLINED, World, hold, plan, refused, tool, usd


def call(tx, name, ref="1", **args):
    return tx.call(name, {"ref": ref, **args}, stop_at_gate=True, wait=1)


@pytest.mark.parametrize("despite", [None, []])
def test_one_call_is_undone_once_and_the_rest_commits(despite):
    with World(tool("book", amount=usd), policy=cf.Policy(budgets=[cf.Budget(name="b", limit=2)])) as w:
        tx = w.client.begin("it")
        first, _ = call(tx, "book", "1"), call(tx, "book", "2")
        assert [tx.undo(each).current_state for each in (first.step, first)] == ["COMPENSATED"] * 2
        assert call(tx, "book", "1", cents=7).current_state == "COMMITTED"
        report = tx.commit(despite=despite)
        assert (report.status, report.done, report.failed) == ("committed", 2, 0)
        assert w.provider.live == ["book-2", "book-3"]
        assert tx.undo(first.step).current_state == "COMPENSATED"
        with refused("prohibited", "no longer open"):
            tx.undo("book-2")


def test_the_same_call_afterwards_is_a_new_effect_and_an_abort_undoes_nothing_twice():
    with World(tool("book")) as w:
        tx = w.client.begin("it")
        first = tx.undo(call(tx, "book"))
        assert call(tx, "book").key != first.key
        assert (tx.abort().status, w.provider.live) == ("compensated", [])


def test_a_call_at_its_gate_is_withdrawn_with_the_gate():
    with World(tool("ship", "irreversible")) as w:
        tx = w.client.begin("it")
        waiting = call(tx, "ship")
        assert tx.undo(waiting).current_state == "REJECTED"
        with refused("conflict", "withdrawn"):
            w.client.approve(waiting.gate, by="dana")
        assert (tx.commit().status, w.provider.requests) == ("committed", [])


def test_a_hold_that_is_taken_back_is_released_and_never_confirmed():
    with World(hold("card")) as w:
        tx = w.client.begin("it")
        tx.undo(call(tx, "card"))
        assert (tx.commit().status, w.provider.history) == ("committed", ["card", "undo_card"])


def test_an_unknown_call_is_not_undone_blindly():
    with World(tool("book", lookup=None)) as w:
        w.provider.next("book", LOST_REQUEST)
        tx = w.client.begin("it")
        with refused("busy", "blindly"):
            tx.undo(call(tx, "book"))


def test_what_cannot_be_undone_is_refused_and_stands():
    tools = (
        tool("book"),
        tool("look", "read_only"),
        tool("mark", "idempotent", residue=None),
        tool("soon", undo={"within": 5}),
    )
    with World(*tools) as w:
        w.client.call("book", {"ref": "1"}, intent="other")
        tx = w.client.begin("it")
        receipts = [call(tx, each.name) for each in tools]
        w.advance(10)
        for receipt, why in zip(
            receipts, ["another transaction", "only read", "no compensation", "within"], strict=True
        ):
            with refused("prohibited", why):
                tx.undo(receipt)
        with refused("invalid_args", "no step 'x'"):
            tx.undo("x")
        assert w.provider.history == ["book", "look", "mark", "soon"]


def test_nothing_before_an_irreversible_call_is_undone_but_what_follows_it_can_be():
    with World(tool("charge"), tool("ship", "irreversible")) as w:
        tx = w.client.begin("it")
        charge, _ = call(tx, "charge"), call(tx, "ship")
        with refused("busy", "under way"):
            tx.undo(charge)
        w.approve()
        with refused("prohibited", "came after"):
            tx.undo(charge)
        assert tx.undo(call(tx, "charge", "2")).current_state == "COMPENSATED"
        assert w.provider.live == ["charge-1", "ship-1"]


@pytest.mark.parametrize(
    ("undo", "kind"), [({"authority": "finance"}, "undo_authority"), ({}, "undo_failed")]
)
def test_an_undo_that_needs_a_role_or_fails_waits_for_a_person_and_so_does_the_commit(undo, kind):
    with World(tool("book", undo=undo)) as w:
        w.provider.next("undo_book", *[DECLINED] * (not undo))
        tx = w.client.begin("it")
        assert tx.undo(call(tx, "book"), wait=1).current_state == "MANUAL_REVIEW"
        assert (tx.commit(wait=1).status, w.case().kind, w.provider.live) == (
            "needs_review",
            kind,
            ["book-1"],
        )
        assert (w.resolve("compensate" if undo else "retry").status, w.provider.live) == ("committed", [])


def test_a_setter_is_undone_newest_first():
    plans = {"acme": "free"}

    @cf.tool(effect="compensatable", sets=["account"])
    def set_plan(account: str, plan: str) -> None:
        plans[account] = plan

    set_plan.current(visible_within=1)(lambda account: {"plan": plans[account]})
    with World(set_plan) as w:
        tx = w.client.begin("it")
        pro, top = (tx.call("set_plan", {"account": "acme", "plan": each}) for each in ("pro", "max"))
        with refused("prohibited", "later write"):
            tx.undo(pro)
        assert [(tx.undo(each).current_state, plans["acme"]) for each in (top, pro)] == [
            ("COMPENSATED", "pro"),
            ("COMPENSATED", "free"),
        ]
        tx.call("set_plan", {"account": "acme", "plan": "max"})
        assert (tx.commit().status, plans["acme"]) == ("committed", "max")


def test_only_an_open_transaction_and_an_agent_that_may_use_the_tool():
    with World(tool("book"), tool("note"), policy=cf.Policy(agents={"agent": "*", "clerk": "note"})) as w:
        w.run(plan("book", intent="plan"))
        with refused("prohibited", "is a plan"):
            w.client.get("plan").undo("book")
        receipt = call(w.client.begin("it"), "book", "2")
        with refused("not_allowed"):
            w.client.acting_as("clerk").get("it").undo(receipt)


def test_a_call_that_only_replayed_another_is_gone_with_it():
    with World(tool("tip", repeatable=True)) as w:
        tx = w.client.begin("it")
        tx.call("tip", {"ref": "1"}, another=call(tx, "tip", cents=5).operation_id)
        repeat = call(tx, "tip")
        assert (repeat.replayed, tx.undo(repeat).step, tx.report().done) == (True, "tip-2", 1)
        with refused("conflict"):
            call(tx, "tip")


@pytest.mark.parametrize("cents", [100, 7])
def test_a_call_made_while_its_key_is_being_undone_waits_and_is_a_new_effect(cents):
    with World(tool("book")) as w:
        w.provider.next("undo_book", Slow(5))
        tx = w.client.begin("it")
        assert tx.undo(call(tx, "book"), wait=0).current_state == "COMPENSATING"
        call(tx, "book", cents=cents)
        assert (tx.commit().status, w.provider.live) == ("committed", ["book-2"])
