"""Recalls and their items. A writer locks a recall's row first, and only then any transaction's."""

from collections.abc import Iterable, Sequence

from sqlalchemy import bindparam, func, select, tuple_

from counterfoil.ledger import tables
from counterfoil.ledger.sealing import opened, sealed
from counterfoil.ledger.unit import Statement, Unit, for_tenant, insert_into, update_by_id
from counterfoil.model import limits
from counterfoil.model.incident_records import Item, RecallRecord
from counterfoil.model.values import Message

_r, _i = tables.recalls, tables.recall_items

_one = select(_r.c.body).where(_r.c.id == bindparam("id"))
_ONE = {False: Statement(_one), True: Statement(_one.with_for_update())}
_ADD, _ADD_ITEM = insert_into(_r), insert_into(_i)
_NEWEST = for_tenant(
    select(_r.c.body)
    .where(_r.c.started_at.is_not(None))
    .where(tuple_(_r.c.started_at, _r.c.id) < tuple_(bindparam("at"), bindparam("id")))
    .order_by(_r.c.started_at.desc(), _r.c.id.desc())
    .limit(bindparam("most")),
    _r,
)
_RUNNING = Statement(select(_r.c.body).where(_r.c.ended_at.is_(None), _r.c.started_at.is_not(None)))
_NEXT = Statement(select(func.min(_r.c.id)).where(_r.c.id > bindparam("id")))
_EXPIRED = Statement(
    select(_r.c.id)
    .where(_r.c.ended_at.is_(None), _r.c.started_at.is_(None), _r.c.previewed_at < bindparam("before"))
    .limit(1)
    .with_for_update()
)
_REMOVE = [
    Statement(table.delete().where(key == bindparam("id")))
    for table, key in ((_r, _r.c.id), (_i, _i.c.recall))
]

_own = _i.c.recall == bindparam("recall")
_ITEM = Statement(select(_i.c.body).where(_own, _i.c.place == bindparam("place")))
_PUT_ITEM = Statement(
    _i.update()
    .where(_own, _i.c.place == bindparam("place"))
    .values(stage=bindparam("stage"), look_at=bindparam("look_at"), body=bindparam("body"))
)
_ordered = select(_i.c.body).where(_own).order_by(_i.c.place).limit(bindparam("most"))
_ITEMS = Statement(_ordered.where(_i.c.place > bindparam("after")))
_DUE = Statement(
    _ordered.where(
        _i.c.stage == bindparam("stage"), _i.c.look_at.is_not(None), _i.c.look_at <= bindparam("now")
    )
)
_NEXT_LOOK = Statement(
    select(func.min(_i.c.look_at)).where(_own, _i.c.stage == bindparam("stage"), _i.c.look_at.is_not(None))
)
_WAITING = Statement(_ordered.where(_i.c.stage == "waiting"))


def get(unit: Unit, recall: str) -> RecallRecord | None:
    body = unit.value(_ONE[unit.writes], id=recall)
    return RecallRecord.model_validate_json(body) if body else None


def add(unit: Unit, recall: RecallRecord, items: Iterable[Item]) -> None:
    unit.run(_ADD, id=recall.id, tenant=recall.tenant, previewed_at=recall.previewed_at, **_changing(recall))
    unit.run_many(_ADD_ITEM, [_row(unit, recall.id, each) for each in items])


def put(unit: Unit, recall: RecallRecord) -> None:
    changing = _changing(recall)
    unit.run(update_by_id(_r, tuple(changing)), id=recall.id, **changing)


def newest(unit: Unit, tenant: str | None, before: tuple[float, str], most: int) -> list[RecallRecord]:
    rows = unit.rows(_NEWEST[tenant is not None], tenant=tenant, at=before[0], id=before[1], most=most)
    return [RecallRecord.model_validate_json(body) for (body,) in rows]


def running(unit: Unit) -> list[RecallRecord]:
    return [RecallRecord.model_validate_json(body) for (body,) in unit.rows(_RUNNING)]


def driven(unit: Unit) -> set[str]:
    """The workflows that needn't run just now, since a recall's own is doing their work."""
    return {each.driven for each in running(unit) if each.driven}


def being_recalled(unit: Unit) -> set[str]:
    """The transactions of the recalls that are running."""
    return {each.tx for one in running(unit) for each in items(unit, one.id, 0, limits.RECALL_OPERATIONS)}


def next_after(unit: Unit, recall: str) -> RecallRecord | None:
    """In order of id, previews too."""
    return get(unit, name) if (name := unit.value(_NEXT, id=recall)) else None


def remove_expired(unit: Unit) -> bool:
    """Remove one preview that nobody decided, if there is any."""
    recall = unit.value(_EXPIRED, before=unit.now() - limits.RECALL_PREVIEW_SECONDS)
    for statement in _REMOVE if recall else ():
        unit.run(statement, id=recall)
    return recall is not None


def item(unit: Unit, recall: str, place: int) -> Item:
    return _items(unit, unit.rows(_ITEM, recall=recall, place=place))[0]


def put_item(unit: Unit, recall: str, changed: Item) -> None:
    unit.run(_PUT_ITEM, **_row(unit, recall, changed))


def items(unit: Unit, recall: str, after: int, most: int) -> list[Item]:
    return _items(unit, unit.rows(_ITEMS, recall=recall, after=after, most=most))


def due(unit: Unit, recall: RecallRecord, now: float, most: int) -> list[Item]:
    """Those to see to next, which all have one stage."""
    asked = [
        unit.later(_DUE, recall=recall.id, stage=stage, now=now, most=most) for stage in recall.stages_to_do
    ]
    return _items(unit, next(filter(None, (rows() for rows in asked)), []))


def first_waiting(unit: Unit, recall: str) -> Item | None:
    return next(iter(_items(unit, unit.rows(_WAITING, recall=recall, most=1))), None)


def next_look(unit: Unit, recall: RecallRecord) -> float | None:
    looks = (unit.value(_NEXT_LOOK, recall=recall.id, stage=stage) for stage in recall.stages_to_do)
    return min((each for each in looks if each is not None), default=None)


def _items(unit: Unit, rows: Sequence[tuple[str, ...]]) -> list[Item]:
    return [Item.model_validate_json(opened(unit, body)) for (body,) in rows]


def _changing(recall: RecallRecord) -> Message:
    started_at = recall.decision.at if recall.decision else None
    return {
        "started_at": started_at,
        "ended_at": recall.ended_at,
        "body": recall.model_dump_json(exclude_defaults=True),
    }


def _row(unit: Unit, recall: str, of: Item) -> Message:
    body = sealed(unit, _i, of.model_dump_json(exclude_defaults=True))
    return {"recall": recall, "place": of.place, "stage": of.stage, "look_at": of.look_at, "body": body}
