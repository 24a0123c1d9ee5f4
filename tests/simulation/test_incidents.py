"""The simulator's world of searches, halts and recalls."""

import pytest

from simulation.incidents.features import FEATURES
from simulation.removals import REMOVALS, world_of
from tests.simulation.runs import (
    check_quick_run,
    check_removal_is_noticed,
    replayed_here_and_in_another_process,
)

QUICK_RUN = 20
# Seeds that reach the rarest features. They only save time.
RARE = [48, 49, 70, 848]

# The check, and the seed to search from. That seed only saves time: any later one will do.
NOTICED_BY = {
    "halt-claims": ("halted", 8),
    "halt-requests": ("halted", 9),
    "release-wakes": ("promptly", 30),
    "only-listed": ("as previewed", 4),
    "unchanged": ("as previewed", 84),
    "takers-first": ("order", 115),
    "known-first": ("report", 6),
    "gives-up": ("failed", 0),
    "provider-check": ("checked", 17),
    "recall-roles": ("P6", 89),
    "recall-cancel": ("cancel", 7),
    "own-tenant": ("tenants", 6),
    "catch-up": ("find", 5),
    "still-needed": ("needs", 533),
}


def test_a_quick_run_keeps_every_promise_and_reaches_every_feature():
    check_quick_run("incidents", FEATURES, len(RARE) + QUICK_RUN, RARE)


@pytest.mark.parametrize("rule", [each for each in REMOVALS if world_of(each) == "incidents"])
def test_the_simulator_notices_when_a_rule_is_removed(rule):
    check_removal_is_noticed("incidents", rule, *NOTICED_BY[rule])


def test_a_seed_replays_the_same_timeline_in_another_process(capsys):
    commands = [["--replay", str(seed), "--world", "incidents"] for seed in (4, 17)]
    here, there = replayed_here_and_in_another_process(commands, capsys)
    assert "shows under" in here
    assert there == here
