"""Judging a `current` hook. What a reading shows is the core's to say, as it is in a real run."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import counterfoil as cf
from counterfoil.authoring.catalog import Handler
from counterfoil.connectors.conformance._calls import call, described, poll
from counterfoil.core.lifecycle.current import shows_before, shows_written
from counterfoil.model.excerpts import brief
from counterfoil.model.op_record import Current, Op
from counterfoil.model.records import Reading, Terms
from counterfoil.model.values import span


async def read(handler: Handler, op: cf.Operation) -> Reading:
    assert handler.current
    try:
        reading = handler.current.store(await call(handler, "current", op), op.args)
    except Exception as error:
        return Reading(failure=f"it raised {described(error)}.")
    return reading.but(failure=f"{reading.failure}. {reading.refusal.remedy}") if reading.refusal else reading


@dataclass(frozen=True)
class Write:
    """One write of a setter. Each check gives what is wrong, or None."""

    handler: Handler
    terms: Terms
    before: Reading
    patience: float

    def changes_something(self) -> str | None:
        if not self._is_written(self.before):
            return None
        return (
            f"current showed {brief(self.before.shown)} before anything was sent. "
            "Give values that differ from what stands, and have current read the provider."
        )

    async def shows(self, op: cf.Operation, answered: float, pending: bool) -> str | None:
        now, problem = await self._await(op, answered, pending, self._is_written, self._is_before)
        if problem or self._is_written(now):
            return problem
        asked = brief({name: self.terms.shown.get(name) for name in now.hashes})
        return (
            f"{asked} was written, and it shows {brief(now.shown)}, which looks like someone else's write. "
            "If the provider respells a value, do the same in normalize."
        )

    async def is_restored(self, undo: cf.Operation, answered: float, pending: bool) -> str | None:
        # If the write was respelled, the core doesn't know it, but the reading made for the undo does.
        def is_unchanged(now: Reading) -> bool:
            assert self.handler.current
            stood = self.handler.current.store(undo.before, undo.args)
            return self._is_written(now) or now.hashes == stood.hashes

        now, problem = await self._await(undo, answered, pending, self._is_before, is_unchanged)
        if now.failure or self._is_before(now):
            return problem
        return (
            f"it was {brief(self.before.shown)}, and after the undo it is {brief(now.shown)}. "
            "Have the tool write every value that current returns, None too, or add a compensation."
        )

    async def _await(
        self,
        op: cf.Operation,
        answered: float,
        pending: bool,
        is_new: Callable[[Reading], bool],
        is_old: Callable[[Reading], bool],
    ) -> tuple[Reading, str | None]:
        """Read until the old value has gone, even past the window, to tell late from never."""
        promised, now, old_at = self.handler.contract.visible_within or 0, self.before, None

        async def moved() -> bool:
            nonlocal now, old_at
            began = time.monotonic() - answered
            now = await read(self.handler, op)
            if now.failure or is_new(now) or not is_old(now):
                return True
            old_at = began
            return False

        if not await poll(moved, answered + self.patience):
            still = f"it still showed {brief(now.shown)} after {span(self.patience)}."
            return now, f"{still} Have it read what the tool writes, or raise patience=."
        if now.failure:
            return now, now.failure
        if is_new(now) and old_at is not None and old_at >= promised and not pending:
            return now, f"the write showed only after visible_within, {span(promised)}. Give a longer one."
        return now, None

    def _is_written(self, reading: Reading) -> bool:
        return shows_written(reading, self._record)

    def _is_before(self, reading: Reading) -> bool:
        return shows_before(reading, self._record)

    @property
    def _record(self) -> Op:
        return Op(
            id="",
            seq=0,
            step="",
            tool=self.handler.key,
            contract=self.handler.contract,
            terms=self.terms,
            agent="",
            created_at=0,
            current=Current(before=self.before),
        )
