"""The simulated deployment: a tool for each kind of contract, and a policy. `op.deps` is the providers."""

from collections.abc import Callable
from decimal import Decimal
from functools import cache
from typing import Annotated, Any

from pydantic import Field

import counterfoil as cf

TIMEOUT = 1.0
LAG = 0.5
PAUSE_ALLOWANCE = 0.5
BUDGET_CENTS = 400
CREDIT_CENTS_PER_ITEM = 200
STANDING_CENTS = 200
STANDING_TOOLS = ("charge",)
INTERN_TOOLS = ("read", "reserve", "book", "tag")
APPROVERS = {"dana": ("finance",), "omar": ()}


def _usd(args: Any) -> tuple[Decimal, str]:
    return Decimal(args.cents).scaleb(-2), "USD"


async def _step(
    op: cf.Operation, item: str, cents: Annotated[int, Field(alias="inCents")] = 100, memo: str = ""
) -> Any:
    return await op.deps.send(op)


async def _child(op: cf.Operation) -> Any:
    return await op.deps.send(op)


async def _find(op: cf.Operation) -> Any:
    return await op.deps.find(op)


async def _before(op: cf.Operation) -> None:
    await op.deps.precondition(op)


async def _after(op: cf.Operation) -> None:
    await op.deps.postcondition(op)


async def _canonical(op: cf.Operation) -> dict[str, str]:
    await op.deps.flaky("normalize")
    return {"item": op.args.item.lower()}


def _findable(tool: cf.Tool) -> cf.Tool:
    tool.lookup(visible_within=LAG)(_find)
    return tool


def tools(local: bool, refund: str = "refund") -> list[cf.Tool]:
    def make(name: str, effect: Any = "compensatable", **options: Any) -> cf.Tool:
        usual = {"identity": ["item"], "cosmetic": ["memo"], "timeout": TIMEOUT, "attempts": 3}
        return cf.tool(name=name, effect=effect, local=local, resolve_within=10, **usual | options)(_step)

    def undo(tool: cf.Tool, name: str, residue: str | None = None, **options: Any) -> cf.Tool:
        return tool.compensation(name=name, residue=residue, **options)(_child)

    # A lookup and no keys.
    charge = _findable(make("charge", amount=_usd, outcomes={"written_off": None, "credited": "credit"}))
    charge.normalize(_canonical)
    _findable(undo(charge, refund, "Both stay on the statement"))

    # Keys that are soon forgotten, and no lookup.
    reserve = make("reserve", dedupes_for=4, locks=lambda args: ["stock"])
    undo(reserve, "release", dedupes_for=cf.FOREVER)

    # Both, and checks on either side.
    book = _findable(make("book", dedupes_for=6, outcomes={"credited": "credit"}))
    book.precondition(_before)
    book.postcondition(_after)
    unbook = _findable(undo(book, "unbook", within=60, dedupes_for=6))
    unbook.precondition(_before)

    # Neither.
    post = make("post", outcomes={"credited": "credit"})
    undo(post, "unpost", authority="finance")

    hold = _findable(make("hold", amount=_usd))
    undo(hold, "void", dedupes_for=cf.FOREVER)
    capture = _findable(hold.confirm(name="capture", within=20, dedupes_for=6)(_child))
    _findable(undo(capture, "uncapture"))

    credit = _findable(make("credit", identity="transaction", amount=_usd))
    undo(credit, "uncredit", dedupes_for=cf.FOREVER)

    return [
        make("read", "read_only", identity=None),
        make("tag", "idempotent", dedupes_for=cf.FOREVER, residue=None, identity_for=5),
        _findable(make("transfer", "irreversible", amount=_usd, authority="finance", delay=3)),
        make("fax", "irreversible", pivot=True),
        *(charge, reserve, book, post, hold, credit),
    ]


def policy() -> cf.Policy:
    per_item: Callable[[cf.Operation], Decimal] = lambda op: Decimal(CREDIT_CENTS_PER_ITEM) / 100  # noqa: E731
    return cf.Policy(
        agents={"intern": INTERN_TOOLS, "*": ("*",)},
        budgets=(
            cf.Budget(
                name="spend",
                tools=("charge", "hold", "transfer"),
                limit=Decimal(BUDGET_CENTS) / 100,
                currency="USD",
            ),
            cf.Budget(name="credits", tools=("credit",), per=("args.item",), limit=per_item, currency="USD"),
        ),
        standing=(
            cf.Standing(by="dana", tools=STANDING_TOOLS, up_to=Decimal(STANDING_CENTS) / 100, currency="USD"),
        ),
        approvers=tuple(cf.Approver(name=name, roles=roles) for name, roles in APPROVERS.items()),
        gate_expires=120,
    )


@cache
def runtime(local: bool, notifies: bool) -> cf.Runtime:
    return cf.Runtime(
        tools(local),
        policy=policy(),
        notify=(lambda item: None) if notifies else None,
        pause_allowance=PAUSE_ALLOWANCE,
        busy_wait=0.15,
        sweep_every=15,
    )
