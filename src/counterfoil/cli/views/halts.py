"""Halted agents, and what is held for them."""

from collections.abc import Iterator, Sequence

from counterfoil.cli.views.operations import counted, section
from counterfoil.cli.views.screen import Piece, command, fields, heading, line, text, when
from counterfoil.model.incident_reports import Halt


def halted(found: Halt, *, whole: bool = False) -> Iterator[Piece]:
    yield line(text(found.agent, "bold"), "is", text("halted", "red"), _where(found))
    yield fields(
        ("by", found.by),
        ("note", found.note),
        ("since", when(found.at)),
        ("held", counted(found.count, found.totals)),
        ("under way", f"{counted(found.under_way)} had left already" if found.under_way else None),
    )
    yield from section("Held", found.unsent, whole=whole, of=found.count)


def unknown_agent(found: Halt) -> Iterator[Piece]:
    where = f" {_where(found)}" * bool(found.tenant)
    warning = f"WARNING: the ledger has no work by an agent named {found.agent!r}{where}."
    yield from heading(warning, "bold yellow")
    yield "If that is misspelt, the agent you mean is NOT halted. `counterfoil list` has the agents' names."
    yield "To take this halt back:"
    yield command("release", found.agent, "--by", "YOUR_NAME", tenant=found.tenant)


def listing(found: Sequence[Halt], *, whole: bool = False) -> Iterator[Piece]:
    if not found:
        yield "No agent is halted."
    for place, each in enumerate(found):
        yield from [""] * bool(place)
        yield from halted(each, whole=whole)
        yield from () if each.known else unknown_agent(each)


def to_release(found: Halt, *, whole: bool = False) -> Iterator[Piece]:
    yield from halted(found, whole=whole)
    yield from heading(f"Releasing it lets go {counted(found.count, found.totals)}.", "bold yellow")
    yield "If any of that must not be sent, recall it first."


def released(found: Halt, *, remaining: Sequence[Halt] = (), whole: bool = False) -> Iterator[Piece]:
    """`remaining` is the same agent's other halts."""
    let_go = f"That let go {counted(found.count, found.totals)}."
    yield line(text(found.agent, "bold"), "is released.", let_go)
    yield from (
        text(f"It is still halted {_where(each)}, by {each.by}.", "bold yellow") for each in remaining
    )
    yield from section("Let go", found.unsent, whole=whole, of=found.count)


def _where(found: Halt) -> str:
    return "in every tenant" if found.tenant is None else f"in the tenant {found.tenant}"
