"""Claim, send, record."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from typing import NamedTuple, TypeVar

from counterfoil.authoring.catalog import Handler
from counterfoil.core.agenda import Todo, backoff
from counterfoil.core.claims import try_claim
from counterfoil.core.facts import Facts
from counterfoil.core.lifecycle import attempts
from counterfoil.core.lifecycle.readiness import Checks, Deferral
from counterfoil.engine import invoking, readings
from counterfoil.engine.engine import Change, Engine, Find, logger, take_evidence
from counterfoil.engine.invoking import call_of, handler_of
from counterfoil.engine.probe import Call, Point
from counterfoil.engine.watchdog import Watched
from counterfoil.ledger import evidence
from counterfoil.ledger.unit import Unit
from counterfoil.model import limits
from counterfoil.model.errors import Unavailable
from counterfoil.model.op_record import Op
from counterfoil.model.protocol.wire import Action, Reply
from counterfoil.model.records import Finding, Reading
from counterfoil.model.states import UNSENT, State

T = TypeVar("T")

# An answer in hand is worth this many tries, about an hour's worth, at a ledger that is down.
RECORD_TRIES = 720
SHORTEST_LEASE = 2.0
LONGEST_LEASE = 60.0

_DRAINING = Deferral("its worker was shutting down", 0.2, 2.0)
_TOO_LATE = Finding(
    source="response", outcome="not_executed", reason="its deadline passed before it could leave"
)


class Claim(NamedTuple):
    call: Call
    left: Callable[[], float]
    """The seconds until its deadline."""


async def send(engine: Engine, action: Action) -> Reply:
    """Cancelling this doesn't stop the attempt: a request that has left must have its answer recorded."""
    name = action["id"]
    if name not in engine.sends:
        engine.sends[name] = engine.spawn(_send(engine, action))
        engine.sends[name].add_done_callback(lambda _: engine.sends.pop(name))
    reply = await asyncio.shield(engine.sends[name])
    if reply["next"] or action.get("for_recall"):
        return reply
    # It has joined a send that a recall began.
    return reply | {"next": (await engine.change(engine.by_id(action["tx"]), lambda f: None)).next}


async def _send(engine: Engine, action: Action) -> Reply:
    find, op_id, attempt = engine.by_id(action["tx"]), action["subject"], action["number"]
    handler = handler_of(engine, action["tool"])
    is_checked = attempt == 1 and "precondition" in handler.hooks
    checked = await _precondition(engine, find, op_id) if is_checked else None

    deferral = engine.breaker.deferral(handler, engine.clock())
    with nullcontext() if deferral else engine.breaker.slot(handler, "send"):
        is_read = handler.current and not deferral and not (checked and checked.outcome != "executed")
        reading = await _reading(engine, find, op_id) if is_read else None
        claimed = await _claim(engine, action, Checks(checked, reading), deferral)
        if (claim := claimed.value) is None:
            return {"next": claimed.next}
        await _reach(engine, "claimed", claim.call)

        # A worker that was frozen since the claim may have been given up on. It must not send now.
        straggler, answer = None, _TOO_LATE
        if (left := claim.left()) > 0:
            with _watched(engine, action):
                ended, straggler = await invoking.call_tool(engine, claim.call, left)
            answer = invoking.answer_of(handler, ended)
            _warn_if_unreferenced(engine, handler, answer)
            engine.breaker.record(handler, answer.outcome not in ("unknown", "not_executed"), engine.clock())
    await _reach(engine, "answered", claim.call)

    def record(f: Facts) -> tuple[bool, Op]:
        op = f.ops[op_id]
        awaited = op.state is State.DISPATCHED and op.attempts.count == attempt
        if straggler:
            op = attempts.still_running(f, op, attempt, f.now + SHORTEST_LEASE)
        else:
            op = attempts.stopped_running(f, op, attempt)
        return awaited, attempts.apply_answer(f, op, attempt, answer)

    recorded = await _record_patiently(engine, find, record, needs_next=not action.get("for_recall"))
    await _reach(engine, "recorded", claim.call)
    awaited, op = recorded.value
    if straggler:
        engine.spawn(_renew_until_it_returns(engine, action, straggler))
    if not awaited:
        await _tell(engine, recorded)
    receipt = {"step": op.step, "tool": op.name, "state": op.state.value, "reason": op.outcome.reason[:200]}
    return {"receipt": receipt, "next": recorded.next}


async def _claim(
    engine: Engine, action: Action, checks: Checks, deferral: Deferral | None
) -> Change[Claim | None]:
    send, token = Todo("send", action["subject"], action["number"]), engine.new_token()
    loop, load = asyncio.get_running_loop(), engine.by_id(action["tx"])
    began = claimed = (0.0, 0.0)

    def find(unit: Unit) -> Facts:
        nonlocal began
        # Read before the ledger's clock is, so that this worker's deadline is never the later one.
        began = loop.time(), engine.clock()
        _match_forgotten(unit, f := load(unit), send.subject)
        return f

    def work(f: Facts) -> Claim | None:
        nonlocal claimed
        op = f.ops[send.subject]
        # With our own token, the claim was committed as the connection broke, and this is its rerun.
        if not (op.state is State.DISPATCHED and op.attempts.token == token):
            if not try_claim(f, send, token, checks, _DRAINING if engine.draining else deferral):
                return None
            claimed = began
            if (run := action.get("run")) and run not in f.tx.runs:
                f.update(runs=(*f.tx.runs[: limits.RUNS_KEPT - 1], run))
        call = call_of(engine, f, f.ops[op.id], "send")
        timeout = call.handler.contract.timeout
        # One clock stops while the machine sleeps, and the other can be set back.
        return Claim(call, lambda: timeout - max(loop.time() - claimed[0], engine.clock() - claimed[1]))

    return await engine.change(find, work, needs_next=lambda claim: claim is None)


def _match_forgotten(unit: Unit, f: Facts, op_id: str) -> None:
    """After a restore, evidence comes before its operation. The sweeper would match the two only too late."""
    op = f.ops[op_id]
    if op.binding.key and op.state is State.PREPARED and f.shared.restore_ends is not None:
        for piece in evidence.under_key(unit, op.binding.key, f.tx.tenant):
            take_evidence(unit, f, op, piece)


async def _precondition(engine: Engine, find: Find, op_id: str) -> Finding | None:
    def due(f: Facts) -> Call | None:
        op = f.ops[op_id]
        return call_of(engine, f, op, "precondition") if op.state is State.PREPARED else None

    call = await engine.read(find, due)
    return invoking.verdict_of("precondition", await invoking.call_hook(engine, call)) if call else None


async def _reading(engine: Engine, find: Find, op_id: str) -> Reading | None:
    def is_due(op: Op) -> bool:
        return op.state in UNSENT or (op.state is State.RECONCILING and op.contract.shape == "setter")

    found = await readings.of_operation(engine, find, op_id, is_due)
    return found[1] if found else None


async def _renew_until_it_returns(
    engine: Engine, action: Action, straggler: asyncio.Task[invoking.Ended]
) -> None:
    """While a thread is still in the tool, keep saying so. If this worker dies, the lease runs out."""
    find, attempt, lease = engine.by_id(action["tx"]), action["number"], SHORTEST_LEASE
    with _watched(engine, action):
        while not (await asyncio.wait([straggler], timeout=lease / 2))[0]:
            lease = min(lease * 1.25, LONGEST_LEASE)
            await _record_patiently(engine, find, partial(_renew, action, lease))
    answer = invoking.answer_of(handler_of(engine, action["tool"]), straggler.result())

    def record(f: Facts) -> Op:
        op = attempts.stopped_running(f, f.ops[action["subject"]], attempt)
        return attempts.apply_answer(f, op, attempt, answer)

    await _tell(engine, await _record_patiently(engine, find, record))


def _renew(action: Action, lease: float, f: Facts) -> None:
    attempts.still_running(f, f.ops[action["subject"]], action["number"], f.now + lease)


def _watched(engine: Engine, action: Action) -> AbstractContextManager[None]:
    def renew(blocked: float, unit: Unit) -> None:
        # Not `engine.change`, which may run a user's validators, which expect the loop's thread.
        f = engine.by_id(action["tx"])(unit)
        _renew(action, min(SHORTEST_LEASE + blocked / 4, LONGEST_LEASE), f)
        engine.store(unit, f)

    if not engine.threads:
        return nullcontext()
    call = Watched(action["name"], lambda blocked: engine.ledger.write(partial(renew, blocked)))
    return engine.watchdog.watching(call, engine.rules.catalog)


def _warn_if_unreferenced(engine: Engine, handler: Handler, answer: Finding) -> None:
    later = handler.contract.undo or handler.contract.confirm
    unnamed = answer.shows_effect and answer.effect.reference is None
    # With a value before, or the arguments alone, there may be no need of one.
    may_need = not handler.current and handler.signature.takes_op
    if later and unnamed and may_need and handler.key not in engine.unreferenced:
        engine.unreferenced.add(handler.key)
        logger.warning(
            "The result of %s has no `id`, so %s will be given None as its reference. "
            "Return the provider's id for the effect as `id`, or name its field with reference=, "
            "unless %s finds the effect in another way.",
            *(handler.contract.name, later.name, later.name),
        )


async def _record_patiently(
    engine: Engine, find: Find, work: Callable[[Facts], T], *, needs_next: bool = True
) -> Change[T]:
    for tries in range(1, RECORD_TRIES):
        try:
            return await engine.record(find, work, needs_next=needs_next)
        except Unavailable as error:
            engine.outages.failed(f"An answer can't be recorded yet. {error}")
            await asyncio.sleep(backoff(tries, 0.2, 5.0))
    return await engine.record(find, work, needs_next=needs_next)


async def _tell(engine: Engine, change: Change[T]) -> None:
    # If Temporal can't be told, the workflow's own timer or the sweeper finds the change.
    with suppress(Unavailable):
        await engine.tell_workflow(change)


async def _reach(engine: Engine, point: Point, call: Call) -> None:
    for probe in engine.probes:
        await probe.at(point, call)
