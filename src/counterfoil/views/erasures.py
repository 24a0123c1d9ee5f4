"""Erasures and prunes as people see them."""

from collections.abc import Callable
from typing import Literal, cast

from counterfoil.core.erasing import removal
from counterfoil.core.facts import Facts
from counterfoil.model import limits
from counterfoil.model.erasure_records import ErasureRecord
from counterfoil.model.erasure_reports import Erasure, Holding
from counterfoil.model.records import Tx
from counterfoil.model.states import ReportedStatus
from counterfoil.model.values import Message, moment, moment_or_none

MOST_TOOLS = 20


def holding(f: Facts, found: str | None = None, reason: str | None = None) -> Holding:
    tools = [*dict.fromkeys(op.name for op in f.ops.values() if op.role == "step" and op.is_shown)]
    said: Message = {"tools": tools[:MOST_TOOLS], "found": found or "", "reason": reason or ""}
    return Holding(**_about(f.tx), **said, undoable=[*removal.undoable(f)])


def erasure(record: ErasureRecord, find: Callable[[str], Tx | None] = lambda _: None) -> Erasure:
    """`find` gives a transaction by its id. The record has no intents, since those may have the text."""
    left = [(find(name), why) for name, why in [*record.selected.left.items()][: limits.LEFT_LISTED]]
    decision, has_ended = record.decision, record.ended_at is not None
    return Erasure(
        id=record.id,
        kind=record.kind,
        status=_status(record),
        stage="" if has_ended else record.stage,
        by=decision.by,
        note=decision.note,
        signed=bool(decision.signed),
        tenant=record.tenant,
        before=moment_or_none(record.before),
        started_at=moment(decision.at),
        ended_at=moment_or_none(record.ended_at),
        transactions=record.transactions,
        operations=record.operations,
        undos_ended=record.undos_ended,
        evidence=record.evidence,
        histories=record.scan.deleted if record.scan else 0,
        left=[Holding(**_about(tx), reason=why) for tx, why in left if tx],
        left_count=record.left,
        stays=[*record.selected.stays],
        problem=" ".join(_left_elsewhere(record)) if has_ended else record.problem,
        refusal=record.refusal,
    )


def _status(record: ErasureRecord) -> Literal["running", "completed", "incomplete", "refused"]:
    if record.ended_at is None:
        return "running"
    if record.refusal:
        return "refused"
    is_left = record.kind == "erase" and (record.left or record.selected.stays)
    return "incomplete" if is_left or _left_elsewhere(record) else "completed"


def _left_elsewhere(record: ErasureRecord) -> list[str]:
    said, scan = [], record.scan
    if record.evidence_left:
        why = "it has only just come, or may bear on an operation that is unsettled"
        said.append(f"Unmatched evidence was left, since {why}: {record.evidence_left:,}.")
        said.append("Erase again once today's unknown outcomes and open cases have been settled.")
    if scan and scan.running:
        said.append(f"Erase again once these runs in Temporal have ended: {', '.join(scan.running)}.")
    if scan and scan.unreadable:
        said.append(f"Histories that this worker's codec can't read were left: {scan.unreadable:,}.")
        said.append("Give workers the key that those were written under, and erase again.")
    return said


def _about(tx: Tx) -> Message:
    status = cast(ReportedStatus, tx.status)
    return {
        "id": tx.id,
        "intent": tx.intent,
        "tenant": tx.tenant,
        "status": status,
        "created_at": moment(tx.created_at),
    }
