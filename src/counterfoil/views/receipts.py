"""Receipts and reports: a transaction's records as clients see them, with secrets masked."""

from collections.abc import Iterator
from typing import cast

from counterfoil.core.admission import series
from counterfoil.core.admission.halts import halt_on
from counterfoil.core.facts import Facts
from counterfoil.core.lifecycle.open_transactions import failures_shown
from counterfoil.model import limits
from counterfoil.model.op_record import Approval, Op, Outcome
from counterfoil.model.plan import ANOTHER
from counterfoil.model.protocol.answers import ReportPage
from counterfoil.model.records import Tx
from counterfoil.model.reports import Decided, Event, Receipt, Summary
from counterfoil.model.states import AT_REST, GONE, UNSENT, ReportedState, ReportedStatus, State
from counterfoil.model.values import Frozen, Message, digest, masked, moment, moment_or_none, size
from counterfoil.views import phrases
from counterfoil.views.gates import amendment_of
from counterfoil.views.steps import described
from counterfoil.views.tickets import evidence_of, gate_or_case

Cursor = tuple[int, str]


def decided(f: Facts) -> Decided:
    return Decided(intent=f.tx.intent, tenant=f.tx.tenant, status=cast(ReportedStatus, f.tx.status))


def summary_of(f: Facts) -> Summary:
    return summary(f.tx, len(f.open_cases))


def summary(tx: Tx, open_cases: int) -> Summary:
    return Summary(
        id=tx.id,
        intent=tx.intent,
        tenant=tx.tenant,
        agent=tx.agent,
        goal=tx.goal,
        status=cast(ReportedStatus, tx.status),
        reason=tx.turn.reason if tx.turn else f"Closed by {tx.halted_by}." if tx.halted_by else "",
        created_at=moment(tx.created_at),
        ended_at=moment_or_none(tx.ended_at),
        expires_at=None if tx.sealed or not tx.forward else moment_or_none(tx.expires_at),
        runs=[*tx.runs],
        open_cases=open_cases,
        erased_at=moment(tx.erased.at) if tx.erased else None,
    )


def report_page(f: Facts, after: Cursor | None = None, most_bytes: int = limits.PAGE_BYTES) -> ReportPage:
    """If it has a `next`, the rest of its lists follow from there."""
    page: Message = dict(summary_of(f), gates=[], cases=[], receipts=[], residue=residue(f), **_counts(f))
    page["refusal"] = f.tx.refusal
    page["permitted"], page["prohibited"] = _next_for_transaction(f)
    last = after
    for cursor, item in _items(f, after or (0, "")):
        most_bytes -= size(item.model_dump(mode="json"))
        if most_bytes < 0 and last != after:
            return ReportPage(**page, next=last)
        page[("gates", "cases", "receipts")[cursor[0]]].append(item)
        last = cursor
    return ReportPage(**page)


def receipt(f: Facts, op: Op, *, repeated: bool = False) -> Receipt:
    """`repeated` says that the caller asked for something that it had asked for before."""
    if series.shown_state(f, op) is not op.state:
        why = f"{op.binding.replays}, whose receipt this replayed, has been undone"
        op = op.but(Outcome(reason=why), state=State.COMPENSATED)
    contract, secrets = op.contract, op.terms.secrets
    permitted, prohibited = _next_for(f, op)
    expected = op.attempts.deadline + contract.resolve_within if op.state is State.DISPATCHED else None
    gate = f.tx.plan_gate if f.tx.plan_gate in f.open_gates and not op.is_read else op.approval.gate
    before = op.current.before
    later = series.replaced_by(f, op)
    sent = series.original(f, op) if op.approval.by else op
    is_current = op.role == "step" and f.current(op.step).id == op.id
    halt = halt_on(f, op) if op.state in UNSENT else None
    return Receipt(
        operation_id=op.id,
        intent=f.tx.intent,
        step=op.step,
        tool=op.name,
        effect=contract.effect,
        args=op.terms.shown,
        business_intent=op.terms.business or f.tx.intent,
        request_hash=digest(op.tool, op.terms.material or op.terms.fingerprint or op.binding.key),
        key=op.binding.key,
        provider_reference=masked(op.outcome.reference, secrets),
        requested_at=moment(op.requested_at),
        confirmed_at=moment_or_none(op.outcome.confirmed_at),
        expected_resolution_by=None
        if op.state in AT_REST and not op.doubt.attempts
        else moment_or_none(op.doubt.resolve_by or expected),
        observed_status=_observed(f, op),
        verification_method=op.outcome.method or ("lookup" if contract.has_lookup else "response"),
        compensation_policy="can't be undone once erased" if op.is_erased else phrases.compensation(contract),
        evidence=evidence_of(op),
        current_state=cast(ReportedState, op.state),
        result=masked(op.outcome.result, secrets),
        result_problem=op.outcome.result_problem,
        replayed=op.state is State.COMMITTED and (repeated or op.binding.replays is not None),
        undoes=op.parent if op.role in ("undo", "fix") else None,
        confirms=op.parent if op.role == "confirm" else None,
        permitted=permitted,
        prohibited=prohibited,
        after=list(op.place.after),
        attempts=op.attempts.count,
        reason=op.outcome.reason,
        refusal=op.outcome.refusal,
        gate=gate if gate in f.open_gates else None,
        case=op.review.case if op.review.case in f.open_cases else None,
        approved_by=op.approval.by,
        before=masked(before.shown, secrets) if before else None,
        another=op.place.another,
        replaced_by=later.id if later else None,
        rules=[each.rule for each in op.approval.rules if each.rule],
        approvers=_approvers(sent.approval),
        **amendment_of(op if op.amendment.by else sent),
        sent_back_by=op.approval.sent_back_by,
        earlier_denial=op.approval.denial if gate in f.open_gates else None,
        optional=op.place.optional,
        failed=op.has_failed and is_current,
        skipped=op.was_skipped and is_current,
        agent=op.agent,
        tenant=f.tx.tenant,
        labels=op.labels,
        **(sent if op.binding.replays else op).terms.price,
        halted_by=halt.decision.by if halt else None,
        recalled_by=op.stop.recalled_by,
        replays=op.binding.replays,
        account=op.account,
        **described(f, op),
        alternate=op.place.alternate,
        otherwise=_alternates_after(f, op),
        erased=op.is_erased,
    )


def to_hand_over(f: Facts, op: Op, *, repeated: bool = False) -> Receipt | None:
    """The receipt, if a workflow may pass it to a caller who is perhaps no longer there.

    An agent has to ask for a failure itself, since only that shows that it has seen it.
    """
    if op.state is not State.COMMITTED and failures_shown(f, f.tx.agent, op.id):
        return None
    made = receipt(f, op, repeated=repeated)
    return made if len(made.model_dump_json()) <= limits.HANDED_BYTES else None


def event(f: Facts, at: float, kind: str, op_id: str | None, text: str) -> Event:
    step, tool = (op.step, op.name) if (op := f.ops.get(op_id or "")) else (None, None)
    return Event(at=moment(at), kind=kind, text=text, operation_id=op_id, step=step, tool=tool)


def residue(f: Facts) -> list[str]:
    """What stays of the steps that were undone, or that would have been if they could."""
    if f.tx.forward and f.tx.plan_hash:
        return []
    left = (
        op.undo.residue if op.state is State.COMPENSATED and op.undo else
        op.contract.residue if op.stands and not op.undo and f.tx.turn and f.tx.turn.scope is None else
        None
        for op in f.ops.values()
        if op.role == "step"
    )  # fmt: skip
    return list(dict.fromkeys(filter(None, left)))


def _alternates_after(f: Facts, op: Op) -> list[str]:
    planned = (each for each in f.alternates(op.step) if op.role == "step" and not each.place.request)
    return [each.name for each in planned if each.place.alternate > op.place.alternate]


def _approvers(approval: Approval) -> list[str]:
    return [*approval.approvers] or ([approval.by] if approval.by and approval.gate else [])


def _counts(f: Facts) -> Message:
    steps = [*map(f.current, f.steps)]
    return {
        "total": len(steps),
        "done": sum(op.state is State.COMMITTED and f.own_original(op).state not in GONE for op in steps),
        "failed": sum(op.has_failed for op in steps),
        "skipped": sum(op.was_skipped for op in steps),
    }


def _items(f: Facts, after: Cursor) -> Iterator[tuple[Cursor, Frozen]]:
    for section, names in enumerate((f.open_gates, f.open_cases)):
        for name in sorted(each for each in names if (section, each) > after):
            yield (section, name), gate_or_case(f, name)
    for op in f.ops.values():
        if (cursor := (2, f"{op.seq:09}")) > after and op.is_shown:
            yield cursor, receipt(f, op)


def _observed(f: Facts, op: Op) -> str:
    if op.doubt.attempts or (op.review.case in f.open_cases and f.cases[op.review.case].kind == "reversed"):
        return "pending" if op.doubt.pending else "unknown"
    if op.state is State.COMPENSATED:
        return "undone"
    if op.state is State.PREPARED:
        return "unsent"
    happened = op.outcome.confirmed_at is not None and op.state is not State.REJECTED
    return "executed" if happened or op.outcome.surplus_effects else "not_executed"


def _next_for(f: Facts, op: Op) -> tuple[list[str], list[str]]:
    if op.stop.recall:
        return ["report_to_person"], ["repeat", "undo", "assume_success"]
    if op.state is State.COMMITTED and f.tx.turn and f.tx.turn.scope != () and f.tx.ended_at is None:
        return ["wait"], ["continue", "repeat", "undo"]
    if op.state is State.COMMITTED:
        # Only here, where it is known to have happened.
        may_cite = op.contract.shape == "repeatable" and op.role == "step"
        return ["continue", *[ANOTHER] * may_cite], [] if op.is_read else ["repeat"]
    if op.state in (State.REJECTED, State.COMPENSATED):
        going = f.tx.forward and not f.tx.sealed
        if going and op.place.excuse == "taken_back":
            return ["continue"], ["assume_success"]
        others = ["try_another_way", "abort"] if going else ["report_failure"]
        return ["ask_again"] * bool(op.approval.sent_back_by) + others, ["assume_success"]
    waiting = ["report_to_person"] if op.state is State.CLOSED else ["wait"]
    return waiting, ["repeat", "undo", "assume_success", "assume_failure"]


def _next_for_transaction(f: Facts) -> tuple[list[str], list[str]]:
    if f.tx.ended_at is not None:
        return ["report"], ["call", "repeat"]
    if f.tx.forward and not f.tx.sealed:
        return ["call", "commit", "abort", "wait"], ["repeat", "undo"]
    return ["wait", *(["cancel"] if f.tx.forward else [])], ["call", "repeat", "undo"]
