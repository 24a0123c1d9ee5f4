"""A contract's `summary`: one line for people, with the arguments in braces.

It is data and not a function, so that a service with no tools can fill it in, and only from masked values.
"""

import json
import re
from collections.abc import Collection, Iterator
from string import Formatter
from typing import Any

from counterfoil.model.errors import Refused
from counterfoil.model.plan import FROM, pick
from counterfoil.model.records import Terms
from counterfoil.model.values import Message, clean

AMOUNT = "amount"
VALUE_CHARS = 80
SUMMARY_CHARS = 300


def mistakes_in(template: object, arguments: Collection[str], has_amount: bool) -> Iterator[str]:
    if template is None:
        return
    if not isinstance(template, str) or not template.strip():
        yield 'summary= must be text with arguments in braces, such as "Pay {amount} to {vendor}".'
        return
    try:
        parts = [*Formatter().parse(template)]
    except ValueError:
        yield "summary= has a brace that isn't paired. Write {{ or }} for a brace itself."
        return
    known = [*dict.fromkeys([*arguments, *[AMOUNT] * has_amount])]
    for _, path, style, conversion in parts:
        if style or conversion:
            yield f"summary= gives {path!r} a format. Put only its name in the braces."
        elif path is not None and path.partition(".")[0] not in known:
            yield f"summary= names {path!r}, which is no argument. Use: {', '.join(known)}."


def filled(template: str, terms: Terms, *, has_amount: bool) -> str:
    def value(path: str) -> str:
        if path == AMOUNT and has_amount:
            return str(terms.amount or "an amount that isn't known yet")
        return in_words(terms.shown, terms.normalized_from, path)

    parts = (text + (value(path) if path else "") for text, path, _, _ in Formatter().parse(template))
    return clean(" ".join("".join(parts).split()), SUMMARY_CHARS)


def in_words(args: Message, normalized_from: Message, path: str) -> str:
    """An argument, or a part of one, beside what it was before `normalize`."""
    now, before = _part(args, path), _part(normalized_from, path)
    said = _plain(now)
    # Such as 42 in customer-42, which would only make the line longer.
    is_within = re.search(rf"(?<![^\W_]){re.escape(_plain(before))}(?![^\W_])", said, re.IGNORECASE)
    return said if before is None or is_within else f'{said} (asked for as "{_plain(before)}")'


def _part(args: Message, path: str) -> Any:
    whole = args.get(path.partition(".")[0])
    try:
        return whole if _source(whole) else pick(whole, path)
    except Refused:
        return None


def _source(value: Any) -> str | None:
    return str(value[FROM]) if isinstance(value, dict) and value.keys() == {FROM} else None


def _plain(value: Any) -> str:
    if source := _source(value):
        step, _, path = source.partition(".")
        return clean(f"(the {path or 'result'} of step {step})", VALUE_CHARS)
    if isinstance(value, list) and all(isinstance(each, str) for each in value):
        value = ", ".join(value)
    if value in (None, ""):
        return "(none)"
    return clean(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False), VALUE_CHARS)
