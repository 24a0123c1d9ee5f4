"""Metrics: what this worker does, as it happens; and `counterfoil stats`, as gauges."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any

from opentelemetry.metrics import CallbackOptions, MeterProvider, Observation

from counterfoil.core.facts import Facts
from counterfoil.engine.engine import Engine, logger
from counterfoil.engine.probe import Call, Probe
from counterfoil.engine.requests import queries
from counterfoil.engine.requests.context import Context
from counterfoil.ledger.postings import AGES, age_of
from counterfoil.model.protocol.verbs import GetStats
from counterfoil.model.records import Entry
from counterfoil.model.states import Status
from counterfoil.model.values import Message
from counterfoil.telemetry import setting
from counterfoil.telemetry.labels import labels, outcome_of

USUAL_INTERVAL_MS = 60_000

_CALL_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
_TRANSACTION_SECONDS = (0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300, 900, 3600, 14_400, 86_400, 259_200)

# For each field of the stats: its gauge, its unit, and the attribute that splits it.
GAUGES = {
    "tools": ("tools", "{tool}", ""),
    "tools_with_full_contract": ("tools_with_full_contract", "{tool}", ""),
    "operations": ("operations", "{operation}", ""),
    "operations_with_full_contract": ("operations_with_full_contract", "{operation}", ""),
    "recoveries": ("recoveries", "{operation}", "recovery"),
    "transactions": ("transactions", "{transaction}", "status"),
    "unresolved": ("unresolved", "{operation}", "age"),
    "oldest_unresolved_seconds": ("oldest_unresolved", "s", ""),
    "open_gates": ("open_gates", "{gate}", ""),
    "open_cases": ("open_cases", "{case}", ""),
    "unmatched_evidence": ("unmatched_evidence", "{piece}", ""),
}
# A series that is left out keeps its last value in most backends, so none is.
_ZEROS = {
    "status": dict.fromkeys((each.value for each in Status), 0),
    "age": dict.fromkeys(map(age_of, (0, *(most for most, _ in AGES))), 0),
}


class Measures(Probe):
    def __init__(self, provider: MeterProvider) -> None:
        meter = provider.get_meter("counterfoil")
        self._calls = meter.create_histogram(
            "counterfoil.call.duration", "s", explicit_bucket_boundaries_advisory=_CALL_SECONDS
        )
        self._endings = meter.create_histogram(
            "counterfoil.transaction.duration", "s", explicit_bucket_boundaries_advisory=_TRANSACTION_SECONDS
        )
        self._events = meter.create_counter("counterfoil.events", "{event}")
        self._stats: dict[str, tuple[float, Message]] = {}
        for field, (name, unit, by) in GAUGES.items():
            meter.create_observable_gauge(f"counterfoil.{name}", [partial(self._observe, field, by)], unit)
        meter.create_observable_gauge("counterfoil.stats_age", [self._observe_age], "s")

    async def around(self, call: Call, proceed: Callable[[], Awaitable[Any]]) -> Any:
        began, raised = time.monotonic(), None
        try:
            return await proceed()
        except BaseException as error:
            raised = error
            raise
        finally:
            about = labels(tool=call.handler.contract.name, hook=call.hook, outcome=outcome_of(raised))
            self._calls.record(time.monotonic() - began, about)

    def stored(self, f: Facts, entries: Sequence[Entry]) -> None:
        for entry in entries:
            self._events.add(1, labels(event=entry.kind, tool=entry.op and f.ops[entry.op].name))
            if entry.kind == "ended":
                self._endings.record(max(entry.at - f.tx.created_at, 0), labels(status=f.tx.status.value))

    async def follow(self, engine: Engine) -> None:
        """Keep the gauges up to date, until cancelled. Collecting them never touches the ledger."""
        given = setting("metric_export_interval")
        interval = (int(given) if given.isdecimal() and int(given) else USUAL_INTERVAL_MS) / 1000
        try:
            while True:
                began = time.monotonic()
                try:
                    stats = await queries.stats(Context(engine, {}), GetStats())
                    self._stats[engine.ledger.id] = began, dict(stats)
                except Exception as error:
                    logger.warning("The gauges are out of date. %s", error)
                await asyncio.sleep(interval)
        finally:
            self._stats.pop(engine.ledger.id, None)

    def _observe(self, field: str, by: str, _: CallbackOptions) -> Iterator[Observation]:
        for ledger, (_at, stats) in self._stats.copy().items():
            parts = _ZEROS.get(by, {}) | stats[field] if by else {"": stats[field] or 0}
            for part, value in parts.items():
                yield Observation(value, labels(ledger=ledger, **{by: part}))

    def _observe_age(self, _: CallbackOptions) -> Iterator[Observation]:
        for ledger, (at, _stats) in self._stats.copy().items():
            yield Observation(time.monotonic() - at, labels(ledger=ledger))


# A provider keeps only the first gauge of a name, so the workers of a process share theirs.
measures = cache(Measures)
