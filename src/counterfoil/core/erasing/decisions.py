"""Who may erase or prune, and what is refused as too much, or as not what they were shown."""

from typing import Any

from counterfoil.authoring.policy import Policy
from counterfoil.core import controls
from counterfoil.core.people import decision_at
from counterfoil.core.review.roles import authorize_among
from counterfoil.model import limits
from counterfoil.model.erasure_records import ErasureRecord
from counterfoil.model.erasure_reports import preview_id
from counterfoil.model.errors import Refused
from counterfoil.model.mentions import Sought
from counterfoil.model.moments import resolved
from counterfoil.model.protocol import verbs
from counterfoil.model.protocol.request import checked_text
from counterfoil.model.records import Decision
from counterfoil.model.values import digest, to_the_minute

# "Before tomorrow" is a way to say everything, in any time zone. A later date is more likely a slip.
FURTHEST_AHEAD = 2 * 86400.0
SLOWEST_RETENTION = 3600.0

_NOTE_WITHHELD = "(a note that had the erased text in it)"


def to_erase(policy: Policy, r: verbs.Erase, tenant: str | None, now: float, request: str) -> ErasureRecord:
    sought = Sought.checked(r.text)
    decision = _decided(policy, r, now, request, tenant=tenant, text=verbs.Erase.stand_in(r.text, r.salt))
    return ErasureRecord(
        id=decision.request or "",
        kind="erase",
        tenant=tenant,
        decision=without(sought, decision),
        text=r.text,
        preview=r.input.get("preview") and checked_text("preview", r.input["preview"]),
        stage="searching",
    )


def to_prune(policy: Policy, r: verbs.Prune, tenant: str | None, now: float, request: str) -> ErasureRecord:
    before, exported_at = date_to_prune(r.input.get("before"), now), r.input.get("exported_at")
    if exported_at is not None and type(exported_at) not in (int, float):
        raise Refused(
            "invalid_args", "'exported_at' has the wrong type.", "Leave it out.", field="exported_at"
        )
    decision = _decided(policy, r, now, request, tenant=tenant)
    return ErasureRecord(
        id=decision.request or "",
        kind="prune",
        tenant=tenant,
        decision=decision,
        before=before,
        exported_at=exported_at,
        stage="removing",
    )


def check_may_prune(policy: Policy, r: verbs.MayPrune, tenant: str | None, now: float, request: str) -> None:
    _decided(policy, r, now, request, tenant=tenant)


def by_retention(policy: Policy, last_at: float, now: float) -> ErasureRecord | None:
    """The prune that the retention setting asks for, if one is due."""
    if (keep := policy.retention.keep) is None or 0 <= now - last_at < min(keep / 10, SLOWEST_RETENTION):
        return None
    name = f"prune_{digest(now, length=24)}"
    decision = Decision(choice="prune", at=now, request=name)
    return ErasureRecord(
        id=name, kind="prune", decision=decision, before=max(now - keep, 0), stage="removing"
    )


def date_to_prune(given: object, now: float) -> float:
    if not isinstance(given, str | int | float) or isinstance(given, bool):
        remedy = "Give a date, as in 2031-05-17, or how long ago, as in 400d."
        raise Refused("invalid_args", "'before' is missing.", remedy, field="before")
    if (before := resolved("before", given, now)) > now + FURTHEST_AHEAD:
        message = f"'before' is in the future: it is now {to_the_minute(now)}."
        raise Refused(
            "invalid_args", message, "Check the year. To prune all that has ended, give 0s.", field="before"
        )
    return min(before, now)


def check_share(policy: Policy, mentions: int, total: int) -> None:
    """A word that many people share must not wipe a ledger out."""
    share = policy.retention.erase_share
    remedy = "Give something that only this person has, such as an e-mail address or a customer's id."
    if mentions > max(limits.ERASE_ANY_SHARE, share * total):
        message = f"The text is in more than {share * 100:g}% of the {total:,} transactions."
        remedy += " If they really are all one person's, raise `erase_share` in the policy's Retention."
        raise Refused("limit", message, remedy, field="text")
    if mentions > limits.ERASE_TRANSACTIONS:
        message = f"The text is in more than {limits.ERASE_TRANSACTIONS:,} transactions."
        raise Refused("limit", message, f"{remedy} Or prune the older ones first.", field="text")


def check_selection(erasure: ErasureRecord) -> None:
    """Once the search is over, and before anything is removed."""
    selected = erasure.selected
    if erasure.preview not in (None, preview_id(selected.transactions)):
        message = "What holds the text, or what can still be undone in it, has changed since the preview."
        raise Refused("conflict", message, "Read a fresh preview, and confirm that one.", field="preview")


def without(sought: Sought | None, decision: Decision) -> Decision:
    """With no text sought, every note goes. A signature covers the note, and goes with it."""
    if not decision.note or (sought and not sought.is_in(decision.note)):
        return decision
    return decision.but(note=_NOTE_WITHHELD if sought else "", signed=decision.signed and {"signature": None})


def _decided(policy: Policy, r: verbs.ByPerson[Any], now: float, request: str, **subject: object) -> Decision:
    """A signature that is used again names the same erasure, and so causes nothing more."""
    name = f"{r.verb}_{digest(controls.use_of(r.verb, r.input) or request, length=24)}"
    decision, person = decision_at(now, r.verb, r, name)
    authorize_among(policy, (), r.verb, r.input, person, [policy.retention.role])
    controls.check_is_for(r.input, **subject)
    # Where the policy lists no keys, nothing has checked the signature.
    return decision if policy._needs_signatures else decision.but(signed=None)
