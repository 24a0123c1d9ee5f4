"""What a recall says of each operation is true when it says so, and its report says the same."""

from typing import TYPE_CHECKING

from counterfoil.ledger import recalls
from counterfoil.ledger.unit import Unit
from counterfoil.model.incident_records import Item, RecallRecord
from counterfoil.model.incident_reports import RecallReport
from counterfoil.model.op_record import Op
from counterfoil.model.states import GONE
from simulation.incidents.failures import cause_of
from simulation.incidents.memory import Recalled
from simulation.shapes.checks import is_setter

if TYPE_CHECKING:
    from simulation.incidents.checks import Checks

FINAL = ("undone", "withdrawn", "skipped", "failed", "cannot")


class Verdicts:
    def __init__(self, checks: "Checks") -> None:
        self._checks, self._world, self._mirror = checks, checks.world, checks.mirror
        self._require, self._outside, self._memory = checks.require, checks.providers, checks.memory
        self._read: list[tuple[Recalled, RecallRecord, list[Item]]] = []
        self._records: dict[str, RecallRecord] = {}

    def read(self, unit: Unit) -> None:
        """A report would say the same, but only later, when the providers' records may have changed."""
        self._read = []
        for recall in (each for each in self._memory.recalls if not each.has_ended):
            record = recalls.get(unit, recall.id)
            if record and record != self._records.get(recall.id):
                self._read.append((recall, record, recalls.items(unit, recall.id, 0, 1000)))

    def committed(self) -> None:
        for recall, record, items in self._read:
            self._records[recall.id] = record
            recall.is_cancelled |= bool(record.cancelled_by)
            recall.has_ended = record.ended_at is not None
            for item in items:
                self._world.reached["waits for an outcome"] += (
                    item.stage == "waiting" and "known" in item.reason
                )
                self._world.reached["waits for a pause"] += (
                    item.stage == "waiting" and "paused" in item.reason
                )
                if item.stage in FINAL and item.op not in recall.lists:
                    recall.lists[item.op] = item.stage
                    self._judge(recall, item, self._mirror.ops[item.op])
        self._read = []

    def reported(self, recall: Recalled, report: RecallReport) -> None:
        preview = recall.preview
        shown = sorted(each.operation_id for each in (*preview.undo, *preview.unsent, *preview.cannot))
        listed = [(each.operation_id, name) for name in (*FINAL, "pending") for each in getattr(report, name)]
        self._require(sorted(op for op, _ in listed) == shown, "report", "it hasn't each operation once")
        for op_id, name in listed:
            was = recall.lists.get(op_id, "pending")
            self._require(was == name, "report", f"{op_id} was {was}, and is reported as {name}")
        status = "cancelled" if recall.is_cancelled else "incomplete" if report.failed else "completed"
        self._require(report.status == status, "report", f"it is {report.status}, and not {status}")
        self._require(recall.is_cancelled or not report.pending, "report", "it has ended with work to do")
        for op in (self._mirror.ops[each.operation_id] for each in report.pending):
            is_free = op.stop.recall != recall.id or op.state in GONE
            self._require(is_free, "cancel", f"{op.name} is still held by a recall that was cancelled")
        total = sum(each.amount or 0 for each in report.undone)
        self._require(sum(report.totals.values()) == total, "report", f"its totals aren't {total}")
        self._world.reached[f"recall {report.status}"] += 1
        self._world.reached["left by a cancel"] += bool(report.pending)
        self._world.reached[f"cancelled by {report.cancelled_by}"] += bool(report.cancelled_by)

    def audit(self, unit: Unit) -> None:
        self._require(not recalls.running(unit), "P4", "a recall has never ended")
        for recall in self._memory.recalls:
            for op in (
                self._mirror.ops[name] for name, stage in recall.lists.items() if stage == "withdrawn"
            ):
                self._never_lands(op)

    def _judge(self, recall: Recalled, item: Item, op: Op) -> None:
        outside, verdict = self._outside, item.stage
        self._world.say(
            recall.id[:11], f"{op.step}/{op.name} {op.id} is {verdict}: {item.reason}", f"item {verdict}"
        )
        if verdict == "failed":
            cause = cause_of(self._checks, recall, item, op)
            self._require(cause, "failed", f"{op.name} has failed for no true reason: {item.reason}")
            self._world.reached[f"failed: {cause}"] += 1
        elif verdict == "cannot":
            self._require(not recall.covers(op.id), "report", f"{op.name} was to go, and is in `cannot`")
        elif verdict == "withdrawn":
            self._never_lands(op)
        elif self._checks.can_judge(op):
            is_gone = outside.is_gone(op) and not (op.in_doubt and outside.can_land(op))
            self._require(is_gone, "report", f"{op.name} is {verdict}, and stands at its provider")
            self._world.reached["undone by another recall"] += "undone by recall" in item.reason
        if verdict == "undone":
            self._require(recall.to_undo(op.id), "report", f"{op.name} is undone, and wasn't shown so")
            self._world.reached["checked" if item.checked else "not checked"] += 1
        if item.checked and not is_setter(op):
            self._require(outside.undoings(op), "checked", f"no compensation of {op.name} has happened")

    def _never_lands(self, op: Op) -> None:
        lands = not op.is_read and (self._outside.happened(op) or self._outside.can_land(op))
        is_true = not lands or op.binding.replays or not self._checks.can_judge(op)
        self._require(is_true, "report", f"{op.name} was withdrawn, and has reached its provider")
