"""A recall's ending: does the provider show what the ledger says was undone?"""

from collections.abc import Mapping, Sequence

from counterfoil.core import audit
from counterfoil.core.facts import Facts
from counterfoil.core.lifecycle.reconcile import may_look_again
from counterfoil.model.incident_records import Item
from counterfoil.model.op_record import Op
from counterfoil.model.records import Finding
from counterfoil.model.states import State as S
from counterfoil.model.values import masked

TRIES = 3
RETRY_SECONDS = 2.0
# The longest that it waits for a compensation to show.
PATIENCE = 900.0


def begin(f: Facts, item: Item, op: Op) -> Item:
    """For an operation that the recall has just undone."""
    if looked_up := to_look_up(f, op):
        return item.but(
            stage="checking", since=f.now, look_at=f.now, after=(), reason="", looked_up_by=looked_up[0].tool
        )
    return _without_lookup(f, item, op)


def to_look_up(f: Facts, op: Op) -> list[Op]:
    """Its compensation, which must be there once; and itself, which may turn out to have happened twice."""
    both = filter(None, [_compensation(f, op), op] if op.state is S.COMPENSATED else [])
    return [each for each in both if each.tool in f.rules.catalog and may_look_again(f, each)]


def tried(item: Item, now: float, *, is_cancelled: bool) -> Item:
    """A try is counted before it is made, since one that no worker takes leaves no trace."""
    if item.failed_checks >= (1 if is_cancelled else TRIES):
        return item.finished("undone", item.reason or "no worker ran its lookup")
    tries = item.failed_checks + 1
    return item.but(failed_checks=tries, look_at=now + RETRY_SECONDS * tries)


def apply(
    f: Facts, item: Item, began: float, found: Mapping[str, Sequence[Finding]], *, is_cancelled: bool
) -> Item:
    """`found` has what each lookup gave, by operation."""
    op = f.ops[item.op]
    if op.state is not S.COMPENSATED:
        return item.finished("failed", trouble_with(f, op))
    for each in (f.ops[name] for name in found):
        if audit.is_surplus(each, found[each.id]):
            audit.record_surplus(f, each, found[each.id])
            return item.finished("failed", f"the provider shows a second effect of {each.name}")
    undo = _compensation(f, op)
    if undo is None or undo.id not in found:
        return _without_lookup(f, item, op)
    first = next(iter(found[undo.id]), None)
    if first and first.shows_effect:
        f.add_evidence(undo, "lookup", first.outcome, first.effect.reference)
        return item.but(checked=True).finished("undone")
    if first and first.outcome == "unknown":
        return item.but(
            reason=f"the lookup of {undo.name} failed: {masked(first.reason, undo.terms.secrets)[:300]}"
        )
    if not (first and first.outcome == "pending") and audit.proves(f, undo, began, []):
        why = "it was reported as done, but its lookup doesn't show it. Check that at the provider first"
        f.add_evidence(undo, "lookup", "absent")
        # Its step is told, and opens the case in which it can be tried again.
        f.move(f.move(undo, S.MANUAL_REVIEW, why), S.REJECTED, why)
        return item.finished("failed", f"{undo.name} was reported as done, but its lookup doesn't show it")
    why = f"the lookup of {undo.name} doesn't show it yet"
    if is_cancelled or f.now > (item.since or 0) + PATIENCE:
        return item.finished("undone", why)
    return item.but(failed_checks=0).waiting("checking", f.now, why)


def case_of(f: Facts, op: Op) -> str | None:
    """Its open case, or that of its compensation or its confirm."""
    own = (op, *map(f.ops.__getitem__, f.children.get(op.id, ())))
    return next((each.review.case for each in own if each.review.case in f.open_cases), None)


def trouble_with(f: Facts, op: Op) -> str:
    case = case_of(f, op)
    return f.cases[case].summary if case else f"it is {op.state}: {op.outcome.reason}"


def _compensation(f: Facts, op: Op) -> Op | None:
    done = (each for each in reversed(f.children_of(op, "undo")) if each.state is S.COMMITTED)
    return next((each for each in done if not each.undoing.target), None)


def _without_lookup(f: Facts, item: Item, op: Op) -> Item:
    if (undo := _compensation(f, op)) is None:
        return item.finished("undone", op.outcome.reason)
    # A postcondition, or a setter's `current`, has read the provider since.
    if any(
        each.source in ("postcondition", "lookup") and each.outcome in ("holds", "executed")
        for each in undo.outcome.evidence
    ):
        return item.but(checked=True).finished("undone")
    return item.finished("undone", f"{undo.name} can't be looked up, so only its own answer says so")
