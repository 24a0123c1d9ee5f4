"""Traces, metrics and logs. Until something asks for them, OpenTelemetry isn't even imported.

Start here: each signal uses the application's provider, or else one that `export.py` makes from `OTEL_*`.
`spans.py` and `metrics.py` are probes on the engine, and `context.py` carries a trace through Temporal.
"""

import logging
import os
import sys
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from temporalio.client import Client
    from temporalio.worker import WorkerConfig

    from counterfoil.engine.engine import Engine

Signal = Literal["traces", "metrics", "logs"]

APIS: dict[Signal, tuple[str, str]] = {
    "traces": ("opentelemetry.trace", "tracer_provider"),
    "metrics": ("opentelemetry.metrics", "meter_provider"),
    "logs": ("opentelemetry.logs", "logger_provider"),
}
_NO_EXTRA = "OpenTelemetry is set up, but Counterfoil sends it nothing. Install Counterfoil's `otel` extra."


def setting(name: str) -> str:
    return os.environ.get(f"OTEL_{name.upper()}", "").strip()


def otlp_setting(signal: Signal, name: str) -> str:
    return setting(f"exporter_otlp_{signal}_{name}") or setting(f"exporter_otlp_{name}")


def traced(client: "Client") -> "Client":
    """The same connection, carrying the caller's trace to the workers."""
    if (traces := _provider("traces")) is None:
        return client
    from counterfoil.telemetry.context import with_interceptors

    return with_interceptors(client, traces)


def configure_worker(config: "WorkerConfig") -> None:
    if traces := _provider("traces"):
        from counterfoil.telemetry.context import interceptors

        theirs = config.get("interceptors", ())
        every = [*config["client"].config(active_config=True)["interceptors"], *theirs]
        config["interceptors"] = [*theirs, *interceptors(every, traces)]


def watch(engine: "Engine", *, stats: bool) -> None:
    traces, metrics = _provider("traces"), _provider("metrics")
    # An application that exports logs has its own handler, which our records reach.
    if _app_provider("logs") is None:
        _env_provider("logs")
    if traces:
        from counterfoil.telemetry.spans import Spans

        engine.probes = (Spans(traces), *engine.probes)
    if metrics:
        from counterfoil.telemetry.metrics import measures

        engine.probes = (measures(metrics), *engine.probes)
        if stats:
            engine.spawn(measures(metrics).follow(engine))


def share() -> None:
    """Make our providers the global ones, for tools to use. Only for a process that is ours."""
    for signal, (module, name) in APIS.items():
        if _app_provider(signal) is None and (ours := _env_provider(signal)):
            getattr(sys.modules[module], f"set_{name}")(ours)


def _provider(signal: Signal) -> Any:
    found = _app_provider(signal) or _env_provider(signal)
    return found if found and _is_installed() else None


@cache
def _is_installed() -> bool:
    """An application can have a provider without the SDK, or with an older one."""
    try:
        import_module("opentelemetry.sdk.logs")
    except ImportError:
        _warn_once(_NO_EXTRA)
        return False
    return True


def _app_provider(signal: Signal) -> Any:
    module, name = APIS[signal]
    found = getattr(sys.modules[module], f"get_{name}")() if module in sys.modules else None
    return None if type(found).__name__.lstrip("_").startswith(("Proxy", "NoOp")) else found


def _env_provider(signal: Signal) -> Any:
    named = setting(f"{signal}_exporter").lower() or ("otlp" if otlp_setting(signal, "endpoint") else "none")
    is_off = named == "none" or setting("sdk_disabled").lower() == "true"
    return None if is_off else _make_provider(signal, named)


@cache
def _make_provider(signal: Signal, exporters: str) -> Any:
    # Broken telemetry must not stop the worker.
    try:
        from counterfoil.telemetry.export import provider

        return provider(signal, [name.strip() for name in exporters.split(",") if name.strip()])
    except ImportError:
        _warn_once(_NO_EXTRA)
    except Exception as error:
        _warn_once(f"No {signal} are sent: {error}. Check the OTEL_* settings.")
    return None


@cache
def _warn_once(message: str) -> None:
    logging.getLogger("counterfoil").warning(message)
