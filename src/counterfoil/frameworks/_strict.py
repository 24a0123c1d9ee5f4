"""A tool's arguments in the small part of JSON Schema that strict structured output takes, and back.

There every object is closed and every field is required. So null stands for an argument that is left out,
and a value with no fixed shape is written as {"$json": TEXT}. Other constraints become words in a
description, since providers differ in which they take, and the worker enforces them all.
"""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

from counterfoil.model.plan import FROM
from counterfoil.model.values import Message

JSON = "$json"
# Strict mode takes ten levels, and a plan uses some of them before it gets to a step's arguments.
DEEPEST = 4

_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}
_CONSTRAINTS = (
    *("default", "format", "pattern", "minLength", "maxLength", "minItems", "maxItems", "uniqueItems"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
)


class Form(NamedTuple):
    """One way to write a value."""

    schema: Message
    read: Callable[[Any], Any] = lambda written: written


def closed(properties: Message) -> Message:
    return {
        "type": "object",
        "properties": properties,
        "required": [*properties],
        "additionalProperties": False,
    }


_NULL = Form({"type": "null"})


class Arguments:
    """`reference` is the schema of a `$from`, which may stand for any value."""

    def __init__(self, schema: Message, reference: Message) -> None:
        self._root = schema
        self._reference = Form(reference)
        self.schema, self.read = self._object(schema, 0)

    def _forms(self, schema: Any, depth: int, followed: tuple[str, ...] = ()) -> list[Form]:
        schema = schema if isinstance(schema, dict) else {}
        if (ref := schema.get("$ref")) and ref not in followed:
            return self._forms(self._target(ref), depth, (*followed, ref))
        options = schema.get("anyOf") or schema.get("oneOf")
        if len(schema.get("allOf", ())) == 1:
            options = schema["allOf"]
        if isinstance(kind := schema.get("type"), list) and "enum" not in schema:
            options = [schema | {"type": each} for each in kind]
        if options:
            return [form for each in options for form in self._forms(each, depth, followed)]

        values = [schema["const"]] if "const" in schema else schema.get("enum")
        if values and all(type(each) in _TYPES for each in values):
            return [
                Form({"type": name, "enum": alike} if name != "null" else _NULL.schema)
                for python, name in _TYPES.items()
                if (alike := [each for each in values if type(each) is python])
            ]
        if kind in _TYPES.values():
            return [Form({"type": kind})]
        if kind == "array" and depth < DEEPEST and "prefixItems" not in schema:
            item = _any_of([*self._forms(schema.get("items"), depth + 1), self._reference])
            return [Form({"type": "array", "items": item.schema}, lambda items: [*map(item.read, items)])]
        if "properties" in schema and depth < DEEPEST and not _is_open(schema):
            return [self._object(schema, depth + 1)]
        plain = [] if kind else [Form({"type": each}) for each in ("string", "number", "boolean", "null")]
        return [*plain, _as_text(schema)]

    def _object(self, schema: Message, depth: int) -> Form:
        fields: dict[str, Form] = {}
        unset_by_null = set()
        for name, field in schema.get("properties", {}).items():
            field = field if isinstance(field, dict) else {}
            forms = self._forms(field, depth)
            notes = self._describe(field)
            # Where null is itself a value, and not the default, it has to mean that value.
            null_is_a_value = _NULL in forms and field.get("default", ...) is not None
            if name not in schema.get("required", ()) and not null_is_a_value:
                unset_by_null.add(name)
                forms.append(_NULL)
                notes.append("Null leaves it out.")
            form = _any_of([*forms, self._reference])
            fields[name] = Form(form.schema | ({"description": " ".join(notes)} if notes else {}), form.read)

        def read(written: Message) -> Message:
            return {
                name: fields[name].read(value) if name in fields else value
                for name, value in written.items()
                if value is not None or name not in unset_by_null
            }

        return Form(closed({name: form.schema for name, form in fields.items()}), read)

    def _describe(self, field: Message) -> list[str]:
        stated: Message = {}
        for each in [*field.get("anyOf", ()), field]:
            if isinstance(each, dict):
                stated |= (self._target(each["$ref"]) if "$ref" in each else {}) | each
        rules = [f"{key}: {json.dumps(stated[key])}." for key in _CONSTRAINTS if stated.get(key) is not None]
        return [stated["description"], *rules] if stated.get("description") else rules

    def _target(self, ref: str) -> Message:
        found: Any = self._root
        for key in ref.split("/")[1:]:
            found = found.get(key) if isinstance(found, dict) else None
        return found if isinstance(found, dict) else {}


def _is_open(schema: Message) -> bool:
    return schema.get("additionalProperties", False) is not False or "patternProperties" in schema


def _as_text(schema: Message) -> Form:
    shape = {key: value for key, value in schema.items() if key not in ("title", "description", "default")}
    notes = "The value, as JSON text." + (f" Its schema: {json.dumps(shape)}" if shape else "")

    def read(written: Message) -> Any:
        try:
            return json.loads(written[JSON])
        except (ValueError, TypeError, RecursionError):
            raise ValueError(f'"{JSON}" must hold JSON as text, such as "{{\\"a\\": 1}}"') from None

    return Form(closed({JSON: {"type": "string", "description": notes}}), read)


def _any_of(forms: list[Form]) -> Form:
    forms = [form for at, form in enumerate(forms) if form.schema not in [each.schema for each in forms[:at]]]

    def read(written: Any) -> Any:
        # What fits no form came from a model that isn't held to the schema. The worker judges it.
        return next((form.read(written) for form in forms if _fits(written, form.schema)), written)

    return Form({"anyOf": [form.schema for form in forms]}, read)


def _fits(value: Any, schema: Message) -> bool:
    if "anyOf" in schema:
        return any(_fits(value, each) for each in schema["anyOf"])
    if "$ref" in schema:
        return isinstance(value, dict) and FROM in value
    if isinstance(value, dict):
        fields = schema.get("properties")
        return (
            fields is not None
            and fields.keys() == value.keys()
            and all(_fits(item, fields[name]) for name, item in value.items())
        )
    if isinstance(value, list):
        return "items" in schema and all(_fits(item, schema["items"]) for item in value)
    kind = _TYPES.get(type(value))
    same_kind = schema["type"] == kind or {schema["type"], kind} == {"integer", "number"}
    return same_kind and value in schema.get("enum", [value])
