"""The simulator's world of setters and repeatable tools."""

import pytest

from simulation.__main__ import main
from simulation.shapes.features import FEATURES
from simulation.shapes.removals import REMOVALS
from tests.simulation.runs import (
    check_quick_run,
    check_removal_is_noticed,
    replayed_here_and_in_another_process,
)

QUICK_RUN = 150
# A seed that reaches the rarest feature. It only saves time.
RARE = [200]

# The check, and the seed to search from. That seed only saves time: any later one will do.
NOTICED_BY = {
    "still-so": ("receipt", 42),
    "next-intent": ("receipt", 4),
    "undo-guard": ("overwrite", 26),
    "retry-guard": ("overwrite", 27),
    "fresh-read": ("restore", 71),
    "window": ("write order", 59),
    "turns": ("write order", 14),
    "successor": ("repeats", 10),
    "retracing": ("repeats", 354),
    "group": ("receipt", 52),
}


def test_a_quick_run_keeps_every_promise_and_reaches_every_feature():
    check_quick_run("shapes", FEATURES, len(RARE) + QUICK_RUN, RARE)


@pytest.mark.parametrize("rule", REMOVALS)
def test_the_simulator_notices_when_a_rule_is_removed(rule):
    check_removal_is_noticed("shapes", rule, *NOTICED_BY[rule])


def test_a_seed_replays_the_same_timeline_in_another_process(capsys):
    commands = [["--replay", str(seed), "--world", "shapes"] for seed in range(8)]
    here, there = replayed_here_and_in_another_process(commands, capsys)
    assert "DISPATCHED" in here
    assert there == here


def test_a_range_of_seeds_runs_in_every_world(capsys):
    assert main(["--seeds", "2"]) == 0
    out = capsys.readouterr().out
    for world in ("once", "shapes", "approvals", "reach"):
        assert f"the world {world!r}" in out
