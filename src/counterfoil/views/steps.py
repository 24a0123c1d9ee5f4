"""One operation, or its compensation, in a line that someone who hasn't read its contract can follow."""

from decimal import Decimal
from typing import Any

from counterfoil.authoring import summaries
from counterfoil.core.blanks import ERASED
from counterfoil.core.facts import Facts
from counterfoil.core.lifecycle.backward import undo_tool
from counterfoil.model.contract import part_key
from counterfoil.model.incident_reports import Affected
from counterfoil.model.op_record import Op
from counterfoil.model.records import Effect
from counterfoil.model.reports import Case, Compensation, Gate, GatedStep, Receipt
from counterfoil.model.values import Message, clean, masked, moment_or_none

MOST_COMPENSATIONS = 50
HEADLINE_ARGUMENTS = 4


def described(f: Facts, op: Op, handler_key: str | None = None) -> Message:
    """The two fields that reports have."""
    handler, root = f.rules.catalog.get(handler_key or op.tool), f.root_of(op)
    terms, summary = (op if root.id == op.id else root).terms, ""
    if root.is_erased:
        summary = f"{op.name} {ERASED}"
    elif handler and handler.summary:
        has_amount = f.rules.catalog[handler.tool].options["amount"] is not None
        summary = summaries.filled(handler.summary, terms, has_amount=has_amount)
    elif op.role == "undo":
        summary = _undoing(f, root)
    return {"summary": summary, "normalized_from": terms.normalized_from}


def headline(of: Receipt | GatedStep | Affected | Case) -> str:
    """Its contract's summary, or else its tool and its first arguments."""
    summary = of.step_summary if isinstance(of, Case) else of.summary
    return summary or _by_arguments(of.tool, of.args, of.normalized_from, of.amount)


def leading(gate: Gate) -> GatedStep:
    """What can't be undone, or else what moves the most, must never hide behind "and 3 more"."""
    return min(gate.steps, key=lambda each: (not each.irreversible, -abs(each.amount or Decimal(0))))


def headline_of(f: Facts, op: Op) -> str:
    said, amount = described(f, op), f.root_of(op).terms.price["amount"]
    return said["summary"] or _by_arguments(op.name, op.terms.shown, said["normalized_from"], amount)


def _undoing(f: Facts, step: Op) -> str:
    return f"Undo “{headline_of(f, step)}”"


def _by_arguments(tool: str, args: Message, normalized_from: Message, amount: Decimal | None) -> str:
    # By name, since Temporal sorts keys on the way. The amount is shown apart, in its own currency.
    named = [
        name for name in sorted(args) if args[name] not in (None, "") and not is_in_cents(args[name], amount)
    ]
    named = [name for name in named if not isinstance(args[name], dict)] or named
    parts = [
        f"{name.replace('_', ' ')} {summaries.in_words(args, normalized_from, name)}"
        for name in named[:HEADLINE_ARGUMENTS]
    ]
    title = (tool[:1].upper() + tool[1:]).replace("_", " ")
    listed = ", ".join(parts + ["…"] * (len(named) > HEADLINE_ARGUMENTS))
    return clean(" ".join(f"{title}: {listed}".split()) if parts else title, summaries.SUMMARY_CHARS)


def is_in_cents(value: Any, amount: Decimal | None) -> bool:
    """Whether an argument is the step's amount over again, in hundredths."""
    return amount is not None and type(value) is int and value == amount * 100


def compensation_of(f: Facts, op: Op, surplus: Effect | None = None) -> Compensation:
    """A surplus effect was never confirmed, so it takes the tool's own compensation."""
    undo = op.contract.undo if surplus else op.undo
    assert undo
    own = described(f, op, part_key(op.tool, "compensation") if surplus else undo_tool(op))["summary"]
    made = f.children_of(op, "confirm")[-1] if op.outcome.captured else op
    return Compensation(
        step=op.step,
        tool=undo.name,
        undoes=op.id,
        residue=undo.residue,
        until=moment_or_none(op.undo_by),
        authority=undo.authority,
        **op.terms.price,
        reference=masked((surplus or made.outcome).reference, [*op.terms.secrets, *made.terms.secrets]),
        summary=own or _undoing(f, op),
    )
