"""Log records as fields. This needs no OpenTelemetry."""

import json
import logging
import os
import sys
import traceback
from typing import Any

from counterfoil.model.values import moment


def format_logs() -> None:
    wanted = os.environ.get("COUNTERFOIL_LOG_FORMAT", "").strip().lower() or "text"
    if wanted == "json":
        for handler in logging.root.handlers:
            handler.setFormatter(_JsonLines())
    elif wanted != "text":
        logging.getLogger("counterfoil").warning("COUNTERFOIL_LOG_FORMAT is %r. Use text or json.", wanted)


def fields_of(record: logging.LogRecord) -> dict[str, Any]:
    fields = {name: value for name, value in record.__dict__.items() if name.startswith("counterfoil.")}
    if record.exc_info and record.exc_info[0]:
        # Its message is left out: nothing here knows which part of that is a secret.
        fields["exception.type"] = record.exc_info[0].__name__
        fields["exception.stacktrace"] = "".join(traceback.format_tb(record.exc_info[2]))
    return {"logger": record.name, **fields}


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": moment(record.created).isoformat(),
            "level": record.levelname,
            "message": record.getMessage(),
            **fields_of(record),
        }
        current = getattr(sys.modules.get("opentelemetry.trace"), "get_current_span", None)
        if current and (span := current().get_span_context()).is_valid:
            line |= {"trace_id": f"{span.trace_id:032x}", "span_id": f"{span.span_id:016x}"}
        return json.dumps(line, default=str)
