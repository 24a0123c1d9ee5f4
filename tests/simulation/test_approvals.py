"""The simulator's worlds of approvals and of reach."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from simulation.__main__ import main
from simulation.approvals import features as approvals
from simulation.reach import features as reach
from simulation.removals import REMOVALS, without, world_of
from simulation.schedule import simulator

SEARCH = 5000
# A seed that reaches each world's rarest feature. It only saves time.
RARE = {"approvals": 143, "reach": 163}

# The check, and the seed to search from. That seed only saves time: any later one will do.
NOTICED_BY = {
    "spelling": ("people", 47),
    "two-roles": ("people", 32),
    "sums": ("people", 1),
    "void": ("people", 72),
    "old-gate": ("people", 76),
    "amended-args": ("as shown", 1),
    "amended-rules": ("people", 74),
    "amended-budget": ("budgets", 155),
    "all-or-nothing": ("refused amendment", 48),
    "first-request": ("one version", 447),
    "send-back": ("said no", 1),
    "asked-again": ("said no", 79),
    "stays-open": ("stays open", 25),
    "denial-preview": ("preview", 549),
    "take-back": ("taken back", 7),
    "optional": ("optional", 1),
    "skip": ("optional", 36),
    "counts": ("counts", 36),
    "from-its-send": ("bound", 119),
    "other-currency": ("bound", 10),
    "part-window": ("bound", 47),
    "for-good": ("bound", 3),
    "tight": ("exact", 9),
    "ceilings": ("no bound", 9),
}


@pytest.mark.parametrize(
    ("world", "features", "quick_run"),
    [("approvals", approvals.FEATURES, 100), ("reach", reach.FEATURES, 50)],
)
def test_a_quick_run_keeps_every_promise_and_reaches_every_feature(world, features, quick_run):
    reached = Counter()
    with simulator(world) as run:
        for count, seed in enumerate([RARE[world], *range(SEARCH)]):
            result = run(seed)
            assert result.breach is None, f"python -m simulation --replay {seed} --world {world}"
            reached += result.reached
            if count >= quick_run and reached.keys() >= set(features):
                break
    assert set(features) - reached.keys() == set()


@pytest.mark.parametrize("rule", [each for each in REMOVALS if world_of(each) in ("approvals", "reach")])
def test_the_simulator_notices_when_a_rule_is_removed(rule):
    check, first = NOTICED_BY[rule]
    with simulator(world_of(rule)) as run:
        with without(rule):
            breached = (each for each in map(run, range(first, SEARCH)) if each.breach)
            found = next(each for each in breached if each.breach.check == check)
        assert run(found.seed).breach is None


def test_a_seed_replays_the_same_timeline_in_another_process(capsys):
    commands = [
        ["--replay", str(seed), "--world", world] for world in ("approvals", "reach") for seed in range(4)
    ]
    for command in commands:
        main(command)
    here = capsys.readouterr().out
    code = f"from simulation.__main__ import main\nfor command in {commands}: main(command)"
    there = subprocess.check_output(
        [sys.executable, "-c", code],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"PYTHONHASHSEED": "1"},
        text=True,
    )
    assert "gate_closed" in here
    assert there == here
