"""A worker in the client's own process, on the client's own connection.

Temporal can hand such a worker a new workflow in its answer to the start, but not together with an update.
So the worker passes the admission straight to the client. Only an admission travels this way, since it is
in the ledger by then. A refusal isn't final until the history has it: a retried task might admit the plan.
"""

import asyncio
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Future, InvalidStateError
from contextlib import contextmanager, suppress

from temporalio.client import Client

from counterfoil.core.values import Message

_workers: Counter[tuple[object, str, str]] = Counter()
# Not asyncio's futures: a blocking client has an event loop of its own.
_listeners: dict[str, Future[Message | None]] = {}


@contextmanager
def serving(client: Client, queue: str) -> Iterator[None]:
    place = _place(client, queue)
    _workers[place] += 1
    try:
        yield
    finally:
        _workers[place] -= 1
        if not _workers[place]:
            del _workers[place]


def has_worker(client: Client, queue: str) -> bool:
    return _place(client, queue) in _workers


@contextmanager
def listening(request: Message) -> Iterator["asyncio.Future[Message | None]"]:
    """Gives the reply if it is an admission, and None if it is anything else. It may never give either."""
    heard = _listeners[request["id"]] = Future()
    try:
        yield asyncio.wrap_future(heard)
    finally:
        _listeners.pop(request["id"], None)


def pass_on(request: Message, reply: Message) -> None:
    if heard := _listeners.pop(str(request.get("id")), None):
        with suppress(InvalidStateError):
            heard.set_result({"answer": reply["answer"]} if "answer" in reply else None)


def _place(client: Client, queue: str) -> tuple[object, str, str]:
    return client.service_client, client.namespace, queue
