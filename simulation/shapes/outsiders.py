"""Others who write to the same resources. They do so when agents do, or the two would seldom meet."""

import counterfoil as cf
from simulation.shapes.backend import Backend
from simulation.shapes.records import VALUES, Subject
from simulation.shapes.tools import SETTERS


class Outsiders:
    def __init__(self, backend: Backend) -> None:
        self._backend, self._world = backend, backend.world
        self._rate = self._world.dice.choice((0, 0, 0.2, 0.5))
        self._mimics = self._world.chance(0.25)
        backend.on_read = self._after_read

    def stir(self, subject: Subject) -> None:
        """Someone is about to ask for a write, or for its undoing."""
        if subject[0] in SETTERS and self._world.chance(self._rate):
            self._world.loop.call_later(self._world.pause(0.5, 3, 10), self._write, subject)

    def _after_read(self, subject: Subject, op: cf.Operation) -> None:
        if self._world.chance(self._rate / (2 if op.undoes else 8)):
            self._world.loop.call_later(self._world.pause(0, 0, 0.3), self._write, subject)

    def _write(self, subject: Subject) -> None:
        world, resource = self._world, self._backend.records.resources[subject]
        mimics = self._mimics and world.chance(0.5)
        resource.is_mimicked |= mimics
        world.reached["outsider writes an agent's value" if mimics else "outsider"] += 1
        value = world.dice.choice(VALUES) if mimics else f"theirs-{len(resource.writes)}"
        self._backend.write_from_outside(subject, value)
