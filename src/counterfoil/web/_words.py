"""The page's words for states, gates, cases and choices. A tone is a colour."""

from collections.abc import Iterable
from typing import NamedTuple

from counterfoil.model.reports import Need, Receipt


class Label(NamedTuple):
    text: str
    tone: str


STATES = {
    "PREPARED": Label("Not sent", "idle"),
    "DISPATCHED": Label("In flight", "busy"),
    "UNKNOWN": Label("Unknown", "doubt"),
    "RECONCILING": Label("Finding out", "doubt"),
    "NOT_EXECUTED": Label("To be retried", "busy"),
    "CONFIRMED": Label("Checking", "busy"),
    "COMMITTING": Label("Checking", "busy"),
    "COMMITTED": Label("Done", "good"),
    "REJECTED": Label("Not done", "idle"),
    "COMPENSATING": Label("Being undone", "busy"),
    "COMPENSATED": Label("Undone", "back"),
    "MANUAL_REVIEW": Label("Needs a person", "bad"),
    "CLOSED": Label("Closed", "back"),
}

STATUSES = {
    "running": Label("Running", "busy"),
    "open": Label("Open", "busy"),
    "awaiting_approval": Label("Awaiting approval", "wait"),
    "reconciling": Label("Reconciling", "doubt"),
    "compensating": Label("Compensating", "busy"),
    "needs_review": Label("Needs review", "bad"),
    "committed": Label("Committed", "good"),
    "compensated": Label("Compensated", "back"),
    "rejected": Label("Rejected", "idle"),
    "closed": Label("Closed", "back"),
}

# The tone also says which queue a case is in: "doubt" for unknown outcomes, "bad" for failed undos.
CASES = {
    "unknown": Label("Outcome unknown", "doubt"),
    "unverified": Label("Couldn't be checked", "doubt"),
    "partial": Label("Partly done", "doubt"),
    "duplicate": Label("Done twice", "doubt"),
    "late_effect": Label("Landed late", "doubt"),
    "reversed": Label("Reversed", "doubt"),
    "undo_failed": Label("Undo failed", "bad"),
    "undo_authority": Label("Undo needs approval", "bad"),
    "fix_failed": Label("Correction failed", "bad"),
    "no_return": Label("Too late to undo", "bad"),
    "hold_lapsed": Label("Hold lapsed", "bad"),
    "confirm_failed": Label("Confirm failed", "bad"),
}

CHOICES = {
    "executed": ("It happened", "The provider's records show it. The transaction goes on from there."),
    "not_executed": ("It didn't happen", "The provider has no trace of it. It may be sent again."),
    "retry": ("Try again", "Run what failed once more."),
    "compensate": ("Undo it", "Run the compensations that are still valid."),
    "undone": ("It is undone already", "Someone took it back at the provider. It won't be undone again."),
    "accept": ("Accept it as it stands", "Close it under your name, without undoing it."),
}

ENDINGS = {
    "approve": Label("Approved", "good"),
    "amend": Label("Amended", "wait"),
    "send_back": Label("Sent back", "back"),
    "deny": Label("Denied", "back"),
}

EVENTS = {
    "DISPATCHED": Label("Sent", "busy"),
    "UNKNOWN": Label("No answer", "doubt"),
    "NOT_EXECUTED": Label("Didn't happen", "idle"),
    "gate_opened": Label("Approval asked for", "wait"),
    "gate_approval": Label("One approval, more needed", "wait"),
    "amended": Label("Amended", "wait"),
    "gate_closed": Label("Gate decided", "wait"),
    "standing_approval": Label("Standing approval", "wait"),
    "case_opened": Label("Case opened", "bad"),
    "case_closed": Label("Case closed", "wait"),
    "lookup": Label("Looked up", "doubt"),
    "evidence": Label("Evidence came", "doubt"),
    "turned_back": Label("Turned back", "back"),
    "undo": Label("Undo asked for", "back"),
    # The journal's name for a person's closing a transaction. It has nothing to do with a halted agent.
    "halted": Label("Closed", "back"),
    "held": Label("Held", "bad"),
    "recalled": Label("Recalled", "back"),
    "recall_dropped": Label("Not recalled after all", "idle"),
}


def label(table: dict[str, Label], name: str) -> Label:
    """A newer worker may use a name that this page has no words for."""
    return table.get(name) or Label(name.replace("_", " ").capitalize(), "idle")


def state_of(receipt: Receipt) -> Label:
    if receipt.halted_by:
        return Label("Held", "bad")
    if receipt.gate:
        return Label("Needs approval", "wait")
    return ENDINGS["send_back"] if receipt.sent_back_by else label(STATES, receipt.current_state)


def labels_of(receipts: Iterable[Receipt]) -> list[str]:
    """Each once. The calls of an open transaction may have different values for a name."""
    return sorted({f"{name}={value}" for each in receipts for name, value in each.labels.items()})


def need_tag(need: Need) -> str | None:
    return need.role if need.people == 1 else f"{need.people} of {need.role or 'any role'}"


def unanswered(queued: bool, not_taken: bool | None) -> str:
    """No more than is known of a decision that got no answer."""
    known = "is queued" if queued else "was not taken" if not_taken else "may have been taken"
    return f"Your decision {known}"
