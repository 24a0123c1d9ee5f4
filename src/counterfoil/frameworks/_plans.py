"""A plan as a model's structured output, with a kind of step for each of the worker's tools."""

import copy
from collections.abc import Iterable
from typing import Any

from pydantic import GetJsonSchemaHandler, model_validator
from pydantic_core import core_schema

from counterfoil.frameworks._strict import Arguments, closed
from counterfoil.model import plan
from counterfoil.model.errors import SetupError
from counterfoil.model.reports import ToolInfo
from counterfoil.model.values import Message

_REFERENCE = closed(
    {plan.FROM: {"type": "string", "description": "STEP.FIELD: part of the result of an earlier step."}}
)


def plan_type(tools: Iterable[ToolInfo]) -> type[plan.Plan]:
    """A subclass of `cf.Plan` whose schema names these tools and their arguments, and suits strict mode.

    `tools` is `await client.tools()`, or some of them. The model isn't asked for an intent: give that to
    `client.submit`.
    """
    offered = [*tools]
    if not offered:
        raise SetupError("A plan needs at least one tool. Pass `await client.tools()`, and check the policy.")
    # Reading needs only to know where a reference may stand, and not what pydantic will name its schema.
    readers = {each.name: Arguments(each.args_schema, {"$ref": "#"}).read for each in offered}

    def with_plain_args(choice: Any) -> Any:
        if not isinstance(choice, dict):
            return choice
        choice = dict(choice)
        if isinstance(choice.get("args"), dict) and (read := readers.get(str(choice.get("tool")))):
            choice["args"] = read(choice["args"])
        if isinstance(choice.get("otherwise"), list):
            choice["otherwise"] = [*map(with_plain_args, choice["otherwise"])]
        return choice

    class Plan(plan.Plan):
        """Steps that take effect together, or are undone together."""

        @model_validator(mode="before")
        @classmethod
        def _from_strict(cls, data: Any) -> Any:
            if isinstance(data, dict) and isinstance(data.get("steps"), list):
                return data | {"steps": [*map(with_plain_args, data["steps"])]}
            return data

        @classmethod
        def __get_pydantic_json_schema__(cls, core: Any, handler: GetJsonSchemaHandler) -> Message:
            return _schema(offered, handler) | {"title": "Plan", "description": cls.__doc__}

    return Plan


def _schema(tools: list[ToolInfo], handler: GetJsonSchemaHandler) -> Message:
    def defined(name: str, schema: Message) -> Message:
        """A `$ref` to the schema. Pydantic refuses one to a definition that it didn't register itself."""
        given = {"pydantic_js_functions": [lambda *_: copy.deepcopy(schema)]}
        ref: Message = handler(core_schema.list_schema(core_schema.any_schema(ref=name, metadata=given)))
        return dict(ref["items"])

    def field(model: type[plan.Plan | plan.Step], name: str, schema: Message) -> Message:
        return {name: schema | {"description": model.model_fields[name].description}}

    reference = defined("From", _REFERENCE)
    choices = [
        {
            "tool": {"type": "string", "enum": [tool.name]},
            "args": defined(f"Args{place}", Arguments(tool.args_schema, reference).schema),
        }
        for place, tool in enumerate(tools)
    ]
    alternate = {"anyOf": [*map(closed, choices)], "description": plan.Alternate.__doc__}
    names = {"anyOf": [{"type": "array", "items": {"type": "string"}}, {"type": "null"}]}
    rest = field(plan.Step, "after", names)
    rest["otherwise"] = {"type": "array", "items": defined("Alternate", alternate)}
    rest |= field(plan.Step, "optional", {"type": "boolean"})
    steps = [
        closed(field(plan.Step, "id", {"type": "string"}) | choice | rest) | {"description": _purpose(tool)}
        for tool, choice in zip(tools, choices, strict=True)
    ]
    listed = {"steps": {"type": "array", "items": {"anyOf": steps}}}
    return closed(field(plan.Plan, "goal", {"type": "string"}) | listed)


def _purpose(tool: ToolInfo) -> str:
    """What a model needs to choose a tool, place it, and take `$from` its result."""
    sentences = [tool.description or tool.name]
    if tool.effect == "irreversible":
        sentences.append("It can't be undone, so it comes after the steps that can.")
    if fields := tool.result_schema.get("properties"):
        sentences.append(f"Its result has: {', '.join(fields)}.")
    return " ".join(sentences)
