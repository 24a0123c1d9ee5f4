"""Terms that take a call to the outside: `normalize`, and budget limits that are functions."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from counterfoil.authoring.catalog import Handler
from counterfoil.authoring.drafts import Draft
from counterfoil.authoring.sums import Who, budgets_of
from counterfoil.authoring.terms import check_size, final_terms, masking, needs_hooks, noting_normalized
from counterfoil.engine.engine import Engine
from counterfoil.engine.invoking import call_hook, text_of
from counterfoil.engine.probe import Call
from counterfoil.model.errors import Refused, Rejected
from counterfoil.model.operation import Operation
from counterfoil.model.plan import later_fields
from counterfoil.model.records import Terms
from counterfoil.model.values import Message, masked, moment, secrets_in, to_json

HOOKS_AT_ONCE = 16


def due_for_hooks(engine: Engine, drafts: list[Draft]) -> list[int]:
    """A tool on another queue has its hooks run there, at its turn."""
    here = (at for at, each in enumerate(drafts) if not each.terms.final and engine.serves(each.handler))
    return [at for at in here if not later_fields(drafts[at].terms.args)]


async def run_hooks(engine: Engine, drafts: list[Draft], who: Who) -> list[Draft]:
    due = due_for_hooks(engine, drafts)
    for start in range(0, len(due), HOOKS_AT_ONCE):
        places = due[start : start + HOOKS_AT_ONCE]
        batch = [drafts[place] for place in places]
        calls = (terms_of(engine, each.handler, each.step, each.terms.args, who) for each in batch)
        for place, terms in zip(places, await asyncio.gather(*calls, return_exceptions=True), strict=True):
            if isinstance(terms, Refused) and drafts[place].optional:
                # It is tried again at its turn, and fails alone.
                continue
            if isinstance(terms, BaseException):
                raise terms._at(drafts[place].step) if isinstance(terms, Refused) else terms
            drafts[place] = drafts[place]._replace(terms=terms)
    return drafts


async def terms_of(
    engine: Engine, handler: Handler, step: str, args: Message, who: Who, secrets: Sequence[str] = ()
) -> Terms:
    """Raises `busy` if a hook failed, since it may work next time. `secrets` are those of earlier results."""
    with masking(secrets := tuple(secrets)):
        policy = engine.rules.policy
        if not needs_hooks(handler, policy, who):
            return final_terms(handler, args, policy, who, {})
        check_size(args)
        asked = op = unbound_operation(engine, handler, args, who)
        if "normalize" in handler.hooks:
            call = Call("normalize", handler, step, op, secrets)
            replaced = await _value(engine, call, handler.calls["normalize"])
            try:
                args = handler.signature.replacing(args, to_json(dict(replaced or {})))
            except (TypeError, ValueError):
                message = f"{handler.name_of('normalize')} didn't return a dict of arguments."
                raise Refused("invalid_args", message, "Have the tool's normalize hook fixed.") from None
            op = replace(op, args=handler.signature.read(args))
        ceilings = {
            budget.name: await _value(engine, Call("limit", handler, step, op, secrets), budget.limit)
            for budget in budgets_of(handler, policy, who)
            if callable(budget.limit)
        }
        terms = final_terms(handler, args, policy, who, ceilings)
        return terms if op is asked else noting_normalized(terms, asked.args)


def unbound_operation(engine: Engine, handler: Handler, args: Message, who: Who) -> Operation:
    """What a hook is given before the operation has an identity, and so a key."""
    deadline = moment(engine.clock() + handler.contract.timeout)
    model = handler.signature.read(args)
    return Operation(id="", key="", deadline=deadline, args=model, deps=engine.deps, **who._asdict())


async def _value(engine: Engine, call: Call, function: Any) -> Any:
    value, error = await call_hook(engine, call, function)
    if error is None:
        return value
    why = masked(text_of(error), list(secrets_in(call.op.args))).rstrip(".")
    if isinstance(error, Rejected):
        raise Refused("invalid_args", f"{why}.", "Correct the arguments.")
    raise Refused("busy", f"The {call.hook} hook of {call.handler.key} failed: {why}.", "Ask again later.")
