"""A plan as boxes and arrows, from top to bottom."""

from collections import Counter
from typing import NamedTuple

from counterfoil.model.reports import Receipt, Report

WIDTH, NARROW, HEIGHT, GAP = 300, 168, 56, 24
# Past these, the boxes would be too small or too many to read, and the page shows a square for each step.
MOST_STEPS, MOST_PER_ROW = 30, 4


class Box(NamedTuple):
    x: float
    y: int
    receipt: Receipt
    follow_up: Receipt | None
    """Its latest compensation or confirm."""


class Picture(NamedTuple):
    width: int
    height: int
    box_width: int
    boxes: list[Box]
    arrows: list[str]

    @property
    def wide(self) -> bool:
        return self.width > self.box_width


def steps_of(report: Report) -> list[Receipt]:
    """For each step, the receipt of its last alternate that was tried, or else its own."""
    return list({each.step: each for each in report.receipts if not (each.undoes or each.confirms)}.values())


def picture(report: Report) -> Picture | None:
    steps = {each.step: each for each in steps_of(report)}
    if not 0 < len(steps) <= MOST_STEPS:
        return None
    rows: dict[str, int] = {}
    ancestors: dict[str, set[str]] = {}
    # Receipts come in an order in which each step follows those that it needs.
    for name, step in steps.items():
        before = [each for each in step.after if each in rows]
        rows[name] = 1 + max((rows[each] for each in before), default=-1)
        ancestors[name] = set(before).union(*(ancestors[each] for each in before))
    per_row = Counter(rows.values())
    if (widest := max(per_row.values())) > MOST_PER_ROW:
        return None

    width = WIDTH if widest == 1 else NARROW
    follow_ups = {each.undoes or each.confirms: each for each in report.receipts}
    placed: Counter[int] = Counter()
    boxes = {}
    for name, step in steps.items():
        row = rows[name]
        column = placed[row] + (widest - per_row[row]) / 2
        placed[row] += 1
        follow_up = follow_ups.get(step.operation_id)
        boxes[name] = Box(column * (width + GAP), row * (HEIGHT + GAP), step, follow_up)
    arrows = [
        _arrow(boxes[before], boxes[name], width)
        for name in steps
        for before in sorted(ancestors[name].difference(*(ancestors[each] for each in ancestors[name])))
    ]
    height = len(per_row) * (HEIGHT + GAP) - GAP
    return Picture(widest * (width + GAP) - GAP, height, width, [*boxes.values()], arrows)


def _arrow(source: Box, target: Box, width: int) -> str:
    # Each end leans towards the other, so that arrows which share a box stay apart.
    lean = max(min((target.x - source.x) / 3, width / 3), -width / 3)
    x1, x2, y = source.x + width / 2 + lean, target.x + width / 2 - lean, target.y
    curve = f"C{x1:g} {y - 10} {x2:g} {y - GAP + 2} {x2:g} {y - 7}"
    return f"M{x1:g} {source.y + HEIGHT}V{y - GAP}{curve}v5m-4 -5l4 5l4 -5"
