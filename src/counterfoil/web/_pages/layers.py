"""Laying a graph out in layers, by Sugiyama's method.

An arrow that skips a layer gets a lane of its own there, so it never passes behind a box.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from statistics import fmean

SWEEPS = 4
LANE, GAP = 6, 16


@dataclass(eq=False)
class Slot:
    """A box, or a lane."""

    layer: int
    width: float = LANE
    x: float = 0.0
    """Of its middle."""
    above: list["Slot"] = field(default_factory=list)
    below: list["Slot"] = field(default_factory=list)


def lay_out(
    boxes: Sequence[Slot], arrows: Mapping[tuple[Slot, Slot], Hashable]
) -> tuple[list[list[Slot]], float]:
    """Sets each `x`. Gives each arrow's way, from its source to its target, and the width of it all.

    Arrows from one box that have the same style share their lanes, which can't suggest another source.
    """
    layers: list[list[Slot]] = [[] for _ in range(boxes[-1].layer + 1)]
    for box in boxes:
        layers[box.layer].append(box)
    lanes: dict[Hashable, Slot] = {}
    ways = []
    for (source, target), style in arrows.items():
        way = [source]
        for layer in range(source.layer + 1, target.layer):
            if (key := (source, style, layer)) not in lanes:
                layers[layer].append(lanes.setdefault(key, Slot(layer)))
                _join(way[-1], lanes[key])
            way.append(lanes[key])
        _join(way[-1], target)
        ways.append([*way, target])
    for row in layers:
        _place(row, [0.0] * len(row))
    for sweep in range(2 * SWEEPS + 1):
        is_down = sweep % 2 == 0
        for row in layers if is_down else reversed(layers):
            wanted = {
                each: fmean([near.x for near in (each.above if is_down else each.below)] or [each.x])
                for each in row
            }
            row.sort(key=wanted.__getitem__)
            _place(row, [wanted[each] for each in row])
    slots = [each for row in layers for each in row]
    left = min(each.x - each.width / 2 for each in slots)
    for each in slots:
        each.x -= left
    return ways, max(each.x + each.width / 2 for each in slots)


def _join(upper: Slot, lower: Slot) -> None:
    upper.below.append(lower)
    lower.above.append(upper)


def _place(row: Sequence[Slot], wanted: Sequence[float]) -> None:
    """As near to where each wants to be as their order allows. Neighbours that would overlap move as one."""
    ends = accumulate(each.width + GAP for each in row)
    offsets = [end - each.width / 2 for end, each in zip(ends, row, strict=True)]
    blocks: list[list[float]] = []
    for want, offset in zip(wanted, offsets, strict=True):
        blocks.append([want - offset])
        while len(blocks) > 1 and fmean(blocks[-2]) > fmean(blocks[-1]):
            blocks[-2:] = [blocks[-2] + blocks[-1]]
    shifts = (fmean(block) for block in blocks for _ in block)
    for each, offset, shift in zip(row, offsets, shifts, strict=True):
        each.x = offset + shift
