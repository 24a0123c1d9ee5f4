"""Calling a `current` hook."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress

from counterfoil.core.facts import Facts
from counterfoil.core.undo import undo_scope
from counterfoil.engine.engine import Engine, Find
from counterfoil.engine.hooks import HOOKS_AT_ONCE
from counterfoil.engine.invoking import call_hook, call_of, text_of
from counterfoil.engine.probe import Call
from counterfoil.model.errors import Refusal, Refused, Rejected
from counterfoil.model.op_record import Op
from counterfoil.model.records import Reading
from counterfoil.model.values import masked

# A preview goes without the readings that take longer. The undo itself never does.
PREVIEW_SECONDS = 10.0


async def read(engine: Engine, call: Call, now: float) -> Reading:
    """`now` is by the ledger's clock, from before the hook is called."""
    value, error = await call_hook(engine, call)
    assert call.handler.current
    if error is None:
        try:
            return call.handler.current.store(value, call.op.args).but(at=now)
        except Exception as unfit:
            error = unfit
    why = masked(text_of(error), call.secrets)
    refusal = Refusal(code="invalid_args", message=why, remedy="Correct the arguments.")
    return Reading(at=now, failure=why, refusal=refusal if isinstance(error, Rejected) else None)


async def of_operation(
    engine: Engine, find: Find, op_id: str, is_due: Callable[[Op], bool]
) -> tuple[Op, Reading] | None:
    """The operation as it was when the reading began, and the reading."""

    def due(f: Facts) -> tuple[Op, Call, float] | None:
        op = f.ops[op_id]
        return (op, call_of(engine, f, op, "current"), f.now) if is_due(op) else None

    if (found := await engine.read(find, due)) is None:
        return None
    op, call, now = found
    return op, await read(engine, call, now)


async def before_undoing(engine: Engine, find: Find, step: str | None, only: bool) -> dict[str, Reading]:
    """By operation: what stands now, on each resource that an undo would set back."""

    def due(f: Facts) -> tuple[list[Call], float]:
        newest: dict[tuple[str, str | None], Op] = {}
        with suppress(Refused):
            for op in undo_scope(f, step, only)[0]:
                if f.contract(op).shape == "setter" and engine.serves(f.rules.catalog[op.tool]):
                    newest.setdefault((op.tool, op.terms.identity), op)
        return [call_of(engine, f, op, "current") for op in newest.values()], f.now

    return await for_preview(engine, *await engine.read(find, due))


async def for_preview(engine: Engine, calls: Sequence[Call], now: float) -> dict[str, Reading]:
    readings: dict[str, Reading] = {}
    with suppress(TimeoutError):
        async with asyncio.timeout(PREVIEW_SECONDS):
            for start in range(0, len(calls), HOOKS_AT_ONCE):
                batch = calls[start : start + HOOKS_AT_ONCE]
                found = await asyncio.gather(*(read(engine, call, now) for call in batch))
                readings |= {call.op.id: each for call, each in zip(batch, found, strict=True)}
    return readings
