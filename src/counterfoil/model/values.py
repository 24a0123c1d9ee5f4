"""Plain values: JSON, text, durations, and the hashes that are a stored format."""

import dataclasses
import hashlib
import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any, Self
from urllib.parse import quote, quote_plus

from pydantic import BaseModel, ConfigDict, RootModel, Secret, SecretBytes, SecretStr
from pydantic.dataclasses import is_pydantic_dataclass
from pydantic_core import to_jsonable_python

from counterfoil.model import limits

Message = dict[str, Any]
Duration = float | timedelta

FOREVER = timedelta(days=365_000)
FOREVER_SECONDS = FOREVER.total_seconds()
MASK = "**********"

SECRETS = (SecretStr, SecretBytes, Secret)
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
_SURROGATE = re.compile("[\ud800-\udfff]")
_TOO_DEEP = f"is nested more than {limits.NESTING} deep"
_compact = json.JSONEncoder(separators=(",", ":")).encode


class Frozen(BaseModel):
    # Unknown fields are ignored, so that a client can read what a newer worker says.
    model_config = ConfigDict(frozen=True, defer_build=True)


class Record(Frozen):
    """What is stored, and is no part of the interface. It keeps the fields that a newer worker added."""

    model_config = ConfigDict(extra="allow")

    def but(self, **changes: Any) -> Self:
        if wrong := changes.keys() - vars(self).keys():
            raise TypeError(f"{type(self).__name__} has no field {wrong.pop()!r}")
        return self.model_copy(update=changes)


def seconds(value: object) -> float:
    """A duration as seconds. Raises ValueError for anything else."""
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, bool) or not isinstance(value, int | float) or not value >= 0:
        raise ValueError(f"{value!r} is not a duration: give seconds or a timedelta, not below zero")
    return float(min(value, FOREVER_SECONDS))


def moment(at: float) -> datetime:
    return datetime.fromtimestamp(at, UTC)


def to_the_minute(at: float) -> str:
    return f"{moment(at):%Y-%m-%d %H:%M} UTC"


def moment_or_none(at: float | None) -> datetime | None:
    return None if at is None else moment(at)


def figures(number: Decimal) -> str:
    """An amount for people to read: 1,500.10, and not 1500.1."""
    # Nor 50.000, which much of the world reads as fifty thousand.
    whole, point, places = f"{number:,f}".partition(".")
    return whole + point + (places.rstrip("0").ljust(2, "0") if places else "")


def span(length: float) -> str:
    """A duration for people to read."""
    if length >= FOREVER_SECONDS:
        return "ever"
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if length >= 2 * size:
            return f"{round(length / size, 1):g} {unit}"
    return f"{round(length, 2):g} s"


def clean(text: object, most: int = limits.NOTE_CHARS) -> str:
    """Outside text, made short enough and fit for any database."""
    whole = str(text)
    cut = whole if len(whole) <= most else whole[: most - 1] + "…"
    return _UNSTORABLE.sub("\ufffd", cut)


def size(value: Any) -> int:
    """The bytes that a value takes in a Temporal payload."""
    return len(_compact(value))


class Flaw(ValueError):
    """Why a value can't be JSON. Its text follows the value's name in a sentence."""

    place: Sequence[str | int] = ()


class TooBig(Flaw):
    @classmethod
    def over(cls, most_bytes: int) -> "TooBig":
        return cls(f"is larger than {most_bytes:,} bytes")


def flaw(value: Any, most_bytes: int) -> Flaw | None:
    """Why a value can't be stored and sent as JSON, or None if it can."""
    level, count = [value], 0
    for _ in range(limits.NESTING + 1):
        below: list[Any] = []
        for item in level:
            if isinstance(item, str):
                count += len(item)
                if not item.isascii() and _SURROGATE.search(item):
                    return Flaw("has text that is not valid Unicode")
            elif isinstance(item, dict):
                if not all(isinstance(key, str) for key in item):
                    return Flaw("has a key that is not text")
                below += [*item, *item.values()]
            elif isinstance(item, list):
                below += item
            elif isinstance(item, float):
                if not math.isfinite(item):
                    return Flaw("has a number that is not finite")
            elif isinstance(item, int):
                if item.bit_length() > 256:
                    return Flaw("has a number that is too large")
            elif item is not None:
                return Flaw(f"has a {type(item).__name__}, which is not JSON")
            # Counted on the way down, so that shared or circular references can't run away.
            if count + len(below) > most_bytes:
                return TooBig.over(most_bytes)
        if not below:
            if size(value) <= most_bytes:
                return None
            return TooBig(f"{TooBig.over(most_bytes)} as JSON, where a character outside ASCII takes 6 or 12")
        level, count = below, count + len(below)
    return TooBig(_TOO_DEEP)


def checked_json(value: Any, most_bytes: int) -> Any:
    """A caller's value as JSON. Raises a Flaw."""
    try:
        converted = to_json(value)
    except ValueError as error:
        raise error if isinstance(error, Flaw) else Flaw(str(error)) from None
    if (problem := flaw(converted, most_bytes)) is None:
        return converted
    problem.place = () if isinstance(problem, TooBig) else _place_of_flaw(converted)
    raise problem


def _place_of_flaw(value: Any) -> list[str | int]:
    """The path to the first part that is flawed by itself."""
    parts = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return next(([key, *_place_of_flaw(item)] for key, item in parts if flaw(item, limits.PLAN_BYTES)), [])


def to_json(value: Any, revealed: list[str] | None = None) -> Any:
    """Python values as JSON, as they travel to a tool. Secrets are revealed, and added to `revealed`."""
    left = limits.PLAN_BYTES

    def convert(item: Any, depth: int) -> Any:
        nonlocal left
        left -= 1
        if depth > limits.NESTING:
            raise TooBig(_TOO_DEEP)
        if left < 0:
            raise TooBig.over(limits.PLAN_BYTES)
        if item is None or type(item) in (str, int, float, bool):
            return item
        if isinstance(item, SECRETS):
            if revealed is not None:
                revealed.extend(secrets_in(item))
            return convert(item.get_secret_value(), depth)
        if isinstance(item, BaseModel):
            return convert(item.model_dump(by_alias=True), depth)
        if isinstance(item, Mapping):
            return {key: convert(inner, depth + 1) for key, inner in item.items()}
        if isinstance(item, list | tuple):
            return [convert(inner, depth + 1) for inner in item]
        if is_pydantic_dataclass(kind := type(item)):
            return convert(kind.__pydantic_serializer__.to_python(item, by_alias=True), depth)
        if dataclasses.is_dataclass(item) and not isinstance(item, type):
            return convert(_fields_of(item), depth)
        if isinstance(item, set | frozenset):
            return convert([*item], depth)
        if callable(as_dict := getattr(item, "to_dict", None)):
            # The objects of Stripe's SDK, and of most that are generated.
            return convert(as_dict(), depth + 1)
        try:
            return to_jsonable_python(item)
        except Exception:
            raise Flaw(f"has a {type(item).__name__}, which is not JSON") from None

    return convert(value, 0)


def secrets_in(value: Any) -> Iterator[str]:
    if isinstance(value, SECRETS):
        secret = value.get_secret_value()
        yield secret.decode(errors="replace") if isinstance(secret, bytes) else str(secret)
    elif isinstance(value, BaseModel):
        yield from secrets_in([value.__dict__, value.model_extra])
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        yield from secrets_in(_fields_of(value))
    elif isinstance(value, Mapping):
        yield from secrets_in(list(value.values()))
    elif isinstance(value, list | tuple | set | frozenset):
        for item in value:
            yield from secrets_in(item)


def _fields_of(instance: Any) -> Message:
    return {each.name: getattr(instance, each.name) for each in dataclasses.fields(instance)}


def masked(value: Any, secrets: Sequence[str]) -> Any:
    """JSON with every echo of a secret hidden."""
    return _masked(value, _spellings(secrets)) if secrets else value


def _masked(value: Any, spellings: list[str]) -> Any:
    if isinstance(value, str):
        for secret in spellings:
            value = value.replace(secret, MASK)
            # `clean` may have cut the text in the middle of one.
            if value.endswith("…"):
                starts = range(max(len(value) - len(secret), 0), len(value) - 1)
                cut = next((at for at in starts if secret.startswith(value[at:-1])), None)
                value = value if cut is None else f"{value[:cut]}{MASK}…"
    elif type(value) in (int, float) and str(value) in spellings:
        return MASK
    elif isinstance(value, dict):
        return {key: _masked(item, spellings) for key, item in value.items()}
    elif isinstance(value, list):
        return [_masked(item, spellings) for item in value]
    return value


def _spellings(secrets: Sequence[str]) -> list[str]:
    """As exceptions show them: plain, in a repr, in JSON and in a URL. One may contain a shorter one."""
    found = {
        spelling
        for each in filter(None, secrets)
        for raw in [each.encode(errors="replace")]
        for spelling in (
            *(each, repr(each)[1:-1], repr(raw)[2:-1], json.dumps(each)[1:-1]),
            *(json.dumps(each, ensure_ascii=False)[1:-1], quote(raw), quote(raw, ""), quote_plus(raw)),
        )
    }
    return sorted(found, key=lambda each: (-len(each), each))


def canonical(value: Any) -> Any:
    """One spelling for each meaning: 500, 500.0 and "500" are the same, and order of keys is nothing."""
    if isinstance(value, Enum):
        return canonical(value.value)
    if value is None or isinstance(value, bool | str):
        return value
    if isinstance(value, int | float | Decimal):
        number = Decimal(str(value))
        if not number.is_finite() or abs(number.adjusted()) > 400:
            return str(number)
        # Decimal.normalize() rounds to the context's precision, which could merge two amounts.
        digits = format(number, "f")
        return (digits.rstrip("0").rstrip(".") if "." in digits else digits) if number else "0"
    if isinstance(value, SECRETS):
        return canonical(value.get_secret_value())
    if isinstance(value, BaseModel):
        # By alias, which is all that tells two members of a union apart if their fields are named alike.
        keys = {name: field.alias or name for name, field in type(value).model_fields.items()}
        whole = {keys.get(name, name): item for name, item in value}
        return canonical(whole["root"] if isinstance(value, RootModel) else whole)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return canonical(_fields_of(value))
    if isinstance(value, Mapping):
        return {str(canonical(key)): canonical(item) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        return sorted((canonical(item) for item in value), key=spelled)
    if isinstance(value, list | tuple):
        return [canonical(item) for item in value]
    if isinstance(value, datetime) and value.tzinfo:
        return value.astimezone(UTC).isoformat()
    return to_jsonable_python(value, bytes_mode="base64")


spelled = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


def digest(*parts: Any, length: int = 32) -> str:
    """A stored format: ids, keys and identities all come from here."""
    return hashlib.sha256(spelled(parts).encode()).hexdigest()[:length]
