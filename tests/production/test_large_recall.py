"""A small run of the large recall, and proof that its verdict can be against us."""

import json
import subprocess
import sys
from types import SimpleNamespace

import pytest

from benchmarks.recall_jobs import FIRST_PLAN, LATER_PLAN, Step, judge_records, judge_reports, make_jobs
from tests.support.serving import ROOT


def test_a_recall_whose_worker_is_killed_undoes_each_operation_once_and_touches_no_other():
    size = ["--operations=80", "--recalled=25", "--changed=4", "--workers=1", "--stuck-after=400"]
    trouble = ["--aimed-kills=1", "--random-kills=0", "--losses=3", "--window=10"]
    ran = subprocess.run(
        [sys.executable, "-m", "benchmarks.recall", *size, *trouble], cwd=ROOT, capture_output=True, text=True
    )
    assert ran.returncode == 0, ran.stdout + ran.stderr
    result = json.loads(ran.stdout)
    assert sum(each["undone"] for each in result["recalls"]) == 25
    assert (result["kills"]["aimed"], sum(result["provider_faults"].values())) == (1, 3)


def test_the_full_run_has_as_many_operations_as_it_says():
    steps = [step for job in make_jobs(10_000, 2000, 40, seed=1) for step in job.steps]
    assert len({each.item for each in steps}) == 10_000
    assert [sum(each.is_undone for each in steps), sum(bool(each.change) for each in steps)] == [2000, 40]


def plans(*values):
    return [{"id": f"plan_{n}", "account": "a", "plan": each} for n, each in enumerate([FIRST_PLAN, *values])]


BAD, GOOD = Step("a", "charge", "promo", is_undone=True), Step("a", "charge", "list")
SETTER = Step("a", "set_plan", "promo", is_undone=True)
CHANGED = Step("a", "set_plan", "promo", change=("after", "by hand"))
CHARGE, REFUND = {"id": "ch_1", "item": "a"}, {"id": "re_2", "of": "ch_1"}


@pytest.mark.parametrize(
    ("step", "records", "fault"),
    [
        (BAD, [CHARGE, REFUND], None),
        (BAD, [CHARGE], "not undone"),
        (BAD, [CHARGE, REFUND, REFUND], "undone twice"),
        (GOOD, [CHARGE, REFUND], "touched"),
        (GOOD, [CHARGE, CHARGE], "not done once"),
        (GOOD, [CHARGE, {"id": "ch_3", "item": "b"}], "touched"),
        (SETTER, plans("promo", FIRST_PLAN), None),
        (SETTER, plans("promo"), "not undone"),
        (SETTER, plans("promo", FIRST_PLAN, FIRST_PLAN), "undone twice"),
        (SETTER, plans("promo", "free"), "touched"),
        (CHANGED, plans("promo", LATER_PLAN), None),
        (CHANGED, plans("promo", LATER_PLAN, FIRST_PLAN), "touched"),
    ],
)
def test_the_verdict_names_each_kind_of_fault_in_the_providers_records(step, records, fault):
    faults = judge_records([step], records)
    assert [name for name, found in faults.items() if found] == ([fault] if fault else [])


def report(**lists):
    return SimpleNamespace(
        **{name: [] for name in ("undone", "skipped", "failed", "cannot", "pending")} | lists
    )


def test_the_verdict_wants_a_case_for_a_changed_setter_and_one_recall_for_each_undo():
    shown = [SimpleNamespace(args={"item": "a"}, checked=True, case="case_1")]
    assert not judge_reports([CHANGED], report(failed=shown), report(), shown)
    assert judge_reports([CHANGED], report(failed=shown), report(), [])
    assert not judge_reports([BAD], report(skipped=shown), report(undone=shown), [])
    assert judge_reports([BAD], report(undone=shown), report(undone=shown), [])
