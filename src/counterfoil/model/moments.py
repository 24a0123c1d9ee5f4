"""Moments as people give them: a date, or how long ago."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta

from counterfoil.model.errors import Refused
from counterfoil.model.values import clean, seconds

Moment = date | timedelta | float | str

# A larger number is more likely a timestamp, and would match everything.
_LONGEST_AGO = 1e9
_PERIOD = re.compile(r"(\d{1,9}(?:\.\d{1,9})?) ?([smhdw])")
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_REMEDY = "Give how long ago, as in 30m, 1h or 7d; or a date, as in 2031-05-17 or 2031-05-17T14:00+02:00."


def period(text: str) -> float | None:
    """Such as 90s or 24h, in seconds."""
    found = _PERIOD.fullmatch(text.strip().lower())
    return float(found[1]) * _UNITS[found[2]] if found else None


def as_sent(name: str, given: Moment | None) -> str | float | None:
    """A `datetime` with no zone is in this machine's, as everywhere in Python."""
    if given is None or isinstance(given, str):
        return given
    if isinstance(given, date) and not isinstance(given, datetime):
        return given.isoformat()
    try:
        return given.astimezone(UTC).isoformat() if isinstance(given, datetime) else seconds(given)
    except (ValueError, OverflowError):
        raise _unreadable(name, given) from None


def resolved(name: str, given: str | float, now: float) -> float:
    """A number is so many seconds ago. A date that is written with no zone is in UTC."""
    ago = period(given) if isinstance(given, str) else given
    if ago is not None and 0 <= ago < _LONGEST_AGO:
        return max(now - ago, 0.0)
    with suppress(ValueError, OverflowError):
        if ago is None:
            at = datetime.fromisoformat(re.sub(" ?UTC$", "Z", str(given).strip().upper()))
            return max((at if at.tzinfo else at.replace(tzinfo=UTC)).astimezone(UTC).timestamp(), 0.0)
    raise _unreadable(name, given)


def _unreadable(name: str, given: object) -> Refused:
    return Refused("invalid_args", f"{name!r} is not a time: {clean(given, 60)!r}.", _REMEDY, field=name)
