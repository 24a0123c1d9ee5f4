"""What the connectors have in common."""

import inspect
import math
import typing
from collections.abc import Callable, Collection, Iterable
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar

import counterfoil as cf

T = TypeVar("T")
R = TypeVar("R")

MAX_QUOTED = 300
MAX_RETRY_AFTER = 24 * 3600


def quoted(text: object) -> str:
    """A provider's words as one short printable line, since they end up in receipts and terminals."""
    head = text[: MAX_QUOTED * 4].decode(errors="replace") if isinstance(text, bytes) else str(text)
    line = " ".join("".join(c if c.isprintable() else " " for c in head[: MAX_QUOTED * 4]).split())
    return line if len(line) <= MAX_QUOTED else line[: MAX_QUOTED - 3] + "..."


def header_value(what: str, given: str) -> str:
    """Strip a BOM and whitespace. An HTTP library would refuse them, and quote the token in its error."""
    value = given.removeprefix("\ufeff").strip()
    if not (value.isascii() and value.isprintable()):
        raise ValueError(f"{what} must be one line of ASCII. Check where it is read from.")
    return value


def retry_after(header: str | None) -> float | None:
    """The seconds that a Retry-After header asks for, as a number or as a date."""
    if header is None:
        return None
    try:
        wait = float(header)
    except ValueError:
        try:
            when = parsedate_to_datetime(header)
        except (ValueError, OverflowError):
            return None
        wait = (when.replace(tzinfo=when.tzinfo or UTC) - datetime.now(UTC)).total_seconds()
    return None if math.isnan(wait) else min(max(wait, 0.0), MAX_RETRY_AFTER)


def copy_signature(
    wrapper: Callable[..., Any],
    function: Callable[..., Any],
    *,
    hide: Collection[int | None],
    returns: Any = None,
) -> None:
    """Make `wrapper` look like `function`, with `op` first and without the parameters at `hide`."""
    hints = typing.get_type_hints(function, include_extras=True)
    parameters = [
        parameter.replace(annotation=hints.get(parameter.name, parameter.empty))
        for index, parameter in enumerate(inspect.signature(function).parameters.values())
        if index not in hide
    ]
    parameters.insert(0, inspect.Parameter("op", inspect.Parameter.POSITIONAL_ONLY))
    returns = hints.get("return", Any) if returns is None else returns
    for attribute in ("__name__", "__qualname__", "__doc__", "__module__"):
        setattr(wrapper, attribute, getattr(function, attribute))
    wrapper.__annotations__ = {p.name: p.annotation for p in parameters if p.annotation is not p.empty}
    wrapper.__annotations__["return"] = returns
    vars(wrapper)["__signature__"] = inspect.Signature(parameters, return_annotation=returns)


def effects(items: Iterable[T], read: Callable[[T], R]) -> list[R]:
    """A lookup's answer. An effect that happened outweighs a pending one, which outweighs a refused one."""
    found: list[R] = []
    others: list[Exception] = []
    for item in items:
        try:
            found.append(read(item))
        except (cf.Pending, cf.Rejected) as verdict:
            others.append(verdict)
    if others and not found:
        raise max(others, key=lambda verdict: isinstance(verdict, cf.Pending))
    return found
