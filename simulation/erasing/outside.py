"""What the providers of any of the other worlds have of an operation."""

from counterfoil.model.op_record import Op
from simulation import checks as once
from simulation.incidents.outside import Outside as Both
from simulation.observer import Observer
from simulation.providers import Providers
from simulation.shapes.backend import Backend


class Outside:
    def __init__(self, checks: Observer) -> None:
        self._checks, given = checks, checks.providers
        self.providers = given if isinstance(given, Providers) else None
        backend = given.backend if isinstance(given, Both) else given
        self._records = backend.records if isinstance(backend, Backend) else None

    def effects_of(self, op: Op) -> list[str | None]:
        """The reference of each that has happened under its key. A setter's write has none."""
        found: list[str | None] = []
        if self.providers:
            found += [each.id for each in self.providers.under(op.binding.key) if each.happened]
        if records := self._records:
            entries = (each for series in records.entries.values() for each in series)
            found += [each.id for each in entries if each.request.op.id == op.id]
            found += [None for each in records.resources.values() if each.place_of(op.id)]
        return found

    def can_land(self, op: Op) -> bool:
        if self._records and any(each.is_flying for each in self._records.requests_of(op.id)):
            return not any(each.is_mimicked for each in self._records.resources.values())
        if self.providers is None or op.binding.replays:
            return False
        is_pending = any(each.state == "pending" for each in self.providers.under(op.binding.key))
        return is_pending or op.binding.key in self.providers.flying

    def is_honest(self, op: Op) -> bool:
        """Whether its provider has kept its contract."""
        checks = self._checks
        return not (isinstance(checks, once.Checks) and "cents" in op.terms.shown) or checks.is_honest(op)
