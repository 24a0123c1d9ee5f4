"""What transactions have in common: identities, locks, budgets and halts."""

from collections.abc import Callable, Collection, Iterable
from functools import cached_property

from sqlalchemy import bindparam, func, select, text

from counterfoil.core.admission.series import LAST_GENERATION
from counterfoil.core.facts import Holder
from counterfoil.ledger import halts, holders, registry, tables
from counterfoil.ledger.unit import Later, Statement, Unit, insert_into
from counterfoil.model import limits
from counterfoil.model.incident_records import HaltRecord, halt_id
from counterfoil.model.op_record import Op
from counterfoil.model.records import Charge, Tx

_o, _t, _l, _s = tables.operations, tables.transactions, tables.locks, tables.spending

_replaying = select(_o.c.tx).where(_o.c.replays == bindparam("op"), _o.c.state != "REJECTED")
_replayers = (
    select(_t.c.body)
    .where(_t.c.id.in_(_replaying), _t.c.id != bindparam("besides"))
    .order_by(_t.c.active_at.is_(None), _t.c.created_at)
    .limit(limits.PAGE_ROWS)
)
_REPLAYERS = {False: Statement(_replayers), True: Statement(_replayers.where(_t.c.active_at.is_not(None)))}
_LOCK_HOLDER = Statement(select(_t.c.body).join(_l, _t.c.id == _l.c.tx).where(_l.c.name == bindparam("name")))
_LOCK = insert_into(_l)
_FREE = Statement(_l.delete().where(_l.c.tx == bindparam("tx")))
_SPENT = Statement(
    select(func.sum(_s.c.units)).where(_s.c.bucket == bindparam("bucket"), _s.c.slot >= bindparam("slot"))
)
_SPEND = Statement(
    text(
        f"INSERT INTO {_s.name} (bucket, slot, units) VALUES (:bucket, :slot, :units) "
        f"ON CONFLICT (bucket, slot) DO UPDATE SET units = {_s.name}.units + excluded.units"
    )
)


class Shared:
    def __init__(
        self,
        unit: Unit,
        ledger_id: str,
        *,
        any_paused: bool = True,
        restored: bool = True,
        any_halted: bool = True,
    ) -> None:
        self.unit = unit
        self.ledger_id = ledger_id
        self._any_paused = any_paused
        self._restored = restored
        self._any_halted = any_halted
        self._halts: dict[tuple[str, str | None], list[HaltRecord]] = {}
        self._taken: set[str] = set()
        self._holders: dict[tuple[str, str], Callable[[], list[Holder]]] = {}
        self._identities: Later | None = None

    def guard(self, identities: Collection[str], others: Iterable[str] = (), besides: str = "") -> None:
        self.unit.guard([*identities, *others])
        # Whoever guards an identity is about to ask these.
        self._holders |= {
            (each, besides): holders.of_identity_later(self.unit, each, besides) for each in identities
        }
        self._identities = self._identities or self.unit.later(registry.IDENTITIES)

    @cached_property
    def identities(self) -> dict[str, str]:
        return dict(self._identities()) if self._identities else registry.identities(self.unit)

    @property
    def paused(self) -> dict[str, str]:
        return registry.paused(self.unit) if self._any_paused else {}

    @property
    def restore_ends(self) -> float | None:
        return registry.restore_ends(self.unit) if self._restored else None

    def halts_of(self, agent: str, tenant: str | None) -> list[HaltRecord]:
        if self._any_halted and (agent, tenant) not in self._halts:
            found = (halts.get(self.unit, halt_id(agent, each)) for each in dict.fromkeys([None, tenant]))
            self._halts[agent, tenant] = [*filter(None, found)]
        return self._halts.get((agent, tenant), [])

    def holders(self, identity: str, besides: str = "") -> list[Holder]:
        asked = self._holders.pop((identity, besides), None)
        return (asked or holders.of_identity_later(self.unit, identity, besides))()

    def holder(self, op: str) -> Holder | None:
        return holders.one(self.unit, op)

    def newest(self, identity: str, most: int, besides: str) -> list[Op]:
        return holders.before(self.unit, identity, LAST_GENERATION, most, besides, standing=True)

    def before(self, identity: str, generation: int, most: int, besides: str) -> list[Op]:
        return holders.before(self.unit, identity, generation, most, besides, standing=False)

    def after(self, identity: str, generation: int, besides: str) -> list[Op]:
        return holders.first_after(self.unit, identity, generation, besides)

    def answer_to(self, question: str) -> str | None:
        return registry.setting(self.unit, f"answer:{question}")

    def keep_answer(self, question: str, op: str) -> None:
        registry.set_setting(self.unit, f"answer:{question}", op)

    def replayers(self, op: str, besides: str, only_active: bool = False) -> list[Tx]:
        rows = self.unit.rows(_REPLAYERS[only_active], op=op, besides=besides)
        pruned = [] if only_active else holders.pruned_replayers(self.unit, op, limits.PAGE_ROWS)
        found = {tx.id: tx for tx in (*(Tx.model_validate_json(body) for (body,) in rows), *pruned)}
        return [tx for tx in found.values() if tx.id != besides]

    def carrier(self, op: Op, reference: str, tenant: str | None) -> Tx | None:
        """A transaction in which another operation of the same tool has this reference."""
        self.unit.guard([reference])
        found = holders.carrying(self.unit, None, reference, tenant, limits.PAGE_ROWS)
        alike = (each for each in found if (each.op.tool, each.tx.tenant) == (op.tool, tenant))
        return next((each.tx for each in alike if each.op.id != op.id), None)

    def lock_holder(self, lock: str) -> Tx | None:
        body = self.unit.value(_LOCK_HOLDER, name=lock)
        return Tx.model_validate_json(body) if body else None

    def take_lock(self, lock: str, tx: str) -> None:
        # A plan that is being admitted has no row yet, so `lock_holder` can't see what it has taken.
        if lock not in self._taken:
            self.unit.run(_LOCK, name=lock, tx=tx)
            self._taken.add(lock)

    def free_locks(self, tx: str) -> None:
        self.unit.run(_FREE, tx=tx)
        self._taken.clear()

    def spent(self, charge: Charge, now: float) -> int:
        return int(self.unit.value(_SPENT, bucket=charge.bucket, slot=charge.first_slot(now)) or 0)

    def spend(self, charge: Charge, at: float, sign: int) -> None:
        self.unit.run(_SPEND, bucket=charge.bucket, slot=charge.slot_of(at), units=sign * charge.units)
