"""YAML without its implicit conversions.

A bare word is a number, a boolean or null only where that loses nothing. `no`, `012`, `1:30`, `1.10` and
`2025-01-02` stay text, and the tool's own argument type decides what they are.
"""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from counterfoil.cli.syntax import ParseError, malformed, repeated, too_deep
from counterfoil.model import limits
from counterfoil.model.habits import number
from counterfoil.model.values import clean

_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_CUT_SHORT = re.compile(r"[ \t]+#[0-9]")
_TEXT_TAGS = ("!", "tag:yaml.org,2002:str")
_QUOTE = "Put the whole value in quotes."


def parse_yaml(text: str) -> Any:
    """Raises ParseError."""
    if unfit := yaml.reader.Reader.NON_PRINTABLE.search(text):
        raise ParseError(unfit.start(), f"YAML doesn't allow the character {unfit[0]!a}", "Remove it.")
    try:
        return _Reader(text).document()
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        offset = mark.index if mark else 0
        # libyaml reads ahead, and so can meet its own limit before we meet ours.
        if "nesting depth" in str(error.problem):
            raise too_deep(offset) from None
        raise malformed(text, offset, "YAML", error.problem) from None


class _Reader:
    def __init__(self, text: str) -> None:
        self._text = text
        self._events: Iterator[Any] = yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._size = 0

    def document(self) -> Any:
        found = None
        for event in self._events:
            if isinstance(event, yaml.NodeEvent) and (value := self._value(event, 1)) is not None:
                if found is not None:
                    raise ParseError(_at(event), "a second document starts here", "Keep one plan to a file.")
                found = value
        return found

    def _value(self, event: Any, depth: int) -> Any:
        before = self._size
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise ParseError(_at(event), f"*{clean(event.anchor, 60)} names no finished anchor", _QUOTE)
            value, size = self._anchors[event.anchor]
            self._grow(event, size)
            return value
        is_scalar = isinstance(event, yaml.ScalarEvent)
        if event.tag and not (is_scalar and event.tag in _TEXT_TAGS):
            raise ParseError(_at(event), f"the tag {clean(event.tag, 60)!r} has no meaning in a plan", _QUOTE)
        if not is_scalar and depth > limits.NESTING:
            raise too_deep(_at(event))
        self._grow(event, 2 + len(event.value) if is_scalar else 2)
        if is_scalar:
            value = self._scalar(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._value(each, depth + 1) for each in self._inside()]
        else:
            value = self._mapping(bool(event.flow_style), depth)
        if event.anchor:
            self._anchors[event.anchor] = value, self._size - before
        return value

    def _scalar(self, event: Any) -> Any:
        text: str = event.value
        if event.style or event.tag:
            return text
        if text.lower() in _WORDS:
            return _WORDS[text.lower()]
        if _NUMBER.fullmatch(text):
            # 1.10 and 12e3 may be a version and an id, which a number would spell another way.
            return value if str(value := number(text)) == text else text
        if _CUT_SHORT.match(self._text, event.end_mark.index):
            remedy = f"{_QUOTE} For a comment, put a space after the #."
            raise ParseError(event.end_mark.index, "YAML would drop the # and all that follows it", remedy)
        return text

    def _mapping(self, in_braces: bool, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        for key in self._inside():
            if not isinstance(key, yaml.ScalarEvent):
                raise ParseError(_at(key), "this key is not text", _QUOTE)
            if key.value in own:
                raise repeated(_at(key), key.value)
            self._grow(key, 2 + len(key.value))
            event = next(self._events)
            if in_braces and isinstance(event, yaml.ScalarEvent) and not (event.value or event.style):
                problem = (
                    f"{clean(key.value, 60)!r} has no value (between braces, a comma ends the one before)"
                )
                raise ParseError(_at(key), problem, _QUOTE)
            own[key.value] = value = self._value(event, depth + 1)
            if key.value == "<<" and not all(isinstance(each, dict) for each in _listed(value)):
                raise ParseError(_at(key), "<< merges only mappings", "Give it an alias of one.")
        merged = [pair for each in reversed(_listed(own.pop("<<", []))) for pair in each.items()]
        return dict(merged) | own

    def _inside(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _grow(self, event: Any, size: int) -> None:
        """An alias counts as all that it stands for, so a few lines can't unfold into gigabytes."""
        self._size += size
        if self._size > 2 * limits.PLAN_BYTES:
            problem = f"by here the plan is larger than {limits.PLAN_BYTES:,} bytes"
            raise ParseError(_at(event), problem, "Split it, or pass large data by reference.", "limit")


def _at(event: Any) -> int:
    return int(event.start_mark.index)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
