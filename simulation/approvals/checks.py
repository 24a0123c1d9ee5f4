"""Passes each request, each effect and each commit to the checks that judge it."""

import counterfoil as cf
from counterfoil.authoring.catalog import Handler
from counterfoil.model.op_record import Op
from simulation.approvals.answers import Answers
from simulation.approvals.memory import Memory
from simulation.approvals.sends import Sends
from simulation.approvals.undoing import Undoing
from simulation.mirror import Stored
from simulation.observer import Observer
from simulation.providers import Effect, Providers
from simulation.world import World


class Checks(Observer):
    providers: Providers

    def __init__(self, world: World, providers: Providers, policy: cf.Policy) -> None:
        super().__init__(world, providers)
        providers.on_request, providers.on_effect = self._request, self._effect
        self.policy, self.memory = policy, Memory(self)
        self.sends, self.undoing, self.answers = Sends(self), Undoing(self), Answers(self)

    def live_effects(self) -> list[Effect]:
        return [each for each in self.providers.effects if each.state == "live" and not each.op.undoes]

    def _request(self, handler: Handler, sent: cf.Operation) -> None:
        if sent.undoes:
            self.undoing.leaving(self.mirror.ops[sent.undoes.id])
        else:
            self.sends.leaving(self.mirror.ops[sent.id], sent)

    def _effect(self, effect: Effect) -> None:
        if not effect.op.undoes:
            self.sends.landed(effect)

    def committed(self, worker: str, stores: list[Stored]) -> None:
        for stored in stores:
            tx, was = stored.tx, self.mirror.txs.get(stored.tx.id)
            before = {op.id: self.mirror.ops.get(op.id) for op in stored.ops}
            for each in stored.awaited:
                if each.decision or each.id not in self.mirror.awaited:
                    self.on_awaited(tx, each)
            self.mirror.take(stored)
            self._narrate(worker, stored)
            has_turned = bool(tx.turn and not (was and was.turn))
            for said in (taken := self.memory.take(stored)):
                self.undoing.decided(tx, said, has_turned)
            for op in (each for each in stored.ops if each.role == "step"):
                if (old := before[op.id]) and len(op.amendment.versions) > len(old.amendment.versions):
                    is_obeyed = any(each.step for each in taken)
                    self.require(is_obeyed, "refused amendment", f"{op.step} was amended by no decision")
                self._stored(old, op)
            if has_turned:
                self.undoing.turned(tx)
            if tx.ended_at is not None and (was is None or was.ended_at != tx.ended_at):
                self.undoing.ended(tx)

    def _stored(self, old: Op | None, op: Op) -> None:
        if old is None:
            self.sends.added(op)
        if old and old.state != op.state and self.memory.step_of(op) in self.memory.sent_back:
            self.sends.sent_back(op)
        if op.attempts.count and not (old and old.attempts.count):
            self.sends.claimed(op)
