"""A plan as boxes and arrows, from top to bottom. Where it is large, one box stands for several steps."""

import math
from collections.abc import Iterable, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from counterfoil.model.reports import Receipt, Report
from counterfoil.web._pages import words
from counterfoil.web._pages.layers import Slot, lay_out

WIDE, NARROW, HEIGHT, GAP = 300, 158, 66, 34
# Past these, steps are grouped.
ABREAST, ROWS = 4, 10
# Past these, groups are merged, whatever they hold.
MOST_ABREAST, MOST_ROWS = 6, 20

Group = list[Receipt]


class Box(NamedTuple):
    x: float
    y: int
    title: str
    about: str
    state: words.Label
    has_alternates: bool
    is_group: bool
    is_current: bool


class Arrow(NamedTuple):
    line: str
    head: str
    is_partial: bool
    """Only some steps of the one group wait for only some of the other."""


class Picture(NamedTuple):
    width: float
    height: int
    box_width: int
    boxes: list[Box]
    arrows: list[Arrow]


def steps_of(report: Report) -> list[Receipt]:
    """For each step, the receipt of its last alternate that was tried, or else its own."""
    return list({each.step: each for each in report.receipts if not (each.undoes or each.confirms)}.values())


def picture(report: Report, current: str | None = None) -> Picture | None:
    if not (steps := steps_of(report)):
        return None
    order = _Order(steps)
    rows = _shortened([_grouped(each, current) for each in order.layers], current)
    width = WIDE if max(map(len, rows)) == 1 else NARROW
    slots = {Slot(layer, width): group for layer, row in enumerate(rows) for group in row}
    arrows = order.between(slots)
    ways, whole = lay_out([*slots], arrows)
    boxes = [_box(slot, group, current) for slot, group in slots.items()]
    drawn = [_arrow(way, is_partial) for way, is_partial in zip(ways, arrows.values(), strict=True)]
    return Picture(whole, len(rows) * (HEIGHT + GAP) - GAP, width, boxes, drawn)


class _Order:
    """Which steps wait for which. A set of steps is an integer, with a bit for each."""

    def __init__(self, steps: Sequence[Receipt]) -> None:
        self.layers: list[Group] = []
        self._bit = {each.step: 1 << place for place, each in enumerate(steps)}
        self._all: dict[str, int] = {}
        self._direct: dict[str, int] = {}
        depth: dict[str, int] = {}
        # Receipts come in an order in which each step follows those that it needs.
        for step in steps:
            before = [each for each in step.after if each in depth]
            depth[step.step] = layer = 1 + max((depth[each] for each in before), default=-1)
            self.layers += [[] for _ in range(layer + 1 - len(self.layers))]
            self.layers[layer].append(step)
            named, implied = (_union(table[each] for each in before) for table in (self._bit, self._all))
            self._all[step.step], self._direct[step.step] = named | implied, named & ~implied

    def between(self, groups: dict[Slot, Group]) -> dict[tuple[Slot, Slot], bool]:
        """The arrows, and whether each is partial. One that others imply is left out."""
        own = {slot: _union(self._bit[each.step] for each in group) for slot, group in groups.items()}
        direct = {slot: _union(self._direct[each.step] for each in group) for slot, group in groups.items()}
        # What every step of a group waits for.
        common = {slot: ~_union(~self._all[each.step] for each in group) for slot, group in groups.items()}
        return {
            (source, target): bool(own[source] & ~common[target])
            for target in groups
            for source in groups
            if source.layer < target.layer and own[source] & direct[target]
        }


def _union(sets: Iterable[int]) -> int:
    found = 0
    for each in sets:
        found |= each
    return found


def _grouped(layer: Group, current: str | None) -> list[Group]:
    """Many steps side by side go by their tool, and by whether they have alternates.

    The step that the page is about keeps its own box.
    """
    if len(layer) <= ABREAST:
        return [[each] for each in layer]
    by_tool: dict[tuple[str, bool] | None, Group] = {}
    for each in layer:
        kind = None if each.step == current else (each.tool, _has_alternates(each))
        by_tool.setdefault(kind, []).append(each)
    groups = sorted(by_tool.values(), key=lambda group: (group[0].step != current, -len(group)))
    if len(groups) > MOST_ABREAST:
        groups[MOST_ABREAST - 1 :] = [[each for group in groups[MOST_ABREAST - 1 :] for each in group]]
    return groups


def _shortened(rows: list[list[Group]], current: str | None) -> list[list[Group]]:
    """In a long plan, steps in a row that stand alike share a box."""

    def likeness(row: list[Group]) -> object:
        is_plain = len(row) == len(row[0]) == 1 and row[0][0].step != current and not row[0][0].alternate
        return words.state_of(row[0][0]) if is_plain else id(row)

    if len(rows) > ROWS:
        runs = ([*run] for _, run in groupby(rows, likeness))
        rows = [row for run in runs for row in (run if len(run) < 3 else [_merged(run)])]
    if len(rows) > MOST_ROWS:
        size = math.ceil(len(rows) / ROWS)
        rows = [_merged(rows[first : first + size]) for first in range(0, len(rows), size)]
    return rows


def _has_alternates(step: Receipt) -> bool:
    return bool(step.alternate or step.otherwise)


def _merged(rows: Sequence[list[Group]]) -> list[Group]:
    return [[each for row in rows for group in row for each in group]]


def _box(slot: Slot, group: Group, current: str | None) -> Box:
    first, last = group[0], group[-1]
    if len(group) == 1:
        title, state = first.tool, words.state_of(first)
        ways = [f"alternate {first.alternate}"] * bool(first.alternate)
        ways += [f"or else {', '.join(first.otherwise)}"] * bool(first.otherwise)
        about = " · ".join([*ways, first.step, *["can't be undone"] * (first.effect == "irreversible")])
    else:
        tools = [*dict.fromkeys(each.tool for each in group)]
        title = f"{len(group):,} of {tools[0]}" if len(tools) == 1 else f"{len(group):,} steps"
        names = f"{first.step} {'and' if len(group) == 2 else 'to'} {last.step}"
        about = names if len(tools) == 1 else ", ".join(tools[:10])
        counts = words.worst_first(map(words.state_of, group))
        text = ", ".join(each.text + f" ({count:,})" * (len(counts) > 1) for each, count in counts.items())
        state = words.Label(text, next(iter(counts)).tone)
    has_alternates = any(map(_has_alternates, group))
    place = slot.x - slot.width / 2, slot.layer * (HEIGHT + GAP)
    return Box(
        *place,
        title,
        about,
        state,
        has_alternates,
        len(group) > 1,
        any(each.step == current for each in group),
    )


def _arrow(way: Sequence[Slot], is_partial: bool) -> Arrow:
    """It curves only between layers, where there are no boxes."""
    points = [each.x for each in way]
    # Each end leans towards the other, so that arrows which share a box stay apart.
    points[0] += _lean(way[0], way[1])
    points[-1] += _lean(way[-1], way[-2])
    y = way[0].layer * (HEIGHT + GAP) + HEIGHT
    line = [f"M{points[0]:.1f} {y}"]
    for above, below in pairwise(points):
        line.append(f"V{y}C{above:.1f} {y + GAP / 2} {below:.1f} {y + GAP / 4} {below:.1f} {y + GAP - 6}")
        y += HEIGHT + GAP
    top = y - HEIGHT - 2
    return Arrow("".join([*line, f"V{top}"]), f"M{points[-1] - 4:.1f} {top - 5}l4 5l4 -5", is_partial)


def _lean(box: Slot, towards: Slot) -> float:
    return max(min((towards.x - box.x) / 5, box.width * 0.42), -box.width * 0.42)
