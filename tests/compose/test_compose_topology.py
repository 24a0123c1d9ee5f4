"""The Compose file's services as plain processes, with its own commands, settings and health checks.

Only addresses and the namespace's name differ. Temporal's dev server stands in for the `temporal` service.
"""

import asyncio
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import uuid
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import psycopg
import pytest
import temporalio.client

from counterfoil.devserver.command import free_port
from counterfoil.sandbox import Sandbox
from counterfoil.temporal import search, sweeper
from tests.support.postgres import postgres_programs
from tests.support.processes import Tethered
from tests.support.serving import ROOT
from tests.support.waiting import eventually_sync

SWEEPER = sweeper.schedule_id("counterfoil")


@pytest.fixture
def image(tmp_path):
    """A folder with what the Dockerfile copies, from what .dockerignore lets through."""
    folder, admitted = tmp_path / "app", re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.M)
    folder.mkdir()
    for line in re.findall(r"^COPY (.*)", (ROOT / "Dockerfile").read_text(), re.M):
        *sources, target = line.split()
        for source in sources:
            assert source in admitted
            if (ROOT / source).is_dir():
                shutil.copytree(ROOT / source, folder / target, ignore=shutil.ignore_patterns("__pycache__"))
            else:
                shutil.copy(ROOT / source, folder / target)
    return folder


def test_the_package_builds_from_what_the_dockerfile_copies(image):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel"], cwd=image, check=True)
    assert len([*image.glob("dist/counterfoil-*.whl")]) == 1


class Stack:
    def __init__(self, services, folder, changes, path):
        self.services, self.folder, self._changes, self._path = services, folder, changes, path
        self._health_ports = defaultdict(free_port)

    def local(self, text, name=None):
        """Each container has a loopback of its own, so each worker's health port differs."""
        changes = self._changes | {"8401": str(self._health_ports[name])}
        return re.sub("|".join(map(re.escape, changes)), lambda found: changes[found[0]], text)

    def options(self, name):
        env = {key: self.local(value) for key, value in self.services[name].get("environment", {}).items()}
        return {"cwd": self.folder, "env": env | {"PATH": self._path, "HOME": str(self.folder)}}

    def run(self, name, command, check=True):
        done = subprocess.run(
            [self.local(each, name) for each in command], capture_output=True, text=True, **self.options(name)
        )
        assert done.returncode == 0 or not check, done.stdout + done.stderr
        return done

    def start(self, name):
        command = [self.local(each, name) for each in self.services[name]["command"]]
        return Tethered(command, log=self.folder / f"{name}.log", **self.options(name))

    def is_healthy(self, name):
        return self.run(name, self.services[name]["healthcheck"]["test"][1:], check=False).returncode == 0

    def says(self, name, pattern):
        def said():
            log = (self.folder / f"{name}.log").read_text()
            assert re.search(pattern, log), log
            return re.search(pattern, log)

        return eventually_sync(said, 180)


@pytest.fixture
def stack(services, image, temporal_server, temporal_cli, postgres_server, postgres_url):
    settings = services["ledger"]["environment"]
    user, password = settings["POSTGRES_USER"], settings["POSTGRES_PASSWORD"]
    database = urlsplit(postgres_url).path[1:]
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        connection.execute(f"CREATE ROLE {user} LOGIN PASSWORD '{password}'")
        connection.execute(f"ALTER DATABASE {database} OWNER TO {user}")
    sandbox = free_port()
    changes = {
        "temporal:7233": temporal_server.address,
        f"ledger:5432/{user}": f"127.0.0.1:{postgres_server.port}/{database}",
        "5432": str(postgres_server.port),
        "sandbox:8787": f"127.0.0.1:{sandbox}",
        "8787": str(sandbox),
        "8400": str(free_port(other_than=sandbox)),
        "0.0.0.0": "127.0.0.1",
        "default": f"compose-{uuid.uuid4().hex}",
    }
    folders = (Path(sys.executable).parent, Path(temporal_cli).parent, postgres_programs(), os.defpath)
    return Stack(services, image, changes, os.pathsep.join(map(str, folders)))


def test_the_stack_runs_the_manuals_plan_once_and_carries_on_with_one_worker_killed(stack):
    job = stack.services["temporal-namespace"]
    for _ in range(2):
        stack.run("temporal-namespace", job["entrypoint"] + job["command"])
    assert stack.is_healthy("ledger")
    assert (
        not stack.is_healthy("sandbox") and not stack.is_healthy("serve") and not stack.is_healthy("worker-1")
    )

    with ExitStack() as running:
        processes = {}
        for name in (name for name, each in stack.services.items() if "build" in each):
            processes[name] = stack.start(name)
            running.callback(processes[name].end)
        running.callback(with_temporal, stack, lambda client: client.get_schedule_handle(SWEEPER).delete())
        for name in ("worker-1", "worker-2"):
            assert json.loads(stack.says(name, ".*worker is ready.*")[0])["level"] == "INFO"
        token = stack.says("serve", r"Agent's token: (\S+)")[1]
        for name in ("sandbox", "serve", "worker-1", "worker-2"):
            eventually_sync(lambda name=name: stack.is_healthy(name), 120)
        assert with_temporal(stack, search.are_registered)

        sandbox = Sandbox(stack.local("http://sandbox:8787"))
        sandbox.fault("charges", "lose_response")
        manual = (ROOT / "docs/operating.md").read_text()
        stack.run("worker-1", shlex.split(re.search(r"^docker compose exec worker-1 (.*)", manual, re.M)[1]))
        assert [len(sandbox.live(each)) for each in ("charges", "entries", "accounts")] == [1, 1, 1]

        processes["worker-1"].end(signal.SIGKILL)
        assert not stack.is_healthy("worker-1") and stack.is_healthy("worker-2")
        call = {"intent": "second", "tool": "charge", "args": {"invoice": "B", "customer": "7", "cents": 5}}

        def through_the_service():
            url, headers = stack.local("http://127.0.0.1:8400/v1/call"), {"Authorization": f"Bearer {token}"}
            answer = httpx.post(url, json=call, headers=headers, timeout=120, trust_env=False)
            assert answer.json().get("current_state") == "COMMITTED", answer.text
            return True

        eventually_sync(through_the_service, 180)
        assert len(sandbox.live("charges", invoice="B")) == 1


def with_temporal(stack, work):
    async def connected():
        address, namespace = stack.local("temporal:7233"), stack.local("default")
        return await work(await temporalio.client.Client.connect(address, namespace=namespace))

    return asyncio.run(connected())
