"""In a worker: read what each setter's resource was left at, and put back those that other runs use too."""

import asyncio
import time
import uuid
from collections.abc import Sequence
from dataclasses import replace

from counterfoil.authoring.readings import SetterCurrent
from counterfoil.authoring.setters import restoring
from counterfoil.authoring.tools import Tool
from counterfoil.core.lifecycle.current import shows_before, shows_written
from counterfoil.engine import readings
from counterfoil.engine.invoking import before_of, call_hook, call_of
from counterfoil.model.op_record import Op
from counterfoil.model.records import Reading
from counterfoil.testing.crash.injector import Injector
from counterfoil.testing.crash.writes import undos_of

POLL_SECONDS = 0.15
# An outcome that waits on the provider gets this long, and this many lookups, before it counts as stuck.
GRACE_SECONDS = 5.0
GRACE_LOOKS = 3
FAILING_SECONDS = 30.0


def lag_of(op: Op) -> float:
    """How long its effect is given to show."""
    return GRACE_SECONDS if op.contract.lag is None else op.contract.lag


async def last_value(injector: Injector, writes: Sequence[Op], ops: Sequence[Op]) -> Reading:
    sent = [*writes, *undos_of(writes, ops)]
    if len(sent) == 1 and shows_written(reading := await _read(injector, sent[0]), sent[0]):
        return reading
    # Until then, the right value may be that of an earlier write.
    newest = max(each.outcome.confirmed_at or 0 for each in sent)
    await asyncio.sleep(newest + lag_of(writes[-1]) - time.time())
    began, tries = time.time(), 1
    while (reading := await _read(injector, writes[-1])).failure and not reading.refusal:
        if tries >= GRACE_LOOKS and reading.at >= began + FAILING_SECONDS:
            break
        tries += 1
        await asyncio.sleep(min(POLL_SECONDS * 2**tries, GRACE_SECONDS))
    return reading


async def put_back(injector: Injector, first: Op) -> None:
    """Write what was there before the run. If that fails, the next run finds its value there, and says so."""
    if (now := await _read(injector, first)).failure or shows_before(now, first):
        return
    call = await injector.read(lambda f: call_of(injector.plain, f, f.ops[first.id], "send"))
    handler = call.handler
    assert isinstance(handler.current, SetterCurrent)
    op = replace(call.op, key=f"cf_{uuid.uuid4().hex}", before=before_of(handler, now), undoes=call.op)
    # A setter that is never undone, or only in its own way, has no such compensation in the catalog.
    tool = Tool(handler.function, dict(handler.options))
    undo = restoring(tool, handler.calls["send"], handler.current.fields)
    await call_hook(injector.plain, call._replace(op=op), undo.function)
    until = time.time() + lag_of(first)
    while not shows_before(now := await _read(injector, first), first) and now.at < until:
        await asyncio.sleep(POLL_SECONDS)


async def _read(injector: Injector, op: Op) -> Reading:
    call = await injector.read(lambda f: call_of(injector.plain, f, f.ops[op.id], "current"))
    return await readings.read(injector.plain, call, time.time())
