"""Operations of many transactions: those that `find` gives, and those that a halt or a recall covers."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal

from counterfoil.cli.views.layout import Columns
from counterfoil.cli.views.reports import intervention, labels
from counterfoil.cli.views.screen import (
    Cell,
    Piece,
    and_more,
    exact,
    heading,
    indented,
    line,
    next_page,
    state,
    table,
    text,
)
from counterfoil.model.incident_reports import Affected, OperationPage
from counterfoil.model.reports import Receipt
from counterfoil.model.values import clean, figures
from counterfoil.views.phrases import sums

ROWS_SHOWN = 10
NAMES_SHOWN = 8
ARGS_CHARS = 120


def page(found: OperationPage) -> Iterator[Piece]:
    if found.operations:
        yield receipts(found.operations)
    else:
        yield "No operation matches. Check each filter's spelling. A value must be given whole."
    yield from next_page(found.next)


def receipts(found: Sequence[Receipt]) -> Columns:
    def notes(of: Receipt) -> list[str | None]:
        kind = "an undo" if of.undoes else "a replay" if of.replayed else None
        return [kind, intervention(of), of.case, of.gate, labels(of)]

    return _table(found, map(notes, found), whole=False)


def section(
    title: str, found: Sequence[Affected], *, whole: bool, style: str = "bold", of: int = 0
) -> Iterator[Piece]:
    """`of` is how many there are, if `found` is only the first of them."""
    if not found:
        return
    shown = found if whole else _sample(found)
    yield from heading(title, style)
    yield indented(_table(shown, map(_notes, shown), whole=whole))
    yield from (f"  {each}" for each in and_more(max(of, len(found)) - len(shown)))


def counted(count: int, totals: Mapping[str, Decimal] | None = None) -> str:
    amount = sums({**(totals or {})}, known=True, varies=False)
    return f"{count:,} operation{'s' * (count != 1)}" + f", {amount}" * bool(amount) if count else "nothing"


def tally(names: Iterable[str]) -> list[str]:
    """How many there are of each, the commonest first."""
    counts = Counter(names)
    lines = [f"{count:,} {name}" for name, count in counts.most_common(NAMES_SHOWN)]
    return [*lines, *(f"{each} kinds" for each in and_more(len(counts) - NAMES_SHOWN))]


def amount(of: Affected | Receipt) -> str | None:
    return None if of.amount is None else f"{figures(of.amount)} {of.currency}"


def _sample(found: Sequence[Affected]) -> list[Affected]:
    """A few, in their order. One of each kind is taken first, so that an odd one isn't lost among many."""
    met: Counter[object] = Counter()
    ranks = []
    for place, each in enumerate(found):
        kind = (each.agent, each.tool, each.reason, bool(each.relied_on_by))
        ranks.append((met[kind], met[each.tool], place))
        met.update([kind, each.tool])
    return [found[place] for place in sorted(place for *_, place in sorted(ranks)[:ROWS_SHOWN])]


def _notes(of: Affected) -> list[str | None]:
    relying = f"relied on by {', '.join(of.relied_on_by)}" if of.relied_on_by else None
    return [of.reason, of.case, of.gate and f"waiting at {of.gate}", relying]


def _table(found: Sequence[Affected | Receipt], notes: Iterable[list[str | None]], *, whole: bool) -> Columns:
    """The details share the one column that wraps, so that the rest fit a narrow terminal."""
    rows = []
    for each, said in zip(found, notes, strict=True):
        who = f"by {each.agent}" + f" in {each.tenant}" * bool(each.tenant)
        details = "; ".join(filter(None, [each.provider_reference, who, *said]))
        args = exact(each.args) if whole else clean(exact(each.args), ARGS_CHARS)
        cells: list[Cell] = [each.intent, each.tool, state(each.current_state), amount(each)]
        rows.append([f"{each.requested_at:%Y-%m-%d %H:%M}", *cells, line(details, text(args, "dim"))])
    return table(["when (UTC)", "intent", "tool", "state", ">amount", ""], rows)
