"""Agents, budgets, standing approvals, approvers, locks and exposure."""

import asyncio
from datetime import UTC, datetime
from decimal import Decimal

import pytest

import counterfoil as cf
from counterfoil.core import approving
from counterfoil.model import signing
from tests.support.provider import LOST_REQUEST, LOST_RESPONSE, Slow
from tests.support.world import DAY, DECLINED, HOUR, hold, plan, refused, result_of, step, tool, usd

TRACE = {"residue": "Stays on the statement"}


def budgeted(world, made=None, **budget):
    policy = cf.Policy(budgets=[cf.Budget(**{"name": "cap", "limit": 10, "currency": "USD"} | budget)])
    return world(made or tool("pay", amount=usd, lookup=None), tool("book"), policy=policy)


def pays(client, ref, dollars, **args):
    """Whether the budget allows it."""
    try:
        client.call("pay", {"ref": ref, "cents": dollars * 100, **args}, intent=f"pay-{ref}", wait=5)
    except cf.Refused as error:
        assert error.code == "limit"
        return False
    return True


def test_agent_may_use_only_its_tools_even_as_an_alternate(world):
    w = world(tool("a"), tool("b"), policy=cf.Policy(agents={"agent": ["a"], "boss": ["*"]}))
    for client, written in [
        (w.client, plan("a", "b")),
        (w.client, plan(step("a", otherwise=[step("b")]))),
        (w.client.acting_as("stranger"), plan("a")),
    ]:
        with refused("not_allowed"):
            client.submit(written)
    assert ([each.name for each in w.client.tools()], w.provider.requests) == (["a"], [])
    assert w.client.acting_as("boss").submit(plan("a", "b")).result().status == "committed"


def test_max_steps_counts_alternates(world):
    w = world(tool("a"), tool("b"), policy=cf.Policy(max_steps=2))
    with refused("limit", "3 steps and alternates"):
        w.client.submit(plan("a", step("b", otherwise=[step("b", "2")])))


@pytest.mark.parametrize(
    "tighter",
    [
        {"agents": {"agent": ["book"]}},
        {"budgets": [cf.Budget(name="cap", tools=["pay"], limit=0)]},
    ],
)
def test_policy_is_checked_again_at_the_claim_and_undoing_is_still_allowed(world, tighter):
    loose = cf.Policy(budgets=[cf.Budget(name="cap", tools=["pay"], limit=1)])
    w = world(tool("book"), tool("pay", gate="step"), policy=loose)
    (gate,) = w.run(plan("book", "pay")).gates
    with w.delaying("perform", 60):
        w.client.approve(gate.id, by="dana")
        w.advance(1)
    w.replace_worker(policy=cf.Policy(**tighter))
    assert (w.settle("it").status, w.provider.history) == ("compensated", ["book", "undo_book"])


def test_twenty_agents_racing_on_one_budget_never_overspend_it(world):
    w = budgeted(world)
    w.provider.always("pay", Slow(1))

    async def race():
        clients = [w.async_client.acting_as(f"bot-{n}") for n in range(20)]
        calls = (each.call("pay", {"ref": each.agent, "cents": 300}, intent=each.agent) for each in clients)
        return await asyncio.gather(*calls, return_exceptions=True)

    assert [getattr(each, "code", None) for each in w.wait(race())].count("limit") == 17
    assert len(w.provider.live) == 3


def test_unknown_operation_is_spent_until_it_is_known_not_to_have_happened(world):
    w = budgeted(world, tool("pay", amount=usd, attempts=1))
    w.provider.next("pay", LOST_REQUEST)
    assert [pays(w.client, "a", 10), pays(w.client, "b", 1)] == [True, False]
    w.settle("pay-a")
    assert pays(w.client, "b", 10)


def test_replay_costs_nothing_and_an_undo_gives_the_budget_back(world):
    w = budgeted(world)
    assert pays(w.client, "a", 10)
    assert w.client.call("pay", {"ref": "a", "cents": 1000}, intent="again").replayed
    w.client.undo("pay-a", by="dana").result()
    assert [pays(w.client, "b", 10), pays(w.client, "c", 1)] == [True, False]


def test_plan_that_passes_a_budget_is_refused_whole_and_spends_nothing(world):
    w = budgeted(world)
    with refused("limit", "has 4 left, and this needs 6"):
        w.client.submit(plan(step("pay", "a", id="a", cents=600), step("pay", "b", id="b", cents=600)))
    assert w.provider.requests == []
    assert pays(w.client, "c", 10)


def test_amount_from_an_earlier_result_meets_the_budget_at_its_turn(world):
    w = budgeted(world)
    report = w.run(plan(step("book", cents=1100), step("pay", cents=result_of("book.cents"))))
    assert (report.refusal.code, w.provider.history) == ("limit", ["book", "undo_book"])


def test_neither_a_negative_amount_nor_another_currency_gets_round_a_budget(world):
    w = budgeted(world, tool("pay", amount=lambda args: (args.cents // 100, args.link or "usd")))
    allowed = [pays(w.client, "a", -6), pays(w.client, "b", 6), pays(w.client, "c", 1, link="EUR")]
    assert allowed == [True, False, False]


def test_budget_is_kept_apart_for_each_agent_and_tenant(world):
    w = budgeted(world, per=["agent"])
    askers = [("a", None), ("b", None), ("a", "acme"), ("a", None)]
    assert [pays(w.client.acting_as(*who), n, 10) for n, who in enumerate(askers)] == [
        True,
        True,
        True,
        False,
    ]


def test_refunds_on_one_order_never_pass_its_total(world):
    totals = {"small": 5, "large": 50}
    w = budgeted(world, per=["args.link"], limit=lambda op: totals[op.args.link], tools=["pay"])
    asked = [(3, "small"), (3, "small"), (30, "large"), (2, "small")]
    allowed = [pays(w.client, n, dollars, link=order) for n, (dollars, order) in enumerate(asked)]
    assert allowed == [True, False, True, True]


def test_budget_with_a_window_fills_up_again(world):
    w = budgeted(world, window=DAY, currency=None, limit=1)
    allowed = []
    for n, wait in enumerate([0, DAY - 60, HOUR]):
        w.advance(wait)
        allowed.append(pays(w.client, n, 1))
    assert allowed == [True, False, True]


@pytest.mark.parametrize(
    ("options", "standing", "passes"),
    [
        ({}, {}, True),
        ({}, {"up_to": 2, "currency": "usd"}, True),
        ({}, {"up_to": Decimal("1.99"), "currency": "USD"}, False),
        ({}, {"up_to": 100, "currency": "EUR"}, False),
        ({}, {"agents": ["other"]}, False),
        ({}, {"tenants": ["acme"]}, False),
        ({}, {"until": datetime(2001, 1, 1, tzinfo=UTC)}, False),
        ({}, {"by": "agent"}, False),
        ({"gate": "step"}, {}, False),
        ({"authority": "finance"}, {}, True),
        ({"authority": "treasury"}, {}, False),
        ({"effect": "irreversible"}, {}, False),
    ],
)
def test_standing_approval_passes_only_what_it_names(world, options, standing, passes):
    given = cf.Standing(**{"by": "dana", "tools": ["pay"]} | standing)
    people = [cf.Approver(name="dana", roles=["finance"]), cf.Approver(name="sam", roles=["treasury"])]
    w = world(
        tool("pay", amount=usd, undo=TRACE, **options), policy=cf.Policy(standing=[given], approvers=people)
    )
    report = w.run(plan("pay", step("pay", "2", id="second")))
    assert (report.status, len(w.provider.requests)) == (
        ("committed", 2) if passes else ("awaiting_approval", 0)
    )
    if passes:
        assert report.receipts[0].approved_by.startswith("dana's standing approval of pay")


PEOPLE = cf.Policy(
    approvers=[cf.Approver(name="dana", roles=["finance"]), cf.Approver(name="sam", roles=["legal"])]
)


def test_gate_needs_a_listed_person_with_the_role_that_its_arguments_call_for(world):
    wire = tool("wire", "irreversible", authority=lambda args: "finance" if args.cents > 500 else None)
    w = world(wire, policy=PEOPLE)
    w.run(plan("wire", step("wire", "2", id="large", cents=501)))
    with refused("not_allowed", "is not an approver"):
        w.approve(by="mallory")
    w.approve(by="sam")
    for decide in (w.approve, w.deny):
        with refused("not_allowed", "lacks the role 'finance'"):
            decide(by="sam")
    assert len(w.provider.requests) == 1
    assert w.approve(by="Dana").status == "committed"


def test_step_that_needs_a_second_role_gets_its_own_gate(world):
    w = world(tool("a", authority="finance"), tool("b", authority="legal"), policy=PEOPLE)
    w.run(plan("a", "b"))
    assert (w.approve(by="dana").gates[0].role, w.provider.history) == ("legal", ["a"])


def test_case_goes_to_the_role_in_escalate_to(world):
    w = world(tool("fax", lookup=None, escalate_to="legal"), policy=PEOPLE)
    w.provider.next("fax", LOST_RESPONSE)
    w.run(plan("fax"))
    with refused("not_allowed", "'legal'"):
        w.resolve("executed", by="dana")
    assert w.resolve("executed", by="sam").status == "committed"


def signed_policy(**keys):
    return cf.Policy(
        approvers=[cf.Approver(name=name, keys=[signing.public_key(key)]) for name, key in keys.items()]
    )


def test_once_approvers_have_keys_only_their_own_signature_of_this_decision_counts(world):
    dana, sam = signing.new_key(), signing.new_key()
    w = world(tool("wire", "irreversible"), policy=signed_policy(dana=dana, sam=sam))
    decision = {"gate": w.run(plan("wire")).gates[0].id, "by": "dana"}
    for key in (None, sam):
        with refused("not_allowed", "isn't signed by 'dana'"):
            w.approve(signing_key=key)
    w.signal("approve", signing.sign(dana, "deny", decision))
    w.signal("approve", signing.sign(dana, "approve", decision | {"gate": "gate_0"}) | decision)
    w.signal("approve", decision | {"signature": 7})
    assert w.provider.requests == []
    assert (w.approve(signing_key=dana).status, w.provider.live) == ("committed", ["wire-1"])


def test_a_stored_approval_whose_signature_is_of_another_gate_passes_nothing(world, monkeypatch):
    dana = signing.new_key()
    w = world(tool("wire", "irreversible"), policy=signed_policy(dana=dana))
    first = w.run(plan("wire")).gates[0].id
    of_another = signing.sign(dana, "approve", {"gate": "gate_0", "by": "dana"})
    decision = approving.decision_of

    def swapped(*given):
        made, person = decision(*given)
        return made.but(signed=of_another), person

    monkeypatch.setattr(approving, "decision_of", swapped)
    assert w.approve(signing_key=dana).gates[0].id != first
    assert w.provider.requests == []


def test_a_command_that_is_pasted_with_its_placeholder_decides_nothing(world):
    w = world(tool("wire", "irreversible"))
    w.run(plan("wire"))
    with refused("invalid_args", "YOUR_NAME is a placeholder"):
        w.approve(by="YOUR_NAME")
    assert (w.report().status, w.provider.requests) == ("awaiting_approval", [])


def test_approval_is_void_if_its_approver_is_removed_before_the_send(world):
    w = world(tool("wire", "irreversible", delay=HOUR), policy=PEOPLE)
    w.client.approve(w.run(plan("wire")).gates[0].id, by="dana")
    w.replace_worker(policy=cf.Policy(approvers=[cf.Approver(name="sam")]))
    w.advance(2 * HOUR)
    assert (w.report().status, w.provider.requests) == ("awaiting_approval", [])


def test_tenant_sees_and_decides_only_its_own_gates(world):
    w = world(tool("wire", "irreversible"))
    acme, zeta = (w.client.acting_as("agent", name) for name in ("acme", "zeta"))
    gate = acme.call("wire", {"ref": "1"}, intent="it", stop_at_gate=True).gate
    assert [len(each.inbox().gates) for each in (acme, zeta, w.client)] == [1, 0, 1]
    with refused("not_found"):
        zeta.approve(gate, by="dana")
    assert w.client.approve(gate, by="dana").tenant == "acme"


def locking(name):
    return tool(name, locks=lambda args: [f"account:{args.link}"])


def test_lock_is_held_until_its_transaction_has_been_undone(world):
    w = world(locking("debit"), tool("book"))
    w.provider.next("book", Slow(3, DECLINED))
    w.provider.next("undo_debit", Slow(3))
    w.start(plan("debit", "book"))
    w.client.call("debit", {"ref": "2"}, intent="second")
    assert w.provider.history == ["debit", "undo_debit", "debit"]


def test_lock_binds_only_its_own_name_and_tenant(world):
    w = world(locking("debit"))
    w.client.begin("it").call("debit", {"ref": "1", "link": "A"})
    with refused("busy", "holds the lock 'account:A'"):
        w.client.call("debit", {"ref": "2", "link": "A"}, intent="same")
    w.client.call("debit", {"ref": "3", "link": "B"}, intent="other")
    w.client.acting_as("agent", "acme").call("debit", {"ref": "4", "link": "A"}, intent="same")
    assert [each["ref"] for each in w.provider.records] == ["1", "3", "4"]


def test_transactions_that_lock_in_opposite_orders_do_not_deadlock(world):
    w = world(locking("debit"))

    async def agent(first, second, pause):
        tx = await w.async_client.begin(first)
        await tx.call("debit", {"ref": first + first, "link": first})
        await asyncio.sleep(pause)
        try:
            await tx.call("debit", {"ref": first + second, "link": second})
        except cf.Refused:
            return (await tx.abort()).status
        return (await tx.commit()).status

    async def both():
        return await asyncio.gather(agent("A", "B", 1), agent("B", "A", 5))

    assert w.wait(both()) == ["compensated", "committed"]
    assert len(w.provider.live) == 2


def books(client):
    (usd,) = client.exposure().balances
    return usd.origin, usd.in_transit, usd.settled


def test_amount_is_in_transit_while_its_outcome_is_open_and_the_books_balance(world):
    w = world(tool("pay", amount=usd, lookup=None), tool("fax", lookup=None))
    w.provider.next("pay", None, DECLINED, LOST_RESPONSE)
    w.provider.next("fax", LOST_RESPONSE)
    for ref, dollars in [("a", 1), ("b", 20), ("c", 300)]:
        pays(w.client, ref, dollars)
    w.run(plan("fax"))
    assert books(w.client) == (-301, 300, 1)
    assert [
        (each.tool, each.currency, each.age, each.count, each.amount)
        for each in w.client.exposure().in_transit
    ] == [
        ("pay", "USD", "15 to 60 min", 1, 300),
        ("fax", None, "15 to 60 min", 1, None),
    ]
    assert w.client.acting_as("agent", "acme").exposure().balances == []

    w.resolve("executed", "pay-c")
    assert books(w.client) == (-301, 0, 301)
    w.client.undo("pay-a", by="dana").result()
    assert books(w.client) == (-300, 0, 300)


def test_held_amount_is_in_transit_until_it_is_confirmed(world):
    w = world(hold("card", amount=usd))
    tx = w.client.begin("it")
    tx.call("card", {"ref": "1"})
    assert books(w.client) == (-1, 1, 0)
    tx.commit()
    assert books(w.client) == (-1, 0, 1)


def test_stats_count_what_each_operation_needed(world):
    w = world(*map(tool, "abcde"))
    w.provider.next("a", cf.NotExecuted())
    w.provider.next("b", LOST_RESPONSE)
    w.provider.always("c", DECLINED)
    w.run(plan("a", "b", step("c", otherwise=[step("d")])))
    w.run(plan("e", "c", intent="second"))
    stats = w.client.stats()
    needed = {name: count for name, count in stats.recoveries.items() if count}
    assert needed == {"retry": 1, "reconciliation": 1, "alternate": 1, "compensation": 1}
    assert (stats.transactions["committed"], stats.transactions["compensated"]) == (1, 1)
