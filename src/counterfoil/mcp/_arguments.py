"""An MCP tool's JSON Schema as the parameters of a Python function."""

import json
import keyword
import re
from inspect import Parameter
from typing import Annotated, Any, Literal, get_args

from jsonschema import Draft202012Validator
from jsonschema.exceptions import SchemaError, best_match
from jsonschema.validators import validator_for
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, WithJsonSchema
from referencing import Registry

from counterfoil.model.values import Message, clean

# So that 500, 500.0 and "500" are one intention, as they are for any other tool.
_TYPES: dict[str, Any] = {"string": str, "integer": int, "number": int | float, "boolean": bool}
_DEEPEST_REFERENCE = 3
# The default of an argument whose null is sent. As text, so that an approver can tell the two apart.
LEFT_OUT = "(left out)"


def parameters(
    schema: Message, hidden: set[str], reserved: set[str], *, sends_null: bool = False
) -> dict[str, Parameter]:
    """By the server's name for each. None is given a name that is `reserved`."""
    validator = _validator(schema)
    found: dict[str, Parameter] = {}
    for name, part in schema.get("properties", {}).items():
        if name not in hidden:
            part = part if isinstance(part, dict) else {}
            required = name in schema.get("required", ())
            default = Parameter.empty if required else part.get("default")
            shown = _inlined(part, schema, 0)
            annotation = _annotation(validator.evolve(schema=part), shown, required)
            if sends_null and not required and "default" not in part and _names_null(shown):
                default, annotation = LEFT_OUT, _or_left_out(annotation)
            found[name] = Parameter(
                identifier(name, reserved | {each.name for each in found.values()}),
                Parameter.KEYWORD_ONLY,
                default=default,
                annotation=annotation,
            )
    return found


def _names_null(shown: Message) -> bool:
    choices = [shown, *(shown.get("anyOf") or ()), *(shown.get("oneOf") or ())]
    return any("null" in str(each.get("type")) for each in choices if isinstance(each, dict))


def _or_left_out(annotation: Any) -> Any:
    return Annotated[
        Literal[LEFT_OUT] | annotation, Field(union_mode="left_to_right"), get_args(annotation)[-1]
    ]


def unsupported(schema: Message) -> str | None:
    """Why some calls that the schema allows would be refused."""
    try:
        validator_for(schema, Draft202012Validator).check_schema(schema)
    except SchemaError:
        return "its schema isn't valid"
    is_open = schema.get("additionalProperties") not in (None, False) or "patternProperties" in schema
    if is_open or schema.keys() & {"anyOf", "oneOf", "allOf", "$ref"}:
        return "only the arguments under its schema's `properties` can be given"
    return None


def takes_null(schema: Message, name: str) -> bool:
    return bool(_validator(schema).evolve(schema=schema["properties"][name]).is_valid(None))


def _validator(schema: Message) -> Any:
    # An empty registry, or a `$ref` to a URL would be fetched.
    return validator_for(schema, Draft202012Validator)(schema, registry=Registry())


def _annotation(validator: Any, shown: Message, required: bool) -> Any:
    def check(value: Any) -> Any:
        if (required or value is not None) and (error := best_match(validator.iter_errors(value))):
            # Not the error's own message, which quotes the value.
            where = f"its {clean(error.json_path[1:], 100)}" if error.absolute_path else "it"
            raise ValueError(
                f"{where} must have {error.validator} {clean(json.dumps(error.validator_value), 200)}"
            )
        return value

    def as_given(value: Any) -> Any:
        # Pydantic would read true as the number 1.
        return check(value) if isinstance(value, bool) else value

    kinds = {str(each.get("type")) for each in shown.get("anyOf") or [shown] if isinstance(each, dict)}
    kinds.discard("null")
    kind = _TYPES[only] | None if len(kinds) == 1 and (only := kinds.pop()) in _TYPES else Any
    return Annotated[kind, BeforeValidator(as_given), AfterValidator(check), WithJsonSchema(shown)]


def _inlined(part: Any, root: Message, depth: int) -> Any:
    """Pydantic can't show a `$ref` to a definition that it didn't make."""
    if isinstance(part, list):
        return [_inlined(each, root, depth) for each in part]
    if not isinstance(part, dict):
        return part
    rest = {name: _inlined(each, root, depth) for name, each in part.items() if name != "$ref"}
    match str(part.get("$ref")).split("/"):
        case ["#", "$defs" | "definitions" as group, name] if depth < _DEEPEST_REFERENCE:
            target = root.get(group, {}).get(name)
            return _inlined(target if isinstance(target, dict) else {}, root, depth + 1) | rest
    return rest


def identifier(name: str, taken: set[str]) -> str:
    name = re.sub(r"\W", "_", name, flags=re.ASCII).lstrip("_")
    name = name if name[:1].isalpha() else f"arg_{name}"
    while keyword.iskeyword(name) or name == "op" or name in taken or hasattr(BaseModel, name):
        name += "_"
    return name
