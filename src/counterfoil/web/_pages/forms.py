"""From a form's fields to a step's arguments or a provider's result, so that nobody has to write JSON."""

import json
import re
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

from counterfoil.core.search import leaves
from counterfoil.model import limits
from counterfoil.model.errors import Refused
from counterfoil.model.reports import Gate, GatedStep
from counterfoil.model.values import MASK, Message, clean
from counterfoil.web import _bodies
from counterfoil.web._pages.words import visible

Form = dict[str, str]

ONE_LINE_CHARS = 80
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,70})(\.\d{1,70})?", re.ASCII)


class Field(NamedTuple):
    name: str
    kind: Literal["line", "lines", "number", "flag", "json"]
    text: str
    """Its value, as the form first shows it."""

    @property
    def key(self) -> str:
        return f"arg.{self.name}"


def amendable(gate: Gate) -> dict[str, GatedStep]:
    """By name. Of a step's alternates, an amendment is of the first."""
    first = {each.step: each for each in reversed(gate.steps)}
    return {name: each for name, each in first.items() if each.args}


def step_named(gate: Gate, name: str) -> GatedStep:
    if (step := amendable(gate).get(name)) is None:
        raise Refused("not_found", f"The gate has no step {clean(name, 64)!r} to amend.", "Read it again.")
    return step


def fields_of(step: GatedStep) -> list[Field]:
    return [_field(name, value) for name, value in step.args.items()]


def changed_arguments(step: GatedStep, form: Form) -> Message:
    """Only those that were edited, so that no other passes through a browser's idea of text."""
    edited = (each for each in fields_of(step) if form.get(each.key, each.text) != each.text)
    if not (changes := {each.name: _value(each, form[each.key], step.args[each.name]) for each in edited}):
        raise Refused(
            "invalid_args", "Nothing was changed.", "Change a value, or go back and approve it as it is."
        )
    return changes


def has_as_typed(step: GatedStep, form: Form, *, trusting: bool) -> bool:
    """`normalize` may have replaced a value. A secret can't be compared, and so has it only if `trusting`."""

    def has(field: Field) -> bool:
        spellings = (field.text, _field(field.name, step.normalized_from.get(field.name)).text or field.text)
        typed = _squeezed(form.get(field.key, field.text))
        return typed in map(_squeezed, spellings) or (trusting and MASK in field.text)

    return all(map(has, fields_of(step)))


def result_for(choice: str, form: Form) -> Any:
    """Only the fields of the choice that was made count."""
    whole = form.get(f"record.{choice}", "").strip()
    result = _bodies.parsed(whole, "provider's record") if whole else None
    for key, typed in form.items():
        if (path := key.removeprefix(f"entry.{choice}.")) != key and (text := typed.strip()):
            value = _bodies.parsed(text, clean(path, 64) or "result") if text[0] in "[{" else text
            result = _with(result, filter(None, path.split(".", limits.NESTING)), value)
    return result


def have_a_value_in_common(one: Any, other: Any) -> bool:
    return not {*leaves(one)}.isdisjoint(leaves(other))


def _field(name: str, value: Any) -> Field:
    if isinstance(value, dict | list):
        return Field(name, "json", visible(json.dumps(value, ensure_ascii=False, indent=2)))
    if isinstance(value, bool | int | float):
        return Field(name, "flag" if isinstance(value, bool) else "number", json.dumps(value))
    text = visible(value or "")
    return Field(name, "lines" if "\n" in text or len(text) > ONE_LINE_CHARS else "line", text)


def _value(field: Field, text: str, was: Any) -> Any:
    """Whatever isn't of the argument's kind stays text, and the tool's own types then judge it."""
    if field.kind in ("json", "flag") or (field.kind == "number" and _NUMBER.fullmatch(text.strip())):
        return _bodies.parsed(text, f"value of {clean(field.name, 64)}")
    return _bodies.parsed(text, field.name) if was is None and text[0] in "[{" else text


def _squeezed(text: str) -> str:
    return "".join(text.split())


def _with(result: Any, path: Iterable[str], value: Any) -> Any:
    if not (parts := [*path]):
        return value
    inner = result if isinstance(result, dict) else {}
    return inner | {parts[0]: _with(inner.get(parts[0]), parts[1:], value)}
