"""A policy for each seed, and the people that it lists."""

import base64
import hashlib
from functools import cache
from typing import Any

import counterfoil as cf
from counterfoil.model import signing
from simulation.approvals.tools import PRICED
from simulation.world import World

DAY = 86400.0
GATE_EXPIRES = 120
ROLES = {
    "dana": ("finance",),
    "fay": ("finance", "support"),
    "gus": ("finance", "sre"),
    "sam": ("support", "sre"),
    "omar": (),
}


def _is_a_or_b(args: Any) -> bool:
    return args.item in ("a", "b")


def _is_300_or_more(args: Any) -> bool:
    return bool(args.cents >= 300)


def key_of(person: str) -> str:
    return signing.PRIVATE + base64.b64encode(hashlib.sha256(person.encode()).digest()).decode()


@cache
def _approvers(signed: bool) -> list[cf.Approver]:
    return [
        cf.Approver(name=name, roles=roles, keys=[signing.public_key(key_of(name))] * signed)
        for name, roles in ROLES.items()
    ]


def draw(world: World) -> cf.Policy:
    """The library may refuse it, if its rules take more people than there are."""
    dice, listed = world.dice, world.draw({"signed": 0.15, "on trust": 0.15})
    standing = cf.Standing(by="dana", tools="bill", up_to=dice.choice((1, 3)), currency="USD")
    return cf.Policy(
        rules=[_rule(world, f"rule {number}") for number in range(dice.choice((0, 1, 1, 2, 2, 3)))],
        budgets=[_budget(world)] if world.chance(0.4) else [],
        standing=[standing] if world.chance(0.5) else [],
        approvers=[] if listed == "on trust" else _approvers(listed == "signed"),
        gate_expires=GATE_EXPIRES,
    )


def _rule(world: World, name: str) -> cf.Rule:
    dice = world.dice
    fields: dict[str, Any] = {"role": dice.choice((None, "finance", "finance", "support", "sre"))}
    fields |= {"people": dice.choice((1, 2, 2, 3)), "agents": ["agent-0"] * world.chance(0.15)}
    kind = world.draw({"condition": 0.2, "count": 0.1})
    if kind == "condition" or world.chance(0.15):
        fields["when"] = dice.choice((_is_a_or_b, _is_300_or_more))
    if kind == "condition":
        return cf.Rule(name=name, tools=dice.choice(((), ("restart", "pay"))), **fields)
    if world.chance(0.5):
        fields |= {"per": dice.choice(((), "agent", "tool", "args.item")), "window": dice.choice((None, DAY))}
    if kind == "count":
        return cf.Rule(name=name, tools="restart", over=1, **fields)
    tools = dice.sample(PRICED, dice.choice((0, 0, 2, 3)))
    return cf.Rule(name=name, tools=tools, over=dice.choice((0, 1, 2, 3, 3, 4)), currency="USD", **fields)


def _budget(world: World) -> cf.Budget:
    per, limit = world.dice.choice(((), "agent", "args.item")), world.dice.choice((4, 6, 9))
    return cf.Budget(name="spend", tools=PRICED, limit=limit, currency="USD", per=per)
