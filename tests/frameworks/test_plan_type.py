"""A model that is held to a strict schema can write any plan, and the provider gets what it meant."""

import json
from decimal import Decimal
from typing import Annotated, Any, Literal

import jsonschema
import pytest
from pydantic import BaseModel, Field, ValidationError

import counterfoil as cf
from counterfoil.frameworks import plan_type
from tests.support.world import DECLINED, tool

STRICT = {"type", "properties", "required", "additionalProperties", "items", "anyOf", "enum", "$ref", "$defs"}


class Part(BaseModel):
    sku: Annotated[str, Field(alias="SKU")]
    count: int = Field(default=1, ge=1)
    parts: list["Part"] = []


class Card(BaseModel):
    kind: Literal["card"]
    number: str = "on file"


class Bank(BaseModel):
    kind: Literal["bank"]
    number: str | None


@cf.tool(effect="idempotent", identity=["paid_by"], dedupes_for=cf.FOREVER, residue=None)
async def order(
    op: cf.Operation,
    paid_by: str,
    parts: list[Part],
    means: Annotated[Card | Bank, Field(discriminator="kind")],
    labels: dict[str, Any],
    size: tuple[int, str],
    price: Decimal,
    speed: Literal["slow", "fast"] = "slow",
    retries: int | None = 3,
    anything: Any = None,
):
    """Order parts."""
    return await op.deps.send("order", op.key, args=op.args.model_dump(mode="json"))


def way(name, **args):
    return {"tool": name, "args": {"ref": "1", "cents": None, "memo": None, "link": None} | args}


ORDER = {
    "paid_by": {"$from": "pay.id"},
    "parts": [
        {"SKU": "lamp", "count": None, "parts": [{"SKU": {"$from": "pay.kind"}, "count": 2, "parts": None}]}
    ],
    "means": {"kind": "bank", "number": None},
    "labels": {"$json": '{"gift": null, "via": {"$from": "pay.kind"}}'},
    "size": {"$json": '[3, "cm"]'},
    "price": "9.50",
    "speed": None,
    "retries": None,
    "anything": '{"stays": "text"}',
}
WRITTEN = {
    "goal": "Buy a lamp",
    "steps": [
        {
            "id": "pay",
            **way("charge"),
            "after": None,
            "otherwise": [way("debit", link={"$json": "[1]"})],
            "optional": False,
        },
        {"id": "buy", "tool": "order", "args": ORDER, "after": None, "otherwise": [], "optional": False},
    ],
}


@pytest.fixture
def w(world):
    return world(tool("charge"), tool("debit"), order)


def by_agents_sdk(output_type):
    from agents import Agent, Runner, set_tracing_disabled
    from agents.testing import ScriptedModel, assistant_message

    set_tracing_disabled(True)
    model = ScriptedModel([[assistant_message(json.dumps(WRITTEN))]])
    result = Runner.run_sync(Agent(name="Planner", model=model, output_type=output_type), "Go.")
    assert model.last_call.output_schema.is_strict_json_schema()
    return result.final_output, model.last_call.output_schema.json_schema()


def by_pydantic_ai(output_type):
    from pydantic_ai import Agent, ModelResponse, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    shown = []

    def respond(messages, info):
        shown.extend(info.output_tools)
        return ModelResponse([ToolCallPart(shown[0].name, json.dumps(WRITTEN))])

    result = Agent(FunctionModel(respond), output_type=output_type).run_sync("Go.")
    return result.output, shown[0].parameters_json_schema


def by_langchain(output_type):
    from langchain_core.utils.function_calling import convert_to_openai_function

    return output_type(**WRITTEN), convert_to_openai_function(output_type, strict=True)["parameters"]


@pytest.mark.parametrize("ask", [by_agents_sdk, by_pydantic_ai, by_langchain])
def test_plan_written_in_strict_mode_sends_what_was_meant(w, ask):
    plan, schema = ask(plan_type(w.client.tools()))
    jsonschema.validate(WRITTEN, schema)
    assert isinstance(plan, cf.Plan) and len(w.client.check(plan).envelopes) == 3

    w.provider.next("charge", DECLINED)
    assert w.run(plan, intent="it").status == "committed"
    debit, bought = w.provider.records
    assert (debit["cents"], debit["memo"], debit["link"]) == (100, "", [1])
    assert bought["args"] == {
        "paid_by": debit["id"],
        "parts": [{"sku": "lamp", "count": 1, "parts": [{"sku": "debit", "count": 2, "parts": []}]}],
        "means": {"kind": "bank", "number": None},
        "labels": {"gift": None, "via": "debit"},
        "size": [3, "cm"],
        "price": "9.50",
        "speed": "slow",
        "retries": None,
        "anything": '{"stays": "text"}',
    }


def test_schema_keeps_to_what_strict_mode_takes(w):
    def check(node):
        assert node.keys() - {"title", "description"} <= STRICT
        assert node.keys() & {"type", "anyOf"} or node.keys() == {"$ref"}
        if node.get("type") == "object":
            assert node["additionalProperties"] is False and node["required"] == [*node["properties"]]
        inner = [
            *node.get("properties", {}).values(),
            *node.get("$defs", {}).values(),
            *node.get("anyOf", ()),
        ]
        for each in inner + ([node["items"]] if node.get("type") == "array" else []):
            check(each)

    check(schema := plan_type(w.client.tools()).model_json_schema())
    assert "intent" not in schema["properties"]
    assert "Order parts." in json.dumps(schema) and "minimum: 1." in json.dumps(schema)


def test_mistakes_are_named(w):
    with pytest.raises(ValidationError, match="must hold JSON as text"):
        plan_type(w.client.tools())(steps=[{"id": "pay", **way("charge", link={"$json": "{"})}])
    with pytest.raises(cf.SetupError, match="at least one tool"):
        plan_type([])


def test_plan_goes_on_without_a_step_that_the_model_made_optional(w):
    steps = [
        {"id": name, **way(name), "after": [], "otherwise": [], "optional": True}
        for name in ("charge", "debit")
    ]
    w.provider.next("charge", DECLINED)
    report = w.run(plan_type(w.client.tools())(goal="Both", steps=steps), intent="it")
    assert (report.status, report.failed, len(w.provider.records)) == ("committed", 1, 1)
