"""Columns that keep ids whole, since people copy them. Rich's own table folds every column alike."""

from collections.abc import Sequence
from dataclasses import dataclass

from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.segment import Segment
from rich.text import Text

GAP = "  "
MIN_WRAP_WIDTH = 32


@dataclass(frozen=True)
class Hanging:
    """A hanging indent. Outside text in `body` never starts a line, where it could pass for our own."""

    lead: Text
    body: RenderableType

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        room = options.update_width(max(options.max_width - self.lead.cell_len, 1))
        for place, row in enumerate(console.render_lines(self.body, room, pad=False)):
            yield from [Segment(" " * self.lead.cell_len)] if place else self.lead.render(console)
            yield from (*row, Segment.line())


@dataclass(frozen=True)
class Columns:
    """Only the last column wraps. With too little room, it goes on a line of its own."""

    rows: Sequence[Sequence[Text]]
    numeric: Sequence[bool]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        widths = [max(cell.cell_len for cell in column) for column in zip(*self.rows, strict=True)]
        for *leading, last in self.rows:
            cells = (self._padded(cell, place, widths) for place, cell in enumerate(leading))
            lead = Text(GAP, overflow="fold").join(cells)
            room = options.max_width - lead.cell_len - len(GAP)
            if self.numeric[-1]:
                last = self._padded(last, -1, widths)
            if room >= min(last.cell_len, MIN_WRAP_WIDTH):
                yield Hanging(lead + GAP, last)
            else:
                yield lead
                if last:
                    yield Hanging(Text(2 * GAP), last)

    def _padded(self, cell: Text, place: int, widths: Sequence[int]) -> Text:
        space = " " * (widths[place] - cell.cell_len)
        return Text.assemble(space, cell) if self.numeric[place] else Text.assemble(cell, space)
