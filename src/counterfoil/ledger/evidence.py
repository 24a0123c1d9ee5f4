"""Evidence from outside. It is kept whether or not it matches anything yet."""

from typing import NamedTuple

from sqlalchemy import Text, and_, bindparam, exists, func, or_, select, tuple_

from counterfoil.core.lifecycle.reconcile import subject_of
from counterfoil.ledger import operations, tables
from counterfoil.ledger.sealing import opened, sealed
from counterfoil.ledger.unit import Row, Statement, Unit, for_tenant, insert_into, update_by_id
from counterfoil.model.identifiers import OUR_KEY
from counterfoil.model.op_record import Op
from counterfoil.model.records import Effect, Finding

_e, _o = tables.evidence, tables.operations


class Piece(NamedTuple):
    id: str
    tenant: str | None
    key: str | None
    reference: str | None
    received_at: float
    op: str | None
    finding: Finding

    @property
    def said(self) -> list[object]:
        """All in it that came from outside, but for a key of ours."""
        source, effect = self.finding.source.partition(":")[2], self.finding.effect
        key = None if OUR_KEY.fullmatch(self.key or "") else self.key
        return [key, self.reference, source, effect.reference, effect.result]

    def received(self, at: float) -> "Piece":
        return self._replace(received_at=at, finding=self.finding.but(filed_at=at))


_all = select(*_e.c)
_unmatched = _all.where(_e.c.op.is_(None)).order_by(_e.c.received_at, _e.c.id)
_same_tenant = or_(_e.c.tenant.is_(None), _e.c.tenant == _o.c.tenant)
_carriers = select(func.count(_o.c.tx.distinct())).where(_o.c.reference == _e.c.reference, _same_tenant)
_after = tuple_(_e.c.received_at, _e.c.id) > tuple_(bindparam("at"), bindparam("id"))
_FILE = insert_into(_e)
_GET = Statement(_all.where(_e.c.id == bindparam("id")))
_MATCH = Statement(
    _e.update().where(_e.c.id == bindparam("piece"), _e.c.op.is_(None)).values(op=bindparam("to"))
)
_remove = _e.delete().where(_e.c.id == bindparam("id"))
_REMOVE, _REMOVE_UNMATCHED = Statement(_remove), Statement(_remove.where(_e.c.op.is_(None)))
_OF_TRANSACTION = Statement(
    _all.where(_e.c.op.in_(select(_o.c.id).where(_o.c.tx == bindparam("tx")))).order_by(
        _e.c.received_at, _e.c.id
    )
)
_FOR_REFERENCE = Statement(
    _unmatched.where(_e.c.reference == bindparam("reference"), _e.c.key.is_(None))
    .where(or_(_e.c.tenant.is_(None), _e.c.tenant == bindparam("tenant")))
    # The sweeper takes any beyond these.
    .limit(50)
)
_FOR_KEY = Statement(
    _unmatched.where(
        _e.c.key == bindparam("key"), or_(_e.c.tenant.is_(None), _e.c.tenant == bindparam("tenant"))
    )
)
_MATCHABLE = Statement(
    _unmatched.where(
        _after,
        or_(
            exists().where(_o.c.key == _e.c.key, _same_tenant),
            and_(_e.c.key.is_(None), _carriers.scalar_subquery() == 1),
        ),
    ).limit(200)
)
_page = _unmatched.where(_after).limit(bindparam("most"))
_PAGE = for_tenant(_page, _e)
_NAMED = for_tenant(
    _page.where(
        or_(
            *(
                func.lower(each) == func.lower(bindparam("text", type_=Text))
                for each in (_e.c.key, _e.c.reference)
            )
        )
    ),
    _e,
)


def file(unit: Unit, piece: Piece) -> Piece | None:
    """Returns the earlier copy, if this is a repeat."""
    if earlier := get(unit, piece.id):
        return earlier
    unit.run(_FILE, **piece._asdict(), body=_body(unit, piece.finding))
    return None


def subject(unit: Unit, piece: Piece) -> tuple[str, str] | None:
    """The transaction and the operation that it is about, if there is exactly one."""
    carriers = operations.carrying(unit, piece.key, piece.reference, piece.tenant)
    return subject_of(carriers, piece.finding.outcome == "reversed")


def match(unit: Unit, piece: Piece, op: Op) -> Finding | None:
    """What it says now, since an erasure may have emptied it. None if someone else has matched it."""
    if not (unit.changed(_MATCH, piece=piece.id, to=op.id) and (stored := get(unit, piece.id))):
        return None
    if op.is_erased:
        # A late webhook mustn't bring erased content back.
        empty(unit, stored, op.binding.key)
    return stored.finding


def waiting_for(unit: Unit, reference: str, tenant: str | None) -> list[Piece]:
    return _pieces(unit, unit.rows(_FOR_REFERENCE, reference=reference, tenant=tenant))


def under_key(unit: Unit, key: str, tenant: str | None) -> list[Piece]:
    return _pieces(unit, unit.rows(_FOR_KEY, key=key, tenant=tenant))


def matchable(unit: Unit, after: tuple[float, str]) -> list[Piece]:
    """A page of the evidence that may match an operation by now."""
    return _pieces(unit, unit.rows(_MATCHABLE, at=after[0], id=after[1]))


def unmatched(
    unit: Unit, tenant: str | None, after: tuple[float, str], most: int, text: str | None = None
) -> list[Piece]:
    """With `text`, only those that have it as their key or their reference."""
    query = (_NAMED if text else _PAGE)[tenant is not None]
    return _pieces(unit, unit.rows(query, tenant=tenant, at=after[0], id=after[1], most=most, text=text))


def get(unit: Unit, name: str) -> Piece | None:
    return next(iter(_pieces(unit, unit.rows(_GET, id=name))), None)


def of_transaction(unit: Unit, tx: str) -> list[Piece]:
    return _pieces(unit, unit.rows(_OF_TRANSACTION, tx=tx))


def empty(unit: Unit, piece: Piece, key: str | None, reference: str | None = None) -> bool:
    """False if it was so already. Its id stays, so that the same event is still a repeat."""
    finding = Finding(source="evidence", outcome=piece.finding.outcome, effect=Effect(reference=reference))
    if finding == piece.finding.but(filed_at=0.0) and key == piece.key:
        return False
    row = {"key": key, "reference": reference, "body": _body(unit, finding)}
    unit.run(update_by_id(_e, tuple(row)), id=piece.id, **row)
    return True


def remove(unit: Unit, piece: Piece) -> None:
    unit.run(_REMOVE, id=piece.id)


def remove_unmatched(unit: Unit, piece: Piece) -> bool:
    """False if it has been matched meanwhile."""
    return unit.changed(_REMOVE_UNMATCHED, id=piece.id) == 1


def _body(unit: Unit, finding: Finding) -> str:
    return sealed(unit, _e, finding.model_dump_json(exclude_defaults=True))


def _pieces(unit: Unit, rows: list[Row]) -> list[Piece]:
    made = (Piece._make([*row[:-1], Finding.model_validate_json(opened(unit, row[-1]))]) for row in rows)
    return [each.received(each.received_at) for each in made]
