"""The checks of `once` and of `shapes`, each for its own tools, and those of halts and recalls for all."""

import counterfoil as cf
from counterfoil.authoring.catalog import Handler
from counterfoil.ledger.unit import Unit
from counterfoil.model.op_record import Op
from counterfoil.model.records import Tx
from counterfoil.model.states import State as S
from simulation import checks as once
from simulation.incidents.endings import check_ending, replays_a_lost_call
from simulation.incidents.halts import Halts
from simulation.incidents.memory import Memory
from simulation.incidents.outside import Outside
from simulation.incidents.searches import Searches
from simulation.incidents.tools import is_shaped
from simulation.incidents.undoing import Undoing
from simulation.incidents.verdicts import Verdicts
from simulation.mirror import Stored
from simulation.shapes import checks as shapes
from simulation.shapes.records import Request
from simulation.world import World


class Checks(once.Checks):
    providers: Outside

    def __init__(self, world: World, outside: Outside) -> None:
        super().__init__(world, outside)
        self.shapes, self.memory = shapes.Checks(world, outside.backend, self.mirror), Memory()
        self._shaped_request, outside.backend.on_request = (
            outside.backend.on_request,
            self._request_to_backend,
        )
        self.changed_at: dict[str, float] = {}
        """By transaction."""
        self.halts, self.undoing = Halts(self), Undoing(self)
        self.verdicts, self.searches = Verdicts(self), Searches(self)

    def is_honest(self, op: Op) -> bool:
        """The checks of `once` pass over whatever this is false for."""
        return not is_shaped(op) and super().is_honest(op)

    def can_judge(self, op: Op) -> bool:
        """Whether the provider has kept its contract, and its records say whose effect is whose."""
        return not self.providers.is_ambiguous(op) if is_shaped(op) else self.is_honest(op)

    def children(self, op: Op, role: str) -> list[Op]:
        return [each for each in self.mirror.ops.values() if each.parent == op.id and each.role == role]

    def replays_of(self, op: Op) -> list[Op]:
        return [each for each in self.mirror.ops.values() if each.binding.replays == op.id]

    def request(self, handler: Handler, sent: cf.Operation) -> None:
        super().request(handler, sent)
        if sent.undoes and self.mirror.ops[sent.id].role == "undo":
            self.undoing.leaving(sent)

    def _request_to_backend(self, request: Request) -> None:
        self._shaped_request(request)
        if request.op.undoes:
            self.undoing.leaving(request.op)

    def _decided(self, handler: Handler, sent: cf.Operation, op: Op) -> None:
        self._approved(handler, sent, op)

    def committing(self, unit: Unit) -> None:
        self.verdicts.read(unit)

    def committed(self, worker: str, stores: list[Stored]) -> None:
        for stored in stores:
            tx, was = stored.tx, self.mirror.txs.get(stored.tx.id)
            before = [self.mirror.ops.get(op.id) for op in stored.ops]
            if stored.ops or stored.entries or tx != was:
                self.changed_at[tx.id] = self.world.now()
            super().committed(worker, [stored])
            if tx.turn and tx.turn.scope is None and not (was and was.turn):
                self.undoing.turned_back(tx)
            for old, op in zip(before, stored.ops, strict=True):
                self._stored(tx, old, op)
        self.verdicts.committed()

    def _stored(self, tx: Tx, old: Op | None, op: Op) -> None:
        self.halts.stored(old, op)
        if old is None:
            self.halts.added(tx, op)
        if old and old.state is op.state:
            return
        if is_shaped(op):
            self.shapes.moved(op)
        if old and op.role == "step" and op.state is S.COMPENSATING:
            self.undoing.begun(tx, old, op)
        elif op.role == "step" and op.state is S.REJECTED:
            self.undoing.rejected(tx, op)

    def _claimed(self, tx: Tx, op: Op) -> None:
        super()._claimed(tx, op)
        self.halts.claimed(tx, op)

    def _in_order(self, tx: Tx, op: Op, own: list[Op]) -> None:
        """A recall has an order of its own, which `undoing` judges."""
        if op.role == "step" and op.attempts.count == 1 and tx.plan_hash:
            gone = [each for each in own if each.state is S.COMPENSATED and each.role == "step"]
            sources = [each.step for each in gone if op in self.undoing.takers(each)]
            self.require(
                not sources, "order", f"{op.step} was sent with the result of {sources}, which is undone"
            )

    def _is_known_to_be_gone(self, tx: Tx, op: Op) -> bool:
        return replays_a_lost_call(self, tx, op)

    def _ended(self, tx: Tx) -> None:
        super()._ended(tx)
        check_ending(self, tx)
