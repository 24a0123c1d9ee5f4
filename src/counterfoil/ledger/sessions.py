"""What a session with PostgreSQL is set to, and ending one that its worker has given up on."""

import socket
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import psycopg

from counterfoil.ledger.pipeline import Query
from counterfoil.ledger.unit import Row

# A frozen worker must not keep the others off a transaction's row for longer than this.
IDLE_IN_TRANSACTION_MS = 15_000
# Long enough to outlast that, and short enough for the server to say so before it is taken for frozen.
LOCK_WAIT_MS = 20_000

_KEEPALIVES = {"keepalives_idle": "10", "keepalives_interval": "5", "keepalives_count": "3"}
_UNACKNOWLEDGED = {"tcp_user_timeout": "30000"}
URL_DEFAULTS = {"connect_timeout": "5", "application_name": "counterfoil", **_KEEPALIVES, **_UNACKNOWLEDGED}

_STARTED = "CAST(extract(epoch FROM backend_start) AS text)"
# A pid alone may be another session's by the time that it is used.
IDENTIFY = f"SELECT pid, {_STARTED} FROM pg_stat_activity WHERE pid = pg_backend_pid()"
# Ending a wait for a synchronous replica would show others a commit that a failover can still lose.
_END = (
    f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE pid = $1 AND {_STARTED} = $2 "
    "AND wait_event IS DISTINCT FROM 'SyncRep'"
)


def setup() -> list[str]:
    # The server has keepalives too, so that it frees the locks of a worker whose machine has gone.
    defaults = {f"tcp_{name}": value for name, value in _KEEPALIVES.items()} | _UNACKNOWLEDGED
    defaults["lock_timeout"] = str(LOCK_WAIT_MS)
    pairs = ", ".join(f"('{name}', '{value}')" for name, value in defaults.items())
    return [
        f"SET idle_in_transaction_session_timeout = {IDLE_IN_TRANSACTION_MS}",
        # `guard` relies on each statement seeing what was committed before it.
        "SET default_transaction_isolation = 'read committed'",
        "SELECT set_config('synchronous_commit', 'on', false) "
        "WHERE current_setting('synchronous_commit') = 'off'",
        f"SELECT set_config(name, value, false) FROM (VALUES {pairs}) AS defaults (name, value) "
        "JOIN pg_settings USING (name) WHERE source <> 'client'",
    ]


def endings(sessions: Iterable[Row]) -> list[Query]:
    """A session that got only part of a pipeline isn't idle, so no timeout on the server frees its locks."""
    return [Query(_END, each) for each in sessions]


def cut(connection: psycopg.Connection[Any]) -> None:
    """Give the thread that waits on this connection an error. Closing it under that thread is unsafe."""
    with suppress(psycopg.Error, OSError), socket.socket(fileno=socket.dup(connection.fileno())) as end:
        end.shutdown(socket.SHUT_RDWR)
