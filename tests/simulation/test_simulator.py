import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from simulation.__main__ import main
from simulation.features import FEATURES
from simulation.removals import REMOVALS, without, world_of
from simulation.schedule import simulator

ROOT = Path(__file__).parents[2]
QUICK_RUN = 300
# A feature that the quick run misses must turn up by then.
SEARCH = 5000
# A seed that reaches the rarest feature, a confirm that fails after another. It only saves time.
RARE = 3890


def test_a_quick_run_keeps_every_promise_and_reaches_every_feature():
    reached = Counter()
    with simulator() as run:
        for count, seed in enumerate([RARE, *range(SEARCH)]):
            result = run(seed)
            assert result.breach is None, f"python -m simulation --replay {seed}"
            reached += result.reached
            if count >= QUICK_RUN and reached.keys() >= set(FEATURES):
                break
    assert set(FEATURES) - reached.keys() == set()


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
}
# Seeds to search from, where a search from 0 is long.
FIRST = {"straggler": 493, "despite": 257, "lapse": 187, "preview": 541, "surplus": 115}


@pytest.mark.parametrize("rule", [each for each in REMOVALS if world_of(each) == "once"])
def test_the_simulator_notices_when_a_rule_is_removed(rule):
    with simulator() as run:
        with without(rule):
            breached = (each for each in map(run, range(FIRST.get(rule, 0), SEARCH)) if each.breach)
            found = next(each for each in breached if each.breach.check == NOTICED_BY[rule])
        assert run(found.seed).breach is None


def test_a_seed_replays_the_same_timeline_in_another_process(capsys):
    seeds = range(12)
    for seed in reversed(seeds):
        main(["--replay", str(seed)])
    here = capsys.readouterr().out
    code = (
        f"from simulation.__main__ import main\nfor seed in reversed({seeds}): main(['--replay', str(seed)])"
    )
    environment = os.environ | {"PYTHONHASHSEED": "1"}
    there = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, env=environment, text=True)
    assert "DISPATCHED" in here
    assert there == here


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
