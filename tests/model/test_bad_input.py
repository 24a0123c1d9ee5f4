"""Bad input is refused before any effect, with the step, the field and a remedy."""

import functools

import pytest
from pydantic import BaseModel

import counterfoil as cf
from counterfoil.model import limits
from tests.support.world import plan, refused, result_of, step, tool


class Quote(BaseModel):
    id: str
    lines: list[int]


@cf.tool(effect="read_only")
def quote(op, ref: str) -> Quote:
    return Quote(id="q", lines=[7])


@pytest.fixture
def shop(world):
    return world(tool("charge"), tool("book"), tool("old", retired=True), quote)


def nested(depth):
    return functools.reduce(lambda inner, _: [inner], range(depth), 1)


@pytest.mark.parametrize(
    ("second", "code", "field", "says"),
    [
        (step("boook", id="b"), "unknown_tool", "tool", "Did you mean 'book'"),
        (step("old", id="b"), "unknown_tool", "tool", "is retired"),
        (step("charge.compensation", id="b"), "unknown_tool", "tool", "There is no tool"),
        ({"id": "b", "tool": "book"}, "invalid_args", "ref", r"is required.*book\(ref, cents\?"),
        (step("book", id="b", cents="many"), "invalid_args", "cents", "valid integer"),
        (step("book", id="b", cents=True), "invalid_args", "cents", "not true or false"),
        (step("book", id="b", cents=1.5), "invalid_args", "cents", "fractional"),
        (step("book", id="b", colour="red"), "invalid_args", "colour", "is not an argument"),
        (step("book", id="b", link=result_of("quote.id"), cents="x"), "invalid_args", "cents", "integer"),
        (step("book", id="b", link=result_of("nowhere.id")), "invalid_plan", "link", "no other step"),
        (step("book", id="b", link=result_of("b.id")), "invalid_plan", "link", "no other step"),
        (step("book", id="b", link=result_of(7)), "invalid_plan", "link", "malformed"),
        (step("book", id="b", link=result_of("quote.total")), "invalid_plan", "link", "fields: id, lines"),
        (step("book", id="b", link=result_of("quote.lines.first")), "invalid_plan", "link", "doesn't return"),
        (step("book", id="b", after=["nowhere"]), "invalid_plan", "after", "which is no step"),
        (step("book", id="b", after=["b"]), "invalid_plan", "after", "in a circle"),
        (step("book", id="b", otherwise=[step("nothing")]), "unknown_tool", "tool", "There is no tool"),
        (step("book", id="b", otherwise=[step("book")] * 9), "invalid_plan", "otherwise", "at most 8"),
        (step("book", id="b") | {"gate": None}, "invalid_plan", "gate", "is not a field of a plan"),
        (step("book", id="b", memo="x" * limits.ARGS_BYTES), "limit", "args", "larger than"),
        (step("book", id="b", memo="世" * 11_000), "limit", "args", "outside ASCII takes 6"),
        (step("charge", id="b", cents=5), "conflict", "cents", "cents=100"),
    ],
)
def test_bad_step_is_refused_before_any_effect_and_keeps_the_intent_free(shop, second, code, field, says):
    with refused(code, says) as caught:
        shop.client.submit(plan("quote", "charge", second))
    assert (caught.value.step, caught.value.field) == ("b", field)
    shop.advance(60)
    assert shop.provider.requests == []
    assert shop.run(plan("charge")).status == "committed"


@pytest.mark.parametrize(
    ("written", "code", "says"),
    [
        ([], "invalid_plan", "is not an object"),
        ("charge it", "invalid_plan", "is not an object"),
        ({"intent": "it"}, "invalid_plan", "'steps' is required"),
        (plan(), "invalid_plan", "at least 1"),
        ({"intent": "it", "steps": ["charge"]}, "invalid_plan", "Step '#1'"),
        (plan("charge", "charge"), "invalid_plan", "Its id is used twice"),
        (plan(step("charge", id="a.b")), "invalid_plan", "'id' is wrong"),
        (plan("charge") | {"Steps": []}, "invalid_plan", "repeated in another letter case"),
        (plan("charge") | {"policy": {}}, "invalid_plan", "'policy' is not a field"),
        (plan("charge", intent=None), "invalid_plan", "The intent is missing"),
        (plan("charge", intent=" "), "invalid_plan", "The intent is missing"),
        (plan("charge", intent="a\nb"), "invalid_plan", "control character"),
        (plan("charge", intent="acme::it"), "invalid_plan", "'::'"),
        (plan("charge", intent="x" * (limits.NAME_CHARS + 1)), "limit", "too long"),
        (plan(step("charge", link=float("nan"))), "invalid_plan", "not finite"),
        (plan(step("charge", link=object())), "invalid_plan", "not JSON"),
        (plan(step("charge", memo="\ud800")), "invalid_plan", "not valid Unicode"),
        (plan(step("charge", link=nested(limits.NESTING))), "limit", "nested more than"),
        (plan(step("charge", memo="x" * limits.PLAN_BYTES)), "limit", "larger than"),
        (plan(*(step("book", id=f"s{n}") for n in range(limits.STEPS + 1))), "limit", "the limit is 2000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "plan",
)
def test_bad_plan_is_refused_with_its_cause(shop, written, code, says):
    with refused(code, says):
        shop.client.submit(written)
    assert shop.provider.requests == []


def test_plan_that_contains_itself_is_refused(shop):
    written = plan("charge")
    written["steps"][0]["args"]["link"] = written
    with refused("limit", "nested"):
        shop.client.submit(written)


def test_plan_is_read_in_any_letter_case_and_as_a_model(shop):
    shouted = {"Intent": "it", "STEPS": [{"Id": "charge", "Tool": "charge", "Args": {"ref": 1}}]}
    assert shop.run(shouted).status == "committed"
    assert shop.run(cf.Plan.model_validate(plan("charge"))).status == "committed"
    assert [each["ref"] for each in shop.provider.records] == ["1"]


@pytest.mark.parametrize(
    ("ask", "code"),
    [
        (lambda c: c.get("nothing"), "not_found"),
        (lambda c: c.cancel("nothing"), "not_found"),
        (lambda c: c.approve("gate_0", by="dana"), "not_found"),
        (lambda c: c.resolve("case_0", "accept", by="dana"), "not_found"),
        (lambda c: c.undo("nothing", by="dana"), "not_found"),
        (lambda c: c.approve(7, by="dana"), "invalid_args"),
        (lambda c: c.evidence("key", outcome="maybe"), "invalid_args"),
        (lambda c: c.evidence(outcome="executed"), "invalid_args"),
        (lambda c: c.evidence("key", outcome="executed", result="x" * limits.RESULT_BYTES), "limit"),
        (lambda c: c.call("charge", {"ref": "1"}, intent="it", wait=-1), "invalid_args"),
        (lambda c: c.call("charge", ["1"], intent="it"), "invalid_plan"),
        (lambda c: c.begin("it", expires=0), "invalid_args"),
        (lambda c: c.begin("it", tools=["nothing"]), "unknown_tool"),
        (lambda c: c.begin("it").call("charge", ["1"]), "invalid_args"),
        (lambda c: c.list(status="done"), "invalid_args"),
        (lambda c: c.list(limit=limits.PAGE_ROWS + 1), "limit"),
        (lambda c: c.inbox(after="page 2"), "invalid_args"),
        (lambda c: c.pause("nothing", by="dana"), "unknown_tool"),
        (lambda c: c.acting_as(""), "invalid_args"),
        (lambda c: c.acting_as("bot", "a:b"), "invalid_args"),
    ],
)
def test_bad_request_is_refused_with_a_remedy(shop, ask, code):
    with refused(code):
        ask(shop.client)
    assert shop.provider.requests == []


def test_malformed_signals_change_nothing_and_are_noted(world):
    w = world(tool("wire", "irreversible"))
    gate = w.run(plan("wire")).gates[0].id
    signals = [
        ("approve", None),
        ("approve", "yes"),
        ("approve", {"gate": gate}),
        ("approve", {"gate": gate, "by": ["dana"]}),
        ("approve", {"gate": gate, "by": "dana", "note": 7}),
        ("approve", {"gate": "gate_0", "by": "dana"}),
        ("resolve", {"case": gate, "as": "accept", "by": "dana"}),
        ("evidence", {"outcome": "executed"}),
        ("submit", {"plan": plan("wire")}),
    ]
    for name, value in signals:
        w.signal(name, value)
    assert [each.kind for each in w.client.get("it").journal()].count("ignored") == len(signals)
    assert (w.gate().id, w.provider.requests) == (gate, [])

    w.signal("approve", {"gate": gate, "by": "dana"})
    assert (w.settle("it").status, w.provider.live) == ("committed", ["wire-1"])


def test_a_misspelt_argument_is_not_said_to_be_required(world):
    with refused("invalid_args", "'ref' of charge is required; 'rfe' is not an argument"):
        world(tool("charge")).client.call("charge", {"rfe": "1"}, intent="it")
