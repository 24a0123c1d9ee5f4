"""The providers of both worlds behind one `op.deps`, and what their records say of an operation."""

from typing import Any

import counterfoil as cf
from counterfoil.model.op_record import Op
from simulation.incidents.tools import is_shaped
from simulation.providers import CALLER, Providers, business_of
from simulation.shapes.backend import Backend
from simulation.shapes.checks import is_setter
from simulation.shapes.records import Write
from simulation.shapes.repeats import subject
from simulation.world import World


class Outside(Providers):
    def __init__(self, world: World) -> None:
        super().__init__(world)
        self.backend = backend = Backend(world, is_calm=(is_calm := world.chance(0.3)))
        self.records = backend.records
        self.set, self.add, self.void = backend.set, backend.add, backend.void
        self.read, self.listing = backend.read, backend.listing
        self._pretends = world.dice.choice((0, 0, 0, 0, 0.3))
        if is_calm:
            self.faults = {}

    async def send(self, op: cf.Operation) -> dict[str, str]:
        if not (op.undoes and self.world.chance(self._pretends)):
            return await super().send(op)
        handler = CALLER.get()[0]
        self.on_request(handler, op)
        self.lied_about.add(business_of(handler, op))
        self.world.say("provider", f"{handler.contract.name} says yes, and does nothing", "pretended undo")
        return {"id": f"nothing_{op.key[-4:]}"}

    async def flaky(self, hook: str, op: Any = None) -> None:
        await (self.backend.flaky(hook, op) if op else super().flaky(hook))

    def happened(self, op: Op) -> bool:
        if is_shaped(op):
            return self.records.has_landed(subject(op), op.id)
        return any(each.happened for each in self.under(op.binding.key))

    def can_land(self, op: Op) -> bool:
        if is_shaped(op):
            return any(each.is_flying for each in self.records.requests_of(op.id))
        is_pending = any(each.state == "pending" for each in self.under(op.binding.key))
        return is_pending or op.binding.key in self.flying

    def stands(self, op: Op) -> bool:
        """Whether a step has an effect of its own that nobody has undone."""
        if op.binding.replays or op.id in self.records.undone_by_hand:
            return False
        if not is_shaped(op):
            return any(each.state == "live" for each in self.under(op.binding.key))
        return self.happened(op) and not self.undoings(op)

    def is_gone(self, op: Op) -> bool:
        if not self.stands(op):
            return True
        # An undo that finds the value before in place already writes nothing.
        before = op.current.before if is_setter(op) else None
        values = [op.terms.shown.get("value"), *(each.value for each in self.writes_after(op))]
        return bool(before and before.value["value"] in values)

    def undoings(self, op: Op) -> int:
        """How many compensations of a step have taken effect."""
        if is_shaped(op):
            made = [*self.records.entries[subject(op)], *self.records.resources[subject(op)].writes]
            sent = [each.request.op for each in made if each.request]
        else:
            sent = [each.op for each in self.effects if each.happened and "." in each.handler.key]
        undone = [each.undoes.confirms or each.undoes for each in sent if each.undoes]
        return sum(each.id == op.id for each in undone)

    def writes_after(self, op: Op) -> list[Write]:
        """For a setter. If its own write never landed, that is all of them."""
        resource = self.records.resources[subject(op)]
        return resource.writes[(resource.place_of(op.id) or 0) + 1 :]

    def is_ambiguous(self, op: Op) -> bool:
        """Whether it is a setter whose value doesn't say who wrote it."""
        return is_setter(op) and self.records.resources[subject(op)].is_mimicked
