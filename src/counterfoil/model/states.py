"""The life of an operation: the one table that every change of state is checked against."""

from enum import StrEnum
from typing import TYPE_CHECKING, Literal


class State(StrEnum):
    PREPARED = "PREPARED"
    DISPATCHED = "DISPATCHED"
    UNKNOWN = "UNKNOWN"
    RECONCILING = "RECONCILING"
    NOT_EXECUTED = "NOT_EXECUTED"
    CONFIRMED = "CONFIRMED"
    COMMITTING = "COMMITTING"
    COMMITTED = "COMMITTED"
    REJECTED = "REJECTED"
    COMPENSATING = "COMPENSATING"
    COMPENSATED = "COMPENSATED"
    MANUAL_REVIEW = "MANUAL_REVIEW"
    CLOSED = "CLOSED"
    if TYPE_CHECKING:
        _UNLISTED = ""


S = State

TRANSITIONS: dict[State, frozenset[State]] = {
    # To COMMITTED only as a replay of another operation's receipt.
    S.PREPARED: frozenset({S.DISPATCHED, S.REJECTED, S.COMMITTED}),
    S.DISPATCHED: frozenset({S.CONFIRMED, S.REJECTED, S.NOT_EXECUTED, S.UNKNOWN}),
    S.UNKNOWN: frozenset({S.RECONCILING}),
    S.RECONCILING: frozenset({S.CONFIRMED, S.REJECTED, S.NOT_EXECUTED, S.DISPATCHED, S.MANUAL_REVIEW}),
    # To CONFIRMED when the effect turns up before the retry has left.
    S.NOT_EXECUTED: frozenset({S.DISPATCHED, S.REJECTED, S.CONFIRMED}),
    S.CONFIRMED: frozenset({S.COMMITTING}),
    S.COMMITTING: frozenset({S.COMMITTED, S.COMPENSATING, S.MANUAL_REVIEW}),
    S.COMMITTED: frozenset({S.COMPENSATING, S.MANUAL_REVIEW}),
    S.REJECTED: frozenset({S.MANUAL_REVIEW}),
    # To CONFIRMED or CLOSED when only a surplus effect was being undone.
    S.COMPENSATING: frozenset({S.COMPENSATED, S.MANUAL_REVIEW, S.CONFIRMED, S.CLOSED}),
    S.COMPENSATED: frozenset({S.MANUAL_REVIEW}),
    S.MANUAL_REVIEW: frozenset(
        {S.CONFIRMED, S.NOT_EXECUTED, S.REJECTED, S.COMPENSATING, S.COMPENSATED, S.CLOSED}
    ),
    S.CLOSED: frozenset({S.MANUAL_REVIEW}),
}

AT_REST = frozenset({S.COMMITTED, S.REJECTED, S.COMPENSATED, S.CLOSED})
UNSENT = frozenset({S.PREPARED, S.NOT_EXECUTED})
GONE = frozenset({S.REJECTED, S.COMPENSATED})


class Status(StrEnum):
    """Where a transaction stands. The last four are endings."""

    RUNNING = "running"
    OPEN = "open"
    AWAITING_APPROVAL = "awaiting_approval"
    RECONCILING = "reconciling"
    COMPENSATING = "compensating"
    NEEDS_REVIEW = "needs_review"
    COMMITTED = "committed"
    COMPENSATED = "compensated"
    REJECTED = "rejected"
    CLOSED = "closed"
    if TYPE_CHECKING:
        _UNLISTED = ""


ENDINGS = frozenset({Status.COMMITTED, Status.COMPENSATED, Status.REJECTED, Status.CLOSED})

# What reports hold. To a type checker a `StrEnum` may equal any text, and these only a real name.
# Without `_UNLISTED`, it would take a list of every member for the enum itself.
if TYPE_CHECKING:
    ReportedState = Literal[
        State.PREPARED, State.DISPATCHED, State.UNKNOWN, State.RECONCILING, State.NOT_EXECUTED,
        State.CONFIRMED, State.COMMITTING, State.COMMITTED, State.REJECTED, State.COMPENSATING,
        State.COMPENSATED, State.MANUAL_REVIEW, State.CLOSED,
        "PREPARED", "DISPATCHED", "UNKNOWN", "RECONCILING", "NOT_EXECUTED", "CONFIRMED", "COMMITTING",
        "COMMITTED", "REJECTED", "COMPENSATING", "COMPENSATED", "MANUAL_REVIEW", "CLOSED",
    ]  # fmt: skip
    ReportedStatus = Literal[
        Status.RUNNING, Status.OPEN, Status.AWAITING_APPROVAL, Status.RECONCILING, Status.COMPENSATING,
        Status.NEEDS_REVIEW, Status.COMMITTED, Status.COMPENSATED, Status.REJECTED, Status.CLOSED,
        "running", "open", "awaiting_approval", "reconciling", "compensating", "needs_review", "committed",
        "compensated", "rejected", "closed",
    ]  # fmt: skip
else:
    ReportedState, ReportedStatus = State, Status
