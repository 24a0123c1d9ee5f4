"""The simulator's world of setters and repeatable tools."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from simulation.__main__ import main
from simulation.removals import without
from simulation.schedule import simulator
from simulation.shapes.features import FEATURES
from simulation.shapes.removals import REMOVALS

QUICK_RUN = 150
SEARCH = 5000

# The check, and the seed to search from. That seed only saves time: any later one will do.
NOTICED_BY = {
    "still-so": ("receipt", 42),
    "next-intent": ("receipt", 4),
    "undo-guard": ("overwrite", 26),
    "retry-guard": ("overwrite", 4),
    "fresh-read": ("restore", 71),
    "window": ("write order", 59),
    "turns": ("write order", 14),
    "successor": ("repeats", 10),
    "retracing": ("repeats", 354),
    "group": ("receipt", 29),
}


def test_a_quick_run_keeps_every_promise_and_reaches_every_feature():
    reached = Counter()
    with simulator("shapes") as run:
        for seed in range(SEARCH):
            result = run(seed)
            assert result.breach is None, f"python -m simulation --replay {seed} --world shapes"
            reached += result.reached
            if seed >= QUICK_RUN and reached.keys() >= set(FEATURES):
                break
    assert set(FEATURES) - reached.keys() == set()


@pytest.mark.parametrize("rule", REMOVALS)
def test_the_simulator_notices_when_a_rule_is_removed(rule):
    check, first = NOTICED_BY[rule]
    with simulator("shapes") as run:
        with without(rule):
            breached = (each for each in map(run, range(first, SEARCH)) if each.breach)
            found = next(each for each in breached if each.breach.check == check)
        assert run(found.seed).breach is None


def test_a_seed_replays_the_same_timeline_in_another_process(capsys):
    commands = [["--replay", str(seed), "--world", "shapes"] for seed in range(8)]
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
    assert "DISPATCHED" in here
    assert there == here


def test_a_range_of_seeds_runs_in_every_world(capsys):
    assert main(["--seeds", "2"]) == 0
    out = capsys.readouterr().out
    for world in ("once", "shapes", "approvals", "reach"):
        assert f"the world {world!r}" in out
