"""How each recent request ended. The first of its attempts to end decides for all."""

from collections.abc import Callable
from typing import Literal

from sqlalchemy import bindparam, select, text

from counterfoil.ledger import tables
from counterfoil.ledger.unit import Statement, Unit
from counterfoil.model import limits

Ending = Literal["taken", "refused"]

REMOVED_AT_ONCE = 2000

_r = tables.requests
# It waits for any other unit that is adding the same row, and the next statement then sees that one's.
_ADD = Statement(
    text(f"INSERT INTO {_r.name} (id, ending, at) VALUES (:id, :ending, :at) ON CONFLICT DO NOTHING")
)
_ENDING = Statement(select(_r.c.ending).where(_r.c.id == bindparam("id")))
_OLD = select(_r.c.id).where(_r.c.at < bindparam("before")).limit(REMOVED_AT_ONCE)
_REMOVE_OLD = Statement(_r.delete().where(_r.c.id.in_(_OLD)))


def end(unit: Unit, request: str, ending: Ending, now: float) -> Callable[[], bool]:
    """Gives whether that is how it has ended, as a query for later."""
    unit.run(_ADD, id=request, ending=ending, at=now)
    first = unit.later(_ENDING, id=request)
    return lambda: all(each == ending for (each,) in first())


def remove_old(unit: Unit, now: float) -> bool:
    """Whether there may be more."""
    return unit.changed(_REMOVE_OLD, before=now - limits.REQUEST_SECONDS) == REMOVED_AT_ONCE
