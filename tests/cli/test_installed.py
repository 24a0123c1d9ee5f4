"""Counterfoil installed outside the checkout, with nothing configured."""

import json
import os
import re
import select
import shutil
import signal
import socket
import sys
import sysconfig
import venv
from contextlib import contextmanager

import httpx
import psutil
import pytest

from counterfoil.devserver.processes import process_tree, running
from counterfoil.sandbox.reference import PARTS
from tests.cli.commands import finished
from tests.support.processes import Tethered
from tests.support.serving import ROOT
from tests.support.waiting import eventually_sync


@pytest.fixture(scope="module")
def install(tmp_path_factory):
    """`install("wheel")` or `install("git")` gives the `bin` folder of a new environment."""
    home = tmp_path_factory.mktemp("installed")
    source = home / "source"
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore", "src", *PARTS):
        source.mkdir(exist_ok=True)
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / name)

    def requirement(origin):
        if origin == "wheel":
            finished(sys.executable, "-m", "build", "--no-isolation", "--outdir", home / "dist", source)
            return next((home / "dist").glob("*.whl"))
        git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.com"]
        for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--no-verify", "-m", "test"]):
            finished(*git, *step)
        return f"git+{source.as_uri()}"

    def install(origin):
        if not (folder := home / origin).exists():
            venv.create(folder, symlinks=True)
            # It sees our dependencies, but not our editable install, which is a .pth file among them.
            [site] = folder.glob("lib/*/site-packages")
            (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
            python = folder / "bin" / "python"
            flags = ["--no-index", "--no-deps", "--no-build-isolation", "--ignore-installed", "--no-compile"]
            finished(python, "-m", "pip", "install", *flags, requirement(origin), cwd=home)
            where = finished(python, "-c", "import counterfoil; print(counterfoil.__file__)", cwd=home)
            assert where.startswith(str(site))
        return folder / "bin"

    return install


@contextmanager
def started(command, folder, until, **env):
    """Run a command until its output has `until`. The block ends with SIGTERM, and no process may stay."""
    log = folder.with_suffix(".log")
    process = Tethered(command, log=log, cwd=folder, env=os.environ | env, orphan_signal=signal.SIGTERM)
    parent, children = psutil.Process(process.pid), set()

    def arrived():
        children.update(process_tree(parent)[1:])
        return until in log.read_text() or not process.running

    try:
        eventually_sync(arrived, 400, interval=0.3)
        assert until in log.read_text(), log.read_text()
        yield process
        os.kill(process.pid, signal.SIGTERM)
        eventually_sync(lambda: not process.running, 120)
        assert children and not [each for each in children if running(each)]
        assert "Traceback" not in log.read_text(), log.read_text()
    finally:
        process.end()


@pytest.fixture
def empty(tmp_path):
    (folder := tmp_path / "empty").mkdir()
    return folder


def test_demo_from_a_wheel_ends_by_itself_and_ignores_the_users_servers(install, empty):
    with socket.create_server(("127.0.0.1", 0)) as theirs:
        env = {
            "TEMPORAL_ADDRESS": f"127.0.0.1:{theirs.getsockname()[1]}",
            "COUNTERFOIL_LEDGER": f"sqlite:///{empty}/theirs.db",
            "TMPDIR": str(empty),
        }
        script = '"$0" demo --json > ../demo.json; echo "exit $?"'
        with started(["sh", "-c", script, install("wheel") / "counterfoil"], empty, "exit 0", **env) as demo:
            told = demo.log.read_text()
        assert select.select([theirs], [], [], 0)[0] == []
    assert [*empty.iterdir()] == []
    assert re.search("UNKNOWN.*RECONCILING.*Charges at the provider: 1 live", told, re.DOTALL)
    result = json.loads((empty.parent / "demo.json").read_text())
    held = [(each["action"], each["status"]) for each in result["records"]]
    assert held.count(("charges", "live")) == 4 and held.count(("charges", "undone")) == 3
    assert result["ok"]
    for effect in (
        ("flights", "undone"),
        ("purchase_orders", "live"),
        ("faxes", "live"),
    ):
        assert held.count(effect) == 1


def test_demo_from_a_git_url_keeps_its_pages_up_with_work_to_do(install, empty):
    counterfoil = install("git") / "counterfoil"
    with started([counterfoil, "demo", "--keep"], empty, "Ctrl-C ends the demo", TMPDIR=str(empty)) as demo:
        told = demo.log.read_text()
        assert re.search(r"All \d+ checks hold", told) and "WRONG" not in told
        with httpx.Client(trust_env=False, timeout=120, follow_redirects=True) as browser:
            review, temporal = (browser.get(url) for url in re.findall(r"http://\S+", told))
            csrf = re.search(r'name="csrf" value="(\w+)"', review.text)[1]
            signed_out = browser.post(review.url.join("/logout"), data={"csrf": csrf})
            token = re.search(r"give this token:\s+(\S+)", told)[1]
            again = browser.post(signed_out.url, data={"token": token})
        assert review.status_code == temporal.status_code == 200
        assert "<h1>Sign in</h1>" in signed_out.text and "<h1>Inbox</h1>" in again.text
        assert all(intent in review.text for intent in ("pay-ABC-7731", "fax-mandate-13", "renew-acct-42"))
        env = os.environ | {"TEMPORAL_ADDRESS": re.search(r"TEMPORAL_ADDRESS=(\S+)", told)[1]}
        inbox = json.loads(finished(counterfoil, "inbox", "--json", env=env))
        assert len(inbox["gates"]) == 1
        assert sorted(each["kind"] for each in inbox["cases"]) == ["undo_failed", "unknown"]
    assert [*empty.iterdir()] == []


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_init_gives_a_project_that_runs_on_the_embedded_server(install, origin, empty, sandbox):
    counterfoil, python = install(origin) / "counterfoil", install(origin) / "python"
    assert "counterfoil run workflows/upgrade.yaml" in finished(counterfoil, "init", cwd=empty)
    with started([counterfoil, "worker"], empty, "worker is ready"):
        assert "upgrade-acct-42: committed" in finished(python, "workflows/agent.py", cwd=empty)
        again = ["run", "upgrade.yaml", "--intent", "once-more"]
        assert "first receipt" in finished(counterfoil, *again, cwd=empty / "workflows")
    assert len(sandbox.records("charges")) == 1
    assert (empty / ".counterfoil" / "ledger.db").exists()
    finished(counterfoil, "init", "--minimal", "small", cwd=empty)
    assert sorted(os.listdir(empty / "small")) == ["agent.py", "test_worker.py", "worker.py"]
