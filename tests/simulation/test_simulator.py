import re
import shlex

import pytest

from simulation.__main__ import main
from simulation.features import FEATURES
from simulation.removals import REMOVALS, world_of
from tests.docs.pages import page
from tests.simulation.runs import (
    check_quick_run,
    check_removal_is_noticed,
    replayed_here_and_in_another_process,
)

QUICK_RUN = 300
# Seeds that reach the rarest features. They only save time.
RARE = [421, 664, 758, 3890]


def test_a_quick_run_keeps_every_promise_and_reaches_every_feature():
    check_quick_run("once", FEATURES, len(RARE) + QUICK_RUN, RARE)


NOTICED_BY = {
    "claims": "P2",
    "proof": "P3",
    "sticky-doubt": "P3",
    "evidence": "evidence",
    "escalation": "P4",
    "second-look": "second look",
    "direction": "direction",
    "straggler": "P3",
    "aliases": "P7",
    "lapse": "P7",
    "despite": "P7",
    "ticket": "P8",
    "total": "P8",
    "preview": "P8",
    "surplus": "P8",
    "forecast": "P8",
    "final-refusal": "refusal",
}
# Seeds to search from, where a search from 0 is long.
FIRST = {
    "claims": 36,
    "escalation": 17,
    "second-look": 46,
    "aliases": 31,
    "straggler": 8031,
    "despite": 711,
    "lapse": 187,
    "preview": 541,
    "surplus": 421,
    "sticky-doubt": 154,
    "forecast": 591,
}


@pytest.mark.parametrize("rule", [each for each in REMOVALS if world_of(each) == "once"])
def test_the_simulator_notices_when_a_rule_is_removed(rule):
    check_removal_is_noticed("once", rule, NOTICED_BY[rule], FIRST.get(rule, 0))


def test_a_seed_replays_the_same_timeline_in_another_process(capsys):
    commands = [["--replay", str(seed)] for seed in reversed(range(12))]
    here, there = replayed_here_and_in_another_process(commands, capsys)
    assert "DISPATCHED" in here
    assert there == here


def test_the_manuals_commands_run_with_one_seed_of_one_world():
    lines = re.findall(r"^\$ python -m simulation (.*)", page("simulation"), re.MULTILINE)
    assert lines
    for line in lines:
        words = shlex.split(re.sub(r"--seeds \S+", "--seeds 1", line), comments=True)
        assert main(["--world", "once", *words]) == 0 or "--without" in words


def test_a_run_carries_on_past_a_breach_and_prints_the_command_that_replays_it(capsys):
    assert main(["--seeds", "5:65", "--without", "escalation"]) == 1
    out = capsys.readouterr().out
    assert "60 schedules" in out
    assert "<- never reached" in out
    assert main(out.split("Replay: python -m simulation ")[1].splitlines()[0].split()) == 1
    assert "BREACH" in capsys.readouterr().out


@pytest.mark.parametrize("seeds", ["0", "9:3", "many", "-1:4", ":"])
def test_a_range_with_no_seeds_is_refused(seeds, capsys):
    with pytest.raises(SystemExit, match="2"):
        main([f"--seeds={seeds}"])
    assert "such as 500:1000" in capsys.readouterr().err
