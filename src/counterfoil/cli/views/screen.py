"""The pieces of every view. All text enters through `text`, so none of it is read as markup or an escape."""

import json
import shlex
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from rich.console import Console, RenderableType
from rich.text import Text

from counterfoil._spelling import safe
from counterfoil.cli.common import Options, T, confirmed, print_json
from counterfoil.cli.views.layout import GAP, Columns, Hanging
from counterfoil.model.values import span

# A line that goes to a file or a pipe stays whole, for grep.
_UNWRAPPED = 10_000_000
_COLOURS = {
    "green": "committed confirmed committing completed send read replay yes",
    "yellow": "awaiting_approval unknown reconciling compensating not_executed cancelling",
    "red": "rejected needs_review manual_review irreversible conflict busy incomplete refused",
    "magenta": "compensated closed cancelled",
    "cyan": "running open dispatched",
    "dim": "prepared skip alternate no optional",
}
_STYLES = {name: colour for colour, names in _COLOURS.items() for name in names.split()}


@dataclass(frozen=True)
class Command:
    """A line to paste, which must not be broken."""

    line: str


Piece = RenderableType | Command
Cell = Text | str | None


def console(*, stderr: bool = False) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else _UNWRAPPED
    return Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


def show(pieces: Iterable[Piece], *, stderr: bool = False) -> None:
    screen = console(stderr=stderr)
    with screen.capture() as drawn:
        for piece in pieces:
            if isinstance(piece, Command):
                screen.print(text(f"  {piece.line}", "bold cyan"), soft_wrap=True)
            else:
                screen.print(text(piece) if isinstance(piece, str) else piece)
    print(*map(str.rstrip, drawn.get().splitlines()), sep="\n", file=screen.file, flush=True)


def output(options: Options, found: T, view: Callable[[T], Iterable[Piece]]) -> None:
    if options.json:
        print_json(found)
    else:
        show(view(found))


def shown_and_confirmed(options: Options, found: object, view: Iterable[Piece], *, asks: bool = True) -> bool:
    """With --json, a refusal leaves what was shown as the command's output."""
    show([*view, ""], stderr=options.json)
    if not asks or options.yes or confirmed():
        return True
    if options.json:
        print_json(found)
    return False


def text(value: object, style: str = "") -> Text:
    return Text(safe(value), style, overflow="fold")


def line(*parts: Cell) -> Text:
    return Text(" ", overflow="fold").join(_cell(part) for part in parts if part)


def state(name: str) -> Text:
    return text(name, _STYLES.get(name.lower(), ""))


def heading(words: str, style: str = "bold") -> list[Piece]:
    return ["", text(words, style)]


def indented(piece: RenderableType) -> Hanging:
    return Hanging(Text(GAP), piece)


def fields(*rows: tuple[str, Cell]) -> Hanging:
    """Labels beside values. A row with no value is left out."""
    kept = [(text(label, "dim"), _cell(value)) for label, value in rows if value]
    return indented(Columns(kept, [False, False]))


def listed(label: str, values: Iterable[Cell]) -> list[tuple[str, Cell]]:
    """Rows for `fields` that share a label."""
    return [("" if place else label, value) for place, value in enumerate(values)]


def and_more(count: int) -> list[str]:
    """The last line of a list that has been cut short."""
    return [f"and {count:,} more"] * (count > 0)


def next_page(cursor: str | None) -> list[Piece]:
    return ["", line("There are more. Add:", text(f"--after {cursor}", "bold cyan"))] if cursor else []


def table(columns: Sequence[str], rows: Iterable[Sequence[Cell]]) -> Columns:
    """A column whose name starts with `>` holds numbers."""
    names = [text(name.lstrip(">"), "dim") for name in columns]
    return Columns([names, *([*map(_cell, row)] for row in rows)], [name[:1] == ">" for name in columns])


def command(verb: str, subject: str | None, *flags: str, tenant: str | None = None) -> Command:
    rest = [*flags, *([f"--tenant={tenant}"] if tenant else [])]
    words = rest if subject is None else [*rest, "--", subject] if subject[:1] == "-" else [subject, *rest]
    return Command(shlex.join(["counterfoil", verb, *words]))


def exact(value: Any) -> str:
    """In full, and as JSON, so that "42" and 42 look as different as they are."""
    return json.dumps(value, ensure_ascii=False)


def when(at: datetime | None) -> str | None:
    if at is None:
        return None
    ahead = (at - datetime.now(UTC)).total_seconds()
    length = span(round(abs(ahead)))
    return f"{at:%Y-%m-%d %H:%M:%S} UTC ({f'in {length}' if ahead > 0 else f'{length} ago'})"


def _cell(value: Cell) -> Text:
    return value if isinstance(value, Text) else text(value or "")
