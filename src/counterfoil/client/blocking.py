"""The client, for code that isn't async. Its calls run on one event loop in a thread of its own."""

import asyncio
import os
import threading
from collections.abc import Callable, Coroutine
from functools import cache, wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

import temporalio.client

from counterfoil.client.client import Client, connect
from counterfoil.client.incidents import Labels
from counterfoil.client.recall import Recall
from counterfoil.client.transaction import Transaction

P = ParamSpec("P")
T = TypeVar("T")
H = TypeVar("H")
Method = Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]


@cache
def _loop(process: int) -> asyncio.AbstractEventLoop:
    """One for each process, since a fork doesn't copy the thread."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="counterfoil-client", daemon=True).start()
    return loop


def wait_for(work: Coroutine[Any, Any, T]) -> T:
    future = asyncio.run_coroutine_threadsafe(work, _loop(os.getpid()))
    try:
        return future.result()
    finally:
        future.cancel()


def _blocking(method: Method[P, T]) -> Callable[Concatenate[Any, P], T]:
    @wraps(method)
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._wait(method(self._inner, *args, **kwargs))  # type: ignore[no-any-return]

    return call


def _opening(method: Method[P, T], handle: Callable[[T, Any], H]) -> Callable[Concatenate[Any, P], H]:
    @wraps(method)
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> H:
        return handle(self._wait(method(self._inner, *args, **kwargs)), self._wait)

    return call


class SyncTransaction:
    def __init__(self, inner: Transaction, wait: Callable[[Any], Any]) -> None:
        self._inner = inner
        self._wait = wait
        self.intent = inner.intent

    report = _blocking(Transaction.report)
    result = _blocking(Transaction.result)
    journal = _blocking(Transaction.journal)
    call = _blocking(Transaction.call)
    undo = _blocking(Transaction.undo)
    commit = _blocking(Transaction.commit)
    abort = _blocking(Transaction.abort)


class SyncRecall:
    def __init__(self, inner: Recall, wait: Callable[[Any], Any]) -> None:
        self._inner = inner
        self._wait = wait
        self.id = inner.id

    progress = _blocking(Recall.progress)
    report = _blocking(Recall.report)
    result = _blocking(Recall.result)
    cancel = _blocking(Recall.cancel)


class SyncClient:
    def __init__(self, inner: Client, wait: Callable[[Any], Any] = wait_for) -> None:
        self._inner = inner
        self._wait = wait
        self.agent = inner.agent
        self.tenant = inner.tenant

    @property
    def labels(self) -> dict[str, str]:
        return self._inner.labels

    def acting_as(
        self, agent: str, tenant: str | None = None, *, labels: Labels | None = None
    ) -> "SyncClient":
        return SyncClient(self._inner.acting_as(agent, tenant, labels=labels), self._wait)

    submit = _opening(Client.submit, SyncTransaction)
    begin = _opening(Client.begin, SyncTransaction)
    get = _opening(Client.get, SyncTransaction)
    undo = _opening(Client.undo, SyncTransaction)
    call = _blocking(Client.call)
    check = _blocking(Client.check)
    dry_run = _blocking(Client.dry_run)
    tools = _blocking(Client.tools)
    list = _blocking(Client.list)
    inbox = _blocking(Client.inbox)
    approve = _blocking(Client.approve)
    send_back = _blocking(Client.send_back)
    deny = _blocking(Client.deny)
    resolve = _blocking(Client.resolve)
    evidence = _blocking(Client.evidence)
    unmatched = _blocking(Client.unmatched)
    cancel = _blocking(Client.cancel)
    preview_undo = _blocking(Client.preview_undo)
    pause = _blocking(Client.pause)
    resume = _blocking(Client.resume)
    end_restore = _blocking(Client.end_restore)
    exposure = _blocking(Client.exposure)
    reach = _blocking(Client.reach)
    stats = _blocking(Client.stats)
    audit = _blocking(Client.audit)
    export = _blocking(Client.export)
    find = _blocking(Client.find)
    halt = _blocking(Client.halt)
    release = _blocking(Client.release)
    halts = _blocking(Client.halts)
    preview_recall = _blocking(Client.preview_recall)
    recalls = _blocking(Client.recalls)
    preview_erase = _blocking(Client.preview_erase)
    erase = _blocking(Client.erase)
    preview_prune = _blocking(Client.preview_prune)
    prune = _blocking(Client.prune)
    erasure = _blocking(Client.erasure)
    erasures = _blocking(Client.erasures)
    recall = _opening(Client.recall, SyncRecall)
    get_recall = _opening(Client.get_recall, SyncRecall)


def connect_sync(
    agent: str = "agent",
    tenant: str | None = None,
    *,
    temporal: temporalio.client.Client | None = None,
    task_queue: str | None = None,
    labels: Labels | None = None,
) -> SyncClient:
    """`connect`, giving a client with the same methods, none of them async."""
    return SyncClient(
        wait_for(connect(agent, tenant, temporal=temporal, task_queue=task_queue, labels=labels))
    )
