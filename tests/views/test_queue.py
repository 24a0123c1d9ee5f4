"""One person's queue: whose each ticket is, its filters, and figures that are of every page."""

import pytest

import counterfoil as cf
from counterfoil.model import limits
from counterfoil.model.protocol import verbs
from tests.support.provider import LOST_RESPONSE
from tests.support.reviewing import opened, shown
from tests.support.world import HOUR, hold, plan, refused, step, tool, usd


def queue(w, by="dana", tenant=None, **filters):
    return shown(w, verbs.GetQueue(**filters), by, tenant)


def intents(found):
    return [each.intent for each in found.tickets]


@pytest.fixture
def w(world):
    tools = [
        tool(name, amount=usd, authority=role) for name, role in (("pay", "finance"), ("refund", "support"))
    ]
    w = world(*tools, tool("fax", lookup=None, resolve_within=1))
    for number, name in enumerate(("pay", "pay", "refund"), 1):
        w.advance(HOUR)
        agent = w.client.acting_as(f"{name}-bot", "acme" if number == 2 else None)
        agent.submit(plan(step(name, f"INV-{number}0", cents=number * 10_000), intent=f"t{number}"))
    w.provider.next("fax", LOST_RESPONSE)
    w.start(plan("fax", intent="lost"))
    w.advance(60)
    return w


def test_a_case_that_is_overdue_comes_before_older_gates_and_tools_are_not_added_up(w):
    found = queue(w)
    assert (intents(found), found.overdue, found.gates, found.cases) == (["lost", "t1", "t2", "t3"], 1, 3, 1)
    assert [(each.tool, each.amount) for each in found.awaiting] == [("pay", 300), ("refund", 300)]


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        ({"roles": ["support"]}, ["lost", "t3"]),
        ({"roles": ["support"], "everyones": True, "kind": "gate"}, ["t1", "t2", "t3"]),
        ({"by": "Pay-Bot"}, ["lost", "t3"]),
        ({"tenant": "acme"}, ["t2"]),
        ({"text": "inv-2"}, ["t2"]),
        ({"of_agent": "REFUND-bot"}, ["t3"]),
        ({"tool": "pay", "min_amount": "150"}, ["t2"]),
        ({"max_amount": "200.00"}, ["t1", "t2"]),
        ({"since": "90m", "until": "30m"}, ["t2"]),
    ],
)
def test_it_has_only_what_matches_and_what_they_can_decide(w, asked, expected):
    assert intents(queue(w, **asked)) == expected


def test_a_later_page_that_has_emptied_still_counts_the_earlier_ones(w):
    after = queue(w, limit=3).next
    w.approve("t3")
    found = queue(w, after=after)
    assert (found.tickets, found.before, found.own) == ([], 3, 3)


def test_it_says_so_when_more_wait_than_it_looked_at(w, monkeypatch):
    assert queue(w).looked_at is None
    monkeypatch.setattr(limits, "QUEUE_ITEMS", 2)
    assert (intents(queue(w)), queue(w).looked_at) == (["lost", "t1"], 2)


def test_a_gate_is_theirs_just_while_their_approval_would_be_taken(world):
    pay = tool("pay", amount=usd)
    rules = [
        cf.Rule(name=role, tools=[pay], over=0, currency="USD", role=role) for role in ("finance", "legal")
    ]
    people = {"dana": "finance", "fay": "finance", "lee": "legal"}
    approvers = [cf.Approver(name=name, roles=role) for name, role in people.items()]
    w = world(pay, policy=cf.Policy(rules=rules, approvers=approvers))
    [gate] = w.run(plan("pay")).gates
    w.approve()
    says = {name: opened(w, gate, name).say for name in (*people, "stranger")}
    assert says == {"dana": "has_approved", "fay": "may_only_refuse", "lee": "decides", "stranger": "none"}
    assert [name for name in says if queue(w, name).own] == ["lee"]
    with refused("not_allowed"):
        w.client.approve(gate.id, by="fay")


def test_a_ticket_leads_with_what_cannot_be_undone_and_has_the_total(world):
    w = world(
        tool("pay", amount=usd, gate="plan"),
        tool("wire", "irreversible", amount=usd, gate="plan", residue="Gone"),
    )
    w.run(plan(step("pay", cents=90_000), step("wire", cents=250)))
    [ticket] = queue(w).tickets
    assert (ticket.headline, ticket.more_steps, ticket.total, ticket.irreversible) == (
        "Wire: ref 1",
        1,
        "902.50 USD",
        True,
    )


def test_a_gate_whose_hold_is_about_to_lapse_comes_before_older_gates(world):
    w = world(hold("card", within=600), tool("ship", "irreversible"))
    w.start(plan(step("ship", "0"), intent="older"))
    w.start(plan("card", "ship"))
    first = queue(w, limit=1)
    assert intents(first) + intents(queue(w, after=first.next)) == ["it", "older"]
