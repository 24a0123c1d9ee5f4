"""Reading a plan, or any other JSON value, as people really save it."""

import json
import re
from pathlib import Path
from typing import Any

from counterfoil.cli.syntax import ParseError, malformed, repeated, too_deep
from counterfoil.cli.yamlfile import parse_yaml
from counterfoil.model import limits
from counterfoil.model.errors import Refused
from counterfoil.model.habits import number
from counterfoil.model.plan import as_message
from counterfoil.model.values import Message

# Room for indentation, comments and a wide encoding around the largest plan.
FILE_BYTES = 4 * limits.PLAN_BYTES

_FENCED = re.compile(r"(\s*+)```\w*+(.*)\n```", re.DOTALL)
_JSON_TOKEN = re.compile(r'("(?:[^"\\]++|\\.)*+"?)(\s*+:)?|[][{}]', re.DOTALL)


def read_plan(source: str) -> Message:
    """The plan in a JSON or YAML file, or on standard input for `-`. Raises Refused."""
    name = "Standard input" if source == "-" else source
    text = read_text(source, "invalid_plan")
    if fenced := _FENCED.fullmatch(text.rstrip()):
        # A model may wrap it in a code fence. Leading blank lines stay, so that errors name the right line.
        text = fenced[1] + fenced[2]
    suffix = Path(source).suffix.lower()
    is_json = suffix == ".json" or (suffix not in (".yaml", ".yml") and re.match(r'\s*\{\s*"', text))
    try:
        plan = None if not text.strip() else parse_json(text) if is_json else parse_yaml(text)
    except ParseError as error:
        raise error.refusal(name, text, "invalid_plan") from None
    if plan is None:
        raise Refused("invalid_plan", f"{name} is empty.", "Give a plan, as JSON or YAML.")
    return as_message(plan)


def read_text(source: str, code: str) -> str:
    """A file's text, with plain line ends. Raises Refused with `code`."""
    name = "Standard input" if source == "-" else source
    try:
        with open(0 if source == "-" else source, "rb", closefd=source != "-") as file:
            raw = file.read(FILE_BYTES + 1)
    except OSError as error:
        raise Refused(code, f"{name} can't be read: {error.strerror}.", "Check the path.") from None
    if len(raw) > FILE_BYTES:
        message = f"{name} is larger than {FILE_BYTES:,} bytes."
        raise Refused("limit", message, "Split it, or pass large data by reference.")
    try:
        text = raw.decode(json.detect_encoding(raw))
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        message = f"{name}, line {line}: this is not {error.encoding.upper()} text."
        raise Refused(code, message, "Save it as UTF-8: a guess could change a name.") from None
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def json_option(flag: str, text: str | None) -> Any:
    try:
        return None if text is None else parse_json(text)
    except ParseError as error:
        raise error.refusal(flag, text or "", "invalid_args") from None


def parse_json(text: str) -> Any:
    """Raises ParseError."""
    try:
        _check_keys_and_depth(text)
        return json.loads(text, parse_float=number, parse_int=number)
    except json.JSONDecodeError as error:
        raise malformed(text, error.pos, "JSON", re.sub("( starting)? at$", "", error.msg)) from None


def _check_keys_and_depth(text: str) -> None:
    """The json module keeps the last of two equal keys, and recurses as deep as it is led."""
    open_: list[set[str]] = []
    for token in _JSON_TOKEN.finditer(text):
        if token[2] and open_:
            key = json.JSONDecoder().raw_decode(text, token.start())[0]
            if key in open_[-1]:
                raise repeated(token.start(), key)
            open_[-1].add(key)
        elif token[0] in ("[", "{"):
            open_.append(set())
            if len(open_) > limits.NESTING:
                raise too_deep(token.start())
        elif not token[1] and open_:
            open_.pop()
