"""A short soak, and proof that its verdict can be against us."""

import json
import subprocess
import sys
from types import SimpleNamespace

import pytest

from benchmarks.soak import verdict
from benchmarks.soak.amendments import Amendment, Told
from benchmarks.soak.labelled import PREVIEWS, Labelled
from benchmarks.soak.plans import Plan
from benchmarks.soak.provider import Provider
from benchmarks.soak.recall import PREVIEW_LISTS, Recall
from benchmarks.soak.repeats import Ask, Repeat
from benchmarks.soak.setters import Round, Setter
from benchmarks.soak.work import make_jobs
from tests.support.serving import ROOT


def test_a_short_soak_covers_every_kind_of_work_and_leaves_no_fault():
    options = ["--transactions=30", "--agents=15", "--kills=5", "--window=4", "--stuck-after=400"]
    ran = subprocess.run(
        [sys.executable, "-m", "benchmarks.soak", *options], cwd=ROOT, capture_output=True, text=True
    )
    assert ran.returncode == 0, ran.stdout + ran.stderr
    result = json.loads(ran.stdout)
    assert sum(result["endings"].values()) == 30
    assert [result["kills"][each] for each in ("worker", "temporal", "postgresql")] == [3, 1, 1]
    assert result["provider_faults"] and not any(result["faults"].values())
    assert [*result["covered"]] == ["setters", "repeats", "amendments", "recall"]
    assert all(count for counts in result["covered"].values() for count in counts.values())


def record(action, key, status="live", **more):
    of_job = {} if "of" in more else {"job": 0}
    return {"id": key, "action": action, "key": key, "status": status} | of_job | more


def keyless(action, **fields):
    return record(action, None, **fields)


def kinds_of_fault(job, endings, records, requests=()):
    job.endings = dict(zip(job.intents, endings.split(), strict=True))
    faults = verdict.judge([job], Provider(records, requests), {"a", "b", "c", "d", "e"})
    return " ".join(name for name, found in faults.items() if found)


ORDER = [record("reservations", "a"), record("purchase_orders", "b")]
RELEASED = [record("reservations", "a", "undone"), record("releases", "c", of="a")]


@pytest.mark.parametrize(
    ("ending", "records", "fault"),
    [
        ("committed", ORDER, ""),
        ("compensated", RELEASED, ""),
        ("committed", [*ORDER, record("purchase_orders", "c")], "duplicates"),
        ("committed", [*ORDER, record("reservations", "a", "undone")], "duplicates"),
        ("compensated", [*RELEASED, record("releases", "d", of="a")], "duplicates"),
        ("compensated", ORDER[:1], "orphans"),
        ("committed", [ORDER[0], record("purchase_orders", "unheard of")], "orphans"),
        ("committed", ORDER[:1], "missing"),
        ("committed", [*RELEASED, ORDER[1]], "missing"),
        ("running", ORDER, "stuck"),
        ("closed", ORDER, "stuck"),
    ],
)
def test_a_plan_has_each_effect_once_or_none_standing(ending, records, fault):
    assert kinds_of_fault(Plan(0, "order", upset="cancel"), ending, records) == fault


def test_a_job_whose_agent_was_refused_is_stuck():
    assert kinds_of_fault(Plan(0, "order", refusal="conflict"), "committed", ORDER) == "stuck"


@pytest.mark.parametrize(
    ("endings", "writes", "fault"),
    [
        ("committed compensated", "pro basic pro  basic free  basic pro", ""),
        ("committed compensated", "pro basic pro  basic free  basic pro pro", "duplicates"),
        ("committed compensated", "pro  basic free  basic pro", "missing"),
        ("committed compensated", "pro pro basic  basic free  basic pro", "out_of_order"),
        ("committed compensated", "pro basic pro  basic free  pro basic", "wrong_values out_of_order"),
        ("committed compensated", "pro basic pro  basic free", "missing wrong_values"),
        ("committed compensated", "", "missing wrong_values"),
        ("committed committed", "pro basic pro  basic free  basic pro", "misreported"),
    ],
)
def test_a_setters_writes_land_in_order_and_an_abort_restores_the_value_before(endings, writes, fault):
    job = Setter(0, [Round("plan", ("pro", "basic", "pro")), Round("abort", ("basic", "free"))])
    assert kinds_of_fault(job, endings, [keyless("plans", plan=each) for each in writes.split()]) == fault


@pytest.mark.parametrize(
    ("ending", "refunds", "fault"),
    [
        ("committed", 2, ""),
        ("committed", 3, "duplicates"),
        ("committed", 1, "missing"),
        ("compensated", 2, "misreported"),
    ],
)
def test_a_repeat_has_as_many_effects_as_were_wished(ending, refunds, fault):
    asks = [Ask(0, "first"), Ask(0, "retry"), Ask(1, "first"), Ask(0, "rerun"), Ask(1, "rerun")]
    job = Repeat(0, True, "refund_without_key", asks)
    assert kinds_of_fault(job, ending, [keyless("order_refunds")] * refunds) == fault


AMENDED = Told("b", 700, "dana")


@pytest.mark.parametrize(
    ("sent", "made", "told", "fault"),
    [
        ([700, 700], [700], [AMENDED] * 2, ""),
        ([900, 700], [700], [AMENDED] * 2, "wrong_values"),
        ([], [900], [AMENDED] * 2, "wrong_values"),
        ([700, 700], [700, 700], [AMENDED] * 2, "duplicates"),
        ([700], [], [AMENDED] * 2, "missing"),
        ([700], [700], [AMENDED, Told("c", 700, "dana")], "misreported"),
        ([700], [700], [AMENDED, Told("b", 900, "dana")], "misreported"),
        ([700], [700], [Told("b", 700, None), AMENDED], "misreported"),
        ([700], [700], [AMENDED], "misreported"),
    ],
)
def test_only_an_amendment_reaches_the_provider_and_the_first_request_gets_its_receipt(
    sent, made, told, fault
):
    orders = [record("purchase_orders", key, cents=cents) for key, cents in zip("bc", made, strict=False)]
    requests = [{"action": "purchase_orders", "body": {"job": 0, "cents": cents}} for cents in sent]
    job = Amendment(0, 700, told)
    assert kinds_of_fault(job, "committed committed", [ORDER[0], *orders], requests) == fault


WITHDRAWN = {"reserve_stock": "undone", "place_order": "withdrawn"}
LEFT = {"reserve_stock": "undone", "place_order": "cannot"}


@pytest.mark.parametrize(
    ("kind", "records", "reported", "fault"),
    [
        ("order at its gate", RELEASED, WITHDRAWN, ""),
        ("order", [*RELEASED, ORDER[1]], LEFT, ""),
        ("order at its gate", [*RELEASED, record("releases", "d", of="a")], WITHDRAWN, "duplicates"),
        ("order at its gate", ORDER[:1], WITHDRAWN, "orphans misreported"),
        ("order at its gate", [*RELEASED, ORDER[1]], WITHDRAWN, "orphans misreported"),
        ("order", RELEASED, LEFT, "missing misreported"),
        ("order at its gate", RELEASED, WITHDRAWN | {"reserve_stock": "failed"}, "misreported"),
        ("order at its gate", RELEASED, {"reserve_stock": "undone"}, "misreported"),
    ],
)
def test_a_recall_does_what_its_preview_listed_and_reports_what_the_provider_shows(
    kind, records, reported, fault
):
    job = Labelled(0, kind, True, PREVIEWS[kind], reported)
    assert kinds_of_fault(job, "closed" if kind == "order" else "compensated", records) == fault


UPGRADE = [record("charges", "a"), record("entries", "b"), keyless("plans", plan="pro")]
UNDONE = [*UPGRADE, record("refunds", "c", of="a"), record("reversals", "d", of="b")]


@pytest.mark.parametrize(
    ("writes", "fault"),
    [
        (["free"], ""),
        (["free", "free"], "duplicates"),
        (["basic"], "wrong_values"),
        ([], "orphans misreported"),
    ],
)
def test_a_recall_restores_a_setters_value_once(writes, fault):
    job = Labelled(0, "upgrade", True, PREVIEWS["upgrade"], dict.fromkeys(PREVIEWS["upgrade"], "undone"))
    records = [*UNDONE, *(keyless("plans", plan=each) for each in writes)]
    assert kinds_of_fault(job, "compensated", records) == fault


@pytest.mark.parametrize(
    ("is_early", "ending", "records", "fault"),
    [
        (False, "committed", UPGRADE, ""),
        (False, "committed", UNDONE, "missing"),
        (False, "committed", [*UPGRADE, keyless("plans", plan="free")], "missing"),
        (False, "compensated", UPGRADE, "misreported"),
        (True, "compensated", UPGRADE, "misreported"),
    ],
)
def test_only_labelled_work_that_came_after_the_preview_is_left_out_of_it(is_early, ending, records, fault):
    assert kinds_of_fault(Labelled(0, "upgrade", is_early), ending, records) == fault


@pytest.mark.parametrize(
    ("status", "listed", "faults"),
    [
        ("completed", [0], []),
        ("completed", [0, 1], ["misreported"]),
        ("completed", [0, 0], ["misreported"]),
        ("incomplete", [0], ["stuck"]),
        ("not begun", [], ["stuck"]),
    ],
)
def test_a_recall_must_complete_and_list_only_labelled_work_once(status, listed, faults):
    recall = Recall([Labelled(0, "upgrade", True), Plan(1, "upgrade")])
    undo = [SimpleNamespace(args={"job": job}, tool="charge", intent="i") for job in listed]
    recall.note(SimpleNamespace(undo=undo, unsent=[], cannot=[]), PREVIEW_LISTS, "previewed")
    recall.status = status
    assert [kind for kind, _ in recall.faults()] == faults


def test_the_verdict_names_what_never_happened():
    job = Setter(0, [Round("abort", ("pro",))], endings={"setter-0-0": "compensated"})
    provider = Provider([keyless("plans", plan=each) for each in ("pro", "free")])
    never = verdict.never_happened(verdict.covered([job], provider, kills_in_recall=0))
    assert [each for each in never if each.startswith("setters")] == [
        "setters: returns_to_an_earlier_value",
        "setters: restored_by_turning_back",
    ]
    assert {"repeats: effects", "amendments: jobs", "recall: undone", "recall: kills_while_it_ran"} < {*never}


@pytest.mark.parametrize("transactions", [30, 500])
def test_a_run_has_as_many_transactions_as_asked_for(transactions):
    for seed in range(10):
        intents = [each for job in make_jobs(transactions, seed) for each in job.intents]
        assert len(intents) == len({*intents}) == transactions


def test_a_run_too_small_for_every_kind_of_job_is_refused():
    with pytest.raises(ValueError, match="must be at least"):
        make_jobs(5, 1)
