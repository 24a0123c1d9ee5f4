"""The ledger as a worker of an earlier release has it: its schema, and plain SQL."""

import shutil
import sqlite3

import psycopg

from tests.released.test_releases_still_open import copy_into_postgres


def connect(url):
    """Each statement commits by itself."""
    if url.startswith("postgresql"):
        return psycopg.connect(url, autocommit=True, prepare_threshold=0)
    return sqlite3.connect(url.removeprefix("sqlite:///"), isolation_level=None)


def restore(release, url, folder, monkeypatch):
    """Put a release's ledger, unmigrated, where the `url` fixture points."""
    file = shutil.copy(release / "ledger.sqlite", folder / "ledger.db")
    if url.startswith("postgresql"):
        copy_into_postgres(file, url, monkeypatch)
