"""A tool for each way that a step comes to need a person. `op.deps` is the providers."""

from decimal import Decimal
from functools import cache
from typing import Annotated, Any, NamedTuple

from pydantic import Field

import counterfoil as cf
from simulation.providers import Providers
from simulation.tools import LAG, PAUSE_ALLOWANCE, TIMEOUT
from simulation.world import World

PRICED = ("pay", "credit", "bill", "wire")
TOOLS = (*PRICED, "restart")
# `normalize` rounds a bill up to a multiple of this.
BILLED_IN = 100


class Call(NamedTuple):
    tool: str
    item: str
    cents: int
    currency: str

    @classmethod
    def of(cls, tool: str, args: Any) -> "Call":
        given = dict(args)
        return cls(tool, given["item"], given["cents"], given["currency"])

    @property
    def normalized(self) -> "Call":
        return self._replace(cents=_rounded(self.cents)) if self.tool == "bill" else self

    @property
    def args(self) -> dict[str, Any]:
        return {"item": self.item, "cents": self.cents, "currency": self.currency}

    def __repr__(self) -> str:
        return f"{self.tool}({self.item}, {self.cents} {self.currency})"


def _rounded(cents: int) -> int:
    return -(-cents // BILLED_IN) * BILLED_IN


def _amount(args: Any) -> tuple[Decimal, str]:
    return Decimal(args.cents).scaleb(-2), args.currency


async def _step(
    op: cf.Operation, item: str, cents: Annotated[int, Field(gt=0)], currency: str, memo: str = ""
) -> Any:
    return await op.deps.send(op)


async def _undo(op: cf.Operation) -> Any:
    return await op.deps.send(op)


async def _find(op: cf.Operation) -> Any:
    return await op.deps.find(op)


async def _round_up(op: cf.Operation) -> dict[str, int]:
    return {"cents": _rounded(op.args.cents)}


def make(name: str, effect: Any = "compensatable", residue: str | None = None, **options: Any) -> cf.Tool:
    """It has keys and a lookup, so that few outcomes stay unknown."""
    usual: dict[str, Any] = {
        "identity": ["item"],
        "cosmetic": ["memo"],
        "timeout": TIMEOUT,
        "attempts": 8,
        "resolve_within": 600,
    }
    usual |= {"amount": _amount} if name in PRICED else {}
    usual |= {"residue": residue} if effect == "irreversible" and residue else {}
    tool: cf.Tool = cf.tool(name=name, effect=effect, dedupes_for=cf.FOREVER, **usual | options)(_step)
    tool.lookup(visible_within=LAG)(_find)
    if effect == "compensatable":
        undo = tool.compensation(name=f"undo_{name}", residue=residue, dedupes_for=cf.FOREVER)(_undo)
        undo.lookup(visible_within=LAG)(_find)
    return tool


@cache
def tools(local: bool) -> list[cf.Tool]:
    bill = make("bill", residue="Both stay on the statement", local=local)
    bill.normalize(_round_up)
    return [
        make("pay", local=local),
        make("credit", identity="transaction", local=local),
        bill,
        make("wire", "irreversible", authority="finance", delay=3, local=local),
        make("restart", local=local),
    ]


def runtime(own: list[cf.Tool], policy: cf.Policy) -> cf.Runtime:
    return cf.Runtime(own, policy=policy, pause_allowance=PAUSE_ALLOWANCE, busy_wait=0.15, sweep_every=15)


def honest_providers(world: World, *without: str) -> Providers:
    """They keep their contracts, send no webhooks, and finish what they begin."""
    providers = Providers(world)
    providers.lies, providers.talks, providers.flakiness = False, 0, min(providers.flakiness, 0.1)
    for fault in ("partial", "ignore_cancel", *without):
        providers.faults.pop(fault, None)
    return providers


def describe(world: World, policy: cf.Policy) -> None:
    """In the timeline. A function's address would differ between runs of a seed."""
    for each in (*policy.rules, *policy.budgets, *policy.standing):
        fields = each.model_dump(exclude_defaults=True)
        stated = (f"{name}={value.__name__ if callable(value) else value}" for name, value in fields.items())
        world.say("policy", f"{type(each).__name__} {' '.join(stated)}")
