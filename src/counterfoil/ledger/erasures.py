"""Erasures and prunes. A writer locks an erasure's row first, and only then any transaction's."""

from sqlalchemy import bindparam, select, tuple_

from counterfoil.ledger import tables
from counterfoil.ledger.sealing import opened, sealed
from counterfoil.ledger.unit import Row, Statement, Unit, for_tenant, insert_into, update_by_id
from counterfoil.model.erasure_records import ErasureRecord

# How long one whose worker has died is left before another carries on with it.
LEASE_SECONDS = 10.0

_e = tables.erasures
_named = _e.c.id == bindparam("id")
_ONE = {False: Statement(select(_e.c.body).where(_named))}
_ONE[True] = Statement(select(_e.c.body).where(_named).with_for_update())
_ADD, _REMOVE = insert_into(_e), Statement(_e.delete().where(_named))
_LEASE = Statement(
    _e.update().where(_named, _e.c.leased_until <= bindparam("now")).values(leased_until=bindparam("until"))
)
_RUNNING = Statement(select(_e.c.id, _e.c.leased_until).where(_e.c.leased_until.is_not(None)))
_NEWEST = for_tenant(
    select(_e.c.body)
    .where(tuple_(_e.c.started_at, _e.c.id) < tuple_(bindparam("at"), bindparam("id")))
    .order_by(_e.c.started_at.desc(), _e.c.id.desc())
    .limit(bindparam("most")),
    _e,
)


def get(unit: Unit, name: str) -> ErasureRecord | None:
    return next(iter(_records(unit, unit.rows(_ONE[unit.writes], id=name))), None)


def add(unit: Unit, erasure: ErasureRecord) -> None:
    row = {"id": erasure.id, "tenant": erasure.tenant, "started_at": erasure.decision.at}
    unit.run(_ADD, **row, leased_until=0.0, body=_body(unit, erasure))


def put(unit: Unit, erasure: ErasureRecord) -> None:
    """This renews its lease."""
    until = unit.now() + LEASE_SECONDS if erasure.ended_at is None else None
    unit.run(
        update_by_id(_e, ("leased_until", "body")),
        id=erasure.id,
        leased_until=until,
        body=_body(unit, erasure),
    )


def remove(unit: Unit, erasure: ErasureRecord) -> None:
    unit.run(_REMOVE, id=erasure.id)


def lease(unit: Unit, name: str) -> ErasureRecord | None:
    """None if it has ended, or another worker is at it. A lease only saves work: nothing rests on it."""
    now = unit.now()
    return get(unit, name) if unit.changed(_LEASE, id=name, now=now, until=now + LEASE_SECONDS) else None


def running(unit: Unit) -> dict[str, bool]:
    """Each with whether its lease has lapsed."""
    now = unit.now()
    return {name: until <= now for name, until in sorted(unit.rows(_RUNNING))}


def newest(unit: Unit, tenant: str | None, before: tuple[float, str], most: int) -> list[ErasureRecord]:
    return _records(
        unit, unit.rows(_NEWEST[tenant is not None], tenant=tenant, at=before[0], id=before[1], most=most)
    )


def _body(unit: Unit, erasure: ErasureRecord) -> str:
    return sealed(unit, _e, erasure.model_dump_json(exclude_defaults=True))


def _records(unit: Unit, rows: list[Row]) -> list[ErasureRecord]:
    return [ErasureRecord.model_validate_json(opened(unit, body)) for (body,) in rows]
