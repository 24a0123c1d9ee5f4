"""What an audit asks. Some of it reads whole tables, so it is for `slow` units."""

from sqlalchemy import bindparam, func, select

from counterfoil.ledger import holders, tables
from counterfoil.ledger.unit import Row, Unit, for_tenant
from counterfoil.model import limits

_o = tables.operations
_sent = (_o.c.sent_at >= bindparam("since"), _o.c.key.is_not(None))

_COUNTS = for_tenant(select(_o.c.tool, func.count()).where(*_sent).group_by(_o.c.tool), _o)
_PAGE = for_tenant(
    select(_o.c.tx, _o.c.id)
    .where(*_sent, _o.c.tool == bindparam("tool"), _o.c.id > bindparam("after"))
    .order_by(_o.c.id)
    .limit(bindparam("most")),
    _o,
)


def sent_counts(unit: Unit, tenant: str | None, since: float) -> dict[str, int]:
    return dict(unit.rows(_COUNTS[tenant is not None], tenant=tenant, since=since))


def sent(unit: Unit, tenant: str | None, tool: str, since: float, after: str, most: int) -> list[Row]:
    """A page of (transaction, operation)."""
    return unit.rows(_PAGE[tenant is not None], tenant=tenant, tool=tool, since=since, after=after, most=most)


def owner(unit: Unit, tool: str, key: str | None, reference: str | None) -> Row | None:
    """The (transaction, operation, tool) of an effect: by its key, or if it has none, by its reference."""
    found = holders.carrying(unit, key, reference, None, limits.PAGE_ROWS) if key or reference else []
    return next(((tx.id, op.id, op.tool) for op, tx in found if key or op.tool == tool), None)
