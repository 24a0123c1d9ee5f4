"""A copy of what has been committed to the ledger, so that checks needn't read it back after each event."""

from typing import NamedTuple

from counterfoil.core.facts import Facts
from counterfoil.model.op_record import Op
from counterfoil.model.records import Awaited, CaseRecord, Entry, GateRecord, Tx


class Stored(NamedTuple):
    """What one write changes in one transaction."""

    tx: Tx
    ops: list[Op]
    awaited: list[Awaited]
    entries: list[Entry]

    @classmethod
    def of(cls, f: Facts) -> "Stored":
        awaited = [f.gates.get(each) or f.cases[each] for each in f.stored_awaited]
        return cls(f.tx, [f.ops[each] for each in f.stored_ops], awaited, f.entries)


class Mirror:
    def __init__(self) -> None:
        self.txs: dict[str, Tx] = {}
        self.ops: dict[str, Op] = {}
        self.owners: dict[str, str] = {}
        """The transaction of each operation, gate and case."""
        self.awaited: dict[str, Awaited] = {}
        self.erased: dict[str, Tx] = {}
        """What the ledger has of each transaction that has lost its content. The rest remembers that."""

    def take(self, stored: Stored) -> None:
        self.txs[stored.tx.id] = stored.tx
        for op in stored.ops:
            self.ops[op.id], self.owners[op.id] = op, stored.tx.id
        for each in stored.awaited:
            self.awaited[each.id], self.owners[each.id] = each, stored.tx.id

    def tx_of(self, name: str) -> Tx:
        return self.txs[self.owners[name]]

    def ops_of(self, tx: Tx) -> list[Op]:
        return [op for op in self.ops.values() if self.owners[op.id] == tx.id]

    def cases_of(self, tx: Tx) -> list[CaseRecord]:
        found = [each for each in self.awaited.values() if isinstance(each, CaseRecord)]
        return [each for each in found if self.owners[each.id] == tx.id]

    def gate(self, name: str | None) -> GateRecord | None:
        found = self.awaited.get(name or "")
        return found if isinstance(found, GateRecord) else None
