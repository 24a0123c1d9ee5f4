"""Finding and installing the `temporal` program."""

import asyncio
import os
import socket
import subprocess
import sys

import platformdirs
import psutil
import pytest

from counterfoil.devserver import program
from counterfoil.devserver.program import temporal_program
from counterfoil.model.errors import SetupError

CURRENT = "temporal version 1.7.0 (Server 1.31.0, UI 2.49.1)"


def script(path, says=CURRENT):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\necho '{says}'\n")
    path.chmod(0o755)
    return path


@pytest.fixture(autouse=True)
def cached(tmp_path, monkeypatch):
    """A machine with no `temporal` on it; the place where one would be cached."""
    monkeypatch.delenv("COUNTERFOIL_TEMPORAL_BIN", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path / "path"))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return platformdirs.user_cache_path("counterfoil") / "bin" / "temporal"


@pytest.fixture
def proxy(monkeypatch):
    """Sends every download to a socket of ours, which refuses connections until told to listen."""
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        for name in list(os.environ):
            if name.lower().endswith("_proxy"):
                monkeypatch.delenv(name)
        for name in ("HTTPS_PROXY", "HTTP_PROXY"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{listener.getsockname()[1]}")
        yield listener


async def test_the_setting_comes_before_path_and_path_before_the_cache(tmp_path, cached, monkeypatch, proxy):
    script(cached)
    assert await temporal_program() == cached
    on_path = script(tmp_path / "path" / "temporal")
    assert await temporal_program() == on_path
    named = script(tmp_path / "my tools" / "temporal-1.7")
    monkeypatch.setenv("COUNTERFOIL_TEMPORAL_BIN", "~/my tools/temporal-1.7")
    assert await temporal_program() == named


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: None, "is not a file"),
        (lambda path: path.mkdir(), "is not a file"),
        (lambda path: script(path).chmod(0o644), "can't be run"),
        (lambda path: script(path, "tctl version 1.18"), "is not the Temporal CLI"),
        (lambda path: script(path, "temporal version 0.11.0 (server 1.22.4) (ui 2.21.3)"), "older than 1.26"),
    ],
)
async def test_a_bad_setting_is_an_error_and_not_passed_over(tmp_path, cached, monkeypatch, make, cause):
    script(cached)
    make(tmp_path / "named")
    monkeypatch.setenv("COUNTERFOIL_TEMPORAL_BIN", str(tmp_path / "named"))
    with pytest.raises(SetupError, match=f"COUNTERFOIL_TEMPORAL_BIN .* {cause}.* unset it"):
        await temporal_program()


async def test_an_old_program_on_path_is_passed_over_with_a_note(tmp_path, cached, capsys):
    script(cached)
    script(tmp_path / "path" / "temporal", "temporal version 1.1.1 (Server 1.25.1, UI 2.31.2)")
    assert await temporal_program() == cached
    assert "older than 1.26" in capsys.readouterr().err


async def test_a_cache_that_cannot_be_written_is_explained(cached):
    cached.parent.parent.mkdir(parents=True)
    cached.parent.touch()
    with pytest.raises(SetupError, match=r"Can't install Temporal in .*COUNTERFOIL_TEMPORAL_BIN"):
        await temporal_program()


async def test_with_no_network_the_error_names_both_sources_and_the_remedy(cached, proxy):
    with pytest.raises(SetupError, match=r"(?s)conda-forge: \w.*download site: \w.*COUNTERFOIL_TEMPORAL_BIN"):
        await temporal_program()
    assert {path.name for path in cached.parent.iterdir()} <= {"install.lock"}


async def test_a_download_that_stalls_is_given_up_and_leaves_no_process(proxy, monkeypatch):
    proxy.listen()
    monkeypatch.setattr(program, "STALL_SECONDS", 0.5)
    before = set(psutil.Process().children())
    with pytest.raises(SetupError, match=r"conda-forge: nothing arrived.*\n.*site: nothing arrived"):
        await temporal_program()
    assert set(psutil.Process().children()) <= before


async def test_processes_that_start_together_install_once_over_a_broken_copy(cached):
    script(cached, "truncated")
    (cached.parent / "partial" / "left by a killed install").mkdir(parents=True)
    code = f"import asyncio, {program.__name__} as p; print(asyncio.run(p.temporal_program()))"
    runs = await asyncio.gather(
        *(
            asyncio.to_thread(subprocess.run, [sys.executable, "-c", code], capture_output=True, text=True)
            for _ in range(3)
        )
    )
    progress = "".join(run.stderr for run in runs)
    try:
        assert [run.stdout for run in runs] == [f"{cached}\n"] * 3, progress
        assert progress.count("Installed ") == 1
        assert b"Server 1." in subprocess.check_output([cached, "--version"])
        assert {path.name for path in cached.parent.iterdir()} <= {"temporal", "install.lock"}
    finally:
        # pytest keeps its last few temporary folders, and this file is over 500 MB.
        cached.unlink()
