import json
import os
import shutil
import subprocess

import pytest

from tests.support import conda
from tests.support.serving import ROOT


def compose_program():
    """From PATH, or else installed from conda-forge."""
    return shutil.which("docker-compose") or conda.installed("docker-compose", ">=2.24") / "docker-compose"


@pytest.fixture(scope="session")
def services():
    """The services as Compose itself reads them. This needs no Docker engine."""
    command = [compose_program(), "--env-file", os.devnull, "config", "--format", "json"]
    done = subprocess.run(command, cwd=ROOT, env={"PATH": os.defpath}, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout.replace("$$", "$"))["services"]
