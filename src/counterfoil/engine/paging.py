"""Pages of answers, and the cursors that lead from one to the next."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import TypeVar

from counterfoil.ledger.unit import Row
from counterfoil.model import limits
from counterfoil.model.errors import Refused
from counterfoil.model.values import Frozen, size
from counterfoil.views.queue import cursor_of

F = TypeVar("F", bound=Frozen)

NEVER = 1e300


def fitting(items: Iterable[F]) -> list[F]:
    """As many as fit in a page, and at least one."""
    page: list[F] = []
    room = limits.PAGE_BYTES
    for item in items:
        if (room := room - size(item.model_dump(mode="json"))) < 0 and page:
            break
        page.append(item)
    return page


def cursor_after(rows: Sequence[Row], shown: int) -> str | None:
    """Each row starts with the time and the id that it is sorted by."""
    return cursor_of(rows[shown - 1][0], rows[shown - 1][1]) if shown < len(rows) else None


def position(cursor: str | None, start: float) -> tuple[float, str]:
    if not cursor:
        return start, ""
    at, _, name = cursor.partition("~")
    with suppress(ValueError):
        if math.isfinite(float(at)):
            return float(at), name
    remedy = "Pass the `next` of the last page."
    raise Refused("invalid_args", "'after' is not a cursor.", remedy, field="after")
