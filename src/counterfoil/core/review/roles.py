"""Who may decide: never the agent and, if the policy lists approvers, one with each role that is needed."""

from collections.abc import Iterable

from counterfoil.authoring.policy import Person, Policy
from counterfoil.core.facts import STOPPING, Facts
from counterfoil.model.errors import Refused
from counterfoil.model.identifiers import same_name
from counterfoil.model.op_record import Op
from counterfoil.model.protocol.verbs import Signed
from counterfoil.model.records import CaseRecord, Terms
from counterfoil.model.signing import is_signed
from counterfoil.model.values import Message


def authorize(f: Facts, verb: str, message: Signed, person: Person, roles: Iterable[str | None]) -> None:
    """Raise unless the person that the message names may make this decision."""
    authorize_among(f.rules.policy, (f.tx.agent, *f.tx.former_agents), verb, message, person, roles)


def authorize_among(
    policy: Policy,
    agents: Iterable[str],
    verb: str,
    message: Signed,
    person: Person,
    roles: Iterable[str | None] = (),
) -> None:
    """`authorize`, for a decision about the work of these agents."""
    by = person.name
    if any(same_name(by, agent) for agent in agents):
        remedy = "Someone else must decide."
        raise Refused("not_allowed", f"{by!r} is the agent that asked.", remedy, field="by")
    if not policy._holds(by, None):
        remedy = "Ask someone that the policy lists."
        raise Refused("not_allowed", f"{by!r} is not an approver.", remedy, field="by")
    if not signature_fits(policy, by, verb, message):
        remedy = "Sign it with a key that the policy lists for that person: --signing-key, or signing_key=."
        raise Refused("not_allowed", f"The decision isn't signed by {by!r}.", remedy, field="signature")
    for role in roles:
        if not person.holds(policy, role):
            raise lacks(person, role)


def may_decide(f: Facts, person: Person, roles: Iterable[str | None]) -> bool:
    """Whether `authorize` would pass them, once they had signed, for any one of these roles."""
    is_agent = any(same_name(person.name, each) for each in (f.tx.agent, *f.tx.former_agents))
    return not is_agent and any(person.holds(f.rules.policy, role) for role in roles)


def lacks(person: Person, role: str | None) -> Refused:
    message = f"{person.name!r} lacks the role {role!r}."
    return Refused("not_allowed", message, "Ask someone who has it.", field="by")


def roles_to_undo(f: Facts, case: CaseRecord, op: Op, choice: str) -> list[str | None]:
    """The roles that are needed for the compensations that a choice would run."""
    if choice != "compensate" and (choice, case.kind) != ("retry", "undo_failed"):
        return []
    in_effect = (each for each in f.ops.values() if each.role == "step" and each.stands)
    due = in_effect if case.kind in STOPPING else [op]
    return [each.next_undo.authority for each in due if each.next_undo]


def check_authority(f: Facts, person: Person, tool: str, terms: Terms) -> None:
    if not person.holds(f.rules.policy, terms.authority):
        message = f"{person.name!r} lacks the role {terms.authority!r}, which {tool} needs."
        raise Refused("not_allowed", message, "Ask someone who has it.", field="by")


def signature_fits(policy: Policy, by: str, verb: str, message: Signed | Message) -> bool:
    if not policy._needs_signatures:
        return True
    approver = policy._approver(by)
    return approver is not None and is_signed(approver.keys, verb, message)
