import re
from datetime import UTC, datetime, timedelta

import pytest

import counterfoil as cf
from tests.support.world import DAY, HOUR, World, plan, step, tool, usd

TOOLS = [
    tool("pay", amount=usd),
    tool("charge", amount=usd, undo={"residue": "fees"}),
    tool("tip", "irreversible", amount=usd, gate="plan", residue="it is gone"),
    tool("wire", "irreversible", amount=usd),
    tool("note"),
]


def budget(limit, name="daily", **more):
    return cf.Budget(name=name, limit=limit, **{"currency": "USD", "window": DAY} | more)


def rule(over, **more):
    return cf.Rule(name="r", over=over, currency="USD", **more)


def standing(tools, up_to=100, **more):
    return cf.Standing(by="dana", tools=tools, up_to=up_to, currency="USD", **more)


def reach(**policy):
    with World(*TOOLS, policy=cf.Policy(**policy)) as w:
        return w.client.reach()


def figures(**policy):
    return [(each.agent, each.currency, each.per_day, each.irreversible) for each in reach(**policy)]


@pytest.mark.parametrize(
    ("policy", "per_day", "irreversible"),
    [
        ({"budgets": [budget(500)]}, 500, 0),
        ({"budgets": [budget(500, window=HOUR)]}, 12000, 0),
        ({"budgets": [budget(500, window=7 * HOUR)]}, 2000, 0),
        ({"budgets": [budget(500, window=None)]}, 500, 0),
        ({"budgets": [budget(500)], "standing": [standing("tip")]}, 500, 500),
        ({"budgets": [budget(500, per="tool")], "standing": [standing(["tip", "charge"])]}, 1500, 500),
        ({"budgets": [budget(500), budget(20, "tips", tools="tip")], "standing": [standing("tip")]}, 500, 20),
        ({"budgets": [budget(500), budget(20, "pay", tools="pay")], "standing": [standing("wire")]}, 20, 0),
        ({"rules": [rule(300, window=DAY, per="agent")]}, 300, 0),
        ({"rules": [rule(100)], "budgets": [budget(7, currency=None)]}, 700, 0),
        (
            {
                "rules": [cf.Rule(name="r", tools="pay")],
                "standing": [standing("tip", until=datetime(2020, 1, 1, tzinfo=UTC))],
            },
            0,
            0,
        ),
    ],
)
def test_a_bound(policy, per_day, irreversible):
    assert figures(**policy) == [("*", "USD", per_day, irreversible)]


@pytest.mark.parametrize(
    ("policy", "way_round"),
    [
        ({}, "it meets no gate, rule or budget"),
        ({"rules": [rule(100)]}, 'the rule "r" sums one transaction'),
        ({"rules": [rule(100, window=DAY, when=lambda args: True)]}, "its condition"),
        ({"budgets": [budget(100, per="args.ref")]}, "is kept for each ref"),
        ({"budgets": [budget(lambda op: 5)]}, "worked out for each call"),
        ({"budgets": [budget(5, currency=None)]}, "counts calls, of any amount"),
        (
            {"budgets": [budget(5, tools="pay")], "standing": [standing("charge")]},
            "passes 100 USD in each transaction",
        ),
        ({"budgets": [budget(5, tenants="acme")]}, "it meets no gate"),
        ({"budgets": [budget(5, agents="*")]}, "it meets no gate"),
    ],
)
def test_no_bound_names_the_way_round_and_what_would_close_it(policy, way_round):
    row = reach(**policy)[0]
    assert (row.per_day, way_round in row.reason, "cf.Budget(" in row.reason) == (None, True, True), (
        row.reason
    )


def test_each_agent_and_currency_has_a_row():
    agents = {"a": ["pay"], "b": ["pay", "note"], "c": ["note", "wire"]}
    budgets = [budget(5, agents="a"), budget(9, "euros", agents="a", currency="EUR")]
    assert figures(agents=agents, budgets=budgets) == [
        *[("a", "EUR", 9, 0), ("a", "USD", 5, 0)],
        *[("b", "EUR", None, 0), ("b", "USD", None, 0), ("b", None, None, 0)],
        *[("c", "EUR", 0, 0), ("c", "USD", 0, 0)],
    ]


@pytest.mark.parametrize(
    "limit", [{"budgets": [budget(100, tools="pay")]}, {"rules": [rule(100, tools="pay", window=DAY)]}]
)
def test_a_step_that_waits_out_the_window_cannot_leave_beside_the_next_windows_share(limit):
    with World(tool("pay", amount=usd), tool("wait", delay=DAY + 2 * HOUR), policy=cf.Policy(**limit)) as w:
        w.start(plan("wait", step("pay", "early", cents=10000)))
        w.advance(DAY + HOUR)
        w.client.call("pay", {"ref": "late", "cents": 10000}, intent="late")
        w.advance(2 * HOUR)
        assert [each["ref"] for each in w.provider.made("pay")] == ["late"]


def test_a_step_that_waited_counts_for_a_whole_window_from_its_send():
    with World(tool("pay", amount=usd, delay=20 * HOUR), policy=cf.Policy(budgets=[budget(100)])) as w:
        w.run(plan(step("pay", cents=10000)))
        w.advance(10 * HOUR)
        with pytest.raises(cf.Refused, match="has 0 left"):
            w.client.call("pay", {"ref": "2"}, intent="next")


def test_many_nested_budgets_give_the_exact_bound():
    tools = [tool(f"t{n}", amount=usd, undo={"within": 60 if n == 0 else None}) for n in range(120)]
    budgets = [budget(10, each.name, tools=each) for each in tools]
    budgets += [budget(25 if n % 2 else 35, f"p{n}", tools=tools[n::40]) for n in range(40)]
    with World(*tools, policy=cf.Policy(budgets=[*budgets, budget(5000)])) as w:
        assert [(each.per_day, each.irreversible) for each in w.client.reach()] == [(20 * 25 + 20 * 30, 10)]


def test_the_advice_of_every_row_pasted_together_closes_the_gaps():
    policy = {
        "agents": {"a": "pay", "*": ["pay", "charge"]},
        "standing": [standing("charge")],
        "rules": [rule(100), cf.Rule(name="e", over=5, currency="EUR")],
    }
    advice = [re.search(r"cf\.Budget\(.*?\)\)", each.reason)[0] for each in reach(**policy)]
    budgets = [
        eval(each.replace("limit=...", "limit=50"), {"cf": cf, "timedelta": timedelta}) for each in advice
    ]
    assert [each.per_day for each in reach(**policy, budgets=budgets)] == [50] * 4
