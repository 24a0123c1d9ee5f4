"""Evidence from providers: filing it, and applying it to the operation that it is about."""

from typing import cast

from counterfoil.authoring.results import check_result, reference_of
from counterfoil.engine.matching import match_evidence
from counterfoil.engine.requests.context import Context, handles
from counterfoil.ledger import evidence
from counterfoil.ledger.evidence import Piece
from counterfoil.ledger.unit import Unit
from counterfoil.model.errors import Refused
from counterfoil.model.protocol import verbs
from counterfoil.model.records import Effect, Finding, Verdict
from counterfoil.model.reports import Filed
from counterfoil.model.values import digest, moment

OUTCOMES = ("executed", "rejected", "reversed")


@handles(verbs.FileEvidence)
async def file_evidence(c: Context, r: verbs.FileEvidence) -> Filed:
    tenant = await c.engine.read(c.transaction(), lambda f: f.tx.tenant) if c.is_signal else c.tenant
    piece = _piece(c, r.input, tenant)

    def keep(unit: Unit) -> tuple[Piece, bool]:
        earlier = evidence.file(unit, new := piece.received(unit.now()))
        return earlier or new, earlier is not None

    # Kept first, and by itself: whatever happens next, the sweeper can still match it.
    piece, repeat = await c.take(keep)
    if change := await match_evidence(c.engine, piece):
        c.changes[change.workflow] = change
    if c.is_signal and (repeat or not change):
        why = "is a repeat" if repeat else "matches no operation yet, and is kept"
        await c.change(c.transaction(), lambda f: f.note("ignored", f"evidence {piece.id} {why}"))
    found = {"matched": bool(change), "repeat": repeat, "intent": change and change.value}
    return filed(piece).model_copy(update=found)


def filed(piece: Piece) -> Filed:
    return Filed(
        id=piece.id,
        received_at=moment(piece.received_at),
        outcome=piece.finding.outcome,
        key=piece.key,
        reference=piece.reference,
        source=piece.finding.source.partition(":")[2] or None,
    )


def _piece(c: Context, given: verbs.EvidenceInput, tenant: str | None) -> Piece:
    key, reference = given.get("key") or None, given.get("reference") or None
    source = given.get("source") or None
    outcome, result, event = (given.get("outcome") or "").lower(), given.get("result"), given.get("event_id")
    if outcome not in OUTCOMES:
        remedy = f"Use one of: {', '.join(OUTCOMES)}."
        raise Refused("invalid_args", "The outcome is missing or unknown.", remedy, field="outcome")
    if not (key or reference):
        remedy = "Give the operation's key, or the provider's reference."
        raise Refused("invalid_args", "The evidence doesn't say what it is about.", remedy, field="key")
    check_result(result)
    effect = Effect(reference=reference or reference_of(result), result=result)
    said = f"evidence:{source}" if source else "evidence"
    finding = Finding(source=said, outcome=cast(Verdict, outcome), effect=effect)
    delivery = c.id if event is None else ["event", event]
    name = digest(tenant, source, delivery, key, reference, outcome, length=24)
    return Piece(f"ev_{name}", tenant, key, reference, 0.0, None, finding)
