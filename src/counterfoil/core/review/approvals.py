"""Which approvals of a gate count, and which it still needs.

Whoever asks goes by their own policy, and not by that of the worker that stored them. So removing an
approver voids what they approved.
"""

import math
from collections import Counter
from collections.abc import Sequence

from counterfoil.authoring.policy import Person
from counterfoil.authoring.quorums import empty_seats, seats_of
from counterfoil.core.facts import Facts
from counterfoil.core.review.roles import signature_fits
from counterfoil.model.identifiers import name_key
from counterfoil.model.op_record import Op
from counterfoil.model.records import Decision, GateRecord, Need, Quorum


def quorum_of(op: Op) -> Quorum:
    """Empty if any one approver will do."""
    rules = tuple(each.but(reason="") for each in op.approval.rules)
    return (Need(role=op.terms.authority), *rules) if op.terms.authority else rules


def counted(f: Facts, gate: GateRecord) -> list[Decision]:
    found: dict[str, Decision] = {}
    for each in gate.every_approval:
        by, signed = each.by or "", (each.signed or {}) | {"gate": each.made_at_gate or gate.id}
        if f.rules.policy._holds(by, None) and signature_fits(f.rules.policy, by, "approve", signed):
            found.setdefault(name_key(by), each)
    return [*found.values()]


def lacking(f: Facts, gate: GateRecord, approvals: Sequence[Decision]) -> list[list[str | None]]:
    """The empty seats of each quorum. One person may approve several steps, each in another role."""
    people = [Person(each.by or "", each.roles) for each in approvals]
    policy, done = f.rules.policy, {name_key(each.name) for each in people}
    spare = Counter(
        role for each in policy.approvers if name_key(each.name) not in done for role in each.roles
    )

    def scarcest_first(quorum: Quorum) -> list[str | None]:
        """So that someone with two roles leaves the seat that others can fill."""
        seats = seats_of(quorum)
        return sorted(seats, key=lambda role: spare[role] - seats.count(role) if role else math.inf)

    return [
        empty_seats(scarcest_first(quorum), people, lambda person, role: person.holds(policy, role))
        for quorum in gate.needs
    ]


def still_needed(f: Facts, gate: GateRecord) -> Counter[str | None]:
    """How many more people, by role."""
    most: Counter[str | None] = Counter()
    for seats in lacking(f, gate, counted(f, gate)):
        most |= Counter(seats)
    return most


def adds_to(f: Facts, gate: GateRecord, approval: Decision) -> bool:
    earlier = counted(f, gate)
    before, after = (sum(map(len, lacking(f, gate, each))) for each in (earlier, [*earlier, approval]))
    # If the policy has changed so that it lacks nobody, one more approval closes it.
    return after < before or not before


def asks_for(gate: GateRecord, op: Op) -> bool:
    """Whether the gate named every rule that the operation meets."""
    rules = [each for each in quorum_of(op) if each.rule]
    return any(all(each in quorum for each in rules) for quorum in gate.needs)


def approvers_of(f: Facts, gate: GateRecord, op: Op) -> list[str]:
    """Everyone who passed an operation at a gate that was approved, or nobody if that no longer holds."""
    case = (gate.id, *((each.rule, each.role, each.people) for each in op.approval.rules))
    if case not in f.passed or f.passed[case][0] is not f.rules.policy:
        approvals = counted(f, gate)
        holds = asks_for(gate, op) and not any(lacking(f, gate, approvals))
        f.passed[case] = f.rules.policy, [each.by or "" for each in approvals] if holds else []
    return f.passed[case][1]
