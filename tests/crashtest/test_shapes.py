"""Setters, and repeatable tools whose lookup compares with the value before. No provider here gets a key."""

from pathlib import Path

from counterfoil.testing import crashtest
from counterfoil.testing.crash.judge import AGREE

WORKER = Path(__file__).with_name("workers") / "keyless.py"


async def crash(tool, all_args, **options):
    steps = [{"id": f"s{n}", "tool": tool, "args": args} for n, args in enumerate(all_args)]
    return await crashtest({"steps": steps}, test_providers=True, worker=WORKER, **options)


def to(*plans, item="acme"):
    return [{"item": item, "plan": plan} for plan in plans]


def written(sandbox):
    return " ".join(each["plan"] for each in sandbox.records("plans"))


async def test_runs_that_set_one_resource_take_turns_and_each_starts_from_the_same_value(sandbox):
    at = ["lose_response+undo", "current_read"]
    matrix = await crash("set_plan", to("pro", "basic", "pro"), steps=["s1"], at=at)
    assert [(each.verdict, each.status, each.kills) for each in matrix.cells] == [
        ("passed", "compensated", 0),
        ("passed", "committed", 1),
    ], matrix
    assert written(sandbox) == " ".join(["pro basic pro free"] * 3)
    assert matrix.unchecked == []


async def test_run_whose_value_was_left_by_an_earlier_one_is_no_pass(sandbox):
    matrix = await crash("never_free", to("pro", "pro"), at=["lose_read"])
    assert [each.verdict for each in matrix.cells] == ["not_reached", "passed"], matrix
    assert "couldn't be put back" in matrix.cells[0].reason


async def test_setter_that_drops_a_write_is_a_breach_though_the_last_value_is_right(sandbox):
    matrix = await crash("drops_basic", to("pro", "basic", "pro", item="a-$run"))
    [breach] = matrix.rehearsal.breaches
    assert breach.invariant == AGREE and breach.detail.startswith("s1: ")
    assert written(sandbox) == "pro pro"


async def test_second_refund_is_no_duplicate_of_the_first(sandbox):
    matrix = await crash("refund", [{"item": "o-$run"}] * 2, steps=["s0"], at=["lose_response"])
    [cell] = matrix.cells
    assert cell.verdict == "passed", matrix
    assert len(sandbox.live("order_refunds", order=f"o-{cell.run}")) == 2


async def test_lookup_that_takes_the_first_refund_for_the_second_is_a_breach(sandbox):
    matrix = await crash("finds_the_last", [{"item": "o-$run"}] * 2, steps=["s1"], at=["lose_request"])
    [cell] = matrix.cells
    assert [each.invariant for each in cell.breaches] == [AGREE], matrix
    assert "no request reached the provider" in cell.breaches[0].detail
    assert (cell.status, len(sandbox.live("order_refunds", order=f"o-{cell.run}"))) == ("committed", 1)
