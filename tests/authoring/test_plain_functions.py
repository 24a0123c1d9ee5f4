"""Functions as they are, hooks that take what they need by name, and contracts of each shape."""

import sys
from datetime import date
from enum import StrEnum
from functools import partial
from typing import Protocol

import pytest
from pydantic import BaseModel

import counterfoil as cf
from tests.support.backend import Backend, Desk, to
from tests.support.world import World, refused

KEYED = {"effect": "compensatable", "identity": ["guest"]}


class Booking(BaseModel):
    code: str
    day: date


@pytest.fixture(autouse=True)
def _own_excepthook(monkeypatch):
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)


def book(guest: str, day: date, memo: str = "none") -> Booking:
    return Booking(code=f"{guest}-1", day=day)


def undone_by(compensation, function=book, **options):
    made = cf.tool(**KEYED | options)(function)
    made.compensation(residue=None, name="undo")(compensation)
    with World(made) as w:
        tx = w.client.begin("it")
        receipt = tx.call(made, {"guest": "Ann", "day": "2027-01-02"})
        report = tx.abort()
        assert report.status == "compensated", str(report)
        return receipt, report.receipts[-1].result


def problem(*tools):
    with pytest.raises(cf.SetupError) as caught:
        cf.Runtime(tools)
    return str(caught.value)


def typed(day: date, result: Booking, memo: str):
    return [day.year, result.day.month, memo]


async def with_op_last(guest, *, op: cf.Operation):
    return [guest, op.undoes.result.code]


@pytest.mark.parametrize(
    ("compensation", "returns"),
    [
        (typed, [2027, 1, "none"]),
        (with_op_last, ["Ann", "Ann-1"]),
        (lambda: "nothing", "nothing"),
        (lambda guest: guest, "Ann"),
        (lambda op, guest, memo="other", own=1: [guest, memo, own], ["Ann", "none", 1]),
        (partial(lambda guest, memo: memo, memo="mine"), "mine"),
        # As released: any name for the operation, and defaults that hold a value of the caller's own.
        (lambda o: o.undoes.result.code, "Ann-1"),
        (lambda *given: given[0].args.guest, "Ann"),
        (lambda op, guest="mine", result=None: [guest, result], ["mine", None]),
    ],
)
def test_a_hook_is_given_what_it_names(compensation, returns):
    assert undone_by(compensation)[1] == returns


def test_a_hook_may_name_types_that_only_a_type_checker_imports():
    # Annotations are deferred by default from Python 3.14, in another way than this import's.
    deferring = "" if sys.version_info >= (3, 14) else "from __future__ import annotations\n"
    hooks = {}
    exec(
        f"{deferring}"
        "def find(call: Operation, guest: Guest) -> list[Booking]: return []\n"
        "def listing(deps: Hotel, since: datetime) -> list[Effect]: return []",
        hooks,
    )
    made = cf.tool(effect="irreversible", identity=["guest"])(book)
    made.lookup(visible_within=1)(hooks["find"])
    made.listing(hooks["listing"])
    cf.Runtime([made])


class Hotel:
    async def book(self, guest: str, day: date, nights: int = 1):
        return {"code": f"{guest}-{nights}", "day": day}


@pytest.mark.parametrize("function", [Hotel().book, partial(Hotel().book, nights=1)])
def test_a_method_or_a_partial_is_a_tool_and_a_hook_gets_the_type_that_it_declares(function):
    def undo(result: Booking):
        return result.day.day

    assert undone_by(undo, function, name="book")[1] == 2


@pytest.mark.parametrize(("reference", "found"), [("code", "Ann-1"), (lambda r: f"#{r.day.year}", "#2027")])
def test_the_reference_is_a_field_or_a_function_of_the_result(reference, found):
    receipt, given = undone_by(lambda op: op.undoes.reference, reference=reference)
    assert (receipt.provider_reference, given) == (found, found)


@pytest.mark.parametrize("source", ["evidence", "reference alone", "person"])
def test_a_result_that_is_given_later_has_its_reference_in_the_same_field(source):
    made = cf.tool(effect="irreversible", identity=["guest"], reference="code", resolve_within=60)(book)
    with World(made) as w:
        w.fail("book", "lose_response")
        w.client.call("book", {"guest": "Ann", "day": "2027-01-02"}, intent="it", wait=1)
        [unknown] = w.approve().receipts
        if source == "person":
            w.resolve("executed", result={"code": "X"})
        else:
            said = {"result": {"code": "X"}} if source == "evidence" else {"reference": "X"}
            w.client.evidence(unknown.key, outcome="executed", **said)
        [receipt] = w.settle("it").receipts
    assert (receipt.provider_reference, receipt.result) == ("X", {"code": "X"})


def misspelt(gest: str): ...
def other_word(visitor: str): ...


@pytest.mark.parametrize(
    ("hook", "name"),
    [
        (misspelt, "gest"),
        (other_word, "visitor"),
        (lambda gues: [], "gues"),
        (lambda guest, reslt: [], "reslt"),
        (lambda before: [], "before"),
        (lambda guest, memos="": [], "memos"),
    ],
)
def test_a_wrong_name_stops_the_worker_and_the_right_ones_are_listed(hook, name):
    made = cf.tool(effect="irreversible", identity=["guest"])(book)
    made.lookup(visible_within=1)(hook)
    wanted = f"book: its lookup takes {name!r}, which it can't be given. Use: op, guest, day, memo, result."
    assert wanted in problem(made)


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"identity": ["account"]}, "it has both sets= and identity=. Remove identity="),
        ({"repeatable": True}, "it has both sets= and repeatable="),
        ({"identity_for": 60}, "it has both sets= and identity_for="),
        ({"sets": "account"}, "sets= must be a list of argument names, such as ['account']."),
        ({"sets": ["acount"]}, "sets= names 'acount', which is no argument. Use: account, plan"),
        ({"sets": ["account", "plan"]}, "sets= leaves no argument to hold the value"),
        ({"cosmetic": ["account"]}, "'account' can't be both sets and cosmetic"),
        ({"effect": "read_only"}, "a read changes nothing"),
        ({"identity_group": "a b"}, "identity_group= must be a name"),
        ({"reference": 7}, "reference= must name a field"),
        ({"reference": "code"}, "reference= names 'code', which its result doesn't have"),
        ({"sets": None, "identity": ["account"]}, "only a setter's current hook takes visible_within="),
    ],
)
def test_a_wrong_setter_is_named_with_its_remedy(options, says):
    assert f"set_plan: {says}" in problem(Backend().setter(**options))


def test_a_setter_needs_a_current_hook_with_a_window():
    made = cf.tool(effect="compensatable", sets=["guest"])(book)
    assert "a setter needs a current hook. Add one with @book.current(visible_within=" in problem(made)
    made.current(lambda guest: {})
    assert "its current hook has no visible_within=" in problem(made)


@pytest.mark.parametrize(
    ("other", "says"),
    [
        ({"identity": ["order", "cents"]}, "has two keys, ['order'] and ['cents', 'order']. Give both"),
        ({"repeatable": False}, "has two shapes, repeatable and once"),
        ({"identity": "transaction"}, "identity_group= is for a write with a business key"),
        ({"identity_group": None, "name": "back"}, "back: a group has its name"),
    ],
)
def test_the_tools_of_a_group_must_be_alike(other, says):
    make = partial(Backend().repeatable, identity_group="back")
    assert says in problem(make(), make(**{"name": "credit"} | other))


def test_a_tool_that_looks_like_a_setter_is_warned_of_and_can_become_one():
    backend = Backend()
    once = cf.tool(effect="idempotent", identity=["account"], dedupes_for=60, residue=None)
    with Desk(lambda _: [once(backend.setter().function)]) as d:
        assert any("set_plan looks like a setter" in each for each in d.client.tools()[0].warnings)
        d.set("pro", "a")
        with refused("conflict"):
            d.set("basic", "b")
        d.replace_worker(backend.setter())
        assert d.client.call("set_plan", to("pro"), intent="c").replayed
        assert d.set("basic", "b").before == {"plan": "pro"}
    assert backend.writes == ["pro", "basic"]


class OperationLike(Protocol):
    key: str


class OperationKind(StrEnum):
    ADD = "add"


def with_protocol(given: OperationLike, path: str): ...
def with_kind(kind: OperationKind, path: str): ...
def with_own_op(op: str, path: str): ...
def with_op_second(path: str, operation: cf.Operation[int]): ...


@pytest.mark.parametrize(
    ("function", "arguments"),
    [(with_protocol, []), (with_kind, ["kind"]), (with_own_op, ["op"]), (with_op_second, [])],
)
def test_only_the_operation_is_kept_from_a_tools_arguments(function, arguments):
    with World(cf.tool(effect="read_only")(function)) as w:
        names = [*w.client.tools()[0].args_schema["properties"]]
        receipt = w.client.call(function.__name__, dict.fromkeys(names, "add"), intent="it")
    assert (names, receipt.current_state) == ([*arguments, "path"], "COMMITTED")


def test_a_repeatable_tools_lookup_must_be_able_to_tell_its_repeats_apart():
    made = cf.tool(effect="irreversible", identity=["guest"], repeatable=True)(book)
    made.lookup(visible_within=1)(lambda guest: [])
    assert "its lookup would take an earlier repeat for this one" in problem(made)


@pytest.mark.parametrize(("later", "cases"), [(True, []), (False, ["late_effect"])])
def test_a_lookup_by_the_arguments_takes_no_later_operations_effect_for_a_late_one(later, cases):
    cancelled = []

    @cf.tool(effect="idempotent", identity=["name"], residue=None, attempts=1)
    def cancel(name: str):
        cancelled.append(name)

    cancel.lookup(visible_within=60)(lambda name: [{}] * (name in cancelled))
    with World(cancel) as w:
        w.fail(cancel, "lose_request")
        assert w.client.call(cancel, {"name": "a"}, intent="it", wait=600).current_state == "REJECTED"
        w.client.call(cancel, {"name": "a"}, intent="later") if later else cancel("a")
        w.advance(3600)
        assert [each.kind for each in w.client.inbox().cases] == cases
        assert [each.kind for each in w.client.audit().discrepancies] == cases
