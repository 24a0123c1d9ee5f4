"""From `--arg NAME=VALUE` to the arguments that the person means. A shell gives only text, with no types."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from counterfoil.cli.planfile import json_option, parse_json
from counterfoil.cli.syntax import ParseError
from counterfoil.model import limits
from counterfoil.model.errors import Refused
from counterfoil.model.reports import Gate, GatedStep
from counterfoil.model.values import Message, clean

_KINDS = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    list: "array",
    dict: "object",
    type(None): "null",
}
_ANY = "any"


class Typed(NamedTuple):
    """One `--arg`, as it was typed."""

    name: str
    text: str
    is_json: bool


def split(flags: Sequence[str]) -> list[Typed]:
    found: dict[str, Typed] = {}
    for flag in flags:
        left, equals, text = flag.partition("=")
        if not (equals and (name := left.removesuffix(":").strip())):
            message = "An --arg needs a name and a value."
            raise Refused("invalid_args", message, "Write --arg NAME=VALUE, with no spaces.", field="args")
        if name in found:
            raise _wrong(name, "is given twice", "Keep the one that you mean.")
        found[name] = Typed(name, text, is_json=left.endswith(":"))
    return [*found.values()]


def step_of(gate: Gate, name: str | None) -> GatedStep | None:
    """The step that would be amended. If that isn't plain, the worker's refusal says so."""
    own = {each.step for each in gate.steps if each.passed_by is None}
    name = own.pop() if name is None and len(own) == 1 else name
    return next((each for each in gate.steps if each.step == name), None)


def arguments(given: Sequence[Typed], schema: Message, shown: Message) -> Message:
    """`schema` is the tool's, and `shown` has the arguments at the gate. Either may be empty."""
    listed = schema.get("properties", {})
    keys = _aliases(shown, listed)
    names = {key: name for name, key in keys.items()}
    values = {}
    for each in given:
        was = shown.get(names.get(each.name, each.name))
        if each.is_json:
            values[each.name] = json_option(f"--arg {clean(each.name, 100)}", each.text)
        elif (part := listed.get(keys.get(each.name, each.name))) is not None:
            values[each.name] = _value(each, {*_kinds(part, schema)}, was)
        elif was is None or (isinstance(was, str) and each.text == "null"):
            values[each.name] = _untyped(each)
        else:
            # Only the worker knows whether it may be null.
            values[each.name] = _value(each, {_KINDS[type(was)], "null"}, was)
    return values


def _aliases(shown: Message, listed: Message) -> dict[str, str]:
    """A gate has the function's names, and a schema their aliases. This pairs `pay_to` with `payTo`."""

    def letters(name: str) -> str:
        return re.sub(r"[\W_]", "", name).casefold()

    spare = listed.keys() - shown.keys()
    alike = {name: [key for key in spare if letters(key) == letters(name)] for name in shown.keys() - listed}
    return {name: keys[0] for name, keys in alike.items() if len(keys) == 1}


def _value(given: Typed, kinds: set[str], was: Any) -> Any:
    """Where text and another type both fit, a number or a boolean is read like the value that it replaces."""
    name, text = given.name, given.text
    if not kinds & {"string", _ANY}:
        if not text.strip() or (text.strip() == "null" and "null" not in kinds):
            remedy = "Give a value" + (", or null." if "null" in kinds else ".")
            raise _wrong(name, f"can't be {text.strip() or 'empty'}", remedy)
        is_nested = text.lstrip().startswith(("[", "{"))
        return json_option(f"--arg {clean(name, 100)}", text) if is_nested else _json_or_text(text)
    value = _json_or_text(text)
    kind = _KINDS[type(value)]
    fits = kind in kinds or _ANY in kinds or (kind == "integer" and "number" in kinds)
    stays_text = (
        isinstance(was, str) and kind != "null" and (_ANY in kinds or kind not in ("array", "object"))
    )
    return value if fits and kind != "string" and not stays_text else text


def _untyped(given: Typed) -> Any:
    """The worker reads text as the argument's own type, and a whole number as text if it must."""
    if given.text == "null":
        remedy = f"""Write {given.name}:=null for no value, or {given.name}:='"null"' for the word."""
        raise _wrong(given.name, "has no known type here, so null has two meanings", clean(remedy, 400))
    value = _json_or_text(given.text)
    return value if type(value) is int and str(value) == given.text else given.text


def _json_or_text(text: str) -> Any:
    try:
        return parse_json(text)
    except ParseError:
        return text


def _kinds(part: Any, schema: Message, depth: int = 0) -> Iterator[str]:
    if not isinstance(part, dict) or depth > limits.NESTING:
        yield _ANY
    elif "$ref" in part:
        yield from _kinds(schema.get("$defs", {}).get(part["$ref"].rpartition("/")[2]), schema, depth + 1)
    elif options := part.get("anyOf") or part.get("oneOf"):
        yield from (kind for each in options for kind in _kinds(each, schema, depth + 1))
    elif "enum" in part:
        yield from (_KINDS[type(each)] for each in part["enum"])
    else:
        kind = part.get("type", _ANY)
        yield from [kind] if isinstance(kind, str) else kind


def _wrong(name: str, problem: str, remedy: str) -> Refused:
    return Refused("invalid_args", f"--arg {clean(name, 100)} {problem}.", remedy, field=clean(name, 100))
