"""The ledger against the backend's records, after each commit: receipts are true, and cases are needed."""

from counterfoil.model.op_record import Op
from counterfoil.model.records import CaseRecord, Tx
from counterfoil.model.states import GONE, State as S, Status
from simulation.mirror import Mirror, Stored
from simulation.observer import Observer
from simulation.shapes import tools
from simulation.shapes.backend import Backend
from simulation.shapes.records import Request
from simulation.shapes.repeats import Repeats, subject
from simulation.shapes.setters import Setters
from simulation.shapes.wishes import Wishes
from simulation.world import World


def is_setter(op: Op) -> bool:
    return op.tool.partition(".")[0] in tools.SETTERS


class Checks(Observer):
    def __init__(self, world: World, backend: Backend, mirror: Mirror | None = None) -> None:
        super().__init__(world, backend, mirror)
        self.records = records = backend.records
        self._setters, self._repeats = Setters(self, records), Repeats(self, records)
        self.wishes = Wishes(self, records, self._repeats)
        backend.on_request, backend.on_write = self._request, self._setters.landing
        backend.on_entry = self._repeats.landing
        self._added_at: dict[str, float] = {}

    def audit(self) -> None:
        self._setters.audit(self._stands)
        self.wishes.audit()
        for op in self.mirror.ops.values():
            if op.state is S.REJECTED:
                self._did_not_happen(op)

    def _stands(self, op_id: str) -> bool:
        op = self.mirror.ops[op_id]
        # A person may have closed an undo whose outcome was unknown. Only the backend can say if it landed.
        closed = [
            each for each in self.mirror.ops.values() if each.parent == op_id and each.state is S.CLOSED
        ]
        return op.state not in GONE and not any(
            self.records.has_landed(subject(op), each.id) for each in closed
        )

    def _request(self, request: Request) -> None:
        sent, op = request.op, self.mirror.ops.get(request.op.id)
        again = any(each.op.attempt == sent.attempt for each in self.records.requests_of(sent.id))
        is_claimed = op and op.attempts.count >= sent.attempt and not again
        self.require(is_claimed, "P2", f"{request.tool} left with no claim of its own")
        if op and sent.undoes and not self.mirror.tx_of(op.id).undos:
            given = [each for each in self.mirror.ops.values() if each.binding.replays == sent.undoes.id]
            relying = [self.mirror.tx_of(each.id) for each in given if each.state is S.COMMITTED]
            others = [each.intent for each in relying if each != self.mirror.tx_of(op.id)]
            self.require(not others, "receipt", f"nobody asked to undo an effect that {others} were told of")
        if request.tool in tools.SETTERS:
            self._setters.leaving(request)

    def committed(self, worker: str, stores: list[Stored]) -> None:
        mirror = self.mirror
        for stored in stores:
            was = mirror.txs.get(stored.tx.id)
            moved = [
                op for op in stored.ops if op.id not in mirror.ops or mirror.ops[op.id].state != op.state
            ]
            opened = [each for each in stored.awaited if each.id not in mirror.awaited]
            for each in stored.awaited:
                if each.decision or each in opened:
                    self.on_awaited(stored.tx, each)
            mirror.take(stored)
            self._narrate(worker, stored)
            for op in moved:
                self.moved(op)
            for each in opened:
                if isinstance(each, CaseRecord):
                    self.require(self.has_cause(each), "no person", f"a case has no cause: {each.summary}")
            if stored.tx.ended_at is not None and (was is None or was.ended_at != stored.tx.ended_at):
                self._ended(stored.tx)

    def moved(self, op: Op) -> None:
        self._added_at.setdefault(op.id, self.world.now())
        if op.state is S.COMMITTED and op.id not in self.wishes.done_at:
            self.wishes.done_at[op.id] = self.world.now()
            (self._was_set if is_setter(op) else self._was_added)(op)
        elif op.state in (S.REJECTED, S.NOT_EXECUTED):
            self._did_not_happen(op)
        elif op.state is S.COMPENSATED and op.id not in self.records.undone_by_hand:
            undos = [each for each in self.mirror.ops.values() if each.parent == op.id]
            is_undone = any(each.state is S.COMMITTED for each in undos)
            self.require(is_undone, "receipt", f"{op.name} is {op.state}, and nothing undid it")

    def _was_set(self, op: Op) -> None:
        resource, requests = self.records.resources[subject(op)], self.records.requests_of(op.id)
        if resource.place_of(op.id):
            self.world.reached["setter found by its value"] += op.outcome.method == "lookup"
            return
        self.world.reached["setter replayed" if op.binding.replays else "write changed nothing"] += 1
        # An undo that never left has no value of its own in the records.
        value = requests[-1].value if requests else self._wanted_by(op)
        is_so = resource.was(value, self._added_at[op.id]) or (resource.is_mimicked and requests)
        self.require(is_so, "receipt", f"{op.name} is committed, and {value} was never so")

    def _wanted_by(self, op: Op) -> str:
        before = self.mirror.ops[op.parent].current.before if op.parent else None
        return str(before.value["value"] if before else op.terms.shown["value"])

    def _was_added(self, op: Op) -> None:
        entry = self._repeats.entry_for(op.id)
        if op.binding.replays:
            self.world.reached["repeat replayed"] += 1
            stands = entry in self.records.standing(subject(op))
            self.require(stands, "receipt", f"{op.name} replays an effect that doesn't stand")
        else:
            is_keyless = op.tool not in tools.GROUPS and op.role == "step"
            self.world.reached["found by the value before"] += is_keyless and op.outcome.method == "lookup"
            is_own = entry and entry.request.op.id == op.id
            self.require(is_own, "receipt", f"{op.name} is committed with an effect that isn't its own")

    def _did_not_happen(self, op: Op) -> None:
        if not self.records.resources[subject(op)].is_mimicked:
            can_land = any(each.is_flying for each in self.records.requests_of(op.id))
            is_untrue = can_land or self.records.has_landed(subject(op), op.id)
            self.require(not is_untrue, "P3", f"{op.name} is {op.state}, but has landed or still can")

    def has_cause(self, case: CaseRecord) -> bool:
        """Only an outsider, a later write or a provider that won't undo gives a person anything to do."""
        op = self.mirror.ops[case.op or ""]
        if self.records.resources[subject(op)].has_outsiders:
            self.world.reached[f"an outsider's write is a case: {case.kind}"] += 1
            return True
        if case.kind != "undo_failed":
            return False
        others = [each for each in self.mirror.ops.values() if subject(each) == subject(op)]
        later = [each for each in others if (each.binding.generation or 0) > (op.binding.generation or 0)]
        if is_setter(op) and any(each.state not in GONE for each in later):
            self.world.reached["a later write stops an undo"] += 1
            return True
        undo = [each for each in others if each.parent == op.id][-1]
        tries = max(undo.attempts.count, self.records.failed_reads[undo.id])
        declined = any(each.fault == "decline" for each in self.records.requests_of(undo.id))
        return declined or tries >= undo.contract.attempts

    def _ended(self, tx: Tx) -> None:
        steps = [op for op in self.mirror.ops_of(tx) if op.role == "step"]
        if tx.status in (Status.COMPENSATED, Status.REJECTED):
            own = [op for op in steps if not op.binding.replays and op.tool != tools.NEVER_UNDONE]
            left = [op.step for op in own if op.state not in GONE]
            self.require(not left, "P4", f"{tx.intent} is {tx.status}, but {left} stand")
        elif tx.status is Status.COMMITTED:
            done = sorted((op for op in steps if op.state is S.COMMITTED), key=lambda op: op.seq)
            is_whole = sorted(op.step for op in done) == sorted({op.step for op in steps})
            self.require(
                is_whole or not tx.plan_hash, "P4", f"{tx.intent} is committed, but not each step once"
            )
            for name, last in {subject(op): op for op in done if is_setter(op)}.items():
                resource, value = self.records.resources[name], last.terms.shown["value"]
                is_so = resource.writes[-1].value == value or resource.has_outsiders
                self.require(is_so, "receipt", f"{tx.intent} is committed, and {name} isn't {value}")
