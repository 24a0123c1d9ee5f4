"""Running an action. Terms, readings, lookups and postconditions are here; the other kinds are apart."""

from collections.abc import Awaitable, Callable
from functools import partial

from counterfoil.core.facts import Facts
from counterfoil.core.lifecycle import reconcile
from counterfoil.core.lifecycle.outcomes import hook_failed, refuse
from counterfoil.core.lifecycle.preparation import (
    apply_reading,
    arguments,
    secrets_for,
    set_final_terms,
    who_of,
)
from counterfoil.engine import invoking, readings
from counterfoil.engine.actions.check import check
from counterfoil.engine.actions.notify import notify
from counterfoil.engine.actions.send import send
from counterfoil.engine.engine import Engine
from counterfoil.engine.hooks import terms_of
from counterfoil.engine.invoking import call_hook, call_of
from counterfoil.engine.probe import Call
from counterfoil.model.errors import Refused
from counterfoil.model.op_record import Doubt, Op
from counterfoil.model.protocol.wire import Action, Reply
from counterfoil.model.records import Reading, Terms
from counterfoil.model.states import State

Work = Callable[[Facts], object]


async def perform(engine: Engine, action: Action) -> Reply:
    engine.check_ledger(action)
    if action["kind"] == "send":
        return await send(engine, action)
    if action["kind"] == "check":
        return await check(engine, action)
    work = await _KINDS[action["kind"]](engine, action)
    find, needs_next = engine.by_id(action["tx"]), not action.get("for_recall")
    change = await engine.record(find, work or (lambda f: None), needs_next=needs_next)
    if action["kind"] == "recheck":
        await engine.tell_workflow(change)
        return {"status": change.next["status"]}
    return {"next": change.next}


async def _look(engine: Engine, action: Action) -> Work | None:
    handler, again = invoking.handler_of(engine, action["tool"]), action["kind"] == "recheck"

    def due(f: Facts) -> tuple[Call, float, int] | None:
        op = f.ops[action["subject"]]
        wanted = op.doubt.recheck_at is not None and op.doubt.recheck_at <= f.now if again else op.in_doubt
        return (call_of(engine, f, op, "lookup"), f.now, op.attempts.count) if wanted else None

    by_current = handler.hook_for("lookup") == "current" and not again
    if not by_current and "lookup" not in handler.hooks:
        return (lambda f: f.put(f.ops[action["subject"]], Doubt(recheck_at=None))) if again else None
    if engine.breaker.is_full(handler, "lookup"):
        return None
    with engine.breaker.slot(handler, "lookup"):
        if by_current:
            return await _with_reading(
                engine,
                action,
                lambda op: op.in_doubt,
                lambda f, op, reading: reconcile.apply_current(f, f.ops[op.id], op.attempts.count, reading),
            )
        if (found := await engine.read(engine.by_id(action["tx"]), due)) is None:
            return None
        call, began, attempt = found
        findings = invoking.findings_of(handler, await call_hook(engine, call))
    if again:
        return lambda f: reconcile.apply_second_look(f, f.ops[call.op.id], findings)
    return lambda f: reconcile.apply_lookup(f, f.ops[call.op.id], began, attempt, findings)


async def _read(engine: Engine, action: Action) -> Work | None:
    return await _with_reading(
        engine,
        action,
        lambda op: op.state is State.PREPARED and op.binding.replays is not None,
        lambda f, op, reading: apply_reading(f, f.ops[op.id], op.binding.replays or "", reading),
    )


async def _with_reading(
    engine: Engine,
    action: Action,
    is_due: Callable[[Op], bool],
    apply: Callable[[Facts, Op, Reading], object],
) -> Work | None:
    """`apply` is given the operation as it was when the reading began."""
    found = await readings.of_operation(engine, engine.by_id(action["tx"]), action["subject"], is_due)
    return found and (lambda f: apply(f, *found))


async def _verify(engine: Engine, action: Action) -> Work | None:
    if invoking.handler_of(engine, action["tool"]).hook_for("postcondition") == "current":
        return await _with_reading(
            engine,
            action,
            lambda op: op.state is State.COMMITTING,
            lambda f, op, reading: reconcile.apply_restored(f, f.ops[op.id], reading),
        )

    def due(f: Facts) -> Call | None:
        op = f.ops[action["subject"]]
        wanted = op.state is State.COMMITTING and f.contract(op).postcondition
        return call_of(engine, f, op, "postcondition") if wanted else None

    if (call := await engine.read(engine.by_id(action["tx"]), due)) is None:
        return None
    verdict = invoking.verdict_of("postcondition", await call_hook(engine, call))
    return lambda f: reconcile.apply_postcondition(f, f.ops[call.op.id], verdict)


async def _prepare(engine: Engine, action: Action) -> Work | None:
    handler, op_id = invoking.handler_of(engine, action["tool"]), action["subject"]

    def is_due(op: Op) -> bool:
        return op.state is State.PREPARED and not op.terms.final

    def due(f: Facts) -> Callable[[], Awaitable[Terms]] | None:
        if not is_due(op := f.ops[op_id]):
            return None
        args, secrets = arguments(f, op), secrets_for(f, op)
        return partial(terms_of, engine, handler, op.step, args, who_of(f, op), secrets)

    if (work_out := await engine.read(engine.by_id(action["tx"]), due)) is None:
        return None
    try:
        outcome: Terms | Refused = await work_out()
    except Refused as refused:
        outcome = refused

    def record(f: Facts) -> None:
        # The first terms to be stored stand: a gate may be showing them.
        if not is_due(op := f.ops[op_id]):
            return
        if isinstance(outcome, Terms):
            set_final_terms(f, op, outcome)
        elif outcome.code == "busy":
            hook_failed(f, op, outcome.message)
        else:
            refuse(f, op, outcome)

    return record


_KINDS: dict[str, Callable[[Engine, Action], Awaitable[Work | None]]] = {
    "lookup": _look,
    "recheck": _look,
    "read": _read,
    "verify": _verify,
    "prepare": _prepare,
    "notify": notify,
}
