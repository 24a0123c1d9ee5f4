"""The simulator's worlds of approvals and of reach."""

import pytest

from simulation.approvals import features as approvals
from simulation.reach import features as reach
from simulation.removals import REMOVALS, world_of
from tests.simulation.runs import (
    check_quick_run,
    check_removal_is_noticed,
    replayed_here_and_in_another_process,
)

# A seed that reaches each world's rarest feature. It only saves time.
RARE = {"approvals": 143, "reach": 163}

# The check, and the seed to search from. That seed only saves time: any later one will do.
NOTICED_BY = {
    "spelling": ("people", 47),
    "two-roles": ("people", 32),
    "sums": ("people", 1),
    "void": ("people", 72),
    "old-gate": ("people", 329),
    "amended-args": ("as shown", 1),
    "amended-rules": ("people", 74),
    "amended-budget": ("budgets", 155),
    "all-or-nothing": ("refused amendment", 300),
    "first-request": ("one version", 447),
    "send-back": ("said no", 1),
    "asked-again": ("said no", 540),
    "stays-open": ("stays open", 25),
    "denial-preview": ("preview", 833),
    "take-back": ("taken back", 7),
    "optional": ("optional", 1),
    "skip": ("optional", 116),
    "counts": ("counts", 96),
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
    check_quick_run(world, features, quick_run, [RARE[world]])


@pytest.mark.parametrize("rule", [each for each in REMOVALS if world_of(each) in ("approvals", "reach")])
def test_the_simulator_notices_when_a_rule_is_removed(rule):
    check_removal_is_noticed(world_of(rule), rule, *NOTICED_BY[rule])


def test_a_seed_replays_the_same_timeline_in_another_process(capsys):
    commands = [
        ["--replay", str(seed), "--world", world] for world in ("approvals", "reach") for seed in range(4)
    ]
    here, there = replayed_here_and_in_another_process(commands, capsys)
    assert "gate_closed" in here
    assert there == here
