"""The runs that the tests of every world make."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

from simulation.__main__ import main
from simulation.removals import without
from simulation.schedule import simulator

# A feature that the quick run misses, or a breach that a removal allows, must turn up by then.
SEARCH = 5000


def check_quick_run(world, features, at_least, first=()):
    """No seed breaches, and every feature is reached. The `first` seeds only save time."""
    reached = Counter()
    with simulator(world) as run:
        for count, seed in enumerate([*first, *range(SEARCH)]):
            result = run(seed)
            assert result.breach is None, f"python -m simulation --replay {seed} --world {world}"
            reached += result.reached
            if count >= at_least and reached.keys() >= set(features):
                break
    missed = set(features) - reached.keys()
    assert missed == set(), missed


def check_removal_is_noticed(world, rule, check, first):
    with simulator(world) as run:
        with without(rule):
            breached = (each for each in map(run, range(first, first + SEARCH)) if each.breach)
            found = next(each for each in breached if each.breach.check == check)
        assert run(found.seed).breach is None, found.seed


def replayed_here_and_in_another_process(commands, capsys):
    for command in commands:
        main(command)
    code = f"from simulation.__main__ import main\nfor command in {commands}: main(command)"
    environment = os.environ | {"PYTHONHASHSEED": "1"}
    root = Path(__file__).parents[2]
    there = subprocess.check_output([sys.executable, "-c", code], cwd=root, env=environment, text=True)
    return capsys.readouterr().out, there
