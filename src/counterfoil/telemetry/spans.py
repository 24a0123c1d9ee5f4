"""A span for each call of a user's function, and a span event for each line of the journal.

No argument, result or exception's message goes into either. A secret can come back in more spellings
than masking knows.
"""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from opentelemetry.trace import SpanKind, StatusCode, TracerProvider, get_current_span

from counterfoil.core.facts import Facts
from counterfoil.engine.probe import Call, Probe
from counterfoil.model.records import Entry
from counterfoil.telemetry.context import announce
from counterfoil.telemetry.labels import labels, outcome_of


class Spans(Probe):
    def __init__(self, provider: TracerProvider) -> None:
        self._tracer = provider.get_tracer("counterfoil")

    async def around(self, call: Call, proceed: Callable[[], Awaitable[Any]]) -> Any:
        op, tool = call.op, call.handler.contract.name
        about = labels(intent=op.intent, tenant=op.tenant, agent=op.agent, step=call.step, tool=tool)
        about |= labels(hook=call.hook, operation=op.id, key=op.key, undoes=op.undoes and op.undoes.id)
        about |= labels(attempt=op.attempt if op.id else None)
        about |= labels(**{f"label.{name}": value for name, value in op.labels.items()})
        with self._tracer.start_as_current_span(
            f"{call.hook} {tool}",
            kind=SpanKind.CLIENT,
            attributes=about,
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            try:
                value = await proceed()
            except BaseException as error:
                span.set_attributes(labels(outcome=outcome_of(error)))
                if outcome_of(error) != "pending":
                    span.set_attribute("error.type", type(error).__name__)
                    span.set_status(StatusCode.ERROR)
                raise
            found = len(value) if call.hook == "lookup" and isinstance(value, list | tuple) else None
            span.set_attributes(labels(outcome=outcome_of(None), found=found))
            return value

    def stored(self, f: Facts, entries: Sequence[Entry]) -> None:
        span = get_current_span()
        span.set_attributes(labels(intent=f.tx.intent, tenant=f.tx.tenant, status=f.tx.status.value))
        for entry in entries:
            op = f.ops.get(entry.op or "")
            span.add_event(entry.kind, labels(step=op.step, tool=op.name, operation=op.id) if op else None)
            if op and entry.kind == "called":
                announce(op.step)
