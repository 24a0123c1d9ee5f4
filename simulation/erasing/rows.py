"""The ledger's tables, read with plain SQL and searched with a plain pattern."""

import base64
import json
import re
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any, NamedTuple

from counterfoil.ledger.ledger import Ledger
from counterfoil.ledger.sqlite import Sqlite
from counterfoil.model.keyring import Keyring

KEYS = tuple(letter * 32 for letter in "xy")
SEALED = '{"sealed":"'

_KEYRING = Keyring(KEYS)
_OF_A_TRANSACTION = ("transactions", "operations", "gates", "cases", "journal", "evidence")
_OF_A_TRANSACTION += ("stubs", "stub_operations")
_UNFINISHED = "'due', 'waiting', 'undoing', 'checking'"


class Row(NamedTuple):
    table: str
    tx: str | None
    tenant: str | None
    text: str


def has(text: str, within: str) -> bool:
    """As a word of its own."""
    return text in within and bool(re.search(f"(?<![0-9a-z]){re.escape(text)}(?![0-9a-z])", within))


class Rows:
    def __init__(self, ledger: Ledger) -> None:
        assert isinstance(ledger.database, Sqlite)
        self._connection = ledger.database.connection
        names = self._column("SELECT name FROM sqlite_master WHERE type = 'table' ORDER BY name")
        self._tables = [
            each.removeprefix("counterfoil_") for each in names if each.startswith("counterfoil_")
        ]

    def every(self, tables: Iterable[str] = ()) -> Iterator[Row]:
        """Decrypted, and in lower case."""
        owners = dict(self._connection.execute("SELECT id, tx FROM counterfoil_operations"))
        for table, row in self._named(tables or self._tables):
            tx = (
                row["id"]
                if table in ("transactions", "stubs")
                else row.get("tx") or owners.get(row.get("op"))
            )
            tx = f"tx_{tx.hex()}" if isinstance(tx, bytes) else tx
            yield Row(table, tx, row.get("tenant"), " ".join(map(_opened, row.values())).lower())

    def by_transaction(self) -> dict[str | None, str]:
        texts: dict[str | None, str] = defaultdict(str)
        for row in self.every(_OF_A_TRANSACTION):
            texts[row.tx] += f" {row.text}"
        return texts

    def keys_in_use(self) -> set[str]:
        """The name of each key that an operation, a gate, a case or evidence is under, or "" for none."""
        tables = ("operations", "gates", "cases", "evidence", "recall_items", "erasures")
        bodies = (body for each in tables for body in self._column(f"SELECT body FROM counterfoil_{each}"))
        return {body[len(SEALED) :].partition(".")[0] if body.startswith(SEALED) else "" for body in bodies}

    def stubs(self) -> set[str]:
        return {f"tx_{each.hex()}" for each in self._column("SELECT id FROM counterfoil_stubs")}

    def running(self) -> list[str]:
        return self._column("SELECT id FROM counterfoil_erasures WHERE leased_until IS NOT NULL")

    def is_removing(self) -> bool:
        """Whether an erasure or a prune is at the stage in which transactions lose their content."""
        bodies = self._column("SELECT body FROM counterfoil_erasures WHERE leased_until IS NOT NULL")
        return any('"stage":"removing"' in _opened(each) for each in bodies)

    def being_recalled(self) -> set[str]:
        """The operations that a running recall has yet to finish with."""
        bodies = self._column(
            "SELECT i.body FROM counterfoil_recall_items i JOIN counterfoil_recalls r ON r.id = i.recall "
            f"WHERE r.started_at IS NOT NULL AND r.ended_at IS NULL AND i.stage IN ({_UNFINISHED})"
        )
        return {json.JSONDecoder().raw_decode(_opened(each))[0]["op"] for each in bodies}

    def postings(self) -> dict[tuple[Any, ...], Decimal]:
        """The public view's sums, by tenant, tool, account, currency and day."""
        sums: dict[tuple[Any, ...], Decimal] = defaultdict(Decimal)
        columns = "tenant, tool, account, currency, date(posted_at), amount"
        for *group, amount in self._connection.execute(f"SELECT {columns} FROM counterfoil_v1_postings"):
            sums[*group] += Decimal(str(amount))
        return {group: total for group, total in sums.items() if total}

    def spending(self) -> list[Any]:
        return self._connection.execute("SELECT * FROM counterfoil_spending ORDER BY 1, 2").fetchall()

    def _named(self, tables: Iterable[str]) -> Iterator[tuple[str, dict[str, Any]]]:
        for table in tables:
            cursor = self._connection.execute(f"SELECT * FROM counterfoil_{table}")
            names = [each[0] for each in cursor.description]
            for row in cursor.fetchall():
                yield table, dict(zip(names, row, strict=True))

    def _column(self, query: str) -> list[Any]:
        return [each for (each,) in self._connection.execute(query)]


def _opened(value: object) -> str:
    if isinstance(value, bytes):
        return _inflated(value)
    if not isinstance(value, str):
        return ""
    if not value.startswith(SEALED):
        return value
    name, _, token = json.loads(value)["sealed"].partition(".")
    in_clear = value[len(SEALED) :].partition('"')[2]
    return _KEYRING.decrypt(name, base64.b64decode(token)).decode() + in_clear


def _inflated(body: bytes) -> str:
    """A stub's body, but for what it takes from its columns and from the words that all stubs share."""
    try:
        return zlib.decompressobj(-zlib.MAX_WBITS, b" " * 4096).decompress(body).decode("latin-1")
    except zlib.error:
        return ""
