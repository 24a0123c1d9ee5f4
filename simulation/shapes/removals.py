"""The rules of setters and repeats that checks are there for, each as the patches that take it out."""

from typing import Any
from unittest.mock import patch

from counterfoil.authoring.terms import differences
from counterfoil.core import scopes
from counterfoil.core.admission import repeats, series
from counterfoil.core.facts import Facts
from counterfoil.core.lifecycle import current, preparation
from counterfoil.model.op_record import Op
from counterfoil.model.records import Reading
from simulation.patches import Patches


def _still_so() -> Patches:
    """A request for what the newest write was gets its receipt, whatever `current` shows."""
    apply_reading = preparation.apply_reading

    def credulous(*args: Any) -> None:
        with patch.object(current, "shows_asked", lambda *_: True):
            apply_reading(*args)

    return {apply_reading: credulous}


def _next_intent() -> Patches:
    """A scope answers a setter's call from the first transaction that made it."""
    return {scopes.is_spent: lambda f: False}


def _undo_guard() -> Patches:
    """An undo writes the value before, whatever `current` shows."""
    return {current._changed_since: lambda write, reading: None}


def _retry_guard() -> Patches:
    """Someone else's value is taken to show that a write didn't happen, and it is sent again."""
    findings_of = current.findings_of

    def uncontested(f: Facts, op: Op, reading: Reading) -> Any:
        found, is_contested = findings_of(f, op, reading)
        return [] if is_contested else found, False

    return {
        findings_of: uncontested,
        current._may_write: lambda f, op, reading: current.is_up_to_date(f, op, op, reading),
    }


def _fresh_read() -> Patches:
    """A read is believed even while it may not show the last write."""
    return {current.is_up_to_date: lambda *_: True}


def _window() -> Patches:
    """A lost write that changes nothing is done at once, while its request may still be on its way."""
    findings_of = current.findings_of

    def hasty(*args: Any) -> Any:
        with patch.object(current, "lands_until", lambda *_: 0.0):
            return findings_of(*args)

    return {findings_of: hasty}


def _turns() -> Patches:
    """A transaction's writes to one resource don't wait for each other."""
    return {series.waits_its_turn: lambda f, op: False}


def _successor() -> Patches:
    """Whatever cites an operation is one more, even if that has a successor."""
    return {repeats.successor: lambda *_: None}


def _retracing() -> Patches:
    """A request that cites nothing is compared with the newest effect, even when it is run again."""
    return {repeats.last_receipt: lambda f, op, newest: newest}


def _group() -> Patches:
    """One tool of a group is given another's receipt."""
    return {series.mismatch: lambda f, earlier, op: differences(None, earlier.terms, op.terms)}


REMOVALS = {
    "still-so": _still_so,
    "next-intent": _next_intent,
    "undo-guard": _undo_guard,
    "retry-guard": _retry_guard,
    "fresh-read": _fresh_read,
    "window": _window,
    "turns": _turns,
    "successor": _successor,
    "retracing": _retracing,
    "group": _group,
}
