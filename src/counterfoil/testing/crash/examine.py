"""In a worker: wait until its transaction can go no further, then ask the providers about it."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace

from counterfoil.core.facts import Facts
from counterfoil.core.lifecycle.readiness import may_resend
from counterfoil.engine.invoking import call_hook, call_of, findings_of
from counterfoil.model.errors import Refused
from counterfoil.model.op_record import Op
from counterfoil.model.states import UNSENT, State
from counterfoil.model.values import Message, digest
from counterfoil.testing.crash.injector import Injector, name_of
from counterfoil.testing.crash.link import Link
from counterfoil.testing.crash.resources import (
    FAILING_SECONDS,
    GRACE_LOOKS,
    GRACE_SECONDS,
    POLL_SECONDS,
    lag_of,
    last_value,
    put_back,
)
from counterfoil.testing.crash.writes import by_resource, hidden_by, is_shared, is_told_by_state


async def watch(injector: Injector, link: Link, config: Message) -> AsyncIterator[Message]:
    """Yields each time that the transaction comes to rest: another queue's worker can move it on again."""
    reported: Message = {}
    examined, engine = None, injector.engine
    while not link.is_over:
        await asyncio.sleep(POLL_SECONDS)
        try:
            state = await injector.read(_state)
        except Refused:
            continue
        if state != reported:
            link.send("state", **(reported := state))
        if state["resting"] and not engine.tasks and state["stage"] != examined:
            await injector.deliver()
            named = await injector.read(lambda f: [(name_of(f, op), op) for op in f.ops.values()])
            ops = [op for _, op in named]
            own = [_examine(injector, name, op, ops) for name, op in named if _is_own(injector, config, op)]
            yield {"stage": (examined := state["stage"]), "ops": await asyncio.gather(*own)}


async def tidy(injector: Injector, config: Message) -> None:
    """Leave each resource that the next run will set as this run found it."""
    for first, *_ in by_resource(await injector.read(lambda f: [*f.ops.values()])):
        if _is_own(injector, config, first) and is_shared(first, config["run"]):
            await put_back(injector, first)


def _is_own(injector: Injector, config: Message, op: Op) -> bool:
    return bool((injector.engine.rules.catalog[op.tool].queue or config["main"]) == config["queue"])


def _state(f: Facts) -> Message:
    allow = [each for each in f.open_cases if f.cases[each].kind == "undo_authority"]
    return {
        "stage": digest([(op.state.value, op.attempts.count, len(op.outcome.seen)) for op in f.ops.values()]),
        "gates": list(f.open_gates),
        "allow": allow,
        "resting": not f.tx.active or (not f.open_gates and not allow and _is_stuck(f)),
    }


def _is_stuck(f: Facts) -> bool:
    """Whether all that is left needs a person, or evidence from a provider."""
    live = f.live_ops()
    in_doubt = [op for op in live if op.in_doubt]
    if not (in_doubt or f.open_cases) or not all(_needs_outside_help(f, op) for op in in_doubt):
        return False
    # A step that was never sent may be waiting for the very thing that is stuck.
    return not any(
        op.state in (State.DISPATCHED, State.COMMITTING)
        or (op.state in UNSENT and (op.role != "step" or not _is_blocked(f, op)))
        for op in live
    )


def _is_blocked(f: Facts, op: Op) -> bool:
    return f.stopped or (
        op.state is State.PREPARED and op.contract.effect == "irreversible" and bool(op.binding.bound_at)
    )


def _needs_outside_help(f: Facts, op: Op) -> bool:
    contract, reviewed = f.contract(op), op.state is State.MANUAL_REVIEW
    if not reviewed and (may_resend(f, op) or (op.doubt.resolve_by or 0) < f.now + GRACE_SECONDS):
        return False
    if not contract.has_lookup:
        return True
    waited = op.doubt.looks >= GRACE_LOOKS and f.now >= (op.attempts.sent_at or 0) + GRACE_SECONDS
    failing = reviewed and op.outcome.evidence[-1].outcome == "unknown"
    return waited and (op.doubt.pending or contract.lag is None or failing)


async def _examine(injector: Injector, name: str, op: Op, ops: Sequence[Op]) -> Message:
    contract = op.contract
    seen: Message = {"name": name, "op": op.to_row()}
    if op.is_read or not op.attempts.count:
        return seen
    for writes in (each for each in by_resource(ops) if each[-1].id == op.id):
        seen["value"] = (await last_value(injector, writes, ops)).model_dump(mode="json")
    if not contract.has_lookup or contract.lookup_by == "current":
        return seen
    if is_told_by_state(op, ops):
        # Otherwise the next run could read its value before too soon, and take this effect for its own.
        await asyncio.sleep((op.outcome.confirmed_at or 0) + lag_of(op) - time.time())
    # After only its own compensation, the lookup can still show whether that did anything.
    if any(each.parent != op.id for each in hidden_by(op, ops)):
        return seen
    return seen | {"found": await _look_up(injector, op)}


async def _look_up(injector: Injector, op: Op) -> list[Message]:
    contract, shows_by = op.contract, (op.outcome.confirmed_at or 0) + lag_of(op)
    if op.attempts.count > 1 and contract.lag is not None:
        # The first of two effects may show before the second.
        await asyncio.sleep(shows_by - time.time())
    began, tries = time.time(), 0
    while True:
        call = await injector.read(lambda f: call_of(injector.plain, f, f.ops[op.id], "lookup"))
        if not any(each.outcome == "pending" for each in op.outcome.evidence):
            # As after a lost answer, which is when a lookup is needed.
            call = call._replace(op=replace(call.op, reference=None, result=None))
        asked, tries = time.time(), tries + 1
        findings = findings_of(call.handler, await call_hook(injector.plain, call))
        failed = bool(findings) and findings[0].outcome == "unknown"
        again = (tries < GRACE_LOOKS or asked < began + FAILING_SECONDS) and failed
        if not (again or (not findings and op.stands and asked < shows_by)):
            return [each.model_dump(mode="json") for each in findings]
        await asyncio.sleep(min(POLL_SECONDS * 2**tries, GRACE_SECONDS))
