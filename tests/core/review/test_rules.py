from datetime import timedelta
from decimal import Decimal
from itertools import permutations

import pytest

import counterfoil as cf
from counterfoil.engine.upgrades import adopt_rules
from counterfoil.model import signing
from tests.support.provider import LOST_REQUEST
from tests.support.world import DAY, HOUR, World, plan, refused, result_of, step, tool, usd

SUPPORT = cf.Rule(name="over 100", tools=["refund"], over=100, currency="USD", role="support")
FINANCE = cf.Rule(name="over 1,000", tools=["refund"], over=1000, currency="USD", role="finance", people=2)
DAILY = cf.Rule(name="daily", tools=["refund"], over=100, currency="USD", per=["args.memo"], window=DAY)
TWO = cf.Rule(name="four eyes", tools=["refund"], people=2)
ROLES = {"sam": ["support"], "sue": ["support"], "dana": ["finance"], "fay": ["finance"]}
PEOPLE = [
    cf.Approver(name=name, roles=roles) for name, roles in (ROLES | {"max": ["support", "finance"]}).items()
]


def refund(**options):
    return tool("refund", **{"amount": usd} | options)


def world(*rules, tools=(), approvers=PEOPLE, **more):
    return World(*(tools or [refund()]), policy=cf.Policy(rules=rules, approvers=approvers, **more))


def call(on, ref, dollars, **args):
    where = {} if hasattr(on, "commit") else {"intent": ref}
    return on.call("refund", {"ref": ref, "cents": dollars * 100, **args}, stop_at_gate=True, **where)


def paid(w):
    return [each["cents"] // 100 for each in w.provider.made("refund")]


def needs(gate):
    return {each.role: each.people for each in gate.needs}


def test_a_step_at_the_limit_passes_and_one_over_it_says_which_rule_stopped_it():
    with world(SUPPORT) as w:
        assert call(w.client, "a", 100).rules == []
        assert call(w.client, "it", 101).gate
        assert w.gate().reasons == [
            'the rule "over 100": 101 USD in this transaction is over the 100 USD limit'
        ]
        assert (w.gate().role, w.gate().steps[0].rules, paid(w)) == ("support", ["over 100"], [100])
        (receipt,) = w.approve(by="sam").receipts
        assert (receipt.rules, receipt.approvers, receipt.approved_by) == (["over 100"], ["sam"], "sam")
        assert paid(w) == [100, 101]


def test_a_plan_is_summed_whole_and_an_open_transaction_as_it_goes():
    with world(SUPPORT) as w:
        w.run(plan(*(step("refund", ref, id=ref, cents=10000) for ref in "abc")))
        assert ([each.passed_by for each in w.gate().steps], w.gate().totals) == ([None] * 3, {"USD": 300})
        tx = w.client.begin("open")
        assert [bool(call(tx, ref, 100).gate) for ref in "xyz"] == [False, True, True]
        assert paid(w) == [100]


def test_only_the_dearest_alternate_counts_and_a_replay_costs_nothing():
    with world(SUPPORT) as w:
        call(w.client, "done", 100)
        steps = (
            step("refund", "done", id="a", cents=10000),
            step("refund", "b", id="b", cents=6000, otherwise=[step("refund", "c", cents=9000)]),
        )
        assert w.run(plan(*steps)).status == "committed"
        assert paid(w) == [100, 60]


def test_splitting_across_transactions_gets_round_nothing_until_the_window_has_passed():
    with world(DAILY) as w:
        assert not call(w.client, "a", 60, memo="ada").gate
        assert not call(w.client, "b", 60, memo="bob").gate
        assert call(w.client, "it", 60, memo="ada").gate
        assert w.gate().rule == 'the rule "daily": 120 USD for memo ada within 24 h is over the 100 USD limit'
        w.deny()
        assert not call(w.client, "c", 40, memo="ada").gate
        w.advance(DAY + HOUR)
        assert not call(w.client, "d", 100, memo="ada").gate
        assert paid(w) == [60, 60, 40, 100]


def test_a_later_request_never_stops_an_earlier_one():
    with world(DAILY, tools=[refund(delay=60)]) as w:
        w.start(plan(step("refund", "a", cents=6000)))
        assert call(w.client, "b", 5000).gate
        assert (w.settle("it").status, paid(w)) == ("committed", [60])


@pytest.mark.parametrize(
    "order", [*permutations(["sam", "dana", "max"]), *permutations(["max", "dana", "fay"])]
)
def test_a_step_needs_every_rule_that_it_meets_in_any_order(order):
    with world(SUPPORT, FINANCE) as w:
        call(w.client, "it", 1500)
        assert needs(w.gate()) == {"support": 1, "finance": 2}
        for count, by in enumerate(order[:2], 1):
            decided = w.client.approve(w.gate().id, by=by)
            assert (decided.gate, sum(needs(decided).values())) == (w.gate().id, 3 - count)
        w.advance(HOUR)
        assert ([each.by for each in w.gate().approvals], paid(w)) == ([*order[:2]], [])
        (receipt,) = w.approve(by=order[2]).receipts
        assert (receipt.approvers, receipt.rules, paid(w)) == ([*order], ["over 100", "over 1,000"], [1500])


@pytest.mark.parametrize("again", ["dana", " DANA ", "\uff44ana", "da\u200bna"])
@pytest.mark.parametrize("approvers", [PEOPLE, []])
def test_one_person_counts_once_in_any_spelling(again, approvers):
    with world(TWO, approvers=approvers) as w:
        call(w.client, "it", 5)
        w.approve(by="dana")
        with refused("conflict", "counts twice"):
            w.approve(by=again)
        assert (needs(w.gate()), paid(w)) == ({None: 1}, [])


def test_an_approval_that_fills_no_place_is_refused():
    with world(SUPPORT, FINANCE) as w:
        call(w.client, "it", 1500)
        w.approve(by="sam")
        with refused("not_allowed", "only the role 'finance'"):
            w.approve(by="sue")
        call(w.client, "small", 200)
        for decide in (w.client.approve, w.client.send_back, w.client.deny):
            with refused("not_allowed", "lacks the role 'support'"):
                decide(w.gate("small").id, by="dana")


def test_a_door_narrows_the_roles_that_an_approval_fills():
    with world(SUPPORT, FINANCE) as w:
        call(w.client, "it", 1500)
        w.wait(w.async_client._for_person(["finance"]).approve(w.gate().id, by="max"))
        w.approve(by="dana")
        assert needs(w.gate()) == {"support": 1}


def test_one_person_may_pass_two_steps_in_two_roles():
    other = cf.Rule(name="other", tools=["credit"], role="finance")
    with world(SUPPORT, other, tools=[refund(), tool("credit")]) as w:
        w.run(plan(step("refund", cents=20000), "credit"))
        assert needs(w.gate()) == {"support": 1, "finance": 1}
        assert w.approve(by="max").status == "committed"


def test_no_standing_approval_passes_a_rule():
    standing = [cf.Standing(by="dana", tools=["refund"], up_to=5000, currency="USD")]
    with world(SUPPORT, tools=[refund(undo={"residue": "fees"})], standing=standing) as w:
        assert "standing approval" in call(w.client, "a", 50).approved_by
        assert call(w.client, "b", 500).gate
        assert paid(w) == [50]


def test_a_gate_names_the_standing_limit_that_was_passed():
    standing = [cf.Standing(by="dana", tools=["refund"], up_to=1000, currency="USD")]
    with world(tools=[refund(undo={"residue": "fees"})], standing=standing) as w:
        call(w.client, "it", 1001)
        assert "over the 1,000 USD limit on what agent may do by itself" in w.gate().rule


def test_a_condition_picks_calls_and_one_that_raises_stops_the_call():
    rule = cf.Rule(name="prod", tools=["refund"], when=lambda args: {"prod": True, "test": False}[args.memo])
    with world(rule) as w:
        assert [bool(call(w.client, memo, 1, memo=memo).gate) for memo in ("test", "prod", "it")] == [
            False,
            True,
            True,
        ]
        assert "couldn't be checked against it (KeyError)" in w.gate().rule


def test_another_currency_is_no_way_round():
    euros = cf.Rule(name="euros", tools=["refund"], over=90, currency="EUR")
    with world(
        SUPPORT, euros, tools=[refund(amount=lambda args: (Decimal(args.cents) / 100, args.memo))]
    ) as w:
        assert not call(w.client, "a", 90, memo="eur").gate
        assert call(w.client, "it", 1, memo="GBP").rules == ["over 100", "euros"]


def test_a_rule_with_no_currency_counts_calls():
    rule = cf.Rule(name="mail", tools=["mail"], over=2, window=HOUR)
    with world(rule, tools=[tool("mail")]) as w:
        gates = [w.client.call("mail", {"ref": ref}, intent=ref, stop_at_gate=True).gate for ref in "abc"]
        assert [*map(bool, gates)] == [False, False, True]


def test_a_rule_on_an_argument_that_comes_later_is_met_at_the_steps_turn():
    rule = cf.Rule(name="linked", tools=["refund"], when=lambda args: args.link == "find-1", people=2)
    with world(rule, SUPPORT, tools=[refund(), tool("find")]) as w:
        w.run(plan("find", step("refund", cents=20000, link=result_of("find.id"))))
        w.approve(by="sam")
        assert (w.gate().step, needs(w.gate()), paid(w)) == ("refund", {"support": 1, None: 1}, [])


def test_an_irreversible_step_has_its_rules_at_its_own_gate_and_check_foretells_it():
    with world(FINANCE, tools=[tool("refund", "irreversible", amount=usd)]) as w:
        written = plan(step("refund", cents=200000))
        assert "2 people with the role finance must approve it" in w.client.check(written).approvals[0]
        w.run(written)
        assert (w.gate().step, len(w.gate().reasons)) == ("refund", 2)


def test_a_tool_that_a_rule_covers_says_that_it_may_wait():
    with world(SUPPORT, tools=[refund(), tool("note")]) as w:
        assert {each.name: each.gate for each in w.client.tools()} == {"refund": "rule", "note": None}


def test_each_approval_needs_its_own_signature_and_is_void_once_its_approver_is_removed():
    keys = {name: signing.new_key() for name in ("dana", "fay", "max")}
    people = [cf.Approver(name=name, keys=signing.public_key(key)) for name, key in keys.items()]
    with world(TWO, approvers=people) as w:
        call(w.client, "it", 5)
        w.approve(by="dana", signing_key=keys["dana"])
        with refused("not_allowed", "isn't signed"):
            w.approve(by="fay", signing_key=keys["dana"])
        w.replace_worker(policy=cf.Policy(rules=[TWO], approvers=people[1:]))
        w.approve(by="fay", signing_key=keys["fay"])
        assert paid(w) == []
        assert w.approve(by="max", signing_key=keys["max"]).receipts[0].approvers == ["fay", "max"]


@pytest.mark.parametrize("at_start", [True, False])
def test_a_new_rule_replaces_a_gate_that_asked_for_fewer_people(at_start):
    with world(tools=[refund(gate="plan")]) as w:
        call(w.client, "it", 5)
        old = w.gate()
        w.replace_worker(policy=cf.Policy(rules=[TWO]))
        if at_start:
            w.wait(adopt_rules(w._cluster.engine))
        with refused("conflict", "stands in its place"):
            w.client.approve(old.id, by="dana")
        assert (needs(w.gate()), w.gate().deadline, paid(w)) == ({None: 2}, old.deadline, [])


def test_a_new_rule_stops_a_step_that_was_admitted_before_it():
    with world(tools=[refund(delay=HOUR)]) as w:
        w.start(plan(step("refund", cents=50000)))
        w.replace_worker(policy=cf.Policy(rules=[SUPPORT]))
        w.advance(2 * HOUR)
        assert (needs(w.gate()), paid(w)) == ({"support": 1}, [])


@pytest.mark.parametrize(
    ("rules", "people", "problem"),
    [
        ([FINANCE], {"dana": ["finance"], "sam": ["support"]}, "2 with the role 'finance'"),
        ([FINANCE], {"dana": ["finance"], "DANA": ["finance"]}, "could never pass"),
        ([SUPPORT, FINANCE], {"max": ["finance", "support"], "dana": ["finance"]}, "with 'over 100'"),
        ([TWO], {"dana": []}, "2 with any role"),
        ([SUPPORT, SUPPORT], ROLES, "same name"),
        ([cf.Rule(name="r", tools=["refund"], over=100)], ROLES, "Give it a currency"),
        ([cf.Rule(name="r", tools=["note"], over=1, currency="USD")], ROLES, "has no amount"),
        ([cf.Rule(name="r", tools=["refnud"])], ROLES, "names refnud"),
        ([cf.Rule(name="r", tools=["refund"], over=1, currency="USD", per="args.who")], ROLES, "args.who"),
    ],
)
def test_a_rule_that_cannot_work_stops_the_worker(rules, people, problem):
    approvers = [cf.Approver(name=name, roles=roles) for name, roles in people.items()]
    with pytest.raises(cf.SetupError, match=problem):
        cf.Runtime([refund(), tool("note")], policy=cf.Policy(rules=rules, approvers=approvers))


@pytest.mark.parametrize(
    "wrong", [{"people": 0}, {"window": timedelta(days=1)}, {"ovr": 1}, {"over": -1}, {"when": cf.connect}]
)
def test_a_rule_that_is_written_wrong_is_refused(wrong):
    with pytest.raises(cf.SetupError, match=r"cf\.Rule"):
        cf.Rule(name="r", **wrong)


def test_a_gate_asks_for_people_who_exist():
    people = [each for each in PEOPLE if each.name != "fay"]
    with world(SUPPORT, FINANCE, approvers=people) as w:
        call(w.client, "it", 1500)
        assert needs(w.client.approve(w.gate().id, by="max")) == {"finance": 1, "support": 1}


def test_a_gate_that_has_outwaited_a_rules_window_still_needs_its_people():
    daily = cf.Rule(name="daily", tools=["refund"], over=1000, currency="USD", window=DAY, people=2)
    with world(daily) as w:
        w.run(plan(*(step("refund", ref, id=ref, cents=90000) for ref in "abc")))
        w.advance(DAY + 2 * HOUR)
        assert needs(w.client.approve(w.gate().id, by="dana", args={"memo": "x"}, step="a")) == {None: 1}
        w.replace_worker(policy=cf.Policy(rules=[daily.model_copy(update={"people": 3})]))
        assert (needs(w.gate()), paid(w)) == ({None: 3}, [])
        w.replace_worker(policy=cf.Policy())
        assert (
            w.gate().rule == "dana amended refund; refund was stopped before a rule, or another step, changed"
        )


def test_a_corrective_tool_gets_round_no_rule():
    with world(
        SUPPORT, FINANCE, tools=[refund(), tool("pay", lookup=None, outcomes={"fixed": "refund"})]
    ) as w:
        w.provider.next("pay", LOST_REQUEST)
        w.run(plan("pay"))
        for by, dollars in (("max", 5000), ("dana", 500)):
            with refused("not_allowed", "can't pass alone"):
                w.resolve("fixed", by=by, result={"cents": dollars * 100})
        w.resolve("fixed", by="sam", result={"cents": 50000})
        assert paid(w) == [500]


def test_two_approvers_with_one_key_stop_a_worker_that_has_rules():
    key = signing.public_key(signing.new_key())
    people = [cf.Approver(name=name, keys=key) for name in ("dana", "fay")]
    with pytest.raises(cf.SetupError, match="same key"):
        cf.Runtime([refund()], policy=cf.Policy(rules=[TWO], approvers=people))
