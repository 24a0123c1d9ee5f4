"""People who approve, and who resolve cases truthfully from the backend's own history."""

import asyncio

import counterfoil as cf
from counterfoil.model.op_record import Op
from counterfoil.model.records import CaseRecord, Tx
from simulation.deciders import Deciders
from simulation.shapes.backend import Backend
from simulation.shapes.checks import is_setter
from simulation.shapes.repeats import subject
from simulation.workers import Temporal


class People(Deciders):
    def __init__(self, temporal: Temporal, backend: Backend, client: cf.Client) -> None:
        super().__init__(temporal, client)
        self._backend, self._records = backend, backend.records

    async def _attend_gate(self, tx: Tx, name: str) -> None:
        await asyncio.sleep(self._world.pause(0.1, 0.1, 3, 25))
        if await self._find(name):
            verb = "deny" if self._world.chance(0.08) else "approve"
            await self._decide(tx, verb, {"gate": name, "by": "dana"})

    async def _attend_case(self, tx: Tx, name: str) -> None:
        world, patience = self._world, 1.0
        await asyncio.sleep(world.pause(0.1, 3, 25))
        while case := await self._find(name):
            record = self._mirror.awaited[name]
            assert isinstance(record, CaseRecord)
            true = self._true_choices(self._mirror.ops[record.op or ""], case.kind)
            choices = ["accept"] if world.chance(0.2) else [each for each in case.choices if each in true]
            if choices:
                await self._decide(
                    tx, "resolve", {"case": name, "as": world.dice.choice(choices), "by": "dana"}
                )
            await asyncio.sleep(patience := 3 * patience)

    def _true_choices(self, op: Op, kind: str) -> list[str]:
        if kind == "unknown":
            return ["executed" if self._records.has_landed(subject(op), op.id) else "not_executed"]
        top = self._records.resources[subject(op)].writes[-1].request
        is_on_top = not is_setter(op) or (top and top.op.id == op.id)
        by_hand = is_on_top and kind == "undo_failed" and self._world.chance(0.8)
        return ["undone"] if by_hand else ["retry", "accept"]

    def _undo_by_hand(self, name: str) -> None:
        """At the moment that the decision is stored, so that what the person says is true."""
        op = self._mirror.ops[name]
        self._records.undone_by_hand.add(name)
        resource = self._records.resources[subject(op)]
        if place := resource.place_of(name):
            others = (each for each in self._mirror.ops.values() if subject(each) == subject(op))
            # To another transaction's write, this is one more outsider's.
            is_shared = any(
                each.live and self._mirror.tx_of(each.id) != self._mirror.tx_of(name) for each in others
            )
            resource.is_mimicked |= is_shared or place < len(resource.writes) - 1
            self._backend.write_from_outside(subject(op), resource.writes[place - 1].value)
            resource.writes[-1].by_hand = True
