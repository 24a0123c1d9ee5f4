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
from dataclasses import dataclass, field

from temporalio.client import Client

from counterfoil.model.protocol import names
from counterfoil.model.protocol.wire import Instructions, Reply
from counterfoil.model.values import Message

Place = tuple[object, str, str]
# Not asyncio's: a blocking client has an event loop of its own. None means that Temporal has to be asked.
Notice = Future[Reply | None]

# Well short of the turns after which a run hands over to a new one, which any worker may take.
MOST_TURNS = 50


@dataclass
class Started:
    request: str
    admission: Notice = field(default_factory=Future)
    ending: Notice = field(default_factory=Future)
    turns: int = 0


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


def expect(place: Place, workflow: str, request: Message) -> Notice | None:
    """Before a start. Gives its admission, unless this process has that workflow under way already."""
    mine = Started(request["id"])
    return mine.admission if _started.setdefault((place, workflow), mine) is mine else None


async def ending(place: Place, workflow: str) -> Reply | None:
    started = _started.get((place, workflow))
    return await heard(place, workflow, started.ending) if started else None


async def heard(place: Place, workflow: str, notice: Notice) -> Reply | None:
    # After this long without an end to its task, the workflow may have gone to another worker.
    await asyncio.wait([asyncio.wrap_future(notice)], timeout=names.TASK_TIMEOUT.total_seconds())
    if not notice.done():
        forget(place, workflow)
    return notice.result() if notice.done() else None


def pass_on(place: Place, workflow: str, given: Message, reply: Reply) -> None:
    """After each local activity."""
    if (started := _started.get((place, workflow))) is None:
        return
    if given.get("id") == started.request and "answer" in reply:
        _resolve(started.admission, {"answer": reply["answer"]})
    started.turns += 1
    instructions = reply.get("next") or Instructions()
    if instructions.get("report") and started.admission.done():
        _resolve(started.ending, {"report": instructions["report"]})
    stays = instructions.get("actions") and all(each.get("local") for each in instructions["actions"])
    if not stays or started.turns >= MOST_TURNS:
        forget(place, workflow)
    elif started.turns == 1:
        # Nothing tells this process if a task times out and another worker takes it.
        timeout = names.TASK_TIMEOUT.total_seconds()
        asyncio.get_running_loop().call_later(timeout, _expire, place, workflow, started)


def forget(place: Place, workflow: str) -> None:
    if started := _started.pop((place, workflow), None):
        _resolve(started.admission, None)
        _resolve(started.ending, None)


def _expire(place: Place, workflow: str, started: Started) -> None:
    if _started.get((place, workflow)) is started:
        forget(place, workflow)


def _resolve(notice: Notice, what: Reply | None) -> None:
    with suppress(InvalidStateError):
        notice.set_result(what)
