"""Values as models, their clients and providers' SDKs really give them."""

import json
import logging
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from types import SimpleNamespace
from typing import Annotated

import pytest
import stripe
from pydantic import AfterValidator, BaseModel, Secret, SecretStr

import counterfoil as cf
from tests.support.provider import LOST_RESPONSE
from tests.support.world import DECLINED, HOUR, plan, refused, result_of, step, tool


class Address(BaseModel):
    city: str
    floor: int = 0


@cf.tool(effect="idempotent", identity="transaction", dedupes_for=cf.FOREVER, residue=None)
async def mail(
    op, to: list[str], address: Address | None = None, body: str = "hi", sums: dict[str, int] | None = None
):
    return await op.deps.send(
        "mail", op.key, to=to, address=address and address.model_dump(), body=body, sums=sums
    )


def mailed(w):
    return [{name: each[name] for name in ("to", "address", "body")} for each in w.provider.made("mail")]


def returning(value, annotation=None, effect="compensatable"):
    """`pay`, which returns `value`, and is undone by the id in its result."""

    async def pay(op, ref: str):
        await op.deps.send("pay", op.key)
        return value

    pay.__annotations__ |= {"return": annotation} if annotation else {}
    if effect == "read_only":
        return cf.tool(effect=effect)(pay)
    made = cf.tool(effect=effect, identity=["ref"], attempts=1)(pay)
    made.compensation(name="refund", residue=None)(
        lambda op: op.deps.send("refund", op.key, of=op.undoes.result.id)
    )
    return made


def test_lists_and_objects_written_as_strings_are_read_where_no_string_is_allowed(world):
    w = world(mail)
    args = {"to": '["ann"]', "address": '{"city": "Oslo"}', "body": '["text stays text"]'}
    tx = w.client.begin("it")
    tx.call("mail", args)
    assert tx.call("mail", args | {"to": ["ann"]}).replayed
    assert mailed(w) == [
        {"to": ["ann"], "address": {"city": "Oslo", "floor": 0}, "body": '["text stays text"]'}
    ]


def test_a_plan_whose_parts_are_strings_of_json_is_the_same_plan(world):
    w = world(tool("book"), mail)
    steps = [
        step("book"),
        {"id": "m", "tool": "mail", "args": {"to": [result_of("book.id")]}, "after": ["book"]},
    ]
    inner = steps[1] | {"args": json.dumps(steps[1]["args"]), "after": '["book"]'}
    assert w.run({"intent": "it", "steps": json.dumps([steps[0], inner])}).status == "committed"
    assert (w.run(plan(*steps)).status, [each["to"] for each in mailed(w)]) == ("committed", [["book-1"]])


def test_null_or_an_empty_string_leaves_an_optional_argument_unset(world):
    w = world(mail)
    args = {"to": ["ann"], "body": None, "address": {"city": "Oslo", "floor": None}, "sums": ""}
    w.client.call("mail", args, intent="it")
    assert mailed(w) == [{"to": ["ann"], "address": {"city": "Oslo", "floor": 0}, "body": "hi"}]


@pytest.mark.parametrize(
    "args",
    [
        {"to": None},
        {"to": [], "sums": '{"rent": 1, "rent": 900}'},
        {"to": '["ann"'},
        {"to": [], "sums": {"rent": None}},
    ],
)
def test_what_has_no_one_reading_is_still_refused(world, args):
    w = world(mail)
    with refused("invalid_args"):
        w.client.call("mail", args, intent="it")
    assert w.provider.requests == []


def test_a_null_that_comes_by_from_is_not_replaced_by_a_default(world):
    w = world(tool("book"), tool("charge"))
    assert w.run(plan("book", step("charge", cents=result_of("book.link")))).status == "compensated"
    assert w.provider.asked("charge") == []


def test_a_from_written_as_a_string_is_resolved(world):
    w = world(tool("book"), tool("charge"))
    w.run(plan("book", step("charge", memo='{"$from": "book.id"}', link='[{"$from": "book.cents"}]')))
    assert [(each["memo"], each["link"]) for each in w.provider.made("charge")] == [("book-1", [100])]


@pytest.mark.parametrize(
    "text",
    ["$from: book.id", "Paid by {'$from': 'book.id'}.", "$from.book.id", "${book.id}"],
)
def test_a_reference_inside_a_text_is_refused(world, text):
    w = world(tool("book"), tool("charge"))
    with refused("invalid_plan", "Step 'charge': 'memo' refers to the step 'book' inside a text"):
        w.run(plan("book", step("charge", memo=text)))
    assert w.provider.requests == []


@pytest.mark.parametrize("text", ["$from = $_GET['x'];", "{{ book.id }}", "$5.00", '{"from": "book.id"}'])
def test_text_that_is_no_reference_stays_text(world, text):
    w = world(tool("book"), tool("charge"))
    w.run(plan("book", step("charge", memo=text)))
    assert w.provider.made("charge")[0]["memo"] == text


class Paid(BaseModel):
    id: str


INTENT = stripe.PaymentIntent.construct_from({"id": "pi_1", "metadata": {"order": "7"}}, "a-secret-key")


class Opaque:
    id = "pi_1"


@pytest.mark.parametrize(
    ("value", "annotation"),
    [
        (INTENT, None),
        (INTENT, stripe.PaymentIntent),
        (INTENT, Paid),
        (Opaque(), None),
        ({"id": "pi_1", "socket": Opaque()}, None),
        ({"id": "pi_1", "log": "x" * 200_000}, None),
    ],
    ids=["sdk object", "declared as such", "declared as a model", "opaque", "partly opaque", "too large"],
)
def test_whatever_a_tool_returns_its_id_reaches_later_steps_and_the_compensation(world, value, annotation):
    w = world(returning(value, annotation), tool("book"))
    w.provider.next("book", DECLINED)
    report = w.run(
        plan({"id": "pay", "tool": "pay", "args": {"ref": "1"}}, step("book", link=result_of("pay.id")))
    )
    assert (report.status, "a-secret-key" in report.model_dump_json()) == ("compensated", False)
    assert (w.provider.asked("book")[0]["link"], w.provider.made("refund")[0]["of"]) == ("pi_1", "pi_1")


def test_an_sdk_object_is_stored_whole(world):
    receipt = world(returning([INTENT])).client.call("pay", {"ref": "1"}, intent="it")
    assert receipt.result == [{"id": "pi_1", "metadata": {"order": "7"}}]


def test_a_read_of_two_thousand_rows_is_kept(world):
    rows = [{"id": n, "name": "x" * 100} for n in range(2000)]
    assert (
        world(returning(rows, effect="read_only")).client.call("pay", {"ref": "1"}, intent="it").result
        == rows
    )


def test_the_first_result_with_no_reference_is_warned_of(world, caplog):
    w = world(returning({"refund_id": "r1"}), tool("book"))
    for number in "12":
        w.client.call("pay", {"ref": number}, intent=number)
    w.run(plan("book"))
    (warning,) = [each.getMessage() for each in caplog.records if each.levelno == logging.WARNING]
    assert warning.startswith("The result of pay has no `id`")


class Key(BaseModel):
    token: SecretStr
    uses: int


class Open(BaseModel, extra="allow"):
    pass


@dataclass
class Wrapped:
    key: Key
    pin: Secret[str] | None = None


@pytest.mark.parametrize(
    ("value", "annotation"),
    [
        ({"token": "s3cret", "uses": "many"}, Key),
        ({"token": SecretStr("s3cret"), "uses": "many", "echo": "it is s3cret"}, Key),
        ({"data": [{"token": "s3cret"}]}, Key),
        ({"key": None, "pin": "s3cret"}, Wrapped),
        (["s3cret", {}], list[SecretStr]),
        (SimpleNamespace(to_dict=lambda: {"key": SecretStr("s3cret")}), None),
        (Open(extra=SecretStr("s3cret")), Key),
        (Open(extra=SecretStr("s3cret")), Open),
        (Wrapped(Key(token="s3cret", uses=1)), Wrapped),
    ],
)
def test_a_secret_in_a_result_is_hidden_even_if_the_result_is_invalid(world, value, annotation):
    w = world(returning(value, annotation))
    receipt = w.client.call("pay", {"ref": "1"}, intent="it")
    assert (receipt.current_state, "**********" in str(receipt)) == ("COMMITTED", True)
    assert "s3cret" not in w.report().model_dump_json()


@pytest.mark.parametrize("by", ["a person", "evidence"])
def test_a_secret_is_hidden_in_a_result_that_came_from_outside(world, by):
    w = world(returning(None, Key))
    w.provider.next("pay", LOST_RESPONSE)
    w.run(plan({"id": "pay", "tool": "pay", "args": {"ref": "1"}}))
    result = {"token": "s3cret", "uses": 1}
    if by == "evidence":
        w.client.evidence(w.key("pay"), outcome="executed", result=result)
    else:
        w.resolve("executed", result=result)
    assert w.settle("it").receipts[0].result == {"token": "**********", "uses": 1}


def _raises(value):
    raise KeyError(value)


@pytest.mark.parametrize(
    "kind", [datetime, Annotated[str, AfterValidator(_raises)]], ids=["overflow", "validator"]
)
def test_a_result_that_the_next_step_cannot_take_fails_that_step_and_is_undone(world, kind):
    async def book(op, until):
        return await op.deps.send("book", op.key)

    book.__annotations__["until"] = kind
    later = cf.tool(effect="idempotent", identity=["until"], dedupes_for=HOUR, residue=None)(book)
    w = world(returning({"id": "pay-1", "until": "9999-12-31T23:59:59-05:00"}), later)
    steps = [{"id": "pay", "tool": "pay", "args": {"ref": "1"}}]
    report = w.run(plan(*steps, {"id": "book", "tool": "book", "args": {"until": result_of("pay.until")}}))
    assert (report.status, report.refusal.step, report.refusal.code) == (
        "compensated",
        "book",
        "invalid_args",
    )
    assert (w.provider.history, w.provider.live) == (["pay", "refund"], [])


@cf.tool(effect="irreversible", identity="transaction", amount=lambda args: (args.sum, "USD"))
def wire(op, sum: Decimal): ...


@pytest.mark.parametrize("amount", ["0." + "3" * 60_000, "1e-999999"], ids=["long", "tiny"])
def test_an_amount_with_too_many_decimal_places_is_refused_for_that(world, amount):
    with refused("limit", "more than 100 decimal places"):
        world(wire).client.call("wire", {"sum": amount}, intent="it")


@pytest.mark.parametrize(
    ("number", "says"), [(float("nan"), "not finite"), (10**100_000, "too large")], ids="12"
)
def test_a_number_that_json_lacks_is_refused_with_its_step_and_field(world, number, says):
    w = world(tool("book"), tool("charge"))
    with refused("invalid_plan", says) as caught:
        w.run(plan("book", step("charge", cents=number)))
    assert (caught.value.step, caught.value.field) == ("charge", "args.cents")
    with refused("invalid_args", says) as caught:
        w.client.begin("open").call("charge", {"ref": "1", "cents": number})
    assert caught.value.field == "cents"


def test_a_bad_step_id_is_explained_in_words(world):
    with refused("invalid_plan", "use 1 to 64 letters, digits, _ and -"):
        world(tool("book")).run(plan(step("book", id="book it")))


@pytest.mark.parametrize("slip", [{"link": result_of("boook.id")}, {"after": ["Book"]}])
def test_a_mistyped_step_id_gets_a_suggestion(world, slip):
    with refused("invalid_plan", "Did you mean 'book'"):
        world(tool("book"), tool("charge")).run(plan("book", step("charge", **slip)))


def test_identity_none_is_told_what_identity_can_be():
    with pytest.raises(cf.SetupError, match=r"such as \['ref'\], or .transaction."):
        cf.Runtime([tool("book", identity="none")])


def test_check_answers_for_a_dense_plan_of_two_thousand_steps(world):
    steps = [
        step("book", str(n), id=f"s{n}", after=[f"s{m}" for m in range(max(n - 40, 0), n)])
        for n in range(2000)
    ]
    envelopes = world(tool("book")).client.check(plan(*steps)).envelopes
    assert [each.after for each in envelopes] == [each["after"] for each in steps]


def test_a_model_is_told_that_only_the_id_of_a_result_was_kept(world):
    pay = returning({"id": "pi_1", "log": "x" * 200_000})
    pay.postcondition(lambda op: True)
    w = world(pay)
    for intent in ("first", "replayed"):
        assert "the result is larger than" in str(w.client.call("pay", {"ref": "1"}, intent=intent))


def test_the_exact_value_of_a_float_is_an_amount(world):
    w = world(tool("charge", amount=lambda args: (Decimal(args.cents / 100), "USD")))
    assert w.run(plan(step("charge", cents=1))).status == "committed"


@pytest.mark.parametrize("fails_in", ["normalize", "amount"])
def test_a_secret_that_came_by_from_is_hidden_when_working_out_terms_fails(world, caplog, fails_in):
    book = tool("book", amount=(lambda args: _raises(args.memo)) if fails_in == "amount" else None)
    if fails_in == "normalize":
        book.normalize(lambda op: _raises(op.args.memo))
    pay = returning({"token": "s3cret", "uses": 1}, Key, "read_only")
    w = world(pay, book)
    written = plan(step("pay"), step("book", memo=result_of("pay.token")))
    said = w.client.dry_run(written).model_dump_json() + w.run(written).model_dump_json() + caplog.text
    assert ("KeyError" in said, "s3cret" in said) == (True, False)


def test_a_number_in_a_string_of_json_keeps_its_digits(world):
    written = {
        "intent": "it",
        "steps": '[{"id": "a", "tool": "wire", "args": {"sum": 1.123456789012345678}}]',
    }
    assert world(wire).client.check(written).envelopes[0].amount == Decimal("1.123456789012345678")
