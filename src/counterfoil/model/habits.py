"""How models and their clients write values: as JSON inside a string, and as null where they mean nothing."""

import json
from decimal import Decimal
from typing import Any

from pydantic import BaseModel

from counterfoil.model import limits
from counterfoil.model.values import Message, flaw

_EVERY_KIND = {"string", "null", "object", "array"}
_LONGEST_NUMBER = 70


def number(text: str) -> int | float | str:
    """A JSON number. It stays text if a float would round it, so that a Decimal argument gets every digit."""
    if len(text) > _LONGEST_NUMBER or len(text.lower().partition("e")[2]) > 4:
        return text
    if text.lstrip("-").isdigit():
        return int(text)
    return float(text) if Decimal(repr(float(text))) == Decimal(text) else text


def without_repeats(pairs: list[tuple[str, Any]]) -> Message:
    """For `json.loads`, which would keep the last of two equal keys."""
    found: Message = {}
    for name, value in pairs:
        if name in found:
            raise ValueError(f"the key {name!r} is given twice")
        found[name] = value
    return found


def decoded(value: Any) -> Any:
    """The list or object that a string spells in JSON. Anything else comes back as it is."""
    if not (isinstance(value, str) and value.lstrip().startswith(("[", "{"))):
        return value
    try:
        inner = json.loads(value, object_pairs_hook=without_repeats, parse_float=number, parse_int=number)
    except (ValueError, RecursionError):
        return value
    return value if flaw(inner, limits.PLAN_BYTES) else inner


def as_meant(args: Message, schema: Message) -> Message:
    """Arguments that the schema would refuse, as their writer meant them, where only one reading fits."""

    def options(part: Any, depth: int = 0) -> list[Message]:
        if not isinstance(part, dict) or depth > limits.NESTING:
            return [{}]
        if "$ref" in part:
            return options(schema.get("$defs", {}).get(part["$ref"].rpartition("/")[2]), depth + 1)
        either = part.get("anyOf") or part.get("oneOf")
        return [each for option in either for each in options(option, depth + 1)] if either else [part]

    def kinds(part: Any) -> set[str]:
        types = [each.get("type", _EVERY_KIND) for each in options(part)]
        return {kind for each in types for kind in ([each] if isinstance(each, str) else each)}

    def is_unset(value: Any, part: Any) -> bool:
        nothing = "null" if value is None else "string" if value == "" else None
        return nothing is not None and nothing not in kinds(part)

    def read(value: Any, part: Any) -> Any:
        if "string" not in kinds(part):
            value = None if value == "null" and "null" in kinds(part) else decoded(value)
        kind = "object" if isinstance(value, dict) else "array" if isinstance(value, list) else None
        fitting = [each for each in options(part) if each.get("type") == kind]
        if kind is None or len(fitting) != 1:
            return value
        if kind == "array":
            return [read(item, fitting[0].get("items")) for item in value]
        listed = fitting[0].get("properties", {})
        optional = listed.keys() - set(fitting[0].get("required", ()))
        return {
            key: read(item, listed.get(key, fitting[0].get("additionalProperties")))
            for key, item in value.items()
            if not (key in optional and is_unset(item, listed[key]))
        }

    meant: Message = read(args, schema)
    return meant


def under_aliases(given: Any, valid: Any) -> Any:
    """Pydantic would pass over a model's field that is given by its name, and not by its alias."""
    if isinstance(given, list) and isinstance(valid, list | tuple) and len(given) == len(valid):
        return [*map(under_aliases, given, valid)]
    if not (isinstance(given, dict) and isinstance(valid, dict | BaseModel)):
        return given
    parts = dict(valid)
    fields = type(valid).model_fields if isinstance(valid, BaseModel) else {}
    keys = {name: field.validation_alias for name, field in fields.items()}
    names = {key: name for name, key in keys.items() if isinstance(key, str)}
    renamed = {name: key for key, name in names.items() if key not in given and name not in names}
    return {
        renamed.get(key, key): under_aliases(item, parts.get(names.get(key, key)))
        for key, item in given.items()
    }
