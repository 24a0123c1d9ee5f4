"""A request line with placeholders, such as `DELETE /seats/{result.id}`, and how it is filled safely."""

import enum
import re
import uuid
from collections.abc import Collection, Mapping
from datetime import date
from decimal import Decimal
from urllib.parse import quote

LINE = re.compile(r"(GET|POST|PUT|PATCH|DELETE) (/(?!/)[^\s#?]*)(?:\?([^\s#]*))?")
PLACEHOLDER = re.compile(r"\{([A-Za-z]\w*(?:\.[A-Za-z]\w*)*)\}")
MAX_VALUE = 1024


class Route:
    def __init__(self, line: str) -> None:
        match = LINE.fullmatch(line)
        if not match or re.search(r"[{}]", PLACEHOLDER.sub("", line)):
            raise ValueError(
                f"{line!r} is not a route. Write a method and a path, as in 'POST /seats/{{seat}}'."
            )
        self.line = line
        self.method, self.path, self._query = match.groups()

    def require(self, names: Collection[str]) -> None:
        for placeholder in PLACEHOLDER.findall(self.line):
            if placeholder.partition(".")[0] not in names:
                raise ValueError(
                    f"The route {self.line!r} has no value for {{{placeholder}}}. "
                    f"It can use: {', '.join(sorted(names))}."
                )

    @property
    def has_key_in_path(self) -> bool:
        return "{op.key}" in self.path

    def fill(self, values: Mapping[str, object]) -> str:
        """The path and query. Raises ValueError for a value that could name another resource."""
        target = "/".join(_segment(template, values) for template in self.path.split("/"))
        if self._query is None:
            return target
        return target + "?" + PLACEHOLDER.sub(lambda m: quote(_text(m[1], values), safe=""), self._query)


def _segment(template: str, values: Mapping[str, object]) -> str:
    def one(match: re.Match[str]) -> str:
        text = _text(match[1], values)
        # Escaping isn't enough: gateways decode %2F, sometimes twice, and drop what follows a semicolon.
        if not text or not text.isprintable() or re.search(r"[/\\;]|%[0-9A-Fa-f]{2}", text):
            raise ValueError(f"{match[1]} is {text!r}, which can't be one segment of a path")
        return quote(text, safe="")

    filled = PLACEHOLDER.sub(one, template)
    if filled in (".", ".."):
        raise ValueError(f"{template} is {filled!r}, which can't be one segment of a path")
    return filled


def _text(placeholder: str, values: Mapping[str, object]) -> str:
    value: object = values
    for name in placeholder.split("."):
        value = value.get(name) if isinstance(value, Mapping) else getattr(value, name, None)
    if isinstance(value, enum.Enum):
        value = value.value
    if not isinstance(value, str | int | float | Decimal | uuid.UUID | date):
        raise ValueError(f"{placeholder} has no text or number to put in the URL")
    text = value.isoformat() if isinstance(value, date) else str(value)
    if len(text) > MAX_VALUE:
        raise ValueError(f"{placeholder} is longer than {MAX_VALUE} characters")
    return text.lower() if isinstance(value, bool) else text
