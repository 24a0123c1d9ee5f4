"""`worker --reload` and `reset`."""

import argparse
import os
import signal
import subprocess

import psutil
import pytest

import counterfoil as cf
from counterfoil.cli.reloading import lasting_flags
from counterfoil.devserver import instance
from counterfoil.devserver.embedded import FOLDER, find_server
from counterfoil.devserver.ledger import ledger_url
from counterfoil.devserver.processes import process_tree, running
from counterfoil.ledger.ledger import Ledger
from counterfoil.temporal.flags import add_flags
from tests.cli.commands import COUNTERFOIL, Terminal
from tests.support.processes import Tethered
from tests.support.waiting import eventually_sync

WORKER = """
import time
from pathlib import Path

import counterfoil as cf
from words import WORD

@cf.tool(effect="idempotent", identity={}, dedupes_for=60, residue=None, timeout=300)
def say(to: str, times: int = 1) -> str:
    if to == "slow":
        Path("sending").touch()
        while not Path("answer").exists():
            time.sleep(0.05)
        Path("answered").touch()
    return WORD

runtime = cf.Runtime([say])
"""


def test_reload_follows_edits_waits_out_a_mistake_and_starts_after_a_reset(tmp_path, monkeypatch, local):
    (project := tmp_path / "project").mkdir()
    monkeypatch.chdir(project)
    (project / "words.py").write_text("WORD = 'one'")
    (project / "worker.py").write_text(WORKER.format(["to"]))
    log = tmp_path / "log"
    worker = Tethered([*COUNTERFOIL, "worker", "--reload"], log=log, orphan_signal=signal.SIGTERM)

    def logged(text, times=1):
        eventually_sync(lambda: log.read_text().count(text) >= times or not worker.running, 300)
        assert worker.running, log.read_text()

    try:
        logged("worker is ready")
        client, server = cf.connect_sync(), instance.read_record(project / FOLDER)
        assert client.call("say", {"to": "a"}, intent="a", wait=120).result == "one"
        (project / "words.py").write_text("WORD = 'two'")
        logged("worker is ready", 2)
        assert client.call("say", {"to": "b"}, intent="b", wait=120).result == "two"
        assert instance.read_record(project / FOLDER) == server

        (project / "worker.py").write_text(WORKER.format(["to", "times"]))
        logged("The worker has stopped")
        assert "`counterfoil reset " in log.read_text()
        assert local("reset", "--yes", "--json").json["transactions"] == 2
        logged("worker is ready", 3)
        again = cf.connect_sync().call("say", {"to": "a"}, intent="a", wait=120)
        assert (again.result, again.replayed) == ("two", False)

        family = process_tree(psutil.Process(worker.pid))
        cf.connect_sync().call("say", {"to": "slow"}, intent="slow", wait=0)
        eventually_sync((project / "sending").exists, 120)
        # As a service manager does, in the middle of a reload: the send must still get its answer.
        (project / "words.py").write_text("WORD = 'six'")
        logged("Stopping, once", 3)
        os.killpg(worker.pid, signal.SIGTERM)
        logged("Waiting for the worker")
        (project / "answer").touch()
        eventually_sync(lambda: not worker.running, 120)
        assert [*filter(running, family)] == [] and find_server(project) is None
        assert (project / "answered").exists()
        assert "Traceback" not in log.read_text()
    finally:
        worker.end()


def test_a_reloaded_worker_ends_with_its_supervisor(tmp_path):
    (tmp_path / "worker.py").write_text("import time\nprint('loading', flush=True)\ntime.sleep(600)")
    with subprocess.Popen(
        [*COUNTERFOIL, "worker", "--reload"], cwd=tmp_path, stdout=subprocess.PIPE
    ) as parent:
        assert parent.stdout.readline() == b"loading\n"
        [child] = psutil.Process(parent.pid).children()
        parent.kill()
    eventually_sync(lambda: not running(child))


def test_a_reloaded_worker_is_given_every_flag_or_it_is_refused():
    add_flags(parser := argparse.ArgumentParser(add_help=False))
    flags = parser.parse_args(["--queue=q", "--health-port=[::1]:80", "--log-level=error"])
    assert parser.parse_args(lasting_flags(flags)) == flags
    once = ["--migrate-identity=a", "--without-erased", "--restored"]
    assert len(once) == sum(value == parser.get_default(name) for name, value in vars(flags).items())
    for flag in once:
        with pytest.raises(cf.SetupError, match="at each reload"):
            lasting_flags(parser.parse_args([flag]))


@pytest.fixture
def ledger(tmp_path):
    Ledger.open(ledger_url(tmp_path / FOLDER)).close()
    return tmp_path / FOLDER / "ledger.db"


def test_reset_goes_ahead_only_on_a_yes(ledger, local, tmp_path):
    refused = local("reset", tmp_path)
    assert (refused.code, ledger.exists()) == (2, True) and "DONE AGAIN" in refused.out
    with Terminal("reset", str(tmp_path), env=os.environ) as terminal:
        eventually_sync(lambda: "Go ahead?" in terminal.drawn, 120)
        terminal.type("y\n")
        assert (terminal.process.wait(120), ledger.exists()) == (0, False)
    assert "nothing to reset" in local("reset", tmp_path).out


def test_a_damaged_ledger_can_be_reset(ledger, local, tmp_path):
    ledger.write_text("no database" * 100)
    assert "can't be counted" in local("reset", tmp_path, "--yes").out
    assert not ledger.exists()


@pytest.mark.parametrize("setting", ["TEMPORAL_ADDRESS", "COUNTERFOIL_LEDGER"])
def test_reset_is_refused_where_it_could_be_taken_for_that_of_a_server(ledger, local, monkeypatch, setting):
    monkeypatch.setenv(setting, "theirs")
    assert (local("reset", ledger.parents[1], "--yes").code, ledger.exists()) == (2, True)
