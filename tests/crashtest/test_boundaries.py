"""Real workers, killed with SIGKILL. The whole matrices are commands of their own: see docs/crashtest.md."""

import json
import os

import pytest
import yaml

import counterfoil as cf
from counterfoil.testing import crashtest
from counterfoil.testing.crash import supervisor
from counterfoil.testing.crash.boundaries import BOUNDARIES, KILLS, THEN_UNDO, UNDOING
from tests.support.serving import ROOT


async def story(name, **options):
    plan = yaml.safe_load((ROOT / "workflows" / name).read_text())
    return await crashtest(plan, test_providers=True, worker=ROOT / "worker.py", **options)


def verdicts(matrix):
    return {(each.step, each.boundary): each.verdict for each in matrix.cells}


def in_order(cell, *phrases):
    lines = iter(each.text for each in cell.timeline)
    return all(any(phrase in line for line in lines) for phrase in phrases)


async def test_charge_survives_every_boundary(sandbox):
    matrix = await story("upgrade.yaml", steps=["pay"])
    assert verdicts(matrix) == {("pay", at): "passed" for at in (*BOUNDARIES, *THEN_UNDO)}, matrix
    cells = {each.boundary: each for each in matrix.cells}
    assert {at: each.kills for at, each in cells.items() if each.kills} == dict.fromkeys(KILLS, 1) | {
        "recovery": 2
    }
    for at, cell in cells.items():
        charges = sandbox.records("charges", invoice=f"INV-93821{cell.run}")
        assert [each["status"] for each in charges] == ["undone" if at in UNDOING else "live"], cell

    acts, unknown = "charge -> executed", "pay UNKNOWN"
    for at, phrases in {
        "before_send": ["pay DISPATCHED", "SIGKILL", "pay NOT_EXECUTED", acts],
        "in_flight": ["pay DISPATCHED", "SIGKILL", "reaches the provider", acts, "lookup found"],
        "provider_done": [acts, "SIGKILL", unknown, "lookup found"],
        "answered": [acts, "SIGKILL", unknown, "lookup found"],
        "ledger_update": [acts, "SIGKILL", unknown, "lookup found"],
        "compensation": ["turned_back", "refund -> executed", "SIGKILL", "pay COMPENSATED"],
        "reconciliation": [acts, "pay RECONCILING", "SIGKILL", "lookup found"],
        "handoff": [acts, "another client", "SIGKILL", "ended committed"],
        "recovery": ["SIGKILL", "pay NOT_EXECUTED", acts, "SIGKILL", "lookup found"],
        "lose_request": [unknown, "pay NOT_EXECUTED", acts],
        "lose_response": [acts, unknown, "lookup found"],
        "delay_request": [unknown, acts, "lookup found"],
        "delay_response": [acts, unknown, "pay CONFIRMED"],
        "repeat_response": [acts, "evidence executed", "evidence executed"],
        "lose_response+undo": [acts, "turned_back", unknown, "lookup found", "refund -> executed"],
        "delay_request+undo": ["turned_back", unknown, acts, "lookup found", "refund -> executed"],
        "delay_response+undo": [acts, "turned_back", unknown, "pay CONFIRMED", "refund -> executed"],
    }.items():
        assert in_order(cells[at], *phrases), cells[at]


async def test_confirms_and_alternates_are_crashed_and_an_unsent_step_is_not_reached(sandbox):
    trip = {"trip": "TRIP-$run"}
    room = {"tool": "book_hotel", "args": trip | {"hotel": "Hotel Lisboa", "nights": 1}}
    other = {"tool": "book_hotel", "args": trip | {"hotel": "Hotel Sol", "nights": 1}}
    steps = [
        {"id": "pay", "tool": "hold_card", "args": trip | {"cents": 100}},
        {"id": "stay", "after": [], **room, "otherwise": [other]},
    ]
    options = {"test_providers": True, "worker": ROOT / "worker.py", "at": ["compensation"]}
    matrix = await crashtest({"steps": steps}, steps=["pay.confirm", "stay.otherwise"], **options)
    assert set(verdicts(matrix).values()) == {"passed"}, matrix
    [refund] = sandbox.records("refunds")
    assert sandbox.records("captures", id=refund["of"])
    assert [each["status"] for each in sandbox.records("hotels", hotel="Hotel Sol")] == ["undone"]

    sandbox.configure("hotels", full=["Hotel Lisboa", "Hotel Sol"])
    steps = [steps[1], steps[0]]
    matrix = await crashtest({"steps": steps}, **options)
    assert verdicts(matrix) == {
        ("stay", "compensation"): "not_applicable",
        ("stay.otherwise", "compensation"): "not_applicable",
        ("pay", "compensation"): "not_reached",
    }
    assert not matrix and "nothing reached" in str(matrix)


async def test_outcome_that_nothing_can_tell_needs_a_person_and_is_no_breach(sandbox):
    matrix = await story("fax.yaml", at=["provider_done", "reconciliation"])
    killed, never = matrix.cells
    assert matrix, matrix
    assert (killed.verdict, killed.status, never.verdict) == (
        "needs_person",
        "needs_review",
        "not_applicable",
    )
    assert len(sandbox.records("faxes", document=f"mandate-12.pdf{killed.run}")) == 1


async def test_signed_gates_own_queues_and_local_activities_are_crashed_and_nobody_is_paged(
    crash, sandbox, tmp_path, monkeypatch
):
    # A user's own settings must be left alone.
    monkeypatch.setenv("COUNTERFOIL_LEDGER", f"sqlite:///{tmp_path / 'real.db'}")
    monkeypatch.setenv("TEMPORAL_NAMESPACE", "production")
    env = {"PAGER": str(tmp_path / "paged")}
    at = ["compensation", "handoff"]
    matrix = await crash("guarded", {"hold": "reserve", "buy": "order"}, at=at, local=True, env=env)
    assert [each.verdict for each in matrix.cells] == ["passed", "passed", "not_applicable", "passed"], matrix
    assert in_order(matrix.cells[0], "compensate by crashtest-approver", "SIGKILL", "ended compensated")
    assert [each["local"] for each in sandbox.records("purchase_orders")] == [True] * 3
    assert {each["queue"].rpartition("-")[2] for each in sandbox.records("reservations")} == {"warehouse"}
    assert os.listdir(tmp_path) == []


async def test_users_invariants_are_checked_where_workers_are_spawned_and_not_forked(crash, monkeypatch):
    monkeypatch.setattr(supervisor, "FORK", False)
    prepared = []

    @cf.testing.before_run
    async def prepare(plan, run_id):
        prepared.append(run_id)

    def holds(run):
        assert run.id in json.dumps(run.plan) and run.report.status == "committed"

    async def asserts(run):
        assert run.id == prepared[0], "not the first"

    def raises(run):
        if run.id != prepared[0]:
            raise OSError("the provider is down")

    checks = [prepare, holds, asserts, raises, lambda run: run.id == prepared[0]]
    matrix = await crash("liars", {"book": "looked_up"}, at=["answered"], invariants=checks)
    [cell] = matrix.cells
    assert prepared == [matrix.rehearsal.run, cell.run] and cell.kills == 1
    assert [each.invariant for each in cell.breaches] == ["asserts", "raises", "<lambda>"]
    said = ["not the first", "OSError: the provider is down", "It returned False."]
    assert all(map(str.startswith, (each.detail for each in cell.breaches), said)), cell


async def test_step_that_the_provider_takes_only_in_the_rehearsal_is_no_pass(crash, sandbox):
    @cf.testing.before_run
    def refuse_a_second(plan, run_id):
        if sandbox.records("entries"):
            sandbox.fault("entries", "decline", times=None)

    matrix = await crash("liars", {"book": "looked_up"}, at=["repeat_request"], invariants=[refuse_a_second])
    assert verdicts(matrix) == {("book", "repeat_request"): "not_reached"}
    assert not matrix and "Put $run in each business identity" in str(matrix)


async def test_plan_that_the_worker_refuses_is_refused(crash):
    with pytest.raises(cf.Refused, match="There is no tool 'nothing'"):
        await crash("liars", {"pay": "nothing"})
