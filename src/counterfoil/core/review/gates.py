"""Gates: which operation meets one, what passes it, and who may decide."""

from collections.abc import Iterable, Sequence
from decimal import Decimal

from counterfoil.authoring.policy import Person, Standing, same_name
from counterfoil.core.facts import Facts
from counterfoil.model.errors import Refused
from counterfoil.model.op_record import Approval, Op
from counterfoil.model.records import Decision, GateRecord
from counterfoil.model.signing import is_signed
from counterfoil.model.states import State
from counterfoil.model.values import Message, digest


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


def cleared(f: Facts, op: Op) -> bool:
    """Whether the operation may be sent. If it needs a gate that it doesn't have, one opens."""
    if f.tx.plan_gate in f.open_gates and not op.is_read and op.role == "step":
        return False
    level, shown = f.contract(op).gate, _was_shown(f, op)
    if op.role != "step" or (level is None and shown and not op.approval.gate):
        return True
    if op.approval.gate:
        decision = f.gates[op.approval.gate].decision
        if decision is None or decision.choice != "approve":
            return False
        if _still_good(f, f.gates[op.approval.gate], decision):
            if op.approval.by != decision.by:
                f.put(op, Approval(by=decision.by))
            return True
    elif level == "plan" and shown:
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


def behind(f: Facts, ops: Sequence[Op], step: str | None) -> list[Op]:
    """These, and then every other write that waits for them and for no further decision."""
    found = {op.id: op for op in ops}
    steps = [step] if step else [*f.steps]
    met = set(steps)
    for each in steps:
        ways = [f.ops[way] for way in f.steps[each]]
        free = [op for op in ways if op.state is State.PREPARED and _needs_nobody(f, op)]
        # The calls of an open transaction start at once, and don't wait for each other.
        free = [op for op in free if not (step and op.started)]
        found |= {op.id: op for op in free if not op.is_read}
        if free or each == step:
            after = [name for name in f.followers.get(each, ()) if name not in met]
            met.update(after)
            steps += after
    return [*found.values()]


def passed_by(f: Facts, op: Op) -> Standing | None:
    """The standing approval that could pass a step, were it the only one."""
    return _standing_for(f, op, {}) if f.contract(op).gate == "plan" else None


def _needs_nobody(f: Facts, op: Op) -> bool:
    return bool(f.contract(op).gate is None or op.approval.gate or op.binding.replays or passed_by(f, op))


def _was_shown(f: Facts, op: Op) -> bool:
    """Whether whoever approved a gate before it, if anyone did, saw it with the amount that it has now."""
    if op.approval.shown_as:
        repriced = (
            op.binding.provisional_terms is not None
            and op.binding.provisional_terms.priced
            and op.binding.provisional_terms.amount != op.terms.amount
        )
        return op.approval.shown_as == "send" and not repriced
    plan_gate = f.gates.get(f.tx.plan_gate or "")
    return plan_gate is None or plan_gate.releases is None or op.is_read or op.place.request == "retry"


def take_standing(f: Facts, op: Op, used: dict[str, Decimal]) -> Standing | None:
    """Looking ahead through a plan: the standing approval that will pass a step, counted in `used`."""
    if standing := _standing_for(f, op, used):
        used[standing._label] = used.get(standing._label, Decimal(0)) + (
            0 if op.place.alternate else _size(op)
        )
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
        if (
            standing.up_to is None
            or not amount
            or (amount.currency == standing.currency and total <= standing.up_to)
        ):
            return standing
    return None


def close_gate(f: Facts, gate: GateRecord, decision: Decision) -> None:
    f.keep(gate.but(decision=decision))
    by = f" by {decision.by}" if decision.by else ""
    note = f": {decision.note}" if decision.note else ""
    f.note(
        "gate_closed", f"{gate.id}: {decision.choice}{by}{note}", f.ops[gate.ops[0]] if gate.step else None
    )


def authorize(f: Facts, verb: str, message: Message, person: Person, roles: Iterable[str | None]) -> None:
    """Raise unless the person that the message names may make this decision."""
    policy, by = f.rules.policy, person.name
    if any(same_name(by, agent) for agent in (f.tx.agent, *f.tx.former_agents)):
        raise Refused(
            "not_allowed", f"{by!r} is the agent that asked.", "Someone else must decide.", field="by"
        )
    if not policy._holds(by, None):
        raise Refused(
            "not_allowed", f"{by!r} is not an approver.", "Ask someone that the policy lists.", field="by"
        )
    if not _signature_fits(f, by, verb, message):
        remedy = "Sign it with a key that the policy lists for that person: --signing-key, or signing_key=."
        raise Refused("not_allowed", f"The decision isn't signed by {by!r}.", remedy, field="signature")
    for role in roles:
        if not person.holds(policy, role):
            raise lacks(person, role)


def lacks(person: Person, role: str | None) -> Refused:
    message = f"{person.name!r} lacks the role {role!r}."
    return Refused("not_allowed", message, "Ask someone who has it.", field="by")


def rule_of(op: Op, level: str | None) -> str:
    if op.contract.effect == "irreversible":
        return f"{op.name} can't be undone"
    if level == "plan" and op.contract.residue:
        return f"{op.name} leaves residue"
    if level is None:
        return f"{op.name} is not as the last approval showed it"
    return f"the contract of {op.name} asks for approval"


def _signature_fits(f: Facts, by: str, verb: str, message: Message) -> bool:
    if not any(approver.keys for approver in f.rules.policy.approvers):
        return True
    approver = f.rules.policy._approver(by)
    return approver is not None and is_signed(approver.keys, verb, message)


def _still_good(f: Facts, gate: GateRecord, decision: Decision) -> bool:
    """The worker that sends judges the approval by its own policy, not by that of the one that stored it."""
    by, signed = decision.by or "", (decision.signed or {}) | {"gate": gate.id}
    return f.rules.policy._holds(by, gate.role) and _signature_fits(f, by, "approve", signed)


def _size(op: Op) -> Decimal:
    return abs(op.terms.amount.value) if op.terms.amount else Decimal(0)


def _open(f: Facts, ops: Sequence[Op], step: str | None, role: str | None) -> GateRecord:
    waiting = behind(f, ops, step)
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
    f.keep(gate)
    f.note("gate_opened", f"{gate.id}: {gate.summary}", ops[0] if step else None)
    for op in waiting:
        if op.approval.shown_as is None:
            f.put(op, Approval(shown_as="replay" if op.binding.replays else "send"))
    for op in ops:
        f.put(op, Approval(gate=gate.id, by=None, delayed=False))
    return gate
