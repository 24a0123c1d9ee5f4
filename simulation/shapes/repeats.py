"""What must hold of each effect of a repeatable tool: it follows the one that its request had seen."""

from counterfoil.model.op_record import Op
from counterfoil.model.states import State
from simulation.observer import Observer
from simulation.shapes.records import Entry, Records, Subject, subject_of


def subject(op: Op) -> Subject:
    return subject_of(op.tool, op.terms.shown["item"])


class Repeats:
    def __init__(self, checks: Observer, records: Records) -> None:
        self._world, self._mirror, self._require = checks.world, checks.mirror, checks.require
        self._records = records

    def entry_for(self, op_id: str) -> Entry | None:
        """The effect that an operation's receipt is of, by the reference that the receipt gives."""
        op = self._mirror.ops[op_id]
        entries = self._records.entries[subject(op)]
        return next((each for each in entries if each.id == op.outcome.reference), None)

    def landing(self, entry: Entry) -> None:
        request, records = entry.request, self._records
        op, standing = self._mirror.ops[request.op.id], records.standing(request.subject)
        self._require(not records.entry_of(request.subject, op.id), "P1", f"{entry.id} is a second effect")
        if request.op.undoes:
            own = records.entry_of(request.subject, request.op.undoes.id)
            is_own = own in standing and own and own.id == entry.voids
            return self._require(is_own, "P1", f"{entry.id} voids {entry.voids}, which isn't its to void")
        cited, entries = self._cited_by(op), records.entries[request.subject]
        seen = self.entry_for(cited) if cited else None
        unseen = [each.id for each in standing if not seen or entries.index(each) > entries.index(seen)]
        self._require(not unseen, "repeats", f"{entry.id} was made by a request that hadn't seen {unseen}")
        if seen:
            self._world.reached["one more" if op.place.another else "one more in a plan"] += 1
            self._world.reached["one more by another tool"] += seen.request.tool != request.tool
        return None

    def _cited_by(self, op: Op) -> str | None:
        tx = self._mirror.tx_of(op.id)
        steps = [each for each in self._mirror.ops_of(tx) if each.role == "step" and tx.plan_hash]
        earlier = [each for each in steps if each.seq < op.seq and subject(each) == subject(op)]
        done = [each.id for each in earlier if each.state is State.COMMITTED]
        return done[-1] if done else op.place.another
