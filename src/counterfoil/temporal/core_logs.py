"""The log of the SDK's Rust core, which by default goes straight to the console."""

import logging
import re

from temporalio.runtime import LogForwardingConfig, LoggingConfig, Runtime, TelemetryConfig

LOGGER = "temporalio.core"
REPEAT_SECONDS = 60.0
KINDS = 200

# Temporal had timed the task out, or its workflow had moved on. Whatever it did is in the ledger.
_ROUTINE = re.compile(r"(Activity|Task|Query) not found (on|when) ")


def forward_core_logs(level: str) -> None:
    """Only for a process that is ours, before it connects."""
    try:
        Runtime.prevent_default()  # type: ignore[no-untyped-call]
    except RuntimeError:
        # The user's code has a runtime already, and may have given it metrics or a log of its own.
        return
    logger = logging.getLogger(LOGGER)
    logger.setLevel(level)
    logger.addFilter(_Quieter(logger))
    forwarding = LogForwardingConfig(logger, append_target_to_name=False, prepend_target_on_message=False)
    config = LoggingConfig(LoggingConfig.default.filter, forwarding)
    Runtime.set_default(Runtime(telemetry=TelemetryConfig(logging=config)))


class _Quieter(logging.Filter):
    """Lowers to debug what is routine, and what was said a moment ago."""

    def __init__(self, logger: logging.Logger) -> None:
        super().__init__()
        self._logger = logger
        self._said: dict[str, tuple[float, int]] = {}
        """When each kind of message was last let through, and how many have come since."""

    def filter(self, record: logging.LogRecord) -> bool:
        message = vars(record)["temporal_log"].message
        if _ROUTINE.match(message) or self._is_repeat(re.sub(r"\d+", "", message)[:80], record):
            record.levelno, record.levelname = logging.DEBUG, "DEBUG"
        return self._logger.isEnabledFor(record.levelno)

    def _is_repeat(self, kind: str, record: logging.LogRecord) -> bool:
        at, since = self._said.pop(kind, (0.0, 0))
        if is_repeat := 0 <= record.created - at < REPEAT_SECONDS:
            self._said[kind] = at, since + 1
        else:
            self._said[kind] = record.created, 0
            record.msg += f" ({since} more like this since it was last logged)" * bool(since)
        if len(self._said) > KINDS:
            del self._said[next(iter(self._said))]
        return is_repeat
