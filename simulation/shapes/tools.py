"""A tool for each kind of setter and of repeatable tool. `op.deps` is the backend."""

from functools import cache
from typing import Any

import counterfoil as cf
from simulation.tools import LAG, PAUSE_ALLOWANCE, TIMEOUT

ATTEMPTS = 4
SETTERS = ("plan", "address", "replicas", "flag")
REPEATABLE = ("refund", "credit", "bump")
GROUPS = {"refund": "money_back", "credit": "money_back"}
TAKE_KEYS = ("address", "credit")
VERSIONED = "replicas"
NEVER_UNDONE = "flag"
NORMALIZED = ("address", "bump")


class Declined(Exception):
    """The provider's own error, which a tool names in `rejects`."""


async def _set(op: cf.Operation, item: str, value: str, memo: str = "") -> None:
    await op.deps.set(op, value)


async def _add(op: cf.Operation, item: str, value: str, memo: str = "") -> Any:
    return await op.deps.add(op)


async def _void(op: cf.Operation) -> Any:
    return await op.deps.void(op)


async def _value_now(op: cf.Operation) -> Any:
    return await op.deps.read(op)


async def _listed(op: cf.Operation) -> Any:
    return await op.deps.listing(op)


async def _under_key(op: cf.Operation) -> Any:
    return [{"id": each["id"]} for each in await op.deps.listing(op) if each["note"] == op.key]


async def _new_since(op: cf.Operation) -> Any:
    kind = "void" if op.undoes else op.args.value
    new = [each for each in await op.deps.listing(op) if each not in op.before]
    own = [each for each in new if not op.undoes or each["voids"] == op.undoes.reference]
    return [{"id": each["id"]} for each in own if each["value"] == kind]


async def _canonical(op: cf.Operation) -> dict[str, str]:
    await op.deps.flaky("normalize", op)
    return {"item": op.args.item.lower()}


def tools(local: bool) -> list[cf.Tool]:
    # Time enough for any outage here to pass, so that a case is never just the engine's impatience.
    usual: dict[str, Any] = {"timeout": TIMEOUT, "attempts": ATTEMPTS, "resolve_within": 7200}

    def make(name: str, function: Any, **options: Any) -> cf.Tool:
        options = {"effect": "compensatable", "cosmetic": ["memo"], "rejects": [Declined]} | usual | options
        keys = cf.FOREVER if name in TAKE_KEYS else None
        tool: cf.Tool = cf.tool(name=name, local=local, dedupes_for=keys, **options)(function)
        if name in NORMALIZED:
            tool.normalize(_canonical)
        return tool

    def setter(name: str, **options: Any) -> cf.Tool:
        tool = make(name, _set, sets=["item"], **options)
        tool.current(visible_within=LAG)(_value_now)
        return tool

    def repeatable(name: str) -> cf.Tool:
        tool = make(name, _add, identity=["item"], repeatable=True, identity_group=GROUPS.get(name))
        for each in (tool, tool.compensation(name=f"void_{name}", residue=None)(_void)):
            each.lookup(visible_within=LAG)(_under_key if name in GROUPS else _new_since)
            if name not in GROUPS:
                each.current(_listed)
        return tool

    return [
        setter("plan"),
        setter("address", residue="A letter has gone to the new address"),
        setter(VERSIONED),
        setter(NEVER_UNDONE, effect="idempotent", residue=None),
        *map(repeatable, REPEATABLE),
    ]


@cache
def runtime(local: bool, busy_wait: float) -> cf.Runtime:
    policy = cf.Policy(gate_expires=120)
    return cf.Runtime(
        tools(local), policy=policy, pause_allowance=PAUSE_ALLOWANCE, busy_wait=busy_wait, sweep_every=15
    )
