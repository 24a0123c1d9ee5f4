"""Who may halt, release, pause, resume or cancel.

A signed one can be read in Temporal's history. So each names what it is for, and can be used only once:
by its `nonce`, or because what it cancels can be cancelled only once.
"""

from counterfoil.authoring.policy import Control, Person, Policy
from counterfoil.core.admission.halts import require_free
from counterfoil.core.facts import Facts
from counterfoil.core.lifecycle import direction
from counterfoil.core.people import decision_at
from counterfoil.core.review.roles import authorize_among
from counterfoil.model.errors import Refused
from counterfoil.model.identifiers import checked_name
from counterfoil.model.incident_records import HaltRecord
from counterfoil.model.protocol import verbs
from counterfoil.model.values import digest


def halt_asked_for(policy: Policy, r: verbs.Halt, tenant: str | None, now: float, request: str) -> HaltRecord:
    """Or the halt that a release is to lift. An agent may halt itself, but not release itself."""
    agent = checked_name("agent", r.input.get("agent"))
    decision, person = decision_at(now, r.verb, r, request)
    authorize_among(policy, [agent] * isinstance(r, verbs.Release), r.verb, r.input, person)
    _check_is_for(r.input, tenant=tenant)
    return HaltRecord(agent=agent, tenant=tenant, decision=decision)


def use_of(message: object, request: str) -> str:
    """What makes two deliveries one request."""
    if not (isinstance(message, dict) and message.get("signature")):
        return request
    if not message.get("nonce"):
        remedy = "Sign it with a `nonce` that has never been used."
        raise Refused("invalid_args", "It is signed, but has no nonce.", remedy, field="nonce")
    return digest(message["nonce"], message.get("by"))


def check_control(
    policy: Policy, control: Control, message: object, verb: str = "", **subject: object
) -> None:
    """Unless the policy wants it signed, anyone may ask for it."""
    if control not in policy.signed:
        return
    if not isinstance(message, dict) or not message.get("signature"):
        remedy = "Have an approver sign it: --by with --signing-key, or by= with signing_key=."
        raise Refused("not_allowed", f"The policy wants each {control} signed.", remedy, field="signature")
    person = Person(checked_name("person in 'by'", message.get("by")))
    authorize_among(policy, (), verb or control, message, person)
    _check_is_for(message, **subject)


def cancel(f: Facts, message: object, agent: str | None) -> None:
    """`agent` is None for a signal. A halted one may only withdraw its own unsent work."""
    check_control(f.rules.policy, "cancel", message, transaction=f.tx.id)
    by = message.get("by") if isinstance(message, dict) else None
    undoes = any(op.stands or op.is_unsettled for op in f.ops.values())
    if by is None and agent and f.tx.forward and (undoes or agent != f.tx.agent):
        require_free(f, agent)
    direction.cancel(f, agent if by is None else checked_name("person in 'by'", by))


def _check_is_for(message: verbs.Signed, **subject: object) -> None:
    given: dict[str, object] = {**message}  # type: ignore[dict-item]
    if wrong := next((name for name, value in subject.items() if given.get(name) != value), None):
        raise Refused("not_allowed", f"It was made for another {wrong}.", "Make a new one.", field=wrong)
