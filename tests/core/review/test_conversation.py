"""Amending a gate, sending it back, and seeing what a denial would undo."""

import json
from decimal import Decimal
from typing import Annotated, Any

import pytest
from pydantic import Field, SecretStr

import counterfoil as cf
from counterfoil.client.toolbox import Toolbox
from counterfoil.model import signing
from counterfoil.views.export import verified
from tests.core.review.test_rules import FINANCE, SUPPORT, TWO, call, needs, paid, refund, world
from tests.support.world import DAY, HOUR, World, hold, plan, refused, result_of, step, tool, usd

GATED = {"undo": {"residue": "fees"}}


def amend(w, intent="it", by="sam", step=None, **args):
    w.client.approve(w.gate(intent).id, by=by, args=args, step=step)
    return w.settle(intent)


def in_scope(w, name, args, call_id=None):
    box = Toolbox(w.async_client, w.client.tools(), "chat", None, 20)
    return w.wait(box.call(box.tools[name], args, call_id))


def test_only_the_amended_arguments_are_sent_and_the_first_request_gets_their_receipt():
    with world(SUPPORT) as w:
        tx = w.client.begin("it")
        first = call(tx, "7", 500)
        amend(w, cents=8000)
        again = call(tx, "7", 500)
        assert (again.operation_id, again.amended_by, again.approvers) == (first.operation_id, "sam", ["sam"])
        assert (again.args["cents"], again.asked["cents"]) == (8000, 50000)
        assert 'AMENDED by "sam"' in str(again)
        assert "amended by" in str(tx.commit())
        for dollars in (500, 80):
            other = w.client.call("refund", {"ref": "7", "cents": dollars * 100}, intent=f"other-{dollars}")
            assert (other.replayed, other.amended_by, other.args["cents"]) == (True, "sam", 8000)
        with refused("conflict"):
            call(w.client, "7", 420)
        assert (paid(w), w.client.exposure().balances[0].settled) == ([80], 80)


@pytest.mark.parametrize("identity", [["ref"], "transaction"])
def test_a_repeat_joins_a_step_whose_key_was_amended(identity):
    with world(SUPPORT, tools=[refund(identity=identity)]) as w:
        tx = w.client.begin("it")
        call(tx, "7", 500)
        amend(w, ref="8")
        assert call(tx, "7", 500).args["ref"] == "8"
        written = plan(step("refund", "9", cents=50000), intent="plan")
        w.run(written)
        amend(w, "plan", ref="10")
        assert (
            w.run(plan(step("refund", "9", id="renamed", cents=50000), intent="plan")).status == "committed"
        )
        assert [each["ref"] for each in w.provider.made("refund")] == ["8", "10"]


def test_an_amendment_voids_other_approvals_and_those_still_on_their_way():
    with world(TWO) as w:
        call(w.client, "it", 500)
        old = w.gate()
        w.approve(by="dana")
        decided = w.client.approve(old.id, by="sam", args={"cents": 900})
        new = w.gate()
        assert (decided.gate, [each.by for each in new.approvals], new.deadline) == (
            new.id,
            ["sam"],
            old.deadline,
        )
        assert (new.steps[0].args["cents"], new.steps[0].amended_by) == (900, "sam")
        with refused("conflict", f"amended by sam, and {new.id}"):
            w.client.approve(old.id, by="fay")
        assert paid(w) == []
        assert (w.approve(by="dana").receipts[0].approvers, paid(w)) == (["sam", "dana"], [9])


def test_an_amendment_meets_the_rules_afresh():
    with world(SUPPORT, FINANCE) as w:
        call(w.client, "it", 500)
        amend(w, cents=200000)
        assert needs(w.gate()) == {"finance": 2}
        amend(w, by="dana", cents=30000)
        assert (needs(w.gate()), w.gate().approvals, paid(w)) == ({"support": 1}, [], [])
        (receipt,) = w.approve(by="sue").receipts
        assert (receipt.amended_by, receipt.asked["cents"], receipt.rules, paid(w)) == (
            "dana",
            50000,
            ["over 100"],
            [300],
        )


@pytest.mark.parametrize(
    ("changes", "code"),
    [
        ({"args": {"cents": "lots"}}, "invalid_args"),
        ({"args": {"cent": 5}}, "invalid_args"),
        ({"args": {"cents": None}}, "invalid_args"),
        ({"args": {"cents": ""}}, "invalid_args"),
        ({"args": [5]}, "invalid_args"),
        ({"args": {"link": result_of("x.id")}}, "invalid_args"),
        ({"args": {"cents": 5}, "step": "other"}, "invalid_args"),
        ({"args": {"cents": 90001}}, "limit"),
        ({"args": {"ref": "done"}}, "conflict"),
        ({"args": {"ref": "done", "cents": 10000}}, "conflict"),
        ({"args": {"ref": "held"}}, "busy"),
    ],
)
def test_a_refused_amendment_leaves_the_gate_as_it_was(changes, code):
    budgets = [cf.Budget(name="all", limit=1000, currency="USD")]
    with world(SUPPORT, FINANCE.model_copy(update={"over": Decimal(400)}), budgets=budgets) as w:
        call(w.client, "done", 100)
        call(w.client.begin("other"), "held", 0)
        call(w.client, "it", 500)
        before = w.approve(by="dana").gates
        with refused(code):
            w.client.approve(before[0].id, by="sam", **changes)
        assert w.report().gates == before
        w.approve(by="sam")
        w.approve(by="fay")
        assert paid(w) == [100, 0, 500]


def test_an_amendment_moves_what_the_step_holds_of_a_budget():
    with world(SUPPORT, budgets=[cf.Budget(name="all", limit=550, currency="USD")]) as w:
        call(w.client, "it", 500)
        amend(w, cents=45000)
        call(w.client, "a", 100)
        with refused("limit"):
            call(w.client, "b", 1)


def test_amended_arguments_are_normalized_and_the_amender_sees_an_amount_that_it_changed():
    made = refund(**GATED)
    made.normalize(lambda op: {"ref": op.args.ref.upper(), "cents": min(op.args.cents, 70000), "link": "x"})
    with world(tools=[made]) as w:
        call(w.client, "it", 500)
        with refused("invalid_args", "sets 'link' back"):
            amend(w, link="y")
        amend(w, ref="b", cents=99999)
        assert (w.gate().steps[0].args["cents"], paid(w)) == (70000, [])
        w.approve()
        assert [(each["ref"], each["cents"]) for each in w.provider.made("refund")] == [("B", 70000)]


def test_a_step_of_a_plan_is_amended_by_name_even_if_it_takes_a_result():
    with world(tools=[refund(**GATED)]) as w:
        w.run(plan(step("refund", "a", id="a"), step("refund", "b", id="b", link=result_of("a.id"))))
        with refused("invalid_args", "several steps"):
            amend(w, cents=700)
        with refused("conflict", "is the step 'a'"):
            amend(w, step="b", ref="a", link=1)
        assert amend(w, step="b", cents=700).status == "committed"
        assert [(each["cents"], each["link"]) for each in w.provider.made("refund")] == [
            (100, None),
            (700, "refund-1"),
        ]


def test_a_step_that_only_waits_behind_the_gate_can_be_amended_too():
    with world(tools=[tool("ship", "irreversible", pivot=True), refund()]) as w:
        w.run(plan("ship", "refund"))
        report = amend(w, step="refund", cents=300)
        assert (report.status, report.receipts[1].approved_by, paid(w)) == ("committed", "sam", [3])


def test_arguments_given_back_as_shown_change_nothing_and_a_mask_is_never_sent():
    @cf.tool(effect="irreversible", identity=["ref"])
    async def pay(op, ref: str, pin: SecretStr, cents: int):
        return await op.deps.send("pay", op.key, pin=pin.get_secret_value(), cents=cents)

    with World(pay) as w:
        for ref in "ab":
            w.client.call("pay", {"ref": ref, "pin": "4921", "cents": 5}, intent=ref, stop_at_gate=True)
        assert amend(w, "a", **w.gate("a").steps[0].args).receipts[0].amended_by is None
        with refused("invalid_args", "hidden"):
            amend(w, "b", pin="**********1")
        report = amend(w, "b", **w.gate("b").steps[0].args | {"cents": 3})
        assert [(each["pin"], each["cents"]) for each in w.provider.made("pay")] == [("4921", 5), ("4921", 3)]
        assert "4921" not in report.model_dump_json(include={"receipts": {0: {"args", "asked"}}})


def test_a_signature_covers_the_amendment_and_the_export_proves_it():
    keys = {name: signing.new_key() for name in ("dana", "fay")}
    people = [cf.Approver(name=name, keys=signing.public_key(key)) for name, key in keys.items()]
    with world(TWO, approvers=people) as w:
        call(w.client, "it", 500)
        signed = signing.sign(
            keys["dana"], "approve", {"gate": w.gate().id, "by": "dana", "args": {"cents": 800}}
        )
        for changed in ({"args": {"cents": 90000}}, {"args": None}):
            w.signal("approve", signed | changed)
            assert w.gate().approvals == []
        w.signal("amend", signed)
        w.approve(by="fay", signing_key=keys["fay"])
        file = json.dumps(w.client.export("it", signing_key=keys["dana"])).encode()
        decisions = verified(file, signing.public_key(keys["dana"]))["decisions"]
        assert [(each["choice"], each["by"], bool(each["public_key"])) for each in decisions] == [
            ("amend", "dana", True),
            ("approve", "fay", True),
        ]
        assert paid(w) == [8]


def test_a_setter_that_was_amended_answers_a_retry_but_not_a_new_wish():
    plans = {"acme": "free"}

    @cf.tool(effect="compensatable", sets=["account"])
    def set_plan(account: str, plan: str) -> None:
        plans[account] = plan

    set_plan.current(visible_within=1)(lambda account: {"plan": plans[account]})
    with world(cf.Rule(name="plans", tools=[set_plan]), tools=[set_plan]) as w:
        wish = {"account": "acme", "plan": "max"}
        amend(w, in_scope(w, "set_plan", wish).intent, plan="pro")
        assert (in_scope(w, "set_plan", wish).amended_by, plans["acme"]) == ("sam", "pro")
        w.client.call("set_plan", wish, intent="it", stop_at_gate=True)
        w.settle("it")
        w.approve()
        assert plans["acme"] == "max"


def test_sending_back_fails_one_call_undoes_nothing_and_the_next_gate_shows_the_note():
    with world(SUPPORT) as w:
        tx = w.client.begin("it")
        call(tx, "6", 10)
        call(tx, "7", 500)
        assert not w.gate().send_back_undoes
        w.signal("send_back", {"gate": w.gate().id, "by": "sam", "note": "Which item?"})
        with refused("conflict", "sent back by sam: Which item"):
            tx.commit()
        report = tx.report()
        sent_back = report.receipts[1]
        assert (report.status, sent_back.current_state, sent_back.reason) == (
            "open",
            "REJECTED",
            "Which item?",
        )
        assert 'SENT BACK by "sam"' in str(sent_back)
        assert "Which item?" in str(call(tx, "7", 500))
        assert w.gate().earlier_denials == ["Step 'refund-2' was sent back by sam: Which item?"]
        w.approve(by="sam")
        assert (tx.commit().status, paid(w), w.provider.made("undo_refund")) == ("committed", [10, 500], [])


def test_what_was_sent_back_never_goes_unchanged_without_a_person():
    with world(SUPPORT) as w:
        w.run(plan(*(step("refund", ref, id=ref, cents=10000) for ref in "ab")))
        assert w.gate().send_back_undoes
        w.client.send_back(w.gate().id, by="sam", note="Why two?")
        assert (w.settle("it").status, w.provider.requests) == ("rejected", [])
        assert call(w.client, "a", 100).earlier_denial == "The plan was sent back by sam: Why two?"
        assert not call(w.client, "b", 20).gate


def test_in_a_plan_it_is_a_failed_step_and_no_alternate_takes_its_place():
    with world(tools=[tool("note"), tool("ship", "irreversible"), tool("post")]) as w:
        w.run(plan("note", step("ship", otherwise=[step("post")])))
        assert [each.tool for each in w.gate().denial_undoes] == ["undo_note"]
        w.client.send_back(w.gate().id, by="sam", note="Wrong address")
        report = w.settle("it")
        assert report.reason == "Step 'ship' (ship) was sent back by sam: Wrong address."
        assert w.provider.history == ["note", "undo_note"]


@pytest.mark.parametrize("identity", [["ref"], "transaction"])
def test_in_a_scope_the_paused_call_hears_the_note_and_a_new_one_meets_a_new_gate(identity):
    with world(SUPPORT, tools=[refund(identity=identity)]) as w:
        args = {"ref": "7", "cents": 50000}
        first = in_scope(w, "refund", args, "call-1")
        w.client.send_back(first.gate, by="sam", note="Why?")
        w.settle(first.intent)
        assert in_scope(w, "refund", args, "call-1").sent_back_by == "sam"
        second = in_scope(w, "refund", args, "call-2")
        assert w.gate(second.intent).earlier_denials == ["The plan was sent back by sam: Why?"]
        w.approve(second.intent, by="sam")
        assert (in_scope(w, "refund", args).replayed, paid(w)) == (True, [500])


def test_a_denial_is_refused_once_it_would_undo_more_than_was_shown():
    with world(SUPPORT, tools=[refund(), tool("note")]) as w:
        tx = w.client.begin("it")
        call(tx, "7", 500)
        shown = w.gate()
        tx.call("note", {"ref": "1"})
        with refused("conflict", "has changed"):
            w.deny(by="sam", preview=shown.preview)
        assert [each.step for each in w.gate().denial_undoes] == ["note-2"]
        assert w.deny(by="sam", preview=w.gate().preview).status == "compensated"


def test_sending_back_is_refused_once_it_would_turn_the_transaction_back():
    with world(SUPPORT) as w:
        tx = w.client.begin("it")
        call(tx, "7", 500)
        shown = w.gate()
        tx.commit(wait=0)
        with refused("conflict", "has changed"):
            w.client.send_back(shown.id, by="sam", preview=shown.preview)


def test_a_gates_deadline_is_the_first_moment_at_which_approval_is_too_late():
    with world(SUPPORT, tools=[refund(), hold("card", within=DAY, amount=usd)]) as w:
        tx = w.client.begin("it", expires=HOUR)
        tx.call("card", {"ref": "1"})
        call(tx, "7", 500)
        call(w.client, "later", 500)
        assert w.gate().deadline == tx.report().expires_at
        assert [each.intent for each in w.client.inbox().gates] == ["it", "later"]
        tx.commit(wait=0)
        assert (w.gate().deadline - w.gate().opened_at).total_seconds() == pytest.approx(DAY, abs=1)


class Board:
    """A notifier whose messages can be updated."""

    def __init__(self, works=True):
        self.messages, self.works = {}, works

    def __call__(self, item):
        self.messages[item.id] = "open"
        return item.id

    def update(self, gate, notice):
        assert self.works
        self.messages[notice] = gate.decision.choice if gate.decision else f"{len(gate.approvals)} so far"


def test_a_notifiers_message_follows_its_gate():
    with World(refund(), policy=cf.Policy(rules=[TWO]), notify=(board := Board())) as w:
        w.run(plan("refund"))
        w.approve(by="dana")
        assert [*board.messages.values()] == ["1 so far"]
        amend(w, cents=5)
        w.deny()
        assert [*board.messages.values()] == ["amend", "deny"]


def test_a_message_that_cannot_be_updated_holds_nothing_up_for_long():
    with World(refund(), policy=cf.Policy(rules=[TWO]), notify=Board(works=False)) as w:
        w.run(plan("refund"))
        began = w.now
        assert (w.deny().status, (w.now - began).total_seconds() < 5) == ("rejected", True)


def test_an_amended_step_that_fails_never_falls_back_on_the_old_amount():
    with world(SUPPORT, tools=[refund(), tool("credit", amount=usd)]) as w:
        w.provider.next("refund", cf.Rejected("closed"))
        w.run(plan(step("refund", cents=50000, otherwise=[step("credit", cents=50000)])))
        assert (amend(w, cents=8000).status, w.provider.records) == ("compensated", [])


def test_an_amend_signal_that_lacks_its_arguments_or_its_gate_approves_nothing():
    with world(SUPPORT) as w:
        call(w.client, "it", 500)
        w.signal("amend", {"gate": w.gate().id, "by": "sam", "arguments": {"cents": 5}})
        w.signal("amend", {"by": "sam", "args": {"cents": 5}})
        said = [each.text for each in w.client.get("it").journal() if each.kind == "ignored"]
        assert (said, paid(w)) == (
            ["amend by sam: It has no 'args'.", "amend by sam: There is no gate '' here."],
            [],
        )


def test_an_amender_approves_no_step_that_the_gate_did_not_list():
    price = cf.tool(effect="read_only", name="price")(lambda: {"cents": 7500000})
    with world(tools=[refund(**GATED), price]) as w:
        later = step("refund", "b", id="b", cents=result_of("price.cents"), after=[])
        w.run(
            plan({"id": "price", "tool": "price"}, step("refund", "a", id="a", cents=5000, after=[]), later)
        )
        assert w.gate().totals == {"USD": 50}
        amend(w, cents=4000)
        assert (w.gate().totals, w.gate().approvals, paid(w)) == ({"USD": 75040}, [], [])


def test_an_argument_that_normalize_changes_behind_the_amenders_back_is_shown_first():
    made, ibans = refund(**GATED), ["DE-1"]
    made.normalize(lambda op: {"link": ibans[-1]})
    with world(tools=[made]) as w:
        call(w.client, "it", 500)
        ibans.append("XX-2")
        amend(w, cents=800)
        assert (w.gate().steps[0].args["link"], paid(w)) == ("XX-2", [])


def test_every_amended_secret_is_sent_as_given_and_stays_out_of_the_export():
    @cf.tool(effect="irreversible", identity=["ref"], cosmetic=["pin"], gate="plan", residue="gone")
    async def pay(op, ref: str, pin: Annotated[SecretStr, Field(alias="PIN")], link: Any):
        return await op.deps.send("pay", op.key, pin=pin.get_secret_value(), link=link)

    key, fays = signing.new_key(), signing.new_key()
    people = [
        cf.Approver(name=name, keys=signing.public_key(own)) for name, own in (("dana", key), ("fay", fays))
    ]
    with world(cf.Rule(name="two", tools=[pay], people=2), tools=[pay, tool("find")], approvers=people) as w:
        w.run(plan("find", step("pay", PIN="secret-1", link=result_of("find.id"))))
        for args in ({"pin": "secret-2"}, {"PIN": "secret-3"}):
            w.approve(args=args, signing_key=key)
        assert w.gate().steps[0].changed == ["pin"]
        w.approve(by="fay", args=w.gate().steps[0].args, signing_key=fays)
        assert [each["pin"] for each in w.provider.made("pay")] == ["secret-3"]
        assert "secret-" not in json.dumps(w.client.export("it", signing_key=key))


def test_a_gate_that_is_decided_stays_as_its_people_saw_it():
    with world(TWO) as w:
        call(w.client, "it", 500)
        w.advance(1)
        amend(w, cents=900000)
        amend(w, by="fay", cents=700)
        gates = w.client.export("it", signing_key=signing.new_key())["record"]["gates"]
        assert [(each["totals"]["USD"], each["steps"][0]["amended_by"]) for each in gates] == [
            ("500", None),
            ("9000", "sam"),
            ("7", "fay"),
        ]


def test_a_step_that_takes_a_result_is_amended_within_its_budget_and_answers_its_repeat():
    budgets = [cf.Budget(name="all", limit=600, currency="USD", tools="refund")]
    with world(SUPPORT, tools=[refund(), tool("find")], budgets=budgets) as w:
        steps = "find", step("refund", cents=50000, link=result_of("find.id"))
        w.run(plan(*steps))
        with refused("limit"):
            amend(w, cents=90000)
        amend(w, cents=8000)
        w.run(plan(*steps, intent="again"))
        assert (w.approve("again", by="sam").receipts[1].amended_by, paid(w)) == ("sam", [80])
        for name in ("a", "b"):
            assert (
                w.run(plan(step("refund", id=name, cents=8000, link="find-1"), intent="80"))
                .receipts[0]
                .replayed
            )


def test_in_a_scope_each_item_that_was_sent_back_meets_a_gate_again():
    with world(SUPPORT, tools=[refund(identity="transaction")]) as w:
        box = Toolbox(w.async_client, w.client.tools(), "chat", None, 20)
        written = {"steps": [step("refund", ref, id=ref, cents=6000) | {"optional": True} for ref in "ab"]}
        for _ in range(2):
            intent = w.wait(box.submit(written)).intent
            w.client.send_back(w.settle(intent).gates[0].id, by="sam")
            assert w.settle(intent).failed == 2
        assert all(in_scope(w, "refund", each["args"]).gate for each in written["steps"])


def test_an_amendment_is_of_the_step_itself_even_if_only_its_alternate_was_gated():
    with world(tools=[refund(), tool("bill", **GATED)]) as w:
        w.run(plan(step("refund", cents=50000, otherwise=[step("bill", cents=50000)])))
        assert (amend(w, cents=8000).status, paid(w)) == ("committed", [80])


@pytest.mark.parametrize(("cents", "amended_by"), [(800, "sam"), (50000, None)])
def test_an_amendment_may_keep_the_agents_spelling_of_what_it_leaves_alone(cents, amended_by):
    made = refund(**GATED)
    made.normalize(lambda op: {"ref": op.args.ref.upper()})
    with world(tools=[made]) as w:
        call(w.client, "it", 500)
        assert (amend(w, ref="it", cents=cents).receipts[0].amended_by, paid(w)) == (
            amended_by,
            [cents // 100],
        )


@pytest.mark.parametrize(("dollars", "is_gated"), [(60, True), (50, False)])
def test_a_step_sent_back_while_another_held_its_key_meets_a_gate_again(dollars, is_gated):
    with world(SUPPORT) as w:
        holder = w.client.begin("holder")
        call(holder, "b", 10)
        w.run(plan(*(step("refund", ref, id=ref, cents=6000) | {"optional": True} for ref in "ab")))
        w.client.send_back(w.gate("it").id, by="sam", note="Why?")
        holder.abort(600)
        again = w.client.call("refund", {"ref": "b", "cents": dollars * 100}, intent="again", wait=1)
        assert (bool(again.gate), paid(w).count(dollars)) == (is_gated, not is_gated)
        assert ("Why?" in str(again)) == is_gated
