"""A real PostgreSQL server, for root or an ordinary user."""

import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import uuid
from functools import cache
from pathlib import Path

import psycopg

from counterfoil.devserver.command import HOST
from tests.support import conda
from tests.support.processes import Server, Tethered


def _account():
    """Popen's options for running PostgreSQL, which refuses to be root."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def _usable(folder):
    try:
        for name in ("initdb", "postgres"):
            subprocess.run(
                [folder / name, "--version"], check=True, capture_output=True, cwd="/", **_account()
            )
    except (OSError, subprocess.CalledProcessError):
        return False
    return True


@cache
def postgres_programs():
    """The folder of `initdb` and `postgres`: from PATH, from Debian's packages, or else installed."""
    on_path = [Path(found).resolve().parent] if (found := shutil.which("initdb")) else []
    debian = sorted(Path("/usr/lib/postgresql").glob("[1-9][0-9]/bin"), reverse=True)
    return next(filter(_usable, on_path + debian), None) or conda.installed("postgresql", ">=15")


class PostgresServer(Server):
    """stop() removes the data.

    `durable=False` turns fsync off, which loses nothing unless the machine itself goes down.
    """

    def __init__(self, *, durable=True, programs=None):
        self._durable = durable
        self._programs = programs
        self.folder = None

    def url(self, database="postgres"):
        return f"postgresql://postgres:{self._password}@{HOST}:{self.port}/{database}"

    def create_database(self):
        """Make an empty database, and return its URL."""
        name = f"test_{uuid.uuid4().hex}"
        self._execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def drop_database(self, url):
        self._execute(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")

    def stop(self):
        self._end(signal.SIGQUIT)
        if self.folder:
            shutil.rmtree(self.folder, ignore_errors=True)
            self.folder = None

    def _launch(self):
        if self.folder is None:
            self._initialize()
        settings = {
            "port": self.port,
            "listen_addresses": HOST,
            "unix_socket_directories": "",
            "max_connections": 200,
            "shared_buffers": "32MB",
            "fsync": "on" if self._durable else "off",
        }
        return Tethered(
            [self._programs / "postgres", "-D", "data", *(f"--{k}={v}" for k, v in settings.items())],
            log=self.folder / "postgres.log",
            orphan_signal=signal.SIGQUIT,
            **self._options(),
        )

    def _initialize(self):
        self._programs = self._programs or postgres_programs()
        account = _account()
        # Root's TMPDIR may be closed to the account that stands in for it.
        self.folder = Path(tempfile.mkdtemp(prefix="counterfoil-postgres-", dir="/tmp" if account else None))
        self._password = uuid.uuid4().hex
        (self.folder / "password").write_text(self._password)
        if account:
            for path in (self.folder, self.folder / "password"):
                os.chown(path, account["user"], account["group"])
        command = [self._programs / "initdb", "-D", "data", "-U", "postgres", "--pwfile=password"]
        command += ["--auth=password", "--encoding=UTF8", "--locale=C", "--no-sync"]
        run = subprocess.run(command, capture_output=True, text=True, timeout=300, **self._options())
        if run.returncode:
            self.stop()
            raise RuntimeError(f"initdb failed:\n{run.stdout}{run.stderr}")

    def _options(self):
        return {"cwd": self.folder, "env": {"PATH": os.defpath, "LC_ALL": "C"}, **_account()}

    def _execute(self, statement):
        with psycopg.connect(self.url(), autocommit=True, connect_timeout=30) as connection:
            connection.execute(statement)

    def _answers(self):
        try:
            self._execute("SELECT 1")
        except psycopg.OperationalError:
            return False
        return True
