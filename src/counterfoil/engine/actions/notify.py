"""Telling people of a gate or a case, and keeping the message about a gate up to date."""

from collections.abc import Callable
from functools import partial
from typing import Any

from counterfoil.core.agenda import backoff
from counterfoil.core.facts import Facts
from counterfoil.engine import invoking
from counterfoil.engine.engine import Engine, logger
from counterfoil.engine.instructions import NOTIFY_SECONDS
from counterfoil.model import limits
from counterfoil.model.protocol.wire import Action
from counterfoil.model.records import Awaited, GateRecord
from counterfoil.model.reports import Case, Gate
from counterfoil.model.values import clean
from counterfoil.views.tickets import gate_or_case

# A transaction doesn't end before its messages are updated, so that is given little time and few tries.
UPDATE_SECONDS = 5.0
UPDATE_TRIES = 3

Work = Callable[[Facts], None]


async def notify(engine: Engine, action: Action) -> Work | None:
    name = action["subject"]

    def due(f: Facts) -> tuple[Awaited, Gate | Case] | None:
        if _is_pruned(f, name):
            return None
        each = f.awaited(name)
        is_due = name in f.outdated_notices or (each.decision is None and each.told < each.raised)
        return (each, gate_or_case(f, name)) if is_due else None

    if engine.notify is None or (found := await engine.read(engine.by_id(action["tx"]), due)) is None:
        return None
    record, item = found
    if isinstance(record, GateRecord) and record.notice:
        work = await _update(engine, record, item)
    else:
        work = await _tell(engine, engine.notify, record, item)
    return lambda f: None if _is_pruned(f, name) else work(f)


def _is_pruned(f: Facts, name: str) -> bool:
    """An activity may run again, or end, long after its transaction has."""
    return name not in f.gates and name not in f.cases


async def _tell(engine: Engine, tell: Callable[[Any], Any], told: Awaited, item: Gate | Case) -> Work:
    notice, error = (await invoking.wait_for(engine, None, partial(tell, item), NOTIFY_SECONDS)).ended
    if error:
        logger.warning("notify failed for %s, and will be tried again: %s", told.id, invoking.text_of(error))

    def record(f: Facts) -> None:
        each = f.awaited(told.id)
        if error:
            failures = each.tell_failures + 1
            f.put_awaited(each.but(tell_failures=failures, tell_at=f.now + backoff(failures, 1.0, 3600.0)))
            return
        if isinstance(told, GateRecord) and isinstance(notice, str) and hasattr(tell, "update"):
            each = each.but(notice=clean(notice, limits.NOTE_CHARS), updated=told.turns, tell_failures=0)
        f.put_awaited(each.but(told=max(each.told, told.raised)))
        f.note("notified", told.id)

    return record


async def _update(engine: Engine, shown: GateRecord, item: Gate | Case) -> Work:
    error = None
    if update := getattr(engine.notify, "update", None):
        updating = partial(update, item, shown.notice)
        error = (await invoking.wait_for(engine, None, updating, UPDATE_SECONDS)).ended.error
    if error:
        logger.warning("The message about %s wasn't updated: %s", shown.id, invoking.text_of(error))

    def record(f: Facts) -> None:
        gate = f.gates[shown.id]
        if error and (failures := gate.tell_failures + 1) < UPDATE_TRIES:
            f.put_awaited(gate.but(tell_failures=failures, tell_at=f.now + backoff(failures, 1.0)))
        else:
            # Even if that is a step back: this update may have overwritten a newer one.
            f.put_awaited(gate.but(tell_failures=0, updated=shown.turns))

    return record
