"""Finding operations in any transaction, pruned or not.

The ordinary tables are asked first, so that one that is being pruned is seen in one place or in both. One
that goes the other way holds its identity's guard.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Integer, Select, Table, and_, bindparam, func, or_, select

from counterfoil.core.facts import Holder
from counterfoil.ledger import stubs, tables
from counterfoil.ledger.sealing import opened
from counterfoil.ledger.unit import Statement, Unit
from counterfoil.model.identifiers import hashed_reference
from counterfoil.model.op_record import Op
from counterfoil.model.records import Tx
from counterfoil.model.states import GONE, State

GENERATIONS_READ = 32

_o, _t = tables.operations, tables.transactions


class _Place(NamedTuple):
    """The ordinary tables, or those of stubs."""

    ops: Table
    txs: Table
    identity: str
    where: Callable[..., Select[Any]]


_PLACES = (
    _Place(_o, _t, "identity", select(_o.c.body, _t.c.body).join(_t, _t.c.id == _o.c.tx).where),
    _Place(tables.stub_operations, tables.stubs, "series", stubs.holders_where),
)


def _in_both(query: Callable[[_Place], Select[Any]]) -> list[Statement]:
    return [Statement(query(each)) for each in _PLACES]


def _holding(place: _Place, ops: Any) -> list[ColumnElement[bool]]:
    is_bound = ops.c.generation.is_not(None)
    return [ops.c[place.identity] == bindparam("identity"), is_bound, ops.c.tx != bindparam("besides")]


def _holders(place: _Place) -> Select[Any]:
    ops, others = place.ops, place.ops.alias()
    newest = select(func.max(others.c.generation)).where(*_holding(place, others)).scalar_subquery()
    # Of those that are gone, only the newest matters: the next key follows from it.
    matters = or_(and_(*(ops.c.state != each.value for each in sorted(GONE))), ops.c.generation == newest)
    return (
        place.where(*_holding(place, ops), matters).order_by(ops.c.generation.desc()).limit(GENERATIONS_READ)
    )


def _series(*, later: bool, without: tuple[State, ...]) -> list[Statement]:
    def query(place: _Place) -> Select[Any]:
        generation, given = place.ops.c.generation, bindparam("generation", type_=Integer)
        return (
            place.where(*_holding(place, place.ops), generation > given if later else generation < given)
            .where(*(place.ops.c.state != each.value for each in without))
            .order_by(generation if later else generation.desc())
            .limit(bindparam("most"))
        )

    return _in_both(query)


def _carrying(column: str, scoped: bool) -> list[Statement]:
    def query(place: _Place) -> Select[Any]:
        has = place.ops.c[column].in_([bindparam("name"), bindparam("hashed")])
        found = place.where(has).limit(bindparam("most"))
        return found.where(place.txs.c.tenant == bindparam("tenant")) if scoped else found

    return _in_both(query)


_HOLDERS = _in_both(_holders)
_BEFORE = _series(later=False, without=(State.REJECTED,))
_STANDING_BEFORE, _STANDING_AFTER = (_series(later=each, without=(*sorted(GONE),)) for each in (False, True))
_ONE = _in_both(lambda place: place.where(place.ops.c.id == bindparam("op")))
_CARRYING = {(by, scoped): _carrying(by, scoped) for by in ("key", "reference") for scoped in (False, True)}
_PRUNED_REPLAYS = Statement(
    stubs.holders_where(
        tables.stub_operations.c.replays == bindparam("op"), tables.stub_operations.c.state != "REJECTED"
    ).limit(bindparam("most"))
)


def of_identity_later(unit: Unit, identity: str, besides: str) -> Callable[[], list[Holder]]:
    """The newest first."""
    return _of_series(unit, _HOLDERS, identity, besides, GENERATIONS_READ)


def before(
    unit: Unit, identity: str, generation: int, most: int, besides: str, *, standing: bool
) -> list[Op]:
    queries = _STANDING_BEFORE if standing else _BEFORE
    return [each.op for each in _of_series(unit, queries, identity, besides, most, generation)()]


def first_after(unit: Unit, identity: str, generation: int, besides: str) -> list[Op]:
    found = _of_series(unit, _STANDING_AFTER, identity, besides, 1, generation, newest_first=False)
    return [each.op for each in found()]


def one(unit: Unit, op: str) -> Holder | None:
    if found := _unpruned(unit, unit.rows(_ONE[0], op=op)):
        return found[0]
    return next(iter(stubs.holders_in(unit.rows(_ONE[1], op=stubs.as_bytes(op, "op_")))), None)


def carrying(
    unit: Unit, key: str | None, reference: str | None, tenant: str | None, most: int
) -> list[Holder]:
    """Those with this key or, if there is none, this reference, even if only its hash was kept."""
    names: Any = {"name": key or reference, "hashed": key or hashed_reference(reference or "")}
    in_stubs = dict.fromkeys(names, stubs.as_bytes(key, "cf_")) if key else names
    queries = _CARRYING["key" if key else "reference", tenant is not None]
    return _later(unit, queries, names, in_stubs, tenant=tenant, most=most)()


def pruned_replayers(unit: Unit, op: str, most: int) -> list[Tx]:
    rows = unit.rows(_PRUNED_REPLAYS, op=stubs.as_bytes(op, "op_"), most=most)
    return [each.tx for each in stubs.holders_in(rows)]


def _of_series(
    unit: Unit,
    queries: list[Statement],
    identity: str,
    besides: str,
    most: int,
    generation: int = 0,
    *,
    newest_first: bool = True,
) -> Callable[[], list[Holder]]:
    in_stubs = {"identity": identity[: stubs.SERIES_CHARS], "besides": stubs.as_bytes(besides, "tx_")}
    found = _later(
        unit, queries, {"identity": identity, "besides": besides}, in_stubs, most=most, generation=generation
    )

    def in_order() -> list[Holder]:
        same = (each for each in found() if each.op.terms.identity == identity)
        return sorted(same, key=lambda each: each.op.binding.generation or 0, reverse=newest_first)[:most]

    return in_order


def _later(
    unit: Unit, queries: list[Statement], unpruned: Any, pruned: Any, **both: Any
) -> Callable[[], list[Holder]]:
    rows = unit.later(queries[0], **unpruned, **both), unit.later(queries[1], **pruned, **both)
    return lambda: [
        *{each.op.id: each for each in (*_unpruned(unit, rows[0]()), *stubs.holders_in(rows[1]()))}.values()
    ]


def _unpruned(unit: Unit, rows: list[tuple[str, str]]) -> list[Holder]:
    return [Holder(Op.from_row(opened(unit, op)), Tx.model_validate_json(tx)) for op, tx in rows]
