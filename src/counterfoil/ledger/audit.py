"""What an audit and an export ask. Some of it reads whole tables, so it is for `slow` units."""

from sqlalchemy import bindparam, func, select

from counterfoil.ledger import tables
from counterfoil.ledger.unit import Row, Statement, Unit, for_tenant
from counterfoil.model.records import Finding

_o, _e = tables.operations, tables.evidence
_sent = (_o.c.sent_at >= bindparam("since"), _o.c.key.is_not(None))
_owner = select(_o.c.tx, _o.c.id, _o.c.tool).limit(1)

_COUNTS = for_tenant(select(_o.c.tool, func.count()).where(*_sent).group_by(_o.c.tool), _o)
_PAGE = for_tenant(
    select(_o.c.tx, _o.c.id)
    .where(*_sent, _o.c.tool == bindparam("tool"), _o.c.id > bindparam("after"))
    .order_by(_o.c.id)
    .limit(bindparam("most")),
    _o,
)
_BY_KEY = Statement(_owner.where(_o.c.key == bindparam("key")))
_BY_REFERENCE = Statement(
    _owner.where(_o.c.reference == bindparam("reference"), _o.c.tool == bindparam("tool"))
)
_EVIDENCE = Statement(
    select(_e.c.id, _e.c.op, _e.c.received_at, _e.c.body)
    .where(_e.c.op.in_(select(_o.c.id).where(_o.c.tx == bindparam("tx"))))
    .order_by(_e.c.received_at, _e.c.id)
)


def sent_counts(unit: Unit, tenant: str | None, since: float) -> dict[str, int]:
    return dict(unit.rows(_COUNTS[tenant is not None], tenant=tenant, since=since))


def sent(unit: Unit, tenant: str | None, tool: str, since: float, after: str, most: int) -> list[Row]:
    """A page of (transaction, operation)."""
    return unit.rows(_PAGE[tenant is not None], tenant=tenant, tool=tool, since=since, after=after, most=most)


def owner(unit: Unit, tool: str, key: str | None, reference: str | None) -> Row | None:
    """The (transaction, operation, tool) of an effect: by its key, or if it has none, by its reference."""
    found = unit.rows(_BY_KEY, key=key) if key else unit.rows(_BY_REFERENCE, reference=reference, tool=tool)
    return found[0] if found else None


def evidence_of(unit: Unit, tx: str) -> list[tuple[str, str, float, Finding]]:
    rows = unit.rows(_EVIDENCE, tx=tx)
    return [(id_, op, at, Finding.model_validate_json(body)) for id_, op, at, body in rows]
