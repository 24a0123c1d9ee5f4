"""Find the `temporal` program, or install it into the user's cache."""

import asyncio
import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import platformdirs
import psutil

from counterfoil.devserver.processes import DETACHED, kill_tree, locked, log_tail
from counterfoil.model.errors import SetupError

SETTING = "COUNTERFOIL_TEMPORAL_BIN"
# Older servers have update-with-start turned off, so each plan would need a second workflow.
OLDEST_SERVER = (1, 26)
VERSION_SECONDS = 60.0
STALL_SECONDS = 60.0
DOWNLOAD_SECONDS = 1200.0

_SOURCES = {"conda": "conda-forge", "sdk": "Temporal's download site"}
_NAME = "temporal.exe" if os.name == "nt" else "temporal"
_REMEDY = (
    "Install the Temporal CLI (https://docs.temporal.io/cli) and put it on PATH or name it in "
    f"{SETTING}, or set TEMPORAL_ADDRESS to use a server that is already running."
)


async def temporal_program() -> Path:
    """The program named by the setting, else the one on PATH, else our own copy."""
    if setting := os.environ.get(SETTING, "").strip():
        program = Path(shutil.which(os.path.expanduser(setting)) or setting).absolute()
        if problem := await _problem_with(program):
            raise SetupError(
                f"{SETTING} is {setting!r}, which {problem}. Point it at the `temporal` program, "
                "or unset it and Counterfoil will install one."
            )
        return program
    if found := shutil.which("temporal"):
        if not (problem := await _problem_with(Path(found))):
            return Path(found).absolute()
        _say(f"Not using {found}, which {problem}.")
    program = platformdirs.user_cache_path("counterfoil", appauthor=False) / "bin" / _NAME
    if await _problem_with(program):
        try:
            await _install(program)
        except OSError as error:
            raise SetupError(f"Can't install Temporal in {program.parent}: {error}. {_REMEDY}") from error
    return program


async def _problem_with(program: Path) -> str | None:
    if not os.path.isfile(program):
        return "is not a file"
    try:
        run = await asyncio.to_thread(
            subprocess.run,
            [str(program), "--version"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=VERSION_SECONDS,
        )
    except OSError as error:
        return f"can't be run ({error.strerror})"
    except subprocess.TimeoutExpired:
        return "doesn't answer `--version`"
    version = re.search(rb"temporal version .*server (\d+)\.(\d+)", run.stdout, re.IGNORECASE)
    if version is None:
        return "is not the Temporal CLI"
    if (int(version[1]), int(version[2])) < OLDEST_SERVER:
        return "holds a Temporal server older than {}.{}".format(*OLDEST_SERVER)
    return None


async def _install(program: Path) -> None:
    program.parent.mkdir(parents=True, exist_ok=True)
    async with locked(
        program.with_name("install.lock"),
        seconds=len(_SOURCES) * (DOWNLOAD_SECONDS + VERSION_SECONDS),
        on_wait=lambda: _say("Waiting for another process to install Temporal."),
    ):
        if not await _problem_with(program):
            return
        # One fixed name, so that what a killed install left behind is cleared by the next.
        scratch = program.with_name("partial")
        failures = []
        for source, title in _SOURCES.items():
            _say(f"Installing Temporal's dev server from {title}. This happens once.")
            shutil.rmtree(scratch, ignore_errors=True)
            scratch.mkdir(exist_ok=True)
            try:
                failure = await _download(source, scratch)
                if not failure and (problem := await _problem_with(scratch / _NAME)):
                    failure = f"the download {problem}"
                if not failure:
                    os.replace(scratch / _NAME, program)
                    _say(f"Installed {program}")
                    return
                failures.append(f"  {title}: {failure}")
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
        raise SetupError("\n".join(["Can't download Temporal's dev server.", *failures, _REMEDY]))


async def _download(source: str, scratch: Path) -> str | None:
    """Put the program in `scratch`, or say why not.

    Both downloaders are native code that can't be interrupted, so they run in a process that can be killed.
    """
    script, log = str(Path(__file__).with_name("download.py")), scratch / "log"
    with log.open("wb") as output:
        child = subprocess.Popen(
            [sys.executable, "-P", script, source, str(scratch / _NAME)],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            **DETACHED,
        )
    terminal = sys.stderr.isatty()
    began = grew = shown = time.monotonic()
    size = 0
    try:
        while child.poll() is None:
            await asyncio.sleep(0.2)
            now = time.monotonic()
            if (latest := _bytes_in(scratch)) != size:
                size, grew = latest, now
            if now - grew > STALL_SECONDS:
                return f"nothing arrived for {STALL_SECONDS:g} s"
            if now - began > DOWNLOAD_SECONDS:
                return f"not finished after {DOWNLOAD_SECONDS:g} s"
            if terminal or now - shown > 5:
                shown = now
                _say(f"  {size / 1e6:4.0f} MB unpacked, {now - began:.0f} s", end="\r" if terminal else "\n")
        return log_tail(log, lines=1) if child.returncode else None
    finally:
        if child.poll() is None:
            kill_tree(psutil.Process(child.pid))
        child.communicate()
        if terminal:
            _say("")


def _bytes_in(folder: Path) -> int:
    sizes = {}
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                status = os.lstat(os.path.join(parent, name))
                sizes[status.st_ino] = status.st_size
    return sum(sizes.values())


def _say(text: str, end: str = "\n") -> None:
    print(text, end=end, file=sys.stderr, flush=True)
