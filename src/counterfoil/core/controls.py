"""Who may halt, release, pause, resume or cancel.

A signed one can be read in Temporal's history. So each names what it is for, and can be used only once:
by its `nonce`, or because what it cancels can be cancelled only once.
"""

from counterfoil.authoring.policy import Control, Person, Policy
from counterfoil.core.admission.halts import only_withdraws, require_free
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
    check_is_for(r.input, tenant=tenant)
    return HaltRecord(agent=agent, tenant=tenant, decision=decision)


def use_of(verb: str, message: object) -> str | None:
    """What a signed request is remembered by. Not its signature, which has more than one spelling."""
    if not (isinstance(message, dict) and message.get("signature")):
        return None
    return digest(
        verb, {name: each for name, each in message.items() if name != "signature" and each is not None}
    )


def used_already() -> Refused:
    return Refused(
        "conflict", "That signature has been used.", "Sign it again, with a new `nonce`.", field="nonce"
    )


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
    check_is_for(message, **subject)


def cancel(f: Facts, message: object, agent: str | None) -> None:
    """`agent` is None for a signal."""
    check_control(f.rules.policy, "cancel", message, transaction=f.tx.id)
    named = message.get("by") if isinstance(message, dict) else None
    by = agent if named is None else checked_name("person in 'by'", named)
    if by and f.tx.forward and not only_withdraws(f, by):
        require_free(f, by)
    direction.cancel(f, by)


def check_is_for(message: verbs.Signed, **subject: object) -> None:
    given: dict[str, object] = {**message}  # type: ignore[dict-item]
    if wrong := next((name for name, value in subject.items() if given.get(name) != value), None):
        raise Refused("not_allowed", f"It was made for another {wrong}.", "Make a new one.", field=wrong)
