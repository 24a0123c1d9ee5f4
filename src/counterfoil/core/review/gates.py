"""Gates: which operation meets one, and what lets it pass."""

from collections.abc import Sequence
from decimal import Decimal

from counterfoil.authoring.policy import Standing
from counterfoil.core.facts import Facts
from counterfoil.core.review.roles import approval_holds
from counterfoil.model.identifiers import same_name
from counterfoil.model.op_record import Approval, Op
from counterfoil.model.records import Decision, GateRecord
from counterfoil.model.states import State
from counterfoil.model.values import digest


def open_plan_gate(f: Facts) -> None:
    """One gate before any effect, for the steps with residue that no standing approval will pass."""
    used: dict[str, Decimal] = {}
    listed: list[Op] = []
    for op in f.ops.values():
        if op.contract.gate != "plan" or op.binding.replays or op.superseded or not op.terms.priced:
            continue
        if not take_standing(f, op, used):
            listed.append(op)
    # One person decides a gate, so a step that needs a second role gets a gate of its own.
    role = next((op.terms.authority for op in listed if op.terms.authority), None)
    if listed := [op for op in listed if op.terms.authority in (None, role)]:
        f.update(plan_gate=_open(f, listed, None, role).id)


def passes_gate(f: Facts, op: Op) -> bool:
    """Whether it needs no approval, or has one. If it needs a gate that it doesn't have, one opens."""
    if f.tx.plan_gate in f.open_gates and not op.is_read and op.role == "step":
        return False
    level, shown = f.contract(op).gate, _was_shown(f, op)
    if op.role != "step" or (level is None and shown and not op.approval.gate):
        return True
    if op.approval.gate:
        decision = f.gates[op.approval.gate].decision
        if decision is None or decision.choice != "approve":
            return False
        if approval_holds(f, f.gates[op.approval.gate], decision):
            if op.approval.by != decision.by:
                f.put(op, Approval(by=decision.by))
            return True
    elif level == "plan" and shown:
        # If it has been passed once already, its own amount mustn't count twice.
        before = {op.approval.by: f.tx.standing.get(op.approval.by, 0) - _size(op)} if op.approval.by else {}
        used = f.tx.standing | before
        if standing := _standing_for(f, op, used):
            if op.approval.by != standing._label:
                f.update(standing=used | {standing._label: used.get(standing._label, Decimal(0)) + _size(op)})
                f.put(op, Approval(by=standing._label))
                f.note("standing_approval", standing._label, op)
            return True
    _open(f, [op], op.step, op.terms.authority)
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


def standing_that_covers(f: Facts, op: Op) -> Standing | None:
    """The standing approval that could pass a step, were it the only one."""
    return _standing_for(f, op, {}) if f.contract(op).gate == "plan" else None


def _needs_nobody(f: Facts, op: Op) -> bool:
    return bool(
        f.contract(op).gate is None or op.approval.gate or op.binding.replays or standing_that_covers(f, op)
    )


def _was_shown(f: Facts, op: Op) -> bool:
    """False if it waited behind a gate whose approver didn't see it as it is now."""
    if op.approval.shown_as:
        then = op.binding.provisional_terms
        repriced = then is not None and then.priced and then.amount != op.terms.amount
        return op.approval.shown_as == "send" and not repriced
    plan_gate = f.gates.get(f.tx.plan_gate or "")
    return plan_gate is None or plan_gate.releases is None or op.is_read or op.place.request == "retry"


def take_standing(f: Facts, op: Op, used: dict[str, Decimal]) -> Standing | None:
    """Looking ahead through a plan: the standing approval that will pass a step, counted in `used`."""
    if standing := _standing_for(f, op, used):
        size = 0 if op.place.alternate else _size(op)
        used[standing._label] = used.get(standing._label, Decimal(0)) + size
    return standing


def _standing_for(f: Facts, op: Op, used: dict[str, Decimal]) -> Standing | None:
    policy, amount = f.rules.policy, op.terms.amount
    for standing in policy.standing:
        if not standing._applies(op.tool, op.agent, f.tx.tenant) or same_name(standing.by, op.agent):
            continue
        if standing.until and standing.until.timestamp() <= f.now:
            continue
        if op.terms.authority and not policy._holds(standing.by, op.terms.authority):
            continue
        total = used.get(standing._label, 0) + _size(op)
        if standing.up_to is None or not amount:
            return standing
        if amount.currency == standing.currency and total <= standing.up_to:
            return standing
    return None


def close_gate(f: Facts, gate: GateRecord, decision: Decision) -> None:
    f.put_awaited(gate.but(decision=decision))
    f.note("gate_closed", f"{gate.id}: {decision}", f.ops[gate.ops[0]] if gate.step else None)


def rule_of(op: Op, level: str | None) -> str:
    if op.contract.effect == "irreversible":
        return f"{op.name} can't be undone"
    if level == "plan" and op.contract.residue:
        return f"{op.name} leaves residue"
    if level is None:
        return f"{op.name} is not as the last approval showed it"
    return f"the contract of {op.name} asks for approval"


def _size(op: Op) -> Decimal:
    return abs(op.terms.amount.value) if op.terms.amount else Decimal(0)


def _open(f: Facts, ops: Sequence[Op], step: str | None, role: str | None) -> GateRecord:
    waiting = waiting_behind(f, ops, step)
    bound_to = [(op.id, op.tool, op.terms.args) for op in ops]
    rules = list(dict.fromkeys(rule_of(op, f.contract(op).gate) for op in ops))
    gate = GateRecord(
        id=f"gate_{digest(f.tx.id, len(f.gates), bound_to, length=24)}",
        ops=tuple(op.id for op in ops),
        releases=tuple(op.id for op in waiting if not op.binding.replays),
        step=step,
        role=role,
        summary="; ".join(rules[:10]),
        opened_at=f.now,
        due_at=f.now + f.rules.policy.gate_expires,
    )
    f.put_awaited(gate)
    f.note("gate_opened", f"{gate.id}: {gate.summary}", ops[0] if step else None)
    for op in waiting:
        if op.approval.shown_as is None:
            f.put(op, Approval(shown_as="replay" if op.binding.replays else "send"))
    for op in ops:
        f.put(op, Approval(gate=gate.id, by=None, delayed=False))
    return gate
