"""An argument is the same under each of its names, and two requests are one only if their values are."""

from dataclasses import dataclass
from decimal import Decimal
from itertools import count
from typing import Annotated, Any, Literal
from uuid import uuid4

import pydantic
import pytest
from hypothesis import HealthCheck, given, settings, strategies as st
from pydantic import AfterValidator, AliasChoices, AliasPath, BaseModel, Field, PlainSerializer, SecretStr

import counterfoil as cf
from tests.support.provider import LOST_REQUEST
from tests.support.world import World, plan, refused, result_of, tool


def taking(annotation, *default, identity="transaction", **options):
    """A tool `credit(ref, value)`, whose provider records the value that the function was given."""

    async def credit(op, ref: str, value):
        return {"id": (await op.deps.send("credit", op.key, value=value))["id"]}

    credit.__annotations__["value"], credit.__defaults__ = annotation, default or None
    return cf.tool(effect="idempotent", identity=identity, dedupes_for=cf.FOREVER, residue=None, **options)(
        credit
    )


def sent(w):
    return [each["value"] for each in w.provider.records if each["kind"] == "credit"]


ALIASED = Annotated[str, Field(alias="toAccount")]


def test_credits_to_two_aliased_accounts_are_two_credits(world):
    w = world(taking(ALIASED))
    tx = w.client.begin("it")
    receipts = [tx.call("credit", {"ref": "1", "toAccount": each}) for each in ("ann", "bob", "ann")]
    assert ([each.replayed for each in receipts], tx.commit().status) == ([False, False, True], "committed")
    assert sent(w) == ["ann", "bob"]


def test_a_changed_payee_with_an_alias_is_a_conflict(world):
    w = world(taking(ALIASED, identity=["ref"]))
    w.client.call("credit", {"ref": "1", "toAccount": "ann"}, intent="first")
    with refused("conflict", "value='ann'"):
        w.client.call("credit", {"ref": "1", "toAccount": "bob"}, intent="second")
    assert sent(w) == ["ann"]


def test_an_alias_works_with_from_and_with_normalize(world):
    credit = taking(ALIASED)
    credit.normalize(lambda op: {"value": op.args.value.upper()})
    w = world(tool("book"), credit)
    later = {"id": "credit", "tool": "credit", "args": {"ref": "1", "toAccount": result_of("book.id")}}
    assert (w.run(plan("book", later)).status, sent(w)) == ("committed", ["BOOK-1"])


def test_an_argument_given_under_two_names_is_refused(world):
    w = world(taking(ALIASED))
    with refused("invalid_args", r"given twice.*credit\(ref, toAccount\)"):
        w.client.call("credit", {"ref": "1", "toAccount": "ann", "value": "bob"}, intent="it")
    assert sent(w) == []


def test_true_is_no_number_under_an_alias(world):
    with refused("invalid_args", "not true or false"):
        world(taking(Annotated[int, Field(alias="n")])).client.call(
            "credit", {"ref": "1", "n": True}, intent="it"
        )


def test_a_value_that_was_spelled_out_is_not_taken_for_an_older_default(world):
    w = world(taking(int, 5, identity=["ref"]))
    w.client.call("credit", {"ref": "1"}, intent="first")
    w.replace_worker(taking(int, 7, identity=["ref"]))
    assert w.client.call("credit", {"ref": "1"}, intent="second").replayed
    with refused("conflict", "value=5"):
        w.client.call("credit", {"ref": "1", "value": 7}, intent="third")
    assert sent(w) == [5]


def test_a_default_that_is_made_afresh_is_sent_as_it_was_shown(world):
    class Order(BaseModel):
        number: int = Field(default_factory=count().__next__)

    w = world(taking(Order, gate="step"))
    w.provider.next("credit", LOST_REQUEST)
    (gate,) = w.run(plan({"id": "credit", "tool": "credit", "args": {"ref": "1", "value": {}}})).gates
    w.approve()
    assert [each["value"].model_dump() for each in w.provider.requests] == [gate.steps[0].args["value"]] * 2


@pytest.mark.parametrize(
    ("annotation", "default", "value"),
    [(Annotated[int, AfterValidator(lambda cents: 100 * cents)], 5, 500), (Decimal, "1.50", Decimal("1.50"))],
)
def test_a_default_is_shown_as_the_tool_is_given_it(world, annotation, default, value):
    w = world(taking(annotation, default))
    assert (str(w.client.call("credit", {"ref": "1"}, intent="it").args["value"]), sent(w)) == (
        str(value),
        [value],
    )


def test_a_resend_carries_the_same_default_even_if_validation_converts_it(world):
    w = world(taking(Annotated[str, Field(default_factory=uuid4)]))
    w.provider.next("credit", LOST_REQUEST)
    receipt = w.client.call("credit", {"ref": "1"}, intent="it")
    assert [each["value"] for each in w.provider.requests] == [receipt.args["value"]] * 2


@pytest.mark.parametrize("exclude", [True, False])
def test_a_nested_default_that_is_made_afresh_does_not_make_a_repeat_new(world, exclude):
    class Order(BaseModel):
        item: str
        trace: str = Field(default_factory=lambda: uuid4().hex, exclude=exclude)

    w = world(taking(Order))
    tx = w.client.begin("it")
    for item in "aab":
        tx.call("credit", {"ref": "1", "value": {"item": item}})
    assert [each.item for each in sent(w)] == ["a", "b"]


def test_a_pydantic_dataclass_travels_under_its_aliases(world):
    @pydantic.dataclasses.dataclass
    class Options:
        dry_run: bool = Field(False, alias="dryRun")

    w = world(taking(Options))
    w.client.call("credit", {"ref": "1", "value": Options(dryRun=True)}, intent="it")
    assert [each.dry_run for each in sent(w)] == [True]


def as_first_released(w, **terms):
    """Make the ledger's one operation as version 0.1.0 stored it."""

    def rewrite(f):
        (op,) = f.ops.values()
        material = {name: op.terms.material[name] for name in terms.pop("material", op.terms.material)}
        f.put(op, terms=op.terms.but(exact=None, spelled_out=(), material=material, **terms))

    engine = w._cluster.engine
    w.wait(engine.change(engine.by_workflow("first"), rewrite))


def test_an_older_row_with_an_excluded_argument_is_replayed_only_for_the_same_value(world):
    w = world(taking(Annotated[str, Field(exclude=True)], identity=["ref"]))
    w.client.call("credit", {"ref": "1", "value": "a"}, intent="first")
    as_first_released(w, material=["ref"])
    assert w.client.call("credit", {"ref": "1", "value": "a"}, intent="second").replayed
    with refused("conflict"):
        w.client.call("credit", {"ref": "1", "value": "b"}, intent="third")
    assert sent(w) == ["a"]


def test_an_older_row_that_took_an_alias_for_its_default_is_not_replayed_for_the_default(world):
    w = world(taking(ALIASED, "ann", identity=["ref"]))
    w.client.call("credit", {"ref": "1", "toAccount": "bob"}, intent="first")
    as_first_released(w, defaulted=("value",))
    with refused("conflict", "value='bob'"):
        w.client.call("credit", {"ref": "1"}, intent="second")
    assert w.client.call("credit", {"ref": "1", "toAccount": "bob"}, intent="third").replayed


class Payee(BaseModel, frozen=True):
    account: str = Field(alias="accountId")
    weight: int = 1


class Quiet(BaseModel):
    shown: str = "same"
    hidden: str = Field(exclude=True)


class Add(BaseModel):
    n: int = Field(alias="add")


class Take(BaseModel):
    n: int = Field(alias="take")


class Card(BaseModel):
    kind: Literal["card"]
    number: SecretStr


@dataclass
class Pin:
    pin: SecretStr


TEXT, NUMBER = st.sampled_from(["a", "b", "A", ""]), st.integers(0, 2)
PAYEE = st.fixed_dictionaries({"accountId": TEXT}, optional={"weight": NUMBER})
CARD = st.fixed_dictionaries({"kind": st.just("card"), "number": TEXT})
# Each type, the values that a caller might write for it, and a default.
TYPES = [
    (str, TEXT, "a"),
    (int, NUMBER | NUMBER.map(str) | NUMBER.map(float), 1),
    (int | None, NUMBER | st.none(), None),
    (Decimal, st.sampled_from(["1", "1.0", "1.01", 1]), Decimal(1)),
    (Annotated[float, PlainSerializer(round)], st.sampled_from([1, 1.2, 1.4]), 1.0),
    (Annotated[str, Field(exclude=True)], TEXT, "a"),
    (SecretStr, TEXT, SecretStr("a")),
    (list[int], st.lists(NUMBER, max_size=2), []),
    (dict[str, int], st.dictionaries(TEXT, NUMBER, max_size=1), {}),
    (Payee, PAYEE, Payee(accountId="a")),
    (frozenset[Payee], st.lists(PAYEE, max_size=2), frozenset()),
    (Quiet, st.fixed_dictionaries({"hidden": TEXT}), Quiet(hidden="a")),
    (
        Add | Take,
        st.dictionaries(st.sampled_from(["add", "take"]), NUMBER, min_size=1, max_size=1),
        Add(add=1),
    ),
    (Card | Payee, CARD | PAYEE, Payee(accountId="a")),
    (Pin, st.fixed_dictionaries({"pin": TEXT}), Pin(SecretStr("a"))),
]
# Each way to name the argument, and the ways to give it then.
NAMINGS = [
    (Field(), [lambda value: {"value": value}]),
    (Field(alias="toValue"), [lambda value: {"toValue": value}, lambda value: {"value": value}]),
    (Field(serialization_alias="out"), [lambda value: {"value": value}]),
    (
        Field(validation_alias=AliasChoices("v", "w")),
        [lambda value: {"v": value}, lambda value: {"w": value}],
    ),
    (Field(validation_alias=AliasPath("body", "v")), [lambda value: {"body": {"v": value}}]),
]


@pytest.mark.parametrize(("annotation", "values", "default"), TYPES, ids=lambda each: str(each)[:24])
@settings(
    max_examples=12, derandomize=True, deadline=None, database=None, suppress_health_check=[*HealthCheck]
)
@given(data=st.data())
def test_two_requests_are_one_intention_just_when_their_values_are_equal(annotation, values, default, data):
    field, ways = data.draw(st.sampled_from(NAMINGS))
    optional, identity = data.draw(st.booleans()), data.draw(st.sampled_from(["transaction", ["ref"]]))
    written = st.builds(lambda way, value: way(value), st.sampled_from(ways), values)
    requests = data.draw(st.lists(written | st.just({}) if optional else written, min_size=2, max_size=4))
    with World(taking(Annotated[annotation, field], *[default] * optional, identity=identity)) as w:
        # Apart, each is an intention of its own, and so shows the value that the function is given for it.
        for number, each in enumerate(requests):
            w.client.call("credit", {"ref": f"alone-{number}", **each}, intent=f"alone-{number}")
        meant, tx, conflicts = sent(w), w.client.begin("it"), []
        for each, value in zip(requests, meant, strict=True):
            try:
                assert tx.call("credit", {"ref": "1", **each}).current_state == "COMMITTED"
            except cf.Refused as refusal:
                assert refusal.code == "conflict"
                conflicts.append(value)
        together = sent(w)[len(meant) :]
    distinct: list[Any] = [value for place, value in enumerate(meant) if value not in meant[:place]]
    if identity == "transaction":
        assert (together, conflicts) == (distinct, [])
    else:
        assert (together, conflicts) == (meant[:1], [value for value in meant if value != meant[0]])


@pytest.mark.parametrize("default", [..., "nobody"])
def test_a_nested_field_that_is_given_by_its_name_is_not_passed_over(world, default):
    class Line(BaseModel):
        account: str = Field(default, alias="accountId")

    w = world(taking(list[Line]))
    w.client.call("credit", {"ref": "1", "value": [{"account": "ann"}, {"accountId": "bob"}]}, intent="it")
    assert [each.account for each in sent(w)[0]] == ["ann", "bob"]
