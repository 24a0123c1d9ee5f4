"""The activities: one for the ledger, and one under the name of each tool and hook."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from counterfoil.authoring.catalog import Handler
from counterfoil.engine.actions.perform import perform
from counterfoil.engine.engine import Engine, WrongLedger
from counterfoil.engine.instructions import HOOKS, NOTIFY, activity_name
from counterfoil.engine.requests.dispatch import ask
from counterfoil.model.errors import Refusal, Unavailable
from counterfoil.model.protocol import names, verbs
from counterfoil.model.protocol.wire import BINDING, VERSION, Reply
from counterfoil.model.values import Message
from counterfoil.temporal import nearby
from counterfoil.temporal.sweeper import sweep

# Temporal Cloud bills each one, and a worker that is short of CPU is late with some.
HEARTBEATS_PER_TIMEOUT = 4

Activity = Callable[[Any], Awaitable[Any]]


def activities(
    engine: Callable[[], Engine], handlers: Iterable[Handler], *, main: bool
) -> dict[str, Activity]:
    """By name. The engine doesn't exist until the worker runs."""

    def act(action: Any) -> Awaitable[Any]:
        return perform(engine(), action)

    work: dict[str, Activity] = {
        activity_name(handler, kind): act
        for handler in handlers
        for kind in ("send", *HOOKS)
        if kind in ("send", "prepare") or handler.hook_for(HOOKS[kind]) in handler.hooks
    }
    if main:
        work[NOTIFY] = act
        work[names.ASK] = lambda request: ask(engine(), request)
        work[names.SWEEP] = lambda about: sweep(engine(), activity.client(), about)
    else:
        work[names.ASK] = lambda request: _audit(engine(), request)
    return {name: _named(engine, name, each) for name, each in work.items()}


async def _audit(engine: Engine, request: Message) -> Reply:
    """Only a worker on a tool's own queue can look that tool's effects up, so it answers an audit itself."""
    verb = str(request.get("verb")).removesuffix(BINDING)
    if verb in (verbs.Hello.verb, verbs.AuditLookups.verb, verbs.AuditListing.verb):
        return await ask(engine, request)
    message = f"The task queue {engine.queue!r} is for tools only."
    remedy = "Set COUNTERFOIL_TASK_QUEUE to the main one."
    refusal = Refusal(code="not_allowed", message=message, remedy=remedy)
    return Reply(v=VERSION, refusal=refusal.model_dump())


@contextmanager
def _heartbeats(timeout: timedelta | None) -> Iterator[None]:
    if not timeout:
        yield
        return
    loop, every = asyncio.get_running_loop(), timeout.total_seconds() / HEARTBEATS_PER_TIMEOUT
    timer: asyncio.TimerHandle

    def beat() -> None:
        nonlocal timer
        activity.heartbeat()
        timer = loop.call_later(every, beat)

    timer = loop.call_later(every, beat)
    try:
        yield
    finally:
        timer.cancel()


def _named(engine: Callable[[], Engine], name: str, work: Activity) -> Activity:
    @activity.defn(name=name)
    async def named(message: Any) -> Any:
        info = activity.info()
        if is_transaction := info.workflow_type == names.TRANSACTION:
            message["run"] = info.workflow_run_id
        try:
            with _heartbeats(info.heartbeat_timeout):
                reply = await work(message)
        except (Unavailable, WrongLedger) as error:
            # Temporal tries it again. Unless it is marked benign, the SDK logs a traceback each time.
            engine().outages.failed(f"{name} has to wait. {error}")
            raise ApplicationError(
                str(error), type=type(error).__name__, category=ApplicationErrorCategory.BENIGN
            ) from None
        if info.is_local and is_transaction:
            place = nearby.place_of(activity.client(), info.task_queue)
            nearby.pass_on(place, info.workflow_id or "", message, reply)
        return reply

    return named
