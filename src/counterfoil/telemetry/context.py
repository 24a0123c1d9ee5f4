"""Carrying a trace through Temporal. It travels in headers, so a workflow's commands are the same without it.

The SDK's interceptor puts a workflow's activities in the trace that started it. But each step of an open
transaction has a call of its own, so the Update or the signal that announces the step brings its trace along.
"""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, NoReturn

from opentelemetry import context
from opentelemetry.trace import TracerProvider
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from temporalio import activity, client, worker, workflow
from temporalio.api.common.v1 import Payload
from temporalio.contrib import opentelemetry as sdk
from temporalio.converter import PayloadConverter

from counterfoil.model.protocol import names

HEADER = "counterfoil-step-traces"
STEPS_CARRIED = 200

Traces = dict[str, dict[str, str]]

_announced: ContextVar[Traces] = ContextVar("counterfoil_announced")
_TRACED = (names.TRANSACTION, names.RECHECK, names.RECALL)
_CALLER = ""
_caller: ContextVar[dict[str, str] | None] = ContextVar("counterfoil_caller", default=None)
_W3C = TraceContextTextMapPropagator()


def announce(step: str) -> None:
    """The step that the running request has added belongs to the current trace."""
    _W3C.inject(_announced.get({}).setdefault(step, {}))


def interceptors(present: Sequence[object], provider: TracerProvider) -> list[Any]:
    """Those to add after the ones present. A second tracing interceptor would double each span."""
    missing: list[Any] = []
    if not any(isinstance(each, sdk.TracingInterceptor | sdk.OpenTelemetryInterceptor) for each in present):
        missing.append(_Tracing(provider.get_tracer("counterfoil")))
    if not any(isinstance(each, _StepTraces) for each in present):
        missing.append(_StepTraces())
    return missing


def with_interceptors(given: client.Client, provider: TracerProvider) -> client.Client:
    config = given.config(active_config=True)
    config["interceptors"] = [*config["interceptors"], *interceptors(config["interceptors"], provider)]
    # The active config is what its plugins have made of it already.
    config["plugins"] = []
    return client.Client(**config)


class _Tracing(sdk.TracingInterceptor):
    """Leaves out polls for progress, idle sweeps, and the activities of an application's own workflows."""

    def intercept_client(self, next: client.OutboundInterceptor) -> client.OutboundInterceptor:
        class ExceptQueries(client.OutboundInterceptor):
            async def query_workflow(self, input: client.QueryWorkflowInput) -> Any:
                return await next.query_workflow(input)

        return ExceptQueries(super().intercept_client(next))

    def intercept_activity(
        self, next: worker.ActivityInboundInterceptor
    ) -> worker.ActivityInboundInterceptor:
        info = activity.info()
        wanted = info.activity_type == names.ASK or info.workflow_type in _TRACED
        return super().intercept_activity(next) if wanted else next


class _StepTraces(client.Interceptor, worker.Interceptor):
    def intercept_activity(
        self, next: worker.ActivityInboundInterceptor
    ) -> worker.ActivityInboundInterceptor:
        return _ActivityInbound(next)

    def intercept_client(self, next: client.OutboundInterceptor) -> client.OutboundInterceptor:
        return _ClientOutbound(next)

    def workflow_interceptor_class(
        self, input: worker.WorkflowInterceptorClassInput
    ) -> type[worker.WorkflowInboundInterceptor]:
        return _WorkflowInbound


class _ActivityInbound(worker.ActivityInboundInterceptor):
    async def execute_activity(self, input: worker.ExecuteActivityInput) -> Any:
        _announced.set({})
        return await super().execute_activity(input)


class _ClientOutbound(client.OutboundInterceptor):
    async def start_workflow(self, input: client.StartWorkflowInput) -> client.WorkflowHandle[Any, Any]:
        input.headers = _add_header(input.headers, _announced.get({}))
        return await super().start_workflow(input)

    async def start_workflow_update(self, input: client.StartWorkflowUpdateInput) -> Any:
        if input.update == names.UPDATE:
            _W3C.inject(carrier := dict[str, str]())
            input.headers = _add_header(input.headers, {_CALLER: carrier})
        return await super().start_workflow_update(input)


class _WorkflowInbound(worker.WorkflowInboundInterceptor):
    def init(self, outbound: worker.WorkflowOutboundInterceptor) -> None:
        self._steps: Traces = {}
        super().init(_WorkflowOutbound(outbound, self._steps))

    async def execute_workflow(self, input: worker.ExecuteWorkflowInput) -> Any:
        self._steps |= _read_header(input.headers)
        return await super().execute_workflow(input)

    async def handle_signal(self, input: worker.HandleSignalInput) -> None:
        self._steps |= _read_header(input.headers)
        await super().handle_signal(input)

    async def handle_update_handler(self, input: worker.HandleUpdateInput) -> Any:
        _caller.set(_read_header(input.headers).get(_CALLER))
        return await super().handle_update_handler(input)


class _WorkflowOutbound(worker.WorkflowOutboundInterceptor):
    def __init__(self, next: worker.WorkflowOutboundInterceptor, steps: Traces) -> None:
        super().__init__(next)
        self._steps = steps

    def start_activity(self, input: worker.StartActivityInput) -> workflow.ActivityHandle[Any]:
        with self._trace_of(input.summary):
            return super().start_activity(input)

    def start_local_activity(self, input: worker.StartLocalActivityInput) -> workflow.ActivityHandle[Any]:
        with self._trace_of(input.summary):
            started = super().start_local_activity(input)
        if carrier := _caller.get():
            started.add_done_callback(partial(self._note_step, carrier))
        return started

    def _note_step(self, carrier: dict[str, str], asked: asyncio.Future[Any]) -> None:
        answer = not (asked.cancelled() or asked.exception()) and asked.result().get("answer")
        if answer and answer.get("repeated") is False:
            self._steps[answer["receipt"]["step"]] = carrier

    def continue_as_new(self, input: worker.ContinueAsNewInput) -> NoReturn:
        input.headers = _add_header(input.headers, dict([*self._steps.items()][-STEPS_CARRIED:]))
        super().continue_as_new(input)

    @contextmanager
    def _trace_of(self, summary: str | None) -> Iterator[None]:
        """A summary reads "STEP: attempt 1", or "undo STEP: attempt 1"."""
        carrier = _caller.get() or self._steps.get((summary or "").partition(":")[0].rpartition(" ")[2])
        token = context.attach(_W3C.extract(carrier, context.get_current())) if carrier else None
        try:
            yield
        finally:
            if token:
                context.detach(token)


def _add_header(headers: Mapping[str, Payload], steps: Traces) -> Mapping[str, Payload]:
    return {**headers, HEADER: PayloadConverter.default.to_payload(steps)} if steps else headers


def _read_header(headers: Mapping[str, Payload]) -> Traces:
    return dict(PayloadConverter.default.from_payload(headers[HEADER])) if HEADER in headers else {}
