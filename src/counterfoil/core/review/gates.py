"""Gates: which operation meets one, and what lets it pass.

A gate's id stands for what it shows. If that changes, a new gate takes its place, so no approval that was
given for the old one, or is still on its way, can pass the new.
"""

from collections.abc import Sequence
from decimal import Decimal

from counterfoil.core.facts import Facts
from counterfoil.core.review.approvals import approvers_of, quorum_of
from counterfoil.core.review.reasons import reasons_for
from counterfoil.core.review.rules import judge
from counterfoil.core.review.standing import passes_by_standing, standing_that_covers, take_standing
from counterfoil.model.op_record import Approval, Op
from counterfoil.model.records import Decision, GateRecord, Quorum
from counterfoil.model.states import UNSENT, State
from counterfoil.model.values import digest

MOST_REASONS = 10


def open_plan_gate(f: Facts) -> None:
    """One gate before any effect, for the steps that meet a rule, or that no standing approval will pass."""
    judge(f, [*f.ops.values()])
    if listed := _for_plan_gate(f):
        f.update(plan_gate=_open(f, listed, None).id)


def _for_plan_gate(f: Facts) -> list[Op]:
    used: dict[str, Decimal] = {}
    listed: list[Op] = []
    for op in f.ops.values():
        is_to_send = op.state is State.PREPARED and not op.binding.replays
        if op.gate_level == "plan" and is_to_send and op.terms.priced and not take_standing(f, op, used):
            listed.append(op)
    # A step whose contract needs a second role gets a gate of its own.
    role = next((op.terms.authority for op in listed if op.terms.authority), None)
    return [op for op in listed if op.terms.authority in (None, role)]


def passes_gate(f: Facts, op: Op) -> bool:
    """Whether it needs no approval, or has one. If it needs a gate that it doesn't have, one opens."""
    if f.tx.plan_gate in f.open_gates and not op.is_read and op.role == "step":
        return False
    level, shown = f.contract(op).gate, _was_shown(f, op)
    if op.role != "step" or (level is None and shown and not (op.approval.gate or op.approval.needs_person)):
        return True
    if op.approval.gate:
        gate = f.gates[op.approval.gate]
        if gate.decision is None or gate.decision.choice != "approve":
            return False
        if people := approvers_of(f, gate, op):
            if op.approval.by != (by := ", ".join(people)):
                f.put(op, Approval(by=by, approvers=tuple(people) if len(people) > 1 else ()))
            return True
    elif level == "plan" and shown and passes_by_standing(f, op):
        return True
    _open(f, [op], op.step)
    return False


def waiting_behind(f: Facts, ops: Sequence[Op], step: str | None) -> list[Op]:
    """These, and then every other write that waits for them and for no further decision."""
    found = {op.id: op for op in ops}
    steps = [step] if step else [*f.steps]
    met = set(steps)
    for each in steps:
        free = [op for op in f.alternates(each) if op.state is State.PREPARED and _needs_nobody(f, op)]
        # The calls of an open transaction start at once, and don't wait for each other.
        free = [op for op in free if not (step and op.started)]
        found |= {op.id: op for op in free if not op.is_read}
        if free or each == step:
            after = [name for name in f.followers.get(each, ()) if name not in met]
            met.update(after)
            steps += after
    return [*found.values()]


def released_at(f: Facts, gate: GateRecord) -> list[Op]:
    if gate.releases is None:
        waiting = waiting_behind(f, [f.ops[each] for each in gate.ops], gate.step)
        return [op for op in waiting if not op.binding.replays]
    return [f.ops[each] for each in gate.releases]


def shown_at(f: Facts, gate: GateRecord) -> set[str]:
    """The operations that an open gate has listed from the first, as they are now."""
    own = set(gate.ops)
    return {
        op.id
        for op in released_at(f, gate)
        if op.approval.gate == gate.id or (op.id not in own and _was_shown(f, op))
    }


def close_gate(f: Facts, gate: GateRecord, decision: Decision) -> None:
    f.put_awaited(gate.but(decision=decision))
    f.note("gate_closed", f"{gate.id}: {decision}", f.ops[gate.ops[0]] if gate.step else None)


def close_gates_of(f: Facts, withdrawn: Sequence[Op]) -> None:
    for op in withdrawn:
        if op.approval.gate in f.open_gates and op.approval.gate != f.tx.plan_gate:
            close_gate(f, f.gates[op.approval.gate], Decision(choice="withdrawn", at=f.now))


def replace_gate(f: Facts, gate: GateRecord, decision: Decision) -> GateRecord:
    """Open another in its place, with the same deadline and none of its approvals."""
    listed = _to_list_now(f, gate)
    close_gate(f, gate, decision)
    new = _open(f, listed, gate.step, replaces=gate)
    if gate.id == f.tx.plan_gate:
        f.update(plan_gate=new.id)
    return new


def follow_rules(f: Facts) -> None:
    """Once the rules have changed: replace each open gate that asks for other people than they do."""
    for gate in [f.gates[each] for each in f.open_gates]:
        if (listed := _to_list_now(f, gate)) and _quorums(listed) != gate.quorums:
            replace_gate(
                f, gate, Decision(choice="replaced", at=f.now, note="The policy's rules have changed.")
            )


def _to_list_now(f: Facts, gate: GateRecord) -> list[Op]:
    """Its own steps, and those behind it that have come to need a person."""
    own = {*gate.ops, *(op.id for op in (_for_plan_gate(f) if gate.step is None else ()))}
    own |= {op.id for op in released_at(f, gate) if op.amendment.by and not op.approval.gate}
    unsent = (op for op in f.ops.values() if op.id in own and op.state in UNSENT)
    return [op for op in unsent if op.approval.gate == gate.id or op.approval.gate not in f.open_gates]


def _needs_nobody(f: Facts, op: Op) -> bool:
    is_free = f.contract(op).gate is None and not op.approval.needs_person
    return bool(is_free or op.approval.gate or op.binding.replays or standing_that_covers(f, op))


def _was_shown(f: Facts, op: Op) -> bool:
    """False if it waited behind a gate whose approver didn't see it as it is now."""
    if op.approval.shown_as:
        then = op.binding.provisional_terms
        repriced = then is not None and then.priced and then.amount != op.terms.amount
        return op.approval.shown_as == "send" and not repriced
    plan_gate = f.gates.get(f.tx.plan_gate or "")
    return plan_gate is None or plan_gate.releases is None or op.is_read or op.place.request == "retry"


def _quorums(ops: Sequence[Op]) -> tuple[Quorum, ...]:
    """Empty if one person will do, as their contracts say."""
    distinct = {
        digest([each.model_dump() for each in quorum]): quorum for quorum in map(quorum_of, ops) if quorum
    }
    is_plain = len(distinct) <= 1 and not any(op.approval.rules for op in ops)
    return () if is_plain else tuple(distinct.values())


def _open(f: Facts, ops: Sequence[Op], step: str | None, replaces: GateRecord | None = None) -> GateRecord:
    waiting = waiting_behind(f, ops, step)
    bound_to = [(op.id, op.tool, op.terms.args) for op in ops]
    said = (reasons_for(f, op, has_changed=step is not None and not _was_shown(f, op)) for op in ops)
    reasons = list(dict.fromkeys(each for reasons in said for each in reasons))
    reasons[MOST_REASONS:] = [f"and {len(reasons) - MOST_REASONS} more"] * (len(reasons) > MOST_REASONS)
    gate = GateRecord(
        id=f"gate_{digest(f.tx.id, len(f.gates), bound_to, length=24)}",
        ops=tuple(op.id for op in ops),
        releases=tuple(op.id for op in waiting if not op.binding.replays),
        step=step,
        role=next((each.role for op in ops for each in quorum_of(op) if each.role), None),
        quorums=_quorums(ops),
        reasons=tuple(reasons),
        summary="; ".join(reasons),
        replaces=replaces.id if replaces else None,
        opened_at=f.now,
        due_at=replaces.due_at if replaces else f.now + f.rules.policy.gate_expires,
    )
    f.put_awaited(gate)
    f.note("gate_opened", f"{gate.id}: {gate.summary}", ops[0] if step else None)
    for op in waiting:
        if op.approval.shown_as is None:
            f.put(op, Approval(shown_as="replay" if op.binding.replays else "send"))
    for op in ops:
        f.put(op, Approval(gate=gate.id, by=None, approvers=(), delayed=False))
    return gate
