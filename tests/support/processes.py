"""A child process that can't outlive the one that started it, and a server that runs as one."""

import signal
import subprocess
from contextlib import suppress

import psutil

from counterfoil.devserver.command import free_port
from counterfoil.devserver.processes import process_tree, running
from tests.support.waiting import eventually_sync

START_ATTEMPTS = 3


class Tethered:
    """Starts `command`, and a shell that signals it when our end of a pipe closes, as it does on SIGKILL."""

    def __init__(self, command, *, log, orphan_signal=signal.SIGKILL, **options):
        self.log = log
        with open(log, "wb") as output:
            self._child = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                **options,
            )
        self.pid = self._child.pid
        self._process = psutil.Process(self.pid)
        self._tether = subprocess.Popen(
            ["/bin/sh", "-c", f"read _; kill -{int(orphan_signal)} -{self.pid}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    @property
    def running(self):
        # Not poll(): a dead child keeps its pid reserved until end() has dismissed the tether.
        return running(self._process)

    def end(self, how=signal.SIGKILL):
        """Signal it, wait until it is gone, and kill whatever it started."""
        members = process_tree(self._process)
        try:
            with suppress(psutil.NoSuchProcess):
                self._process.send_signal(how)
            eventually_sync(lambda: not self.running)
        finally:
            for member in members:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
            self._tether.kill()
            self._tether.communicate()
            self._child.wait()
        eventually_sync(lambda: not any(map(running, members)))


class Server:
    """`with` it, or start() and stop(). Its port and its data survive kill() and restart().

    A subclass has `_launch()`, which gives a Tethered, `_answers()` and `stop()`.
    """

    _process = port = None

    def start(self):
        assert self._process is None, "already started"
        first = self.port is None
        # Another process can take a port between our choosing it and the server binding it.
        for _ in range(START_ATTEMPTS):
            if first:
                self._choose_ports()
            process = self._process = self._launch()
            try:
                eventually_sync(lambda: not self._process.running or self._answers(), 120)
            except BaseException:
                self.kill()
                raise
            if process.running:
                return self
            self.kill()
        raise RuntimeError(f"{type(self).__name__} didn't start:\n{process.log.read_text()[-4000:]}")

    def kill(self):
        """SIGKILL the server and all that it started."""
        self._end(signal.SIGKILL)

    def restart(self):
        """SIGKILL it if it is running, then start it on the same port and data."""
        self.kill()
        return self.start()

    def _choose_ports(self):
        self.port = free_port()

    def _end(self, how):
        process, self._process = self._process, None
        if process:
            process.end(how)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()
