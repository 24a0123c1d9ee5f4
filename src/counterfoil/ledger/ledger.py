"""Opening a ledger, and the cache of transactions that it has loaded."""

import os
import sqlite3
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple, TypeVar
from urllib.parse import quote, unquote_to_bytes

from sqlalchemy import URL, make_url, select
from sqlalchemy.exc import ArgumentError, DBAPIError

from counterfoil.core.facts import Facts
from counterfoil.ledger import registry, tables
from counterfoil.ledger.schema import migrate
from counterfoil.ledger.sealing import KEYS
from counterfoil.ledger.sqlite import Sqlite
from counterfoil.ledger.unit import Database, Unit
from counterfoil.model.errors import SetupError
from counterfoil.model.keyring import Keyring

T = TypeVar("T")

CACHED_TRANSACTIONS = 1000
CACHED_OPERATIONS = 12_000
# A finished transaction is kept only if it is long, since its report is then read in pages.
QUICK_TO_LOAD = 32

_FORMS = "Use sqlite:///PATH or postgresql://USER:PASSWORD@HOST/DATABASE."


class Location(NamedTuple):
    """Where a ledger is, or would be."""

    url: URL
    file: Path | None
    """None for PostgreSQL."""

    @classmethod
    def of(cls, url: str) -> "Location":
        parsed = _parse(url.strip())
        backend = parsed.get_backend_name().lower()
        if backend in ("postgresql", "postgres"):
            return cls(parsed, None)
        if backend == "sqlite" and parsed.database and parsed.database != ":memory:":
            return cls(parsed, _file(url.strip(), parsed.database))
        raise SetupError(f"A ledger can't be kept in {_shown(parsed)}. {_FORMS}")

    @property
    def shown(self) -> str:
        return _shown(self.url)

    def postgres(self) -> Database:
        try:
            from counterfoil.ledger.postgres import Postgres
        except ImportError:
            raise SetupError(
                "A PostgreSQL ledger needs psycopg. Install Counterfoil's `postgres` extra."
            ) from None
        return Postgres(self.url)


class Ledger:
    def __init__(self, database: Database, ledger_id: str, keyring: Keyring | None = None) -> None:
        self.database = database
        self.id = ledger_id
        self.keyring = keyring or Keyring()
        self._cache: dict[str, tuple[Facts, int]] = {}
        self._cached_operations = 0
        self._lock = threading.Lock()

    @classmethod
    def open(cls, url: str) -> "Ledger":
        """Creates or migrates its tables as needed."""
        shown, keyring = _shown(_parse(url.strip())), Keyring.from_environment()
        database: Database | None = None
        try:
            if (path := (location := Location.of(url)).file) is None:
                database = location.postgres()
            else:
                path.parent.mkdir(parents=True, exist_ok=True)
                if not path.exists():
                    path.touch(0o600)
                database = Sqlite(str(path))
            migrate(database.engine)
            with database.engine.connect() as connection:
                ledger_id = connection.scalar(select(tables.settings.c.value).filter_by(name="ledger_id"))
            return cls(database, str(ledger_id), keyring)
        except BaseException as error:
            if database:
                database.close()
            if not isinstance(error, OSError | sqlite3.Error | DBAPIError):
                raise
            cause = str(getattr(error, "orig", error)).partition("\n")[0]
            raise SetupError(
                f"The ledger {shown} can't be opened: {cause}. Check COUNTERFOIL_LEDGER."
            ) from None

    @classmethod
    def in_memory(cls, clock: Callable[[], float], ledger_id: str = "ledger_in_memory") -> "Ledger":
        """For tests and simulations: the same tables and the same code, with the caller's clock."""
        database = Sqlite(None, clock)
        database.connection.deserialize(_empty())
        return cls(database, ledger_id)

    def twin(self) -> "Ledger":
        """Another worker's view of the same database: it has a cache of its own."""
        return Ledger(self.database, self.id, self.keyring)

    async def write(self, work: Callable[[Unit], T]) -> T:
        return await self.database.run(partial(self._with_keys, work), writes=True)

    async def read(self, work: Callable[[Unit], T], *, slow: bool = False) -> T:
        return await self.database.run(partial(self._with_keys, work), writes=False, slow=slow)

    def _with_keys(self, work: Callable[[Unit], T], unit: Unit) -> T:
        unit.keyring = self.keyring
        if unit.writes:
            unit.stored_keys = registry.setting_later(unit, KEYS)
        return work(unit)

    def close(self) -> None:
        self.database.close()

    def take(self, tx: str) -> Facts | None:
        """Whoever takes facts has them alone, and gives them back only if they match a committed version."""
        with self._lock:
            return self._drop(tx)

    def give_back(self, f: Facts) -> None:
        with self._lock:
            self._drop(f.tx.id)
            if f.is_stub or (not f.tx.active and len(f.ops) <= QUICK_TO_LOAD):
                return
            self._cache[f.tx.id] = (f, len(f.ops))
            self._cached_operations += len(f.ops)
            while len(self._cache) > CACHED_TRANSACTIONS or self._cached_operations > CACHED_OPERATIONS:
                self._drop(next(iter(self._cache)))

    def empty_cache(self) -> None:
        with self._lock:
            self._cache, self._cached_operations = {}, 0

    def _drop(self, tx: str) -> Facts | None:
        f, size = self._cache.pop(tx, (None, 0))
        self._cached_operations -= size
        return f


def sqlite_url(file: Path) -> str:
    """In a URL, `?` ends the path and `%` starts an escape."""
    return f"sqlite:///{quote(os.fsencode(file), safe='/:')}"


def _file(url: str, database: str) -> Path:
    """The file that a SQLite URL names, whether or not this version of SQLAlchemy decodes paths."""
    written = url.partition(":///")[2]
    decoded = Path(os.fsdecode(unquote_to_bytes(written.partition("?")[0]))).expanduser()
    # SQLAlchemy 2.0 took the path as it stood, so a ledger may be there already.
    for file in (Path(database), decoded, Path(written.partition("?")[0])):
        if (file := file.expanduser()).exists():
            return file
    pasted = Path(written).expanduser()
    if pasted.parent != decoded.parent and pasted.parent.is_dir():
        raise SetupError(
            f"The ledger's URL names {decoded}, since `?` and `%` have meanings in a URL. "
            f"For {pasted}, write {sqlite_url(pasted)}"
        )
    return decoded


def _shown(url: URL) -> str:
    """The query is left out, since libpq takes passwords there too."""
    return repr(url.set(query={}))


def _parse(url: str) -> URL:
    with suppress(ArgumentError, ValueError):
        parsed = make_url(url)
        # Otherwise the rest of a password would be taken for the host, looked up, and shown.
        if parsed.password is None or "@" not in f"{parsed.host}{parsed.database}":
            return parsed
    raise SetupError(f"The ledger's URL can't be read. {_FORMS} Write an @ in a password as %40.")


@cache
def _empty() -> bytes:
    database = Sqlite(None)
    migrate(database.engine)
    image = database.connection.serialize()
    database.close()
    return image
