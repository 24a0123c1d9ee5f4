"""Reaching Temporal from a process that was forked after the SDK had been used.

The SDK's runtime doesn't survive a fork, and a second one is no cure: the native locks still list the
parent's threads, and about one such child in twelve hangs. So the child makes its calls through `relay.py`,
a fresh process. Only bytes travel: converters, codecs and interceptors still run here.
"""

import asyncio
import itertools
import os
import pickle
import socket
import subprocess
import sys
import threading
from collections.abc import Mapping
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode, ServiceClient

from counterfoil.model.errors import SetupError

_ENDED = (
    RPCStatusCode.UNAVAILABLE,
    "the process that makes this forked one's calls has ended; see standard error",
    b"",
)


def is_from_fork(error: AssertionError) -> bool:
    """The SDK raises this before it sends anything, and has no other way to ask whose a runtime is."""
    return "across forks" in str(error)


def relayed(inherited: Client) -> Client:
    """A client with the same settings that works in this process, and in any that is forked from it."""
    options = inherited.config()
    options["service_client"] = _RelayedService(inherited.service_client)
    return Client(**options)


class _RelayedService(ServiceClient):
    def __init__(self, inherited: ServiceClient) -> None:
        super().__init__(replace(inherited.config, runtime=None, lazy=False))
        # Freeing it would run native code that belongs to the parent's threads.
        self._inherited = inherited

    @property
    def worker_service_client(self) -> NoReturn:
        raise SetupError(
            "A worker can't run in a process that was forked after it had used Temporal. "
            "Fork before connecting, or start the worker as a program of its own."
        )

    def update_rpc_metadata(self, metadata: Mapping[str, str | bytes]) -> None:
        self.config.rpc_metadata = metadata

    def update_api_key(self, api_key: str | None) -> None:
        self.config.api_key = api_key

    async def _rpc_call(self, rpc: str, req: Any, resp_type: Any, *, service: str, **options: Any) -> Any:
        options["metadata"] = dict(options["metadata"])
        request = req.DESCRIPTOR.full_name, req.SerializeToString()
        answer = await _relay().call(pickle.dumps(self.config), service, rpc, request, options)
        if isinstance(answer, bytes):
            return resp_type.FromString(answer)
        status, message, details = answer
        raise RPCError(message, RPCStatusCode(status), details)


class _Relay:
    """This end of one `relay.py`, which exits when its socket closes. Any thread or event loop may use it."""

    def __init__(self) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", str(Path(__file__).with_name("relay.py"))],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                # Ctrl-C is for the application, which may still have calls to make.
                start_new_session=True,
            )
        self.running = True
        self._numbers = itertools.count()
        self._waiting: dict[int, Future[Any]] = {}
        self._sending = threading.Lock()
        threading.Thread(target=self._listen, name="counterfoil-relay", daemon=True).start()

    async def call(self, *call: object) -> Any:
        number = next(self._numbers)
        answer = self._waiting[number] = Future()
        try:
            self._send(number, call)
            return await asyncio.wrap_future(answer) if self.running else _ENDED
        except asyncio.CancelledError:
            self._send(number, None)
            raise
        finally:
            del self._waiting[number]

    def _send(self, number: int, call: object) -> None:
        with self._sending, suppress(OSError):
            self._socket.sendall(pickle.dumps((number, call)))

    def _listen(self) -> None:
        with suppress(EOFError, OSError, pickle.UnpicklingError), self._socket.makefile("rb") as answers:
            while True:
                self._answer(*pickle.load(answers))
        self.running = False
        for number in list(self._waiting):
            self._answer(number, _ENDED)
        self._process.wait()

    def _answer(self, number: int, answer: object) -> None:
        with suppress(KeyError, InvalidStateError):
            self._waiting[number].set_result(answer)


_relays: dict[int, _Relay] = {}


def _relay() -> _Relay:
    """One for each process, however many clients it has."""
    relay = _relays.get(os.getpid())
    if relay is None or not relay.running:
        try:
            relay = _relays[os.getpid()] = _Relay()
        except OSError as error:
            raise SetupError(
                f"A forked process needs to start Python to reach Temporal, and can't: {error}. "
                "Connect only after the fork."
            ) from None
    return relay
