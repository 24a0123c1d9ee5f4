"""The agents that are halted."""

from sqlalchemy import bindparam, exists, select

from counterfoil.ledger import tables
from counterfoil.ledger.unit import Statement, Unit, for_tenant, insert_into, update_by_id
from counterfoil.model.incident_records import HaltRecord
from counterfoil.model.records import Tx

_h, _t = tables.halts, tables.transactions

ANY = exists(select(_h.c.id))
_ONE = Statement(select(_h.c.body).where(_h.c.id == bindparam("id")))
_EVERY = Statement(select(_h.c.body).order_by(_h.c.agent, _h.c.id))
_ADD = insert_into(_h)
_REMOVE = Statement(_h.delete().where(_h.c.id == bindparam("id")))
_ACTIVE = for_tenant(select(_t.c.body).where(_t.c.active_at.is_not(None)), _t)
_ANY_OF = for_tenant(select(_t.c.id).where(_t.c.agent == bindparam("agent")).limit(1), _t)


def get(unit: Unit, halt: str) -> HaltRecord | None:
    body = unit.value(_ONE, id=halt)
    return HaltRecord.model_validate_json(body) if body else None


def every(unit: Unit) -> list[HaltRecord]:
    return [HaltRecord.model_validate_json(body) for (body,) in unit.rows(_EVERY)]


def add(unit: Unit, halt: HaltRecord) -> None:
    unit.run(_ADD, id=halt.id, agent=halt.agent, tenant=halt.tenant, body=halt.model_dump_json())


def put(unit: Unit, halt: HaltRecord) -> None:
    unit.run(update_by_id(_h, ("body",)), id=halt.id, body=halt.model_dump_json())


def remove(unit: Unit, halt: HaltRecord) -> None:
    unit.run(_REMOVE, id=halt.id)


def unfinished(unit: Unit, tenant: str | None) -> list[Tx]:
    rows = unit.rows(_ACTIVE[tenant is not None], tenant=tenant)
    return sorted((Tx.model_validate_json(body) for (body,) in rows), key=lambda tx: (tx.created_at, tx.id))


def has_worked(unit: Unit, agent: str, tenant: str | None) -> bool:
    return bool(unit.rows(_ANY_OF[tenant is not None], agent=agent, tenant=tenant))
