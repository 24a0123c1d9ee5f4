"""Follows a page as a reader would: saves its files, runs its commands, and compares what they print."""

import os
import re
import shlex
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from tests.support.processes import Tethered
from tests.support.waiting import eventually_sync

# A block, and the paragraph before it.
BLOCK = re.compile(r"^([^\n]*)\n\n```(\w+)\n(.*?)(?=^```)", re.MULTILINE | re.DOTALL)


def fits(shown, printed):
    """On a page, `...` stands for any text, and GATE_ID for a gate's id."""
    pattern = re.escape(shown).replace("GATE_ID", r"gate_\w+")
    pattern = pattern.replace(re.escape("...\n"), ".*").replace(re.escape("..."), ".*")
    return re.fullmatch(pattern, printed, re.DOTALL) is not None


class Reader(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.ran, self._gate = folder, 0, ""
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        # The reader has none of the pytest plugins that our own tests bring.
        plugins = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_PLUGINS": "counterfoil.testing._fixtures"}
        self._env = os.environ | plugins | {"PATH": path, "PYTHONUNBUFFERED": "1"}

    def follow(self, text):
        blocks = BLOCK.findall(text)
        assert len(blocks) == len(re.findall(r"^```\w", text, re.MULTILINE))
        for before, language, body in blocks:
            if language == "python":
                self._save(before, body)
            elif language == "console":
                for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", body, re.MULTILINE):
                    self._run(command, shown)

    def printed_by(self, words):
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "stdin": subprocess.DEVNULL}
        done = subprocess.run(words, cwd=self.folder, env=self._env, text=True, timeout=300, **streams)
        assert done.returncode == 0, done.stdout
        return done.stdout

    def _save(self, before, body):
        if named := re.fullmatch(r"\*\*(\S+)\*\*", before):
            (self.folder / named[1]).write_text(body)
            return
        kept, is_there, line = (file := self.folder / "worker.py").read_text().rpartition("runtime = ")
        assert is_there and "`runtime` line" in before
        file.write_text(kept + body + (f"runtime = {line}" if "above the" in before else ""))

    def _run(self, command, shown):
        words = shlex.split(command.replace("GATE_ID", self._gate))
        self.ran += 1
        if words == ["counterfoil", "worker"]:
            log = self.folder.with_suffix(".log")
            worker = Tethered(words, log=log, cwd=self.folder, env=self._env, orphan_signal=signal.SIGTERM)
            self.callback(worker.end, signal.SIGTERM)
            eventually_sync(lambda: "worker is ready" in log.read_text() or not worker.running, 300)
            return
        if words[:2] == ["counterfoil", "show"]:
            # A reader is slower than the worker, and would look again.
            eventually_sync(lambda: fits(shown, self.printed_by(words)), 120)
            return
        printed = self.printed_by(words)
        self._gate = next(iter(re.findall(r"gate_[0-9a-f]+\b", printed)), self._gate)
        assert fits(shown, printed), f"$ {command}\n{printed}"
