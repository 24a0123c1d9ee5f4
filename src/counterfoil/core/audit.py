"""Comparing what the ledger says of an operation with what its provider holds now."""

from collections.abc import Sequence

from counterfoil.core.admission import series
from counterfoil.core.facts import Facts
from counterfoil.core.lifecycle import current
from counterfoil.core.lifecycle.outcomes import is_known
from counterfoil.core.lifecycle.reconcile import apply_lookup
from counterfoil.core.review.cases import lands_until
from counterfoil.model.op_record import Op
from counterfoil.model.records import Finding, Reading
from counterfoil.model.reports import Audit, Coverage, Discrepancy, DiscrepancyKind  # noqa: F401 (see __init__.py)
from counterfoil.model.states import AT_REST, GONE, State
from counterfoil.model.values import clean, masked


def is_surplus(op: Op, found: Sequence[Finding]) -> bool:
    """Whether the provider shows an effect that the ledger doesn't know of."""
    effects = [op.as_kept(each) for each in found if each.shows_effect]
    return len(effects) > len(op.outcome.seen) or not all(is_known(op, each) for each in effects)


def record_surplus(f: Facts, op: Op, found: Sequence[Finding]) -> None:
    if is_surplus(op, found):
        f.note("audit", f"{len(found)} found", op)
        apply_lookup(f, op, f.now, op.attempts.count, found)


def proves(f: Facts, op: Op, began: float, found: Sequence[Finding]) -> bool:
    """An empty lookup proves nothing while the provider may still hide the effect."""
    return bool(found) or (f.contract(op).lag is not None and began >= lands_until(f, op))


def surplus_of(f: Facts, op: Op) -> Discrepancy | None:
    """It stays a discrepancy until its case is resolved."""
    if not op.outcome.surplus_effects:
        return None
    found = [each.reference for each in op.outcome.surplus_effects]
    if (op.outcome.resume_state or op.state) in GONE:
        return _about(f, op, "late_effect", "The ledger has no live effect, but the provider has.", found)
    return _about(f, op, "duplicate", "It took effect more than once.", found)


def shortfall_of(f: Facts, op: Op, found: Sequence[Finding]) -> Discrepancy | None:
    """Given a lookup that proves something."""
    # A provider may delete what was undone, and the undoing of a confirm is recorded on its step.
    undone = op.role == "confirm" and f.ops[op.parent or ""].state is not State.COMMITTED
    said, expected = found[0].outcome if found else None, op.state is State.COMMITTED and not undone
    if expected and not found:
        detail = "The ledger has it as done, but the lookup finds nothing."
        return _about(f, op, "missing", detail, [op.outcome.reference])
    if (said == "rejected" and expected) or (said == "pending" and op.state in AT_REST - {State.CLOSED}):
        detail = f"The ledger has it as {op.state.lower()}, but the lookup says: {found[0].reason}"
        return _about(f, op, "contradicted", detail, [op.outcome.reference])
    return None


def is_newest_write(f: Facts, op: Op) -> bool:
    is_comparable = op.role == "step" and op.state is State.COMMITTED and not op.is_erased
    return is_comparable and not series.replacement(f, op)


def compare_value(f: Facts, op: Op, reading: Reading) -> tuple[bool, Discrepancy | None]:
    """Whether a reading says anything of a setter's write, and what is amiss. Another's write doesn't."""
    if current.fits(reading, op):
        return True, None
    if current.shows_before(reading, op) and reading.at >= current.visible_at(f, op, op):
        detail = "The ledger has it as done, but the provider shows the value before."
        return True, _about(f, op, "missing", detail, [op.outcome.reference])
    return False, None


def _about(
    f: Facts, op: Op, kind: DiscrepancyKind, detail: str, references: Sequence[str | None]
) -> Discrepancy:
    return Discrepancy(
        kind=kind,
        tool=op.name,
        detail=clean(masked(detail, op.terms.secrets), 400),
        key=op.binding.key,
        references=masked([each for each in references if each][:8], op.terms.secrets),
        intent=f.tx.intent,
        tenant=f.tx.tenant,
        step=op.step,
        operation_id=op.id,
        case=op.review.case if op.review.case in f.open_cases else None,
    )
