"""The page's words for states, gates, cases and choices. A tone is a colour."""

import json
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

from counterfoil._spelling import safe
from counterfoil.model.identifiers import erased_intent
from counterfoil.model.incident_reports import Affected, RecallSummary
from counterfoil.model.protocol.answers import GateOrCase
from counterfoil.model.reports import Case, Decision, Event, Gate, Receipt, Summary


class Label(NamedTuple):
    text: str
    tone: str


# What ordinary writing needs: line breaks, joiners, and spaces of other widths.
_KEPT = "\t\n\u200c\u200d\xa0\u1680\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
_AWAITED = re.compile(r"((gate|case)_[0-9a-f]{20,24})(?:: | as | )")

# The one that a reader most needs to see comes first.
TONES = ("bad", "doubt", "wait", "busy", "back", "idle", "good")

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

# The others pass within moments.
SEARCHED_STATES = (
    "COMMITTED",
    "PREPARED",
    "RECONCILING",
    "MANUAL_REVIEW",
    "REJECTED",
    "COMPENSATED",
    "CLOSED",
)

FILTERS = {
    "text": "text",
    "agent": "agent",
    "tool": "tool",
    "min_amount": "at least",
    "max_amount": "at most",
    "since": "since",
    "until": "before",
    "state": "state",
    "label": "label",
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

CASES = {
    "unknown": Label("Outcome unknown", "doubt"),
    "unverified": Label("Couldn't be checked", "doubt"),
    "partial": Label("Partly done", "doubt"),
    "duplicate": Label("Done twice", "bad"),
    "late_effect": Label("Landed late", "bad"),
    "reversed": Label("Reversed", "bad"),
    "undo_failed": Label("Undo failed", "bad"),
    "undo_authority": Label("Undo needs approval", "bad"),
    "fix_failed": Label("Correction failed", "bad"),
    "no_return": Label("Too late to undo", "bad"),
    "hold_lapsed": Label("Hold lapsed", "bad"),
    "confirm_failed": Label("Confirm failed", "bad"),
}

TO_CHECK = {
    "unknown": "Look for it in the provider's own records. Is it there, and under which id?",
    "unverified": "Open it at the provider. Is it just as it was asked for?",
    "partial": "Open it at the provider, and compare it with what was asked for. How much of it was done?",
    "duplicate": "Open each of the references at the provider. Does more than one of them still stand?",
    "late_effect": "Open the reference that turned up. Does it still stand, though nothing wants it now?",
    "reversed": "Open it at the provider. Was it really taken back, as by a chargeback or a return?",
    "undo_failed": "Open it at the provider. Does it still stand, and is what stopped its undo mended?",
    "undo_authority": "Open it at the provider. Does it still stand, and should it be undone?",
    "fix_failed": "Find out why the provider refused the correction, and whether that is mended.",
    "no_return": "See what has been done that can't be undone. Can the rest still be finished?",
    "hold_lapsed": "Open the hold at the provider. Can it still be confirmed?",
    "confirm_failed": "Open the hold at the provider. Why was its confirm refused, and is that mended?",
}

CHOICES = {
    "executed": ("It happened", "The provider's records show it."),
    "not_executed": ("It didn't happen", "The provider has no trace of it."),
    "retry": ("Try again", "Run what failed once more."),
    "compensate": ("Undo it", ""),
    "undone": ("It is undone already", "Someone took it back at the provider."),
    "accept": ("Accept it as it stands", "Close it under your name, and leave it as it is."),
}

_ALL_THAT_CAN_BE = ("Undo all that can be undone", "")
_CHOICES_BY_KIND = {
    ("unverified", "executed"): ("It is as asked", "You have checked it at the provider."),
    ("unverified", "retry"): ("Check it again", ""),
    ("partial", "executed"): ("It is good as it is", "Count it as done."),
    ("duplicate", "executed"): ("It happened once", "The id that was given by hand was a slip."),
    ("duplicate", "compensate"): ("Undo the extra one", "The first one stays."),
    ("duplicate", "undone"): ("The extra one is undone already", "The first one stays."),
    ("duplicate", "accept"): ("Keep both", "Close it under your name, and undo neither."),
    ("reversed", "executed"): ("It still stands", "The reversal was a mistake, or has been overturned."),
    ("reversed", "undone"): ("It was taken back", "Count it as undone. Nothing is sent to undo it."),
    ("undo_failed", "retry"): ("Try the undo again", ""),
    ("hold_lapsed", "retry"): ("Confirm it all the same", ""),
    ("no_return", "compensate"): _ALL_THAT_CAN_BE,
    ("hold_lapsed", "compensate"): _ALL_THAT_CAN_BE,
    ("confirm_failed", "compensate"): _ALL_THAT_CAN_BE,
}

VERDICTS = {
    "needs_person": Label("Needs a person", "bad"),
    "not_done": Label("Not done", "bad"),
    "left": Label("Not quite as asked", "doubt"),
    "under_way": Label("Under way", "busy"),
    "undone": Label("Not sent, or undone", "back"),
    "done": Label("Done", "good"),
}

RECALLS = {
    "running": Label("Running", "busy"),
    "cancelling": Label("Being cancelled", "busy"),
    "completed": Label("Completed", "back"),
    "incomplete": Label("Incomplete", "bad"),
    "cancelled": Label("Cancelled", "doubt"),
}

RECALL_LISTS = {
    "undo": "To be undone",
    "unsent": "To be withdrawn",
    "cannot": "Can't be undone",
    "failed": "Failed",
    "pending": "Not finished",
    "undone": "Undone",
    "withdrawn": "Withdrawn",
    "skipped": "Needed no undo",
}

OUTCOMES = {
    "executed": Label("It happened", "good"),
    "rejected": Label("Refused", "bad"),
    "reversed": Label("Taken back", "bad"),
    "not_executed": Label("Didn't happen", "idle"),
    "absent": Label("Not found", "idle"),
    "unknown": Label("No answer", "doubt"),
    "pending": Label("Pending", "doubt"),
    "holds": Label("Passed its check", "good"),
    "fails": Label("Failed its check", "bad"),
    "compensate": Label("Undo asked for", "back"),
    "retry": Label("Retry asked for", "busy"),
    "undone": Label("Undone already", "back"),
    "accept": Label("Accepted", "back"),
}

ENDINGS = {
    "approve": Label("Approved", "good"),
    "amend": Label("Amended", "wait"),
    "send_back": Label("Sent back", "back"),
    "deny": Label("Denied", "back"),
    "expired": Label("Expired", "back"),
    "withdrawn": Label("Withdrawn", "idle"),
    "replaced": Label("Replaced", "wait"),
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
    "ignored": Label("Refused", "idle"),
    "attached": Label("Evidence attached", "doubt"),
    "stray_effect": Label("Another effect turned up", "bad"),
    "case_raised": Label("Case raised again", "bad"),
    "alternate": Label("Alternate taken", "busy"),
    "held": Label("Held", "bad"),
    "recalled": Label("Recalled", "back"),
    "recall_dropped": Label("Not recalled after all", "idle"),
}


def label(table: dict[str, Label], name: str) -> Label:
    """A newer worker may use a name that this page has no words for."""
    return table.get(name) or Label(in_words(name), "idle")


def state_of(receipt: Receipt) -> Label:
    if receipt.halted_by:
        return Label("Held", "bad")
    if receipt.gate:
        return Label("Needs approval", "wait")
    if receipt.case:
        return STATES["MANUAL_REVIEW"]
    if receipt.current_state == "COMMITTED" and receipt.account == "in_transit":
        return Label("Reserved, not confirmed", "busy")
    if receipt.failed and receipt.current_state == "REJECTED" and not receipt.sent_back_by:
        return Label("Failed", "bad")
    return ENDINGS["send_back"] if receipt.sent_back_by else label(STATES, receipt.current_state)


def labels_of(receipts: Iterable[Receipt]) -> list[str]:
    """Each once. The calls of an open transaction may have different values for a name."""
    return sorted({f"{name}={value}" for each in receipts for name, value in each.labels.items()})


def status_of(tx: Summary) -> Label:
    """One that has ended keeps its status when a case opens, and must not look settled."""
    own = label(STATUSES, tx.status)
    return Label(f"{own.text}, with an open case", "bad") if tx.ended and tx.open_cases else own


def is_erased(of: Receipt | Affected | Gate | Case) -> bool:
    """Only a receipt says so. An intent that merely looks erased must never hide arguments."""
    if isinstance(of, Receipt):
        return of.erased
    has_content = not of.decision or any(each.args for each in of.steps) if isinstance(of, Gate) else of.args
    return not has_content and erased_intent(of.intent) == of.intent


def kind_of(name: str) -> Label:
    return Label("Approval", "wait") if name == "gate" else label(CASES, name)


def choice_in(kind: str, name: str) -> tuple[str, str]:
    own = (in_words(name), "An ending that this tool's contract names. It closes the step under your name.")
    return _CHOICES_BY_KIND.get((kind, name)) or CHOICES.get(name, own)


def decided(kind: str, made: Decision) -> str:
    """What was chosen, which says nothing of what came of it."""
    if kind == "gate" or made.choice in ("withdrawn", "replaced"):
        return label(ENDINGS, made.choice).text + (f" by {made.by}" if made.by else "")
    return (
        f"{made.by} chose “{choice_in(kind, made.choice)[0]}”"
        if made.by
        else "Closed by word from the provider"
    )


def worst_first(labels: Iterable[Label]) -> Counter[Label]:
    return Counter(sorted(labels, key=lambda each: TONES.index(each.tone)))


def came_of(gate: GateOrCase) -> Label:
    if gate.aftermath:
        return VERDICTS[gate.aftermath.verdict]
    return Label("Replaced by a new gate" if gate.decision else "Waiting for others", "wait")


def recalled(recall: RecallSummary) -> str:
    counts = (f"{count:,} {RECALL_LISTS[name].lower()}" for name, count in recall.counts.items() if count)
    return ", ".join(sorted(counts, key=lambda each: each.partition(" ")[2])) + "."


def about_event(event: Event) -> tuple[str | None, str]:
    """The address of the gate or the case that it is about, and its text without that id."""
    if event.kind.startswith(("gate_", "case_", "attached")) and (found := _AWAITED.match(event.text)):
        return f"/{found[2]}s/{found[1]}", event.text[found.end() :]
    return None, event.text


def in_words(name: str) -> str:
    return (name[:1].upper() + name[1:]).replace("_", " ")


def value_of(value: Any) -> str:
    """Text needs no quotes, unless it could then pass for something else."""
    is_plain = (
        isinstance(value, str)
        and value == value.strip()
        and value[:1] not in '"{['
        and value not in ("true", "false", "null")
    )
    return value if is_plain else json.dumps(value, ensure_ascii=False, indent=2)


def visible(text: str) -> str:
    return safe(text, keep=_KEPT)


def unanswered(queued: bool, not_taken: bool | None) -> str:
    """No more than is known of a decision that got no answer."""
    known = "is queued" if queued else "was not taken" if not_taken else "may have been taken"
    return f"Your decision {known}"
