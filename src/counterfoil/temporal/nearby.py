"""A worker in the client's own process, on the client's own connection.

Temporal can hand such a worker a new workflow in its answer to the start, but not together with an update.
So the worker passes the admission straight to the client; and the ending too, if local activities get that
far without the workflow leaving this process. Only what the ledger holds by then travels this way. A refusal
isn't final until the history has it, since a task that is retried might admit the plan.
"""

import asyncio
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Future, InvalidStateError
from contextlib import contextmanager, suppress
from typing import NamedTuple

from temporalio.client import Client

from counterfoil.core.values import Message
from counterfoil.temporal import names

Place = tuple[object, str, str]
# Not asyncio's: a blocking client has an event loop of its own. None means that Temporal has to be asked.
Word = Future[Message | None]


class Started(NamedTuple):
    request: str
    admission: Word
    ending: Word


_workers: Counter[Place] = Counter()
_started: dict[tuple[Place, str], Started] = {}


def place_of(client: Client, queue: str) -> Place:
    return client.service_client, client.namespace, queue


@contextmanager
def serving(place: Place) -> Iterator[None]:
    _workers[place] += 1
    try:
        yield
    finally:
        _workers[place] -= 1
        if not _workers[place]:
            del _workers[place]
            for _, workflow in [each for each in list(_started) if each[0] == place]:
                forget(place, workflow)


def has_worker(place: Place) -> bool:
    return place in _workers


def expect(place: Place, workflow: str, request: Message) -> Word | None:
    """Before a start. Gives its admission, unless this process has that workflow under way already."""
    mine = Started(request["id"], Future(), Future())
    return mine.admission if _started.setdefault((place, workflow), mine) is mine else None


async def ending(place: Place, workflow: str) -> Message | None:
    started = _started.get((place, workflow))
    return await heard(place, workflow, started.ending) if started else None


async def heard(place: Place, workflow: str, word: Word) -> Message | None:
    # After this long without an end to its task, the workflow may have gone to another worker.
    await asyncio.wait([asyncio.wrap_future(word)], timeout=names.TASK_TIMEOUT.total_seconds())
    if not word.done():
        forget(place, workflow)
    return word.result() if word.done() else None


def pass_on(place: Place, workflow: str, given: Message, reply: Message) -> None:
    """After each local activity."""
    if (started := _started.get((place, workflow))) is None:
        return
    if given.get("id") == started.request and "answer" in reply:
        _say(started.admission, {"answer": reply["answer"]})
    word = reply.get("next", {})
    if word.get("report") and started.admission.done():
        _say(started.ending, {"report": word["report"]})
    if not word.get("actions") or not all(each.get("local") for each in word["actions"]):
        forget(place, workflow)


def forget(place: Place, workflow: str) -> None:
    if started := _started.pop((place, workflow), None):
        _say(started.admission, None)
        _say(started.ending, None)


def _say(word: Word, what: Message | None) -> None:
    with suppress(InvalidStateError):
        word.set_result(what)
