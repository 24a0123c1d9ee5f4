"""The dev server's command line, ports and environment."""

import os
import socket
from pathlib import Path

HOST = "127.0.0.1"
DATABASE = "temporal.db"

_TUNING = {
    # The stock server polls for new tasks 20 times a second, which caps throughput.
    "history.transferProcessorMaxPollRPS": "10000",
    "history.timerProcessorMaxPollRPS": "10000",
    # The stock server fires no timer sooner than a second after it was set.
    "history.timerProcessorMaxTimeShift": '"10ms"',
    # It deletes a history only after two of these, which are half a minute apart on the stock server.
    "history.transferProcessorUpdateAckInterval": '"2s"',
    "history.visibilityProcessorUpdateAckInterval": '"2s"',
    "system.enableActivityEagerExecution": "true",
    "frontend.enableServerVersionCheck": "false",
}


def server_command(program: Path, *, port: int, ui_port: int | None, database: bool) -> list[str]:
    command = [str(program), "server", "start-dev", "--ip", HOST, "--port", str(port)]
    command += ["--headless"] if ui_port is None else ["--ui-port", str(ui_port)]
    if database:
        # Relative to the server's working folder: it puts the name in a URL without escaping it.
        command += ["--db-filename", DATABASE, "--sqlite-pragma", "journal_mode=wal"]
    for name, value in _TUNING.items():
        command += ["--dynamic-config-value", f"{name}={value}"]
    return command


def server_environment() -> dict[str, str]:
    """Ours, without the settings that are meant for a client or for the worker's own telemetry."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("TEMPORAL_", "OTEL_"))}
    return {**kept, "TEMPORAL_VERSION_CHECK_DISABLED": "1"}


def accepts(port: int) -> bool:
    with socket.socket() as probe:
        probe.settimeout(0.2)
        return probe.connect_ex((HOST, port)) == 0


def is_free(port: int) -> bool:
    for reuse in (False, True):
        with socket.socket() as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, reuse)
            try:
                probe.bind((HOST, port))
            except OSError:
                continue
        # Reuse sees past a dead server's lingering connections, but on macOS and Windows also past a
        # live listener.
        return not (reuse and accepts(port))
    return False


def free_port(*preferred: int | None, other_than: int | None = None) -> int:
    for port in preferred:
        if port and port != other_than and is_free(port):
            return port
    with socket.socket() as first, socket.socket() as second:
        first.bind((HOST, 0))
        second.bind((HOST, 0))
        ports: set[int] = {first.getsockname()[1], second.getsockname()[1]}
    return next(port for port in ports if port != other_than)
