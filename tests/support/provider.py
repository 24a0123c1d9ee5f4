"""A provider that keeps its own records, and misbehaves as it is told."""

import asyncio
from collections import defaultdict
from typing import NamedTuple


class After(NamedTuple):
    """The effect happens, and then the caller gets this error."""

    error: BaseException


class Slow(NamedTuple):
    """It takes this long, and then does `act`."""

    seconds: float
    act: object = None


class Late(NamedTuple):
    """The caller's connection drops, and the effect happens this much later."""

    seconds: float


LOST_REQUEST = ConnectionError("the request was lost")
LOST_RESPONSE = After(ConnectionError("the response was lost"))


class Provider:
    """An act is None (it works), an error (nothing happens), or one of the classes above.

    A record with `of` undoes the record with that id.
    """

    def __init__(self):
        self.records = []
        self.requests = []
        self.dedupes = set()
        """The kinds for which a repeated key gets the first answer."""
        self.lookups_work = True
        self._next = defaultdict(list)
        self._always = {}

    def next(self, kind, *acts):
        self._next[kind] += acts

    def always(self, kind, act):
        self._always[kind] = act

    async def send(self, kind, key, **fields):
        self.requests.append({"kind": kind, "key": key, "at": asyncio.get_running_loop().time(), **fields})
        act = self._next[kind].pop(0) if self._next[kind] else self._always.get(kind)
        if isinstance(act, Slow):
            await asyncio.sleep(act.seconds)
            act = act.act
        if isinstance(act, Late):
            asyncio.get_running_loop().call_later(act.seconds, lambda: self.land(kind, key, **fields))
            raise ConnectionError("the connection dropped")
        if isinstance(act, BaseException):
            raise act
        record = self.land(kind, key, **fields)
        if act:
            raise act.error
        return record

    async def find(self, kind, key):
        if not self.lookups_work:
            raise ConnectionError("search is down")
        return [each for each in self.made(kind) if each["key"] == key]

    def land(self, kind, key, **fields):
        earlier = [each for each in self.made(kind) if each["key"] == key and kind in self.dedupes]
        if not earlier:
            self.records.append(
                {"id": f"{kind}-{len(self.made(kind)) + 1}", "kind": kind, "key": key, **fields}
            )
        return dict(earlier[0] if earlier else self.records[-1])

    def made(self, kind):
        return [each for each in self.records if each["kind"] == kind]

    def asked(self, kind):
        return [each for each in self.requests if each["kind"] == kind]

    @property
    def history(self):
        return [each["kind"] for each in self.records]

    @property
    def live(self):
        """The ids of the effects that stand. Undoing one twice, or one that never was, is an error."""
        standing = [each["id"] for each in self.records if "of" not in each]
        for each in self.records:
            if "of" in each:
                assert each["of"] in standing, f"{each['id']} undoes {each['of']}, which doesn't stand"
                standing.remove(each["of"])
        return standing
