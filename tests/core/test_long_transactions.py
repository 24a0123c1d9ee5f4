"""A step of a long transaction takes no more work than a step of a short one, and keeps its place."""

import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from counterfoil import core
from counterfoil.core.lifecycle import backward
from counterfoil.model import limits
from tests.support.provider import Slow
from tests.support.world import DECLINED, plan, step, tool

SHORT, LONG = 20, 100
RULES = str(Path(core.__file__).parent)


@pytest.fixture(autouse=True)
def two_at_once(monkeypatch):
    """So that short plans are held back by the limits too."""
    monkeypatch.setattr(limits, "STEPS_AT_ONCE", 2)
    monkeypatch.setattr(backward, "UNDOS_AT_ONCE", 1)


@contextmanager
def counting(work, steps):
    """Appends the lines of the rules that ran, for each step."""
    lines, tracer = 0, sys.gettrace()

    def count(frame, event, arg):
        nonlocal lines
        lines += 1
        return count

    sys.settrace(lambda frame, *_: count if frame.f_code.co_filename.startswith(RULES) else None)
    try:
        yield
    finally:
        sys.settrace(tracer)
    work.append(lines / steps)


def steps_of(shape, count):
    return [step("a", str(n), id=f"s{n}", after=[] if shape == "parallel" else None) for n in range(count)]


def undone(w):
    return [each["of"] for each in w.provider.asked("undo_a")]


@pytest.mark.parametrize("shape", ["chain", "parallel"])
@pytest.mark.parametrize("cause", ["failure", "cancel", "undo"])
def test_undoing_a_step_takes_no_more_work_in_a_long_plan(world, shape, cause):
    work = []
    for count in (SHORT, LONG):
        w, steps = world(tool("a"), tool("last", gate="step")), steps_of(shape, count)
        w.run(plan(*steps, step("last", after=[each["id"] for each in steps])))
        if cause == "undo":
            w.approve()
        w.provider.next("last", DECLINED)
        with counting(work, count):
            if cause == "failure":
                w.approve()
            elif cause == "cancel":
                w.cancel()
            else:
                w.client.undo("it", by="dana")
                w.settle("it")
        assert len(undone(w)) == count and w.provider.live == []
    assert 0 < work[1] < 1.1 * work[0]


@pytest.mark.parametrize("shape", ["chain", "parallel"])
def test_sending_a_step_takes_no_more_work_in_a_long_plan(world, shape):
    work = []
    for count in (SHORT, LONG):
        w = world(tool("a"))
        with counting(work, count):
            w.run(plan(*steps_of(shape, count)))
        assert [each["ref"] for each in w.provider.asked("a")] == [str(n) for n in range(count)]
    assert 0 < work[1] < 1.1 * work[0]


def test_a_call_takes_no_more_work_in_a_long_transaction(world):
    work = []
    for count in (SHORT, LONG):
        w = world(tool("a"))
        tx = w.client.begin("it")
        with counting(work, count):
            for n in range(count):
                tx.call("a", {"ref": str(n)})
        assert len(w.provider.live) == count
    assert 0 < work[1] < 1.1 * work[0]


def test_a_step_waits_to_be_undone_for_one_that_follows_it_through_a_read(world, monkeypatch):
    monkeypatch.setattr(backward, "UNDOS_AT_ONCE", 64)
    w = world(tool("a"), tool("read", "read_only"), tool("b"))
    w.run(plan("a", "read", "b"))
    w.provider.next("undo_b", Slow(5))
    w.client.undo("it", by="dana")
    w.settle("it")
    assert w.provider.history[-2:] == ["undo_b", "undo_a"]


def test_a_second_undo_reaches_the_steps_that_the_first_left(world):
    # Long enough that its facts stay in the worker's cache after it ends.
    w = world(tool("a"))
    w.run(plan(*steps_of("chain", 40)))
    for first, left in (("s30", 30), (None, 0)):
        w.client.undo("it", by="dana", step=first)
        w.settle("it")
        assert undone(w) == [f"a-{n}" for n in range(40, left, -1)]


@pytest.mark.parametrize("shape", ["chain", "parallel"])
def test_workers_that_take_turns_keep_the_order(world, monkeypatch, shape):
    w = world(tool("a"), tool("last"))
    cluster, steps = w._cluster, steps_of(shape, 12)
    engines, perform = [cluster.engine, cluster.new_engine(), cluster.new_engine()], cluster.perform

    async def on_the_next_worker(*args):
        engines.append(engines.pop(0))
        cluster.engine = engines[0]
        return await perform(*args)

    monkeypatch.setattr(cluster, "perform", on_the_next_worker)
    w.provider.next("last", DECLINED)
    assert w.run(plan(*steps, step("last", after=[each["id"] for each in steps]))).status == "compensated"
    assert [each["ref"] for each in w.provider.asked("a")] == [str(n) for n in range(12)]
    assert undone(w) == [f"a-{n}" for n in range(12, 0, -1)]
