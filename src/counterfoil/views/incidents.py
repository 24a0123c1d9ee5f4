"""Halts and recalls as people see them."""

from typing import Literal, cast

from counterfoil.core.facts import Facts
from counterfoil.core.recall.checks import case_of
from counterfoil.core.undo import relying_on
from counterfoil.model import limits
from counterfoil.model.incident_records import UNFINISHED, Item, RecallRecord
from counterfoil.model.incident_reports import Affected, RecallSummary
from counterfoil.model.op_record import Op
from counterfoil.model.states import UNSENT, ReportedState, State
from counterfoil.model.values import Message, masked, moment, moment_or_none
from counterfoil.views.steps import described
from counterfoil.views.temporal_ui import as_text

MOST_RELYING = 10
LISTS = ("undone", "withdrawn", "skipped", "failed", "cannot", "pending")


def gate_of(f: Facts, op: Op) -> str | None:
    """The one that it waits at."""
    gate = f.tx.plan_gate if f.tx.plan_gate in f.open_gates else op.approval.gate
    return gate if gate in f.open_gates and op.state in UNSENT else None


def affected(f: Facts, op: Op, item: Item | None = None) -> Affected:
    is_undone = item is not None and item.shown == "undo"
    return Affected(
        operation_id=op.id,
        intent=f.tx.intent,
        tenant=f.tx.tenant,
        step=op.step,
        tool=op.name,
        agent=op.agent,
        args=op.terms.shown,
        **op.terms.price,
        provider_reference=masked(op.outcome.reference, op.terms.secrets),
        requested_at=moment(op.requested_at),
        current_state=cast(ReportedState, op.state),
        compensation=op.undo.name if op.undo and is_undone else None,
        reason=masked(_reason(item, op), op.terms.secrets) if item else "",
        case=case_of(f, op),
        gate=gate_of(f, op),
        relied_on_by=[tx.intent for tx in relying_on(f, [op])[:MOST_RELYING]] if item else [],
        checked=bool(item and item.checked),
        **described(f, op),
    )


def _reason(item: Item, op: Op) -> str:
    is_outdated = item.stage == "failed" and op.state is State.COMPENSATED
    return f"it has been undone since. Before that, {item.reason}" if is_outdated else item.reason


def list_of(stage: str) -> str:
    """The list of a report that has the items of this stage."""
    return "pending" if stage in (*UNFINISHED, "cancelled") else stage


def preview_head(recall: RecallRecord) -> Message:
    return {
        "id": recall.id,
        "tenant": recall.tenant,
        "filters": recall.filters,
        "expires_at": moment(recall.previewed_at + limits.RECALL_PREVIEW_SECONDS),
        "roles": recall.roles,
        "residue": recall.residue,
        "totals": recall.totals,
    }


def summary(recall: RecallRecord) -> RecallSummary:
    assert recall.decision
    counts = dict.fromkeys(LISTS, 0)
    for stage, count in recall.counts.items():
        counts[list_of(stage)] += count
    total = sum(counts.values())
    return RecallSummary(
        id=recall.id,
        tenant=recall.tenant,
        filters=recall.filters,
        status=_status(recall),
        by=recall.decision.by or "",
        note=recall.decision.note,
        started_at=moment(recall.decision.at),
        ended_at=moment_or_none(recall.ended_at),
        cancelled_by=recall.cancelled_by,
        total=total,
        # One that only waits to be checked is undone, and a progress bar must move while undoing goes on.
        finished=total - counts["pending"] + recall.counts.get("checking", 0),
        counts=counts,
    )


def details(recall: RecallRecord) -> str:
    """The Markdown for Temporal's Web UI."""
    shown = summary(recall)
    lines = [f"**{shown.status}**: {shown.finished} of {shown.total}", ""]
    lines += [f"Recalled by {as_text(shown.by)}: {as_text(shown.filters)}", ""]
    lines += [f"- {stage}: {count}" for stage, count in recall.counts.items() if count]
    return "\n".join([*lines, "```", f"counterfoil recalls {recall.id}", "```"])


def _status(recall: RecallRecord) -> Literal["running", "cancelling", "completed", "incomplete", "cancelled"]:
    if recall.cancelled_by:
        return "cancelling" if recall.ended_at is None else "cancelled"
    if recall.ended_at is None:
        return "running"
    return "incomplete" if recall.counts.get("failed") else "completed"
