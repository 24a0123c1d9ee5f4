"""A plan's picture, judged by its geometry alone."""

import random
import re
from itertools import combinations, pairwise
from types import SimpleNamespace

import pytest

from counterfoil.web._pages import picture as drawing

SAMPLES = [each / 8 for each in range(9)]


def report_of(after, tools=None, states=None, alternates=()):
    """`after` has the steps that each step waits for."""
    unset = dict.fromkeys(("undoes", "confirms", "halted_by", "gate", "case", "failed", "sent_back_by"))
    steps = [
        SimpleNamespace(
            **unset,
            step=name,
            after=[*before],
            tool=tools[name] if tools else "book",
            current_state=states[name] if states else "COMMITTED",
            effect="compensatable",
            account="settled",
            alternate=0,
            otherwise=["other"] * (name in alternates),
        )
        for name, before in after.items()
    ]
    return SimpleNamespace(receipts=steps)


def random_plan(chance, size):
    names, reach = [f"s{n}" for n in range(size)], chance.choice([1, 3, 8, size])
    counts = chance.choice([(1,), (0, 1, 1, 2), (1, 2, 3), (0, 0, 0, 1)])
    after = {}
    for place, name in enumerate(names):
        earlier = names[max(place - reach, 0) : place]
        after[name] = chance.sample(earlier, min(chance.choice(counts), len(earlier)))
    variety = chance.choice([1, 3, 12])
    tools = {name: f"tool{chance.randrange(variety)}" for name in names}
    states = {name: chance.choice(["COMMITTED"] * 5 + ["PREPARED"]) for name in names}
    return report_of(after, tools, states), chance.choice([None, *names[:: max(size // 2, 1)]])


def points_of(arrow):
    """Along its line, which has only these three commands."""
    points = []
    for command, given in re.findall(r"([A-Za-z])([^A-Za-z]*)", arrow.line):
        numbers = [*map(float, given.split())]
        if command == "M":
            points.append(tuple(numbers))
        elif command == "V":
            x, y = points[-1]
            points += [(x, y + (numbers[0] - y) * t) for t in SAMPLES]
        else:
            assert command == "C"
            axes = [(start, *numbers[axis::2]) for axis, start in enumerate(points[-1])]
            points += [tuple(on_curve(t, *each) for each in axes) for t in SAMPLES]
    return points


def on_curve(t, a, b, c, d):
    return (1 - t) ** 3 * a + 3 * (1 - t) ** 2 * t * b + 3 * (1 - t) * t**2 * c + t**3 * d


@pytest.fixture
def draw(monkeypatch):
    """Gives a picture, and the names of the steps that each of its boxes stands for."""
    box, members = drawing._box, {}

    def noting(slot, group, current):
        members[made := box(slot, group, current)] = {each.step for each in group}
        return made

    def draw(report, current=None):
        members.clear()
        return drawing.picture(report, current), members

    monkeypatch.setattr(drawing, "_box", noting)
    return draw


def check(report, drawn, members):
    rows = {}
    for box in drawn.boxes:
        rows.setdefault(box.y, []).append(box)
        assert box.title and box.about and box.state.text
        assert -0.1 <= box.x <= drawn.width - drawn.box_width + 0.1 and box.y + drawing.HEIGHT <= drawn.height
    assert all(upper + drawing.HEIGHT < lower for upper, lower in pairwise(sorted(rows)))
    assert all(abs(a.x - b.x) > drawn.box_width for row in rows.values() for a, b in combinations(row, 2))
    assert sorted(name for box in drawn.boxes for name in members[box]) == sorted(
        each.step for each in report.receipts
    )

    def boxes_at(x, y):
        level = (box for top, row in rows.items() if top < y < top + drawing.HEIGHT for box in row)
        return [box for box in level if box.x <= x <= box.x + drawn.box_width]

    needs = {}
    for each in report.receipts:
        needs[each.step] = {*each.after}.union(*(needs[name] for name in each.after))
    leads_to = {box: {box} for box in drawn.boxes}
    for arrow in sorted(drawn.arrows, key=lambda each: -points_of(each)[0][1]):
        points = points_of(arrow)
        assert not any(boxes_at(*each) for each in points), "An arrow passes behind a box."
        (x, y), (end_x, end_y) = points[0], points[-1]
        [source], [target] = boxes_at(x, y - 1), boxes_at(end_x, end_y + 3)
        assert any(members[source] & needs[name] for name in members[target])
        assert arrow.is_partial != all(members[source] <= needs[name] for name in members[target])
        leads_to[source] |= leads_to[target]
    box_of = {name: box for box in drawn.boxes for name in members[box]}
    assert all(box_of[each.step] in leads_to[box_of[name]] for each in report.receipts for name in each.after)


def test_arrows_are_true_and_whole_and_pass_behind_no_box(draw):
    for seed in range(100):
        chance = random.Random(seed)
        report, current = random_plan(chance, chance.choice([1, 4, 8, 15, 31, 80]))
        try:
            check(report, *draw(report, current))
        except AssertionError as error:
            raise AssertionError(f"Seed {seed}") from error


def test_two_thousand_steps_stay_a_small_picture(draw):
    plans = [random_plan(random.Random(seed), 2000) for seed in range(4)]
    for report, current in [*plans, (report_of({f"s{n}": () for n in range(2000)}), "s7")]:
        drawn, members = draw(report, current)
        assert len(drawn.boxes) <= drawing.MOST_ABREAST * drawing.MOST_ROWS
        assert drawn.width <= 2000 and drawn.height <= 2000 and len(drawn.arrows) <= 300
        assert sum(map(len, members.values())) == 2000


def test_parallel_steps_are_abreast_and_implied_arrows_are_left_out():
    drawn = drawing.picture(report_of({"a": "", "b": "a", "c": "a", "d": "abc"}, alternates="c"), "b")
    a, b, c, d = drawn.boxes
    assert a.y < b.y == c.y < d.y
    assert b.x + drawn.box_width < c.x
    assert len(drawn.arrows) == 4
    assert [each for each in drawn.boxes if each.is_current or each.has_alternates] == [b, c]
    assert "or else other" in c.about
