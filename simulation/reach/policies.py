"""Tools that can go with no person, and a policy for each seed that limits them, or tries to."""

from functools import cache
from itertools import combinations
from typing import Any

import counterfoil as cf
from simulation.approvals.tools import make
from simulation.world import World

HOUR = 3600.0
DAY = 24 * HOUR
TOOLS = ("pay", "bill", "wire")
AGENTS = ("bot", "other")
CURRENCIES = ("USD", "EUR", "GBP")
"""No policy names the last."""
LIMITS = (1, 2, 3)
WINDOWS = (None, 8 * HOUR, 10 * HOUR, 12 * HOUR, DAY, DAY, 2 * DAY)
# Tools with no amount, behind which an agent can hold a step back.
DELAYS = {"nap": 9 * HOUR, "sleep": 25 * HOUR}


@cache
def tools(wire_delay: float) -> list[cf.Tool]:
    return [
        make("pay"),
        make("bill", residue="Both stay on the statement"),
        make("wire", "irreversible", residue="The money is gone", gate="plan", delay=wire_delay),
        *(make(name, delay=delay) for name, delay in DELAYS.items()),
    ]


def _is_watched(args: Any) -> bool:
    return bool(args.item.startswith("a"))


def draw(world: World) -> cf.Policy:
    dice, usual_window = world.dice, world.dice.choice(WINDOWS)
    budgets, rules = [], []
    for number in range(dice.randint(1, 3)):
        fields: dict[str, Any] = {"name": f"limit {number}", "agents": ["bot"] * world.chance(0.15)}
        fields["tools"] = dice.sample(TOOLS, dice.choice((1, 2, 3, 3, 3)))
        fields["per"] = dice.choice(((), (), "agent", "agent", "tool", "args.item"))
        fields["window"] = usual_window if world.chance(0.75) else dice.choice(WINDOWS)
        currency, kind = dice.choice(("USD",) * 6 + ("EUR",)), world.draw({"rule": 0.4, "count": 0.12})
        if kind == "rule":
            when = _is_watched if world.chance(0.15) else None
            rules.append(cf.Rule(over=dice.choice(LIMITS), currency=currency, when=when, **fields))
        else:
            budgets.append(
                cf.Budget(limit=dice.choice(LIMITS), currency=None if kind else currency, **fields)
            )
    standing = [
        cf.Standing(by="dana", tools=tool, up_to=up_to, currency=up_to and "USD")
        for tool, up_to in ((tool, dice.choice((None, *LIMITS))) for tool in ("bill", "wire"))
        if world.chance(0.7)
    ]
    allowed = {"bot": [*dice.sample(TOOLS, 2), *DELAYS], "*": ["*"]} if world.chance(0.2) else None
    return cf.Policy(agents=allowed, budgets=budgets, rules=rules, standing=standing, gate_expires=120)


def is_exact(policy: cf.Policy) -> bool:
    """Whether the manual says that an agent can reach the bound."""
    limits: list[cf.Budget | cf.Rule] = [*policy.budgets, *policy.rules]
    sets = [set(each.tools) for each in limits if "tool" not in each.per]
    nest = all(a <= b or b <= a or not a & b for a, b in combinations(sets, 2))
    window, *others = {each.window for each in limits}
    return nest and all(each.currency for each in limits) and not others and DAY % (window or DAY) == 0
