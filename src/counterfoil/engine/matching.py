"""Applying evidence that has been filed to the operation that it is about."""

from collections.abc import Iterable

from counterfoil.core.facts import Facts
from counterfoil.engine.engine import Change, Engine, logger, take_evidence
from counterfoil.ledger import evidence
from counterfoil.ledger.evidence import Piece
from counterfoil.ledger.unit import Unit
from counterfoil.model.errors import Unavailable


async def match_evidence(engine: Engine, piece: Piece) -> Change[str] | None:
    """Apply it, once, if it is about exactly one operation. The value is the intent."""
    if (found := await engine.ledger.read(lambda unit: evidence.subject(unit, piece))) is None:
        return None
    tx, op = found

    def find(unit: Unit) -> Facts:
        f = engine.by_id(tx)(unit)
        take_evidence(unit, f, f.ops[op], piece)
        return f

    return await engine.record(find, lambda f: f.tx.intent)


async def match_each(engine: Engine, pieces: Iterable[Piece]) -> None:
    """Goes past what can't be applied, which would otherwise hold up the rest for ever."""
    for piece in pieces:
        try:
            if change := await match_evidence(engine, piece):
                await engine.tell_workflow(change)
        except Unavailable:
            raise
        except Exception:
            logger.exception("The evidence %s can't be applied", piece.id)
