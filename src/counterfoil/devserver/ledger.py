"""Where the ledger that goes with a folder's dev server is."""

import logging
import os
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from counterfoil.devserver import instance
from counterfoil.ledger.ledger import sqlite_url

FILE = "ledger.db"

logger = logging.getLogger(__name__)


def ledger_url(home: Path) -> str:
    """Call it before starting the server: a server's record is the sign that the folder isn't new."""
    home = home.resolve()
    own = home / FILE
    # If the folder can't be used, starting the server says so.
    with suppress(OSError):
        if not own.exists() and (misplaced := _misplaced(own)):
            if instance.read_record(home):
                logger.warning(
                    "This folder's ledger is %s, where an earlier version put it. To bring it here, stop the "
                    "workers and move it to %s, with any -wal file. If another project uses it too, copy it.",
                    misplaced,
                    own,
                )
                return sqlite_url(misplaced)
            # That one is another folder's, and a later worker must not take it for ours.
            home.mkdir(mode=0o700, parents=True, exist_ok=True)
            own.touch(0o600)
    return sqlite_url(own)


def is_new(home: Path) -> bool:
    return not (os.path.exists(home / FILE) or instance.read_record(home))


def _misplaced(own: Path) -> Path | None:
    """Version 0.1.0 put the path in a URL unescaped. SQLAlchemy cuts it at `?`, and since 2.1 decodes it."""
    cut = str(own).partition("?")[0]
    return next(filter(_is_database, map(Path, (unquote(cut), cut))), None)


def _is_database(file: Path) -> bool:
    if not file.is_file():
        return False
    with file.open("rb") as opened:
        return opened.read(16) == b"SQLite format 3\0"
