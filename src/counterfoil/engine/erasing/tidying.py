"""Removing what is no one transaction's: unmatched evidence, and the words of recalls, halts and erasures.

Each function here does a page, and gives the cursor of its next, or None.
"""

from collections.abc import Callable

from counterfoil.core.blanks import ERASED
from counterfoil.core.erasing.decisions import without
from counterfoil.engine.paging import NEVER, position
from counterfoil.ledger import erasures, evidence, halts, holders, operations, recalls, registry
from counterfoil.ledger.evidence import Piece
from counterfoil.ledger.unit import Unit
from counterfoil.model import limits
from counterfoil.model.erasure_records import ErasureRecord
from counterfoil.model.identifiers import OUR_KEY
from counterfoil.model.incident_records import HaltRecord
from counterfoil.model.mentions import Sought
from counterfoil.views.queue import cursor_of

ROWS_AT_ONCE = 200

Tidied = tuple[ErasureRecord, str | None]


def tidy_some(unit: Unit, erasure: ErasureRecord) -> ErasureRecord:
    done, _, after = erasure.after.partition(":")
    sought, number = Sought(erasure.text) if erasure.text else None, int(done or 0)
    erasure, following = _IN_ORDER[number](unit, erasure, sought, after)
    if following is None and number + 1 == len(_IN_ORDER):
        # Every process that has a cache is looking at this.
        registry.set_setting(unit, registry.ERASED, erasure.id)
        return erasure.at_stage("histories")
    return erasure.but(after=f"{number + (following is None)}:{following or ''}")


def unmatched_with(
    unit: Unit, tenant: str | None, sought: Sought | None, after: str
) -> tuple[list[Piece], str | None]:
    page = evidence.unmatched(unit, tenant, position(after, -1.0), ROWS_AT_ONCE)
    following = cursor_of(page[-1].received_at, page[-1].id) if len(page) == ROWS_AT_ONCE else None
    return [each for each in page if sought is None or sought.is_in(each.said)], following


def _evidence(unit: Unit, erasure: ErasureRecord, sought: Sought | None, after: str) -> Tidied:
    if erasure.exported_at is not None:
        # It is in no export.
        return erasure, None
    page, following = unmatched_with(unit, erasure.tenant, sought, after)
    found = [each for each in page if sought or each.received_at < (erasure.before or 0)]
    doubted_since, restore_ends = operations.doubted_since(unit, erasure.tenant), registry.restore_ends(unit)
    for piece in found:
        if piece.received_at >= (doubted_since or NEVER) or evidence.subject(unit, piece):
            # It may be the proof that an operation is waiting for, or is about to be matched.
            erasure = erasure.but(evidence_left=erasure.evidence_left + bool(sought))
        elif OUR_KEY.fullmatch(piece.key or "") and piece.received_at <= (restore_ends or 0):
            # All that keeps what a restored ledger has forgotten from being sent again.
            reference = piece.finding.effect.reference
            kept = None if sought and sought.is_in(reference) else reference
            erasure = erasure.but(evidence=erasure.evidence + evidence.empty(unit, piece, piece.key, kept))
        else:
            erasure = erasure.but(evidence=erasure.evidence + evidence.remove_unmatched(unit, piece))
    return erasure, following if len(found) == len(page) else None


def _recalls(unit: Unit, erasure: ErasureRecord, sought: Sought | None, after: str) -> Tidied:
    if (recall := recalls.next_after(unit, after)) is None:
        return erasure, None
    is_old = (recall.ended_at or NEVER) <= (erasure.before or 0) and recall.filters != ERASED
    is_own = erasure.tenant in (None, recall.tenant)
    if is_own and (sought or is_old):
        filters = recall.filters if sought and not sought.is_in(recall.filters) else ERASED
        decision = recall.decision and without(sought, recall.decision)
        recalls.put(unit, recall.but(filters=filters, decision=decision))
    # A recall with no tenant has every tenant's operations in it.
    if (is_own or recall.tenant is None) if sought else (is_own and is_old):
        for item in recalls.items(unit, recall.id, 0, limits.RECALL_OPERATIONS):
            if item.reason and (not sought or sought.is_in(item.reason) or _is_erased(unit, item.op)):
                recalls.put_item(unit, recall.id, item.but(reason=ERASED))
    return erasure, recall.id


def _is_erased(unit: Unit, op: str) -> bool:
    return (found := holders.one(unit, op)) is not None and found.op.is_erased


def _halts(unit: Unit, erasure: ErasureRecord, sought: Sought | None, after: str) -> Tidied:
    def changed(halt: HaltRecord) -> HaltRecord | None:
        decision = without(sought, halt.decision)
        is_due = erasure.tenant in (None, halt.tenant) and decision != halt.decision
        return halt.but(decision=decision) if is_due else None

    for halt in filter(None, map(changed, halts.every(unit) if sought else ())):
        halts.put(unit, halt)
    # The first answer to each request for a halt is kept, even once it is released.
    for name, answer in registry.halts_asked_for(unit):
        halt = HaltRecord.model_validate_json(answer)
        if (sought or halt.decision.at <= (erasure.before or 0)) and (new := changed(halt)):
            registry.set_setting(unit, name, new.model_dump_json())
    return erasure, None


def _erasures(unit: Unit, erasure: ErasureRecord, sought: Sought | None, after: str) -> Tidied:
    page = erasures.newest(unit, erasure.tenant, position(after, NEVER), ROWS_AT_ONCE) if sought else []
    for each in page:
        if without(sought, each.decision) != each.decision and (other := erasures.get(unit, each.id)):
            erasures.put(unit, other.but(decision=without(sought, other.decision), turn=other.turn + 1))
    return erasure, cursor_of(page[-1].decision.at, page[-1].id) if len(page) == ROWS_AT_ONCE else None


_IN_ORDER: list[Callable[[Unit, ErasureRecord, Sought | None, str], Tidied]] = [
    _evidence,
    _recalls,
    _halts,
    _erasures,
]
