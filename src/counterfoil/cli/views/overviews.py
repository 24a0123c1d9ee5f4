"""Many things at once: transactions, the inbox, tools, exposure and counts."""

from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal

from counterfoil.cli.views.reports import awaited
from counterfoil.cli.views.screen import (
    Cell,
    Piece,
    fields,
    heading,
    indented,
    line,
    listed,
    next_page,
    state,
    table,
    text,
)
from counterfoil.model.reports import (
    Audit,
    Case,
    Exposure,
    Gate,
    Inbox,
    Reach,
    Stats,
    ToolInfo,
    TransactionPage,
    Unmatched,
)
from counterfoil.model.values import clean, figures, span
from counterfoil.views.reach import ANY

GOAL_CHARS = 60


def transactions(found: TransactionPage) -> Iterator[Piece]:
    tenants = any(each.tenant for each in found.transactions)
    rows = [
        [
            *[each.tenant] * tenants,
            each.intent,
            line(
                state(each.status),
                text("with an open case", "bold red") if each.ended and each.open_cases else None,
            ),
            each.agent,
            f"{each.created_at:%Y-%m-%d %H:%M}" if each.created_at else None,
            clean(each.goal, GOAL_CHARS),
        ]
        for each in found.transactions
    ]
    columns = [*["tenant"] * tenants, "intent", "status", "agent", "started (UTC)", "goal"]
    yield table(columns, rows) if rows else "No transactions."
    yield from next_page(found.next)


def inbox(found: Inbox, *, whole: bool = False) -> Iterator[Piece]:
    items: list[Gate | Case] = [*found.gates, *found.cases]
    counts = f"Waiting for a person: {len(found.gates)} to approve, {len(found.cases)} to review."
    yield counts if items else "Nothing is waiting for a person."
    yield from awaited(sorted(items, key=lambda each: each.deadline), whole=whole)
    yield from next_page(found.next)


def unmatched(found: Unmatched) -> Iterator[Piece]:
    rows = [
        [f"{each.received_at:%Y-%m-%d %H:%M:%S}", each.key, each.reference, each.outcome, each.source]
        for each in found.evidence
    ]
    columns = ["received (UTC)", "key", "reference", "outcome", "source"]
    yield table(columns, rows) if rows else "No evidence is waiting for a match."
    yield from next_page(found.next)


def tools(found: Sequence[ToolInfo]) -> Iterator[Piece]:
    rows = [
        [
            each.name,
            state(each.effect),
            *(
                "-" if each.effect == "read_only" else state("yes" if can else "no")
                for can in (each.can_retry, each.can_verify, each.can_undo)
            ),
            each.gate or "-",
            "-" if each.effect == "read_only" else each.shape,
        ]
        for each in found
    ]
    yield table(["tool", "effect", "retry", "verify", "undo", "gate", "shape"], rows) if rows else "No tools."
    if paused := [name for each in found for name in each.paused]:
        yield from heading(f"Paused: {', '.join(paused)}", "bold red")
    if any(each.warnings for each in found):
        yield from heading("Warnings", "bold yellow")
        yield fields(*(row for each in found for row in listed(each.name, each.warnings)))


def exposure(found: Exposure) -> Iterator[Piece]:
    yield text("In transit: sent, with an outcome that is still open", "bold")
    rows = [
        [each.tool, each.age, str(each.count), _digits(each.amount), each.currency]
        for each in found.in_transit
    ]
    yield indented(table(["tool", "age", ">count", ">amount", ""], rows) if rows else text("nothing"))
    if found.balances:
        yield from heading("Balances")
        sums = (
            [each.currency, *map(_digits, (each.origin, each.in_transit, each.settled))]
            for each in found.balances
        )
        yield indented(table(["currency", ">origin", ">in transit", ">settled"], sums))
    if found.settled:
        yield from heading("Settled, by tool")
        by_tool = ([each.tool, _digits(each.amount), each.currency] for each in found.settled)
        yield indented(table(["tool", ">amount", ""], by_tool))


def reach(found: Sequence[Reach]) -> Iterator[Piece]:
    yield text("The most that each agent can move in any 24 hours with no person, in one tenant", "bold")
    if not found:
        yield "  The policy allows no agent."
    for each in found:
        yield from heading(f"{agent_of(each)}, in {currency_of(each)}")
        yield fields(
            ("per day", _bound(each.per_day, each.currency)),
            ("irreversible", _bound(each.irreversible, each.currency)),
            ("why", each.reason),
        )


def agent_of(row: Reach) -> str:
    return "any agent that the policy doesn't name" if row.agent == ANY else row.agent


def currency_of(row: Reach) -> str:
    return row.currency or "any currency that the policy doesn't name"


def _bound(amount: Decimal | None, currency: str | None) -> Cell:
    return text("no bound", "bold red") if amount is None else line(_digits(amount), currency)


def stats(found: Stats) -> Iterator[Piece]:
    yield text("With a full recovery contract", "bold")
    yield fields(
        ("tools", _share(found.tools_with_full_contract, found.tools)),
        ("operations", _share(found.operations_with_full_contract, found.operations)),
    )
    yield from _counts("Transactions", found.transactions)
    yield from _counts("Operations recovered by", found.recoveries)
    oldest = found.oldest_unresolved_seconds
    note = "" if oldest is None else f" (the oldest: {span(round(oldest))})"
    yield from _counts(f"Unresolved, by age{note}", found.unresolved)
    waiting = {"gates": found.open_gates, "cases": found.open_cases}
    yield from _counts("Open", waiting | {"unmatched evidence": found.unmatched_evidence})


def _counts(title: str, counts: Mapping[str, int]) -> Iterator[Piece]:
    yield from heading(title)
    yield fields(*((name, f"{count:,}") for name, count in counts.items())) if counts else "  none"


def _digits(number: int | Decimal | None) -> str | None:
    return None if number is None else figures(Decimal(number))


def _share(part: int, whole: int) -> str:
    # Rounded down, so that 100% means all.
    return f"{part:,} of {whole:,}" + (f" ({100 * part // whole}%)" if whole else "")


def audit(found: Audit) -> Iterator[Piece]:
    yield text(f"Sent since {found.since:%Y-%m-%d %H:%M:%S} UTC", "bold")
    rows = [
        [each.tool, _digits(each.operations), _digits(each.compared), _digits(each.listed) or "-"]
        for each in found.coverage
    ]
    yield table(("tool", ">operations", ">compared", ">listed"), rows) if rows else "  nothing"
    for covered in (each for each in found.coverage if each.problem):
        yield from heading(f"The audit of {covered.tool} is incomplete. {covered.problem}", "bold yellow")
    for each in found.discrepancies:
        yield from heading(f"{each.kind}: {each.tool}. {each.detail}", "bold red")
        yield fields(
            *((name, getattr(each, name)) for name in ("intent", "tenant", "step", "key", "case")),
            ("at the provider", ", ".join(each.references)),
        )
    yield from heading(f"Discrepancies: {len(found.discrepancies) or 'none'}")
