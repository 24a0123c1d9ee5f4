"""Whether there is telemetry. Until something asks for it, OpenTelemetry isn't even imported."""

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
    # An application that exports logs has its own handler, which ours reach.
    if _theirs("logs") is None:
        _ours("logs")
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
        if _theirs(signal) is None and (ours := _ours(signal)):
            getattr(sys.modules[module], f"set_{name}")(ours)


def _provider(signal: Signal) -> Any:
    found = _theirs(signal) or _ours(signal)
    return found if found and _is_installed() else None


@cache
def _is_installed() -> bool:
    """An application can have a provider without the SDK, or with an older one."""
    try:
        import_module("opentelemetry.sdk.logs")
    except ImportError:
        _warn(_NO_EXTRA)
        return False
    return True


def _theirs(signal: Signal) -> Any:
    module, name = APIS[signal]
    found = getattr(sys.modules[module], f"get_{name}")() if module in sys.modules else None
    return None if type(found).__name__.lstrip("_").startswith(("Proxy", "NoOp")) else found


def _ours(signal: Signal) -> Any:
    named = setting(f"{signal}_exporter").lower() or ("otlp" if otlp_setting(signal, "endpoint") else "none")
    return None if named == "none" or setting("sdk_disabled").lower() == "true" else _made(signal, named)


@cache
def _made(signal: Signal, exporters: str) -> Any:
    # Payments shouldn't stop because they can't be watched.
    try:
        from counterfoil.telemetry.export import provider

        return provider(signal, [name.strip() for name in exporters.split(",") if name.strip()])
    except ImportError:
        _warn(_NO_EXTRA)
    except Exception as error:
        _warn(f"No {signal} are sent: {error}. Check the OTEL_* settings.")
    return None


@cache
def _warn(once: str) -> None:
    logging.getLogger("counterfoil").warning(once)
