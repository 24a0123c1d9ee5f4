"""Judging a lookup. Each check gives what is wrong, or None."""

import time
from dataclasses import replace
from typing import Any

import counterfoil as cf
from counterfoil.authoring.catalog import Handler
from counterfoil.connectors.conformance._calls import call, described, poll
from counterfoil.model.values import span


def has_own(handler: Handler) -> bool:
    return "lookup" in handler.calls


async def finds_nothing(handler: Handler, op: cf.Operation, what: str) -> str | None:
    """For an operation that hasn't been sent. `what` is what it would have found."""
    if not has_own(handler) or handler.contract.effect == "read_only":
        return None
    try:
        found = await _lookup(handler, op)
    except Exception as error:
        return f"for an unused key it raised {described(error)}. Return []."
    remedy = "Match on op.key" if handler.contract.lookup_by == "key" else "Leave out what op.before shows"
    return f"it found {what}. {remedy}." if found else None


async def finds_one(
    handler: Handler, op: cf.Operation, pending: bool, answered: float, patience: float
) -> tuple[list[Any], str | None]:
    """For an operation that has been sent. Also gives what was found."""
    promised = handler.contract.visible_within or 0
    found: list[Any] = []
    problem = None

    async def look() -> bool:
        nonlocal found, problem
        late = time.monotonic() - answered >= promised
        try:
            # In a real run the lookup is needed when the answer was lost, so it gets no result to go by.
            reference = op.reference if pending else None
            found = await _lookup(handler, replace(op, result=None, reference=reference))
        except cf.Pending:
            return False
        except Exception as error:
            problem = f"it raised {described(error)}."
        if not found and not problem and late and not pending:
            problem = f"it was still empty after visible_within, {span(promised)}."
        return bool(found or problem)

    if not await poll(look, answered + patience):
        problem = f"it showed no effect in {span(patience)}. Mend it, or raise patience=."
    elif len(found) > 1:
        problem = f"it found {len(found)} effects of one send."
    elif found and not pending and op.reference:
        other = handler.signature.returns.store(found[0])[0].reference
        if other != op.reference:
            problem = f"it found {other!r}, but the send returned {op.reference!r}."
    return found, problem


async def _lookup(handler: Handler, op: cf.Operation) -> list[Any]:
    found = await call(handler, "lookup", op)
    if not isinstance(found, list | tuple):
        raise TypeError(f"a lookup returns a list, not {type(found).__name__}")
    return [*found]
