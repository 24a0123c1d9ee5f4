"""The simulator's world of erasing and pruning."""

import pytest

from simulation.__main__ import main
from simulation.erasing.features import FEATURES
from simulation.removals import REMOVALS, world_of
from tests.simulation.runs import (
    check_quick_run,
    check_removal_is_noticed,
    replayed_here_and_in_another_process,
)

QUICK_RUN = 8
# Seeds that reach the rarest features. They only save time.
RARE = [183, 234, 249, 265, 314, 341, 373, 415, 457, 471, 516]

# The check, and the seed to search from. That seed only saves time: any later one will do.
NOTICED_BY = {
    "stub-identities": ("no errors", 117),
    "blank-identity": ("P1", 460),
    "erased-intent": ("repeat", 266),
    "fingerprint": ("repeat", 423),
    "unsettled": ("unsettled", 266),
    "undo-window": ("in time", 169),
    "prune-date": ("in time", 298),
    "whole-word": ("only those", 448),
    "erase-preview": ("P8", 319),
    "the-rest": ("gone", 259),
    "unmatched": ("gone", 344),
    "as-kept": ("false case", 489),
    "erased-surplus": ("true case", 464),
    "posting-sums": ("totals", 127),
    "counted-once": ("totals", 127),
    "reported": ("at rest", 309),
    "carry-on": ("ends", 186),
    "every-table": ("keys", 149),
}


def test_a_quick_run_keeps_every_promise_and_reaches_every_feature():
    check_quick_run("erasing", FEATURES, len(RARE) + QUICK_RUN, RARE)


@pytest.mark.parametrize("rule", [each for each in REMOVALS if world_of(each) == "erasing"])
def test_the_simulator_notices_when_a_rule_is_removed(rule):
    check_removal_is_noticed("erasing", rule, *NOTICED_BY[rule])


def test_a_seed_replays_the_same_timeline_in_another_process(capsys):
    # One has a signed erasure, and the other rotates a key: both would draw on more than the seed.
    commands = [["--replay", str(seed), "--world", "erasing"] for seed in (471, 149)]
    here, there = replayed_here_and_in_another_process(commands, capsys)
    assert "reads that erase_" in here
    assert there == here


def test_a_recall_does_not_say_that_a_step_stands_once_a_person_has_ruled_it_out(capsys):
    assert main(["--replay", "1290", "--world", "erasing"]) == 0
    assert "dana says that it didn't happen" in capsys.readouterr().out
