"""Calling a user's function, and reading what it did as a finding. Nothing that it raises gets out."""

import asyncio
import contextvars
import inspect
import logging
import threading
import traceback
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from pydantic_core import to_jsonable_python

from counterfoil._spelling import safe
from counterfoil.authoring.catalog import Handler
from counterfoil.core.facts import Facts
from counterfoil.engine.engine import Engine, logger
from counterfoil.engine.probe import Call
from counterfoil.model import limits
from counterfoil.model.errors import (
    InDoubt,
    NotExecuted,
    PartlyExecuted,
    Pending,
    Refused,
    Rejected,
    follows_lost_answer,
)
from counterfoil.model.op_record import Op
from counterfoil.model.operation import Loose, Operation
from counterfoil.model.records import Effect, Finding, Reading, Verdict
from counterfoil.model.values import clean, masked, moment, seconds, secrets_in, span

MOST_FOUND = 64
MOST_TRACEBACK_LINES = 200
_MEANT = (Rejected, NotExecuted, Pending, PartlyExecuted, asyncio.CancelledError, GeneratorExit)
_OUR_FOLDERS = tuple(
    str(Path(__file__).parents[1] / each) for each in ("engine", "authoring", "testing", "telemetry")
)
_HINT = "If this means that the provider refused, and nothing happened, raise cf.Rejected, or see `rejects=`."
# How long a cancelled coroutine has to leave before it is treated like a thread.
CANCEL_SECONDS = 0.2


class Ended(NamedTuple):
    value: Any = None
    error: BaseException | None = None


class Waited(NamedTuple):
    ended: Ended
    straggler: asyncio.Task[Ended] | None = None
    """The call, if it timed out and is still running."""


def call_of(engine: Engine, f: Facts, op: Op, hook: str) -> Call:
    handler = handler_of(engine, op.tool)
    given = operation_of(f, op, engine.deps, f.now + handler.contract.timeout)
    return Call(hook, handler, op.step, given, op.terms.secrets)


def handler_of(engine: Engine, tool: str) -> Handler:
    if tool not in engine.rules.catalog:
        raise LookupError(f"This worker doesn't have {tool}. Another may, during an upgrade.")
    return engine.rules.catalog[tool]


def operation_of(f: Facts, op: Op, deps: Any, deadline: float, effect: Effect | None = None) -> Operation:
    catalog = f.rules.catalog
    handler, root = catalog.get(op.tool), catalog.get(f.root_tool(op))
    effect = effect or Effect(reference=op.outcome.reference, result=op.outcome.result)
    try:
        args: Any = root.signature.read(op.terms.args) if root else Loose(op.terms.args)
    except Refused:
        args = Loose(op.terms.args)
    related = None
    if op.parent:
        parent = f.ops[op.parent]
        if op.undoes_confirm(parent):
            parent = f.children_of(parent, "confirm")[-1]
        related = operation_of(f, parent, deps, deadline, op.undoing.target)
    return Operation(
        id=op.id,
        key=op.binding.key or "",
        intent=f.tx.intent,
        agent=op.agent,
        tenant=f.tx.tenant,
        labels=dict(op.labels),
        attempt=max(op.attempts.count, 1),
        deadline=moment(deadline),
        args=args,
        result=handler.signature.returns.restore(effect.result) if handler else effect.result,
        reference=effect.reference,
        before=before_of(handler, op.current.before),
        undoes=related if op.role != "confirm" else None,
        confirms=related if op.role == "confirm" else None,
        deps=deps,
    )


def before_of(handler: Handler | None, reading: Reading | None) -> Any:
    if reading is None:
        return None
    return handler.current.restore(reading.value) if handler and handler.current else reading.value


async def call_hook(engine: Engine, call: Call, function: Callable[..., Any] | None = None) -> Ended:
    bound = partial(function or call.handler.calls[call.hook], call.op)
    return (await wait_for(engine, call, bound, call.handler.contract.timeout)).ended


async def call_tool(engine: Engine, call: Call, timeout: float) -> Waited:
    if call.handler.role == "tool" and isinstance(call.op.args, Loose):
        return Waited(Ended(error=NotExecuted("its stored arguments don't fit the tool as it is now")))
    return await wait_for(engine, call, partial(call.handler.calls["send"], call.op), timeout)


async def wait_for(engine: Engine, call: Call | None, function: Callable[[], Any], timeout: float) -> Waited:
    threads: list[Future[Any]] = []
    proceed: Callable[[], Awaitable[Any]] = partial(_invoke, engine, function, threads)
    if call and call.hook in ("send", "current") and (kinds := call.handler.options.get("rejects")):
        proceed = partial(_rejecting, tuple(kinds), proceed)
    for probe in reversed(engine.probes) if call else ():
        assert call
        proceed = partial(probe.around, call, proceed)
    task = engine.spawn(_ending(call, proceed))
    engine.calls_awaited += 1
    try:
        await asyncio.wait([task], timeout=timeout)
    except asyncio.CancelledError:
        # Nothing else would ever time it out.
        task.cancel()
        raise
    finally:
        engine.calls_awaited -= 1
    if task.done():
        return Waited(_ended(task))
    timed_out = Ended(error=TimeoutError(f"no answer within {span(timeout)}"))
    if all(each.done() for each in threads):
        task.cancel()
        await asyncio.wait([task], timeout=CANCEL_SECONDS)
    if not task.done():
        return Waited(timed_out, task)
    # A coroutine may finish rather than be cancelled. What it raises on the way out proves nothing.
    return Waited(timed_out if _ended(task).error else _ended(task))


def answer_of(handler: Handler, ended: Ended) -> Finding:
    """What a tool's return or exception means."""
    error = ended.error
    if error is None or isinstance(error, PartlyExecuted):
        return _executed(handler, "response", ended)
    if isinstance(error, NotExecuted):
        wait = _wait(error.retry_after)
        return Finding(source="response", outcome="not_executed", reason=text_of(error), wait=wait)
    return _raised("response", error)


def findings_of(handler: Handler, ended: Ended) -> list[Finding]:
    """What a lookup's return or exception means. Only an empty list says that nothing is there."""
    if isinstance(ended.error, PartlyExecuted):
        return [_executed(handler, "lookup", ended)]
    if ended.error:
        return [_raised("lookup", ended.error)]
    if not isinstance(ended.value, list | tuple):
        why = f"it returned a {type(ended.value).__name__}, not a list"
        return [Finding(source="lookup", outcome="unknown", reason=why)]
    return [_executed(handler, "lookup", Ended(each)) for each in ended.value[:MOST_FOUND]]


def verdict_of(hook: str, ended: Ended) -> Finding:
    """What a precondition or a postcondition says: `executed` if it holds."""
    if ended.error:
        return _failure(hook, ended.error)
    if ended.value is False:
        return Finding(source=hook, outcome="rejected", reason=f"its {hook} returned False")
    try:
        kept = to_jsonable_python(ended.value)
    except Exception:
        kept = f"(a {type(ended.value).__name__})"
    return Finding(source=hook, outcome="executed", effect=Effect(result=kept))


def text_of(error: BaseException) -> str:
    try:
        if isinstance(error, Rejected | NotExecuted | PartlyExecuted):
            return clean(error.reason)
        return clean(f"{type(error).__name__}: {error}".removesuffix(": "))
    except Exception:
        return type(error).__name__


def _executed(handler: Handler, source: str, ended: Ended) -> Finding:
    partly = ended.error
    value = getattr(partly, "result", None) if partly else ended.value
    most = limits.READ_RESULT_BYTES if handler.contract.effect == "read_only" else limits.RESULT_BYTES
    effect, problem = handler.signature.returns.store(value, most)
    if partly:
        return Finding(source=source, outcome="partial", effect=effect, reason=text_of(partly))
    return Finding(source=source, outcome="executed", effect=effect, reason=problem or "")


def _raised(source: str, error: BaseException) -> Finding:
    if isinstance(error, Pending):
        named = getattr(error, "reference", None)
        reference = clean(named, limits.REFERENCE_CHARS) if isinstance(named, str | int) and named else None
        pending = Finding(source=source, outcome="pending", reason="the provider has not decided")
        wait = _wait(getattr(error, "expect_within", None))
        return pending.but(effect=Effect(reference=reference), wait=wait)
    return _failure(source, error)


def _failure(source: str, error: BaseException) -> Finding:
    outcome: Verdict = "rejected" if isinstance(error, Rejected) else "unknown"
    return Finding(source=source, outcome=outcome, reason=text_of(error))


def _wait(value: object) -> float | None:
    try:
        return seconds(value)
    except ValueError:
        return None


def _ended(task: asyncio.Task[Ended]) -> Ended:
    return Ended(error=asyncio.CancelledError()) if task.cancelled() else task.result()


async def _rejecting(kinds: tuple[type[Exception], ...], proceed: Callable[[], Awaitable[Any]]) -> Any:
    """Never for a lookup: that it finds no such thing is no proof that a request was refused."""
    try:
        return await proceed()
    except kinds as error:
        if isinstance(error, _MEANT) or follows_lost_answer(error):
            raise
        raise Rejected(text_of(error)) from None


async def _ending(call: Call | None, proceed: Callable[[], Awaitable[Any]]) -> Ended:
    try:
        return Ended(await proceed())
    except BaseException as error:  # SystemExit from a tool mustn't stop the worker.
        if call and not isinstance(error, _MEANT) and logger.isEnabledFor(logging.WARNING):
            _log(call, error)
        return Ended(error=error)


def _log(call: Call, error: BaseException) -> None:
    """As text, since a handler that was given the exception itself would print its secrets."""
    secrets = [*call.secrets, *secrets_in(call.op.args)]
    found = traceback.TracebackException.from_exception(error)
    while len(found.stack) > 1 and found.stack[0].filename.startswith(_OUR_FOLDERS):
        del found.stack[0]
    # An error of ours passes on a provider's words, and its frames would say nothing more.
    parts = found.format_exception_only() if isinstance(error, InDoubt) else found.format()
    text = masked("".join(parts), secrets)
    if call.handler.role == "tool" and call.hook in ("send", "current") and not follows_lost_answer(error):
        text += _HINT
    lines = [safe(clean(line)) for line in text.rstrip().split("\n")[-MOST_TRACEBACK_LINES:]]
    name = call.handler.contract.name
    what = f"The tool {name}" if call.hook == "send" else f"The {call.hook} hook of {name}"
    # Indented, so that no line of a provider's text can pass for a line of the log.
    logger.warning("%s raised, in step %r of %r:\n  %s", what, call.step, call.op.intent, "\n  ".join(lines))


async def _invoke(engine: Engine, function: Callable[[], Any], threads: list[Future[Any]]) -> Any:
    if inspect.iscoroutinefunction(function) or not engine.threads:
        value = function()
    else:
        # A thread of its own: in a pool's queue, the call could start long after its deadline.
        future: Future[Any] = Future()
        threads.append(future)
        future.set_running_or_notify_cancel()
        in_context = contextvars.copy_context().run
        threading.Thread(target=in_context, args=(_run, function, future), daemon=True).start()
        value, error = await asyncio.wrap_future(future)
        if error:
            raise error
    return await value if inspect.isawaitable(value) else value


def _run(function: Callable[[], Any], future: Future[Any]) -> None:
    try:
        future.set_result((function(), None))
    except BaseException as error:
        future.set_result((None, error))
