"""Providers made from the `OTEL_*` settings. The SDK reads most of those itself."""

import logging
import uuid
from functools import cache
from importlib.metadata import entry_points
from typing import Any
from urllib.parse import urlsplit

from opentelemetry.logs import Logger, SeverityNumber
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import BatchLogRecordProcessor
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import MetricReader, PeriodicExportingMetricReader
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from counterfoil.telemetry import Signal, otlp_setting
from counterfoil.telemetry.logs import fields_of

GRPC_PORT = 4317

_PROTOCOLS = {"grpc": "otlp_proto_grpc", "http/protobuf": "otlp_proto_http"}
_SEVERITIES = (
    (logging.ERROR, SeverityNumber.ERROR),
    (logging.WARNING, SeverityNumber.WARN),
    (logging.INFO, SeverityNumber.INFO),
)


def provider(signal: Signal, names: list[str]) -> Any:
    """Each flushes as the process exits."""
    exporters = [_exporter(signal, name) for name in names]
    if signal == "traces":
        traces = TracerProvider(resource=_resource())
        for each in exporters:
            traces.add_span_processor(BatchSpanProcessor(each))
        return traces
    if signal == "metrics":
        readers = [
            each if isinstance(each, MetricReader) else PeriodicExportingMetricReader(each)
            for each in exporters
        ]
        return MeterProvider(readers, _resource())
    logs = LoggerProvider(resource=_resource())
    for each in exporters:
        logs.add_log_record_processor(BatchLogRecordProcessor(each))
    logging.getLogger("counterfoil").addHandler(_Bridge(logs.get_logger("counterfoil")))
    return logs


def _exporter(signal: Signal, name: str) -> Any:
    entry_point = name
    if name == "otlp":
        usual = "grpc" if urlsplit(otlp_setting(signal, "endpoint")).port == GRPC_PORT else "http/protobuf"
        protocol = otlp_setting(signal, "protocol").lower() or usual
        if protocol not in _PROTOCOLS:
            raise ValueError(f"the protocol is {protocol!r}, and must be {' or '.join(_PROTOCOLS)}")
        entry_point = _PROTOCOLS[protocol]
    for found in entry_points(group=f"opentelemetry_{signal}_exporter", name=entry_point):
        return found.load()()
    raise ImportError if name == "otlp" else ValueError(f"no exporter named {name!r} is installed")


@cache
def _resource() -> Resource:
    given = Resource.create()
    # Without an id of its own, one worker's counters would be taken for another's.
    missing = {"service.instance.id": given.attributes.get("service.instance.id") or str(uuid.uuid4())}
    if str(given.attributes["service.name"]).startswith("unknown_service"):
        missing["service.name"] = "counterfoil"
    return given.merge(Resource(missing))


class _Bridge(logging.Handler):
    def __init__(self, logger: Logger) -> None:
        super().__init__()
        self._logger = logger

    def emit(self, record: logging.LogRecord) -> None:
        severity = next(
            (each for least, each in _SEVERITIES if record.levelno >= least), SeverityNumber.DEBUG
        )
        self._logger.emit(
            timestamp=int(record.created * 1e9),
            severity_number=severity,
            severity_text=severity.name,
            body=record.getMessage(),
            attributes=fields_of(record),
        )
