"""A worker's connection to the tester: one JSON message a line. The worker ends when it closes."""

import asyncio
import json
import os
import queue
import signal
import socket
import threading
import time
from typing import Any, NoReturn

# The tester has judged the run. Any other line from it is a reply.
OVER = b"over\n"


class Link:
    def __init__(self, port: int, token: str) -> None:
        self._socket = socket.create_connection(("127.0.0.1", port))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._lock = threading.Lock()
        self._replies: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self.is_over = False
        threading.Thread(target=self._listen, daemon=True).start()
        self.send("hello", token=token, pid=os.getpid())

    def send(self, kind: str, **fields: Any) -> None:
        """It blocks, so that what is sent just before a kill is not lost with the process."""
        line = json.dumps({"kind": kind, "at": time.time(), **fields}, default=str)
        with self._lock:
            self._socket.sendall(f"{line}\n".encode())

    async def ask(self, kind: str, **fields: Any) -> None:
        """Wait until the tester has done something."""
        self.send(kind, **fields)
        await asyncio.to_thread(self._replies.get)

    def die(self, where: str, **fields: Any) -> NoReturn:
        self.send("dying", text=f"SIGKILL {where}", **fields)
        # On Windows, any other signal is as abrupt.
        os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
        raise AssertionError("a killed process carried on")

    def _listen(self) -> None:
        try:
            for line in self._socket.makefile("rb"):
                if line == OVER:
                    self.is_over = True
                else:
                    self._replies.put(line)
        finally:
            os._exit(0)
