"""P8: a choice on a case, or evidence that is attached to it, undoes what its forecast listed."""

from typing import TYPE_CHECKING, NamedTuple

from counterfoil.model.op_record import Op
from counterfoil.model.records import Entry
from counterfoil.model.review_reports import Forecast
from counterfoil.model.states import GONE, State
from simulation.mirror import Stored

if TYPE_CHECKING:
    from simulation.checks import Checks

# Something new has happened, which no forecast could know of.
_NEWS = ("case_opened", "case_closed", "evidence", "stray_effect", "undo", "superseded")
_WARNING = "If it turns out to have gone wrong"


class Watch(NamedTuple):
    listed: set[str]
    begun: set[str]
    warned: bool
    """Whether its person read that a step under way may yet be undone."""


class Forecasts:
    def __init__(self, checks: "Checks") -> None:
        self._checks, self._mirror = checks, checks.mirror
        self._shown: dict[str, Forecast] = {}
        self._watches: dict[str, Watch] = {}

    def note_for(self, forecast: Forecast) -> str:
        """What its person writes, by which the journal then names the decision."""
        self._shown[note := f"as forecast {len(self._shown)}"] = forecast
        return note

    def storing(self, stored: Stored) -> None:
        tx, is_first = stored.tx, False
        ops = self._mirror.ops | {op.id: op for op in stored.ops}
        for entry in stored.entries:
            if forecast := self._forecast_of(entry):
                warned = any(each.startswith(_WARNING) for each in forecast.then)
                self._watches[tx.id] = Watch({each.undoes for each in forecast.undoes}, set(), warned)
                self._checks.world.reached["choice as forecast"] += bool(forecast.undoes)
                is_first = True
            elif (watch := self._watches.get(tx.id)) is None:
                continue
            elif entry.kind in _NEWS and not (is_first and self._is_its_own(stored, entry)):
                del self._watches[tx.id]
            elif entry.kind == "ended":
                # A recall undoes its steps in its own time, and has checks of its own.
                waiting = (ops[each] for each in watch.listed - watch.begun if not ops[each].stop.recall)
                left = [op.step for op in waiting if op.state not in GONE]
                self._checks.require(not left, "P8", f"a choice was to undo {left}, and didn't")
        if (watch := self._watches.pop(tx.id, None)) is None or self._is_overtaken(stored, is_first):
            return
        for op in (each for each in stored.ops if each.role == "undo" and each.id not in self._mirror.ops):
            undone = ops[op.parent or ""]
            watch.begun.add(undone.id)
            has_cause = (
                undone.id in watch.listed or undone.stop.recall or (watch.warned and undone.outcome.failed)
            )
            self._checks.require(has_cause, "P8", f"a choice undid {op.step} unannounced")
        # What a later failure undoes, or proof that comes after the end, is not the choice's doing.
        if not (is_first and tx.forward) and tx.ended_at is None:
            self._watches[tx.id] = watch

    def _is_overtaken(self, stored: Stored, is_first: bool) -> bool:
        """By proof for what a person had closed, or by a step that went on and was refused at its turn."""
        is_reopened = not is_first and any(map(self._is_reopened, stored.ops))
        return is_reopened or any(map(self._is_newly_refused, stored.ops))

    def _is_reopened(self, op: Op) -> bool:
        was = self._mirror.ops.get(op.id)
        return bool(was and was.state is State.CLOSED and op.state is not State.CLOSED)

    def _is_newly_refused(self, op: Op) -> bool:
        was = self._mirror.ops.get(op.id)
        return bool(op.role == "step" and op.outcome.refusal and was and not was.outcome.refusal)

    def _forecast_of(self, entry: Entry) -> Forecast | None:
        is_decision = entry.kind in ("case_closed", "attached")
        return self._shown.get(entry.text.rpartition(": ")[2]) if is_decision else None

    def _is_its_own(self, stored: Stored, entry: Entry) -> bool:
        """Attaching evidence notes that, and closes the case. Turning back withdraws other cases."""
        is_attaching = any(each.kind == "attached" for each in stored.entries)
        return entry.kind == "case_closed" or (is_attaching and entry.kind == "evidence")
