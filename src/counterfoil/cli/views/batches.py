"""A plan with optional steps: its counts, and the items that failed."""

from collections.abc import Iterator

from rich.text import Text

from counterfoil.cli.views.screen import Cell, Piece, and_more, exact, heading, indented, line, table, text
from counterfoil.model.reports import Receipt, Report
from counterfoil.model.states import AT_REST, State
from counterfoil.model.values import clean

ARGS_CHARS = 120


def is_batch(found: Report) -> bool:
    return any(each.optional for each in found.receipts)


def counts(found: Report) -> Text:
    parts = [f"{found.done:,} of {found.total:,} steps done", f"{found.failed:,} failed"]
    parts += [f"{found.skipped:,} skipped"] * bool(found.skipped)
    return text(", ".join(parts), "bold red" if found.failed else "bold")


def failures(found: Report, most: int | None) -> Iterator[Piece]:
    if failed := [each for each in found.receipts if each.failed]:
        rows: list[list[Cell]] = [
            [each.step, each.tool, line(reason(each), text(clean(exact(each.args), ARGS_CHARS), "dim"))]
            for each in failed[:most]
        ]
        yield from heading("Failed", "bold red")
        yield indented(table(["step", "tool", "reason and arguments"], rows))
        yield from (*(f"  {each}" for each in and_more(len(failed) - len(rows))), "")


def is_notable(of: Receipt) -> bool:
    """Whether a long batch gives it a row, apart from its failures."""
    is_moving = of.current_state not in (*AT_REST, State.PREPARED)
    needs_person = of.case or of.current_state in (State.MANUAL_REVIEW, State.CLOSED)
    return not of.failed and bool(is_moving or needs_person or of.amended_by or of.recalled_by)


def reason(of: Receipt) -> str:
    if of.sent_back_by:
        return f"sent back by {of.sent_back_by}: {of.reason}"
    return of.refusal.message if of.refusal else of.reason
