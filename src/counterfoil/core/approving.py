"""What a person decides of a gate: to approve it, amend it, send it back or deny it."""

from counterfoil.authoring.policy import Person
from counterfoil.core.amending import Amended, amend
from counterfoil.core.facts import Facts
from counterfoil.core.lifecycle.direction import deny, send_back
from counterfoil.core.people import decision_of, too_late
from counterfoil.core.review.approvals import adds_to, counted, lacking, still_needed
from counterfoil.core.review.gates import close_gate, replace_gate, shown_at
from counterfoil.core.review.roles import authorize, lacks, may_decide
from counterfoil.core.undo import refusal_preview
from counterfoil.model.errors import Refused
from counterfoil.model.identifiers import same_name
from counterfoil.model.protocol.verbs import Decide
from counterfoil.model.records import Awaited, Decision, GateRecord
from counterfoil.model.review_reports import Say


def decide_gate(f: Facts, r: Decide, request_id: str, amended: Amended | None = None) -> None:
    gate = f.gates[r.input["gate"] or ""]
    if (decision := check_decision(f, gate, r, request_id)) is None:
        return
    if decision.choice != "approve":
        if r.input.get("preview") not in (None, refusal_preview(f, gate)):
            message = f"What this would undo in {f.tx.intent!r} has changed since it was shown."
            raise Refused("conflict", message, "Read the gate again, and decide then.", field="preview")
        (send_back if decision.choice == "send_back" else deny)(f, gate, decision)
    elif amended:
        seen = shown_at(f, gate)
        amend(f, amended, decision.by or "")
        new = replace_gate(f, gate, decision.but(choice="amend"))
        is_as_seen = amended.is_as_written and seen.issuperset(new.releases or ())
        # They may lack a role that the new arguments need.
        if is_as_seen and adds_to(f, new, approval := decision.but(made_at_gate=gate.id)):
            _approve(f, new, approval)
    else:
        _check_counts(f, gate, decision)
        _approve(f, gate, decision)


def check_decision(f: Facts, gate: GateRecord, r: Decide, request_id: str) -> Decision | None:
    """Raises unless this person may decide the gate. None if this very request has been taken already."""
    if any(each and each.request == request_id for each in (*gate.approvals, gate.decision)):
        return None
    decision, person = decision_of(f, r.verb, r, request_id)
    if gate.decision:
        raise _replaced(f, gate) if gate.decision.choice in ("amend", "replaced") else too_late(gate)
    authorize(f, r.verb, r.input, person, [])
    if r.input.get("args") is not None and decision.choice != "approve":
        raise Refused("invalid_args", "Only an approval can amend.", "Leave 'args' out.", field="args")
    _check_has_a_say(f, gate, person)
    return decision.but(roles=person.roles)


def say_at(f: Facts, awaited: Awaited, person: Person) -> Say:
    """What a person can do about a gate or a case, if it is open."""
    if not isinstance(awaited, GateRecord):
        return "decides" if may_decide(f, person, [awaited.role]) else "none"
    if not may_decide(f, person, (each.role for quorum in awaited.needs for each in quorum)):
        return "none"
    if _has_approved(f, awaited, person.name):
        return "has_approved"
    approval = Decision(choice="approve", at=f.now, by=person.name, roles=person.roles)
    return "decides" if adds_to(f, awaited, approval) else "may_only_refuse"


def successor(f: Facts, gate: GateRecord) -> GateRecord:
    """The last of the gates that have taken its place, or else itself."""
    replacements = {each.replaces: each for each in f.gates.values()}
    while gate.id in replacements:
        gate = replacements[gate.id]
    return gate


def _check_has_a_say(f: Facts, gate: GateRecord, person: Person) -> None:
    roles = [each.role for quorum in gate.needs for each in quorum]
    if not any(person.holds(f.rules.policy, role) for role in roles):
        raise lacks(person, roles[0])


def _has_approved(f: Facts, gate: GateRecord, by: str) -> bool:
    """If the policy has changed so that it lacks nobody, they may approve again, to close it."""
    return any(same_name(by, each.by or "") for each in counted(f, gate)) and bool(still_needed(f, gate))


def _check_counts(f: Facts, gate: GateRecord, approval: Decision) -> None:
    by, needed = approval.by or "", still_needed(f, gate)
    if _has_approved(f, gate, by):
        message = f"{by!r} has approved {gate.id} already, and nobody counts twice."
        raise Refused(
            "conflict", message, "Ask someone else for the approval that it still needs.", field="by"
        )
    if not adds_to(f, gate, approval):
        roles = " or ".join(repr(role) for role in needed)
        message = f"{gate.id} now needs only the role {roles}, which {by!r} lacks."
        raise Refused("not_allowed", message, "Ask someone who has it.", field="by")


def _approve(f: Facts, gate: GateRecord, approval: Decision) -> None:
    if any(lacking(f, gate, [*counted(f, gate), approval])):
        f.put_awaited(gate.but(approvals=(*gate.approvals, approval)))
        f.note("gate_approval", f"{gate.id}: {approval}", f.ops[gate.ops[0]] if gate.step else None)
    else:
        close_gate(f, gate, approval)


def _replaced(f: Facts, gate: GateRecord) -> Refused:
    assert gate.decision
    new, by = successor(f, gate), gate.decision.by
    why = f"was amended by {by}" if by else "has changed with the policy's rules"
    remedy = f"Read {new.id}, and decide that." if new.decision is None else "That one is decided already."
    return Refused("conflict", f"{gate.id} {why}, and {new.id} stands in its place.", remedy, field="gate")
