"""The loop that a transaction's workflow runs. It knows no rules: it does what the last reply says.

Workflows, `cf.testing` and the simulator all run this same loop. Temporal replays it, so a change to
the order of what it asks of its host strands workflows in flight: see CONTRIBUTING.md.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any, Protocol, cast

from counterfoil.core.agenda import backoff
from counterfoil.model.protocol import names
from counterfoil.model.protocol.verbs import HandOver
from counterfoil.model.protocol.wire import (
    VERSION,
    Action,
    Held,
    Hold,
    Instructions,
    Progress,
    Reply,
    has_arrived,
    retried,
)
from counterfoil.model.values import Message

# A run hands over to a new one at the first quiet moment after this many turns, and stops starting
# actions, to make such a moment, after the second number. Runs are short because an overloaded worker
# must still be able to replay one within the timeout of a workflow task.
TURNS_PER_RUN = 100
MOST_TURNS_PER_RUN = 400
SHORTEST_SLEEP = 0.005
LONGEST_SLEEP = 30 * 86400.0

ADVANCE: Message = {"v": VERSION, "verb": "advance", "signal": True}


class Host(Protocol):
    async def ask(self, request: Message) -> Reply:
        """Keeps trying until `engine.requests.ask` answers."""

    async def perform(self, action: Action) -> Reply:
        """Runs `engine.actions.perform` on a worker. It may fail, or run it more than once."""

    async def sleep(self, seconds: float, why: str) -> None: ...
    def clock(self) -> float: ...

    def show(self, current: Instructions) -> None: ...
    def is_crowded(self) -> bool: ...


async def ask_patiently(host: Host, request: Message) -> Reply:
    began, waited = host.clock(), 0.0
    while "retry_in" in (reply := await host.ask(request | {"waited": waited})):
        request = retried(request, reply)
        await host.sleep(reply["retry_in"], "Wait for another transaction")
        waited = max(waited + reply["retry_in"], host.clock() - began)
    return reply


class Driver:
    def __init__(self, host: Host, workflow: str) -> None:
        self._host = host
        self._workflow = workflow
        self._mail: deque[Message] = deque()
        self._woken = asyncio.Event()
        self._running: dict[str, asyncio.Task[None]] = {}
        self._repeats: dict[str, int] = {}
        self._timer: tuple[float, asyncio.Task[None]] | None = None
        self._heard = 0
        self._turns = 0
        self._callers = 0
        self._listeners: list[asyncio.Event] = []
        self.current: Instructions = {}
        """The newest that it has been told."""
        self.first_reply: Reply = {}
        self.answered = asyncio.Event()

    def tell(self, request: Message) -> None:
        if request is not ADVANCE or not any(each is ADVANCE for each in self._mail):
            self._mail.append(request)
        self._woken.set()

    def progress(self) -> Progress:
        told = cast(Progress, {name: self.current.get(name) for name in Progress.__annotations__})
        return told | {"has_place": self._has_place}

    async def run(self, first: Message) -> Reply | None:
        """Returns the result; or None if a new run should carry on, starting from `resumption()`."""
        self._mail.appendleft(first)
        try:
            while True:
                self._woken.clear()
                # Mail goes first: a cancel that has come must reach the ledger before the next send.
                if self._mail:
                    await self._ask(self._mail.popleft())
                    continue
                if self.current.get("done"):
                    if not self._callers:
                        return {"v": VERSION, **self.first_reply, "report": self.current.get("report")}
                elif not (self._running or self._callers) and (self._is_full or self._turns >= TURNS_PER_RUN):
                    return None
                elif self._is_full:
                    self._tell_listeners()
                else:
                    self._start()
                await self._woken.wait()
        finally:
            for task in [*self._running.values(), *(self._timer[1:] if self._timer else ())]:
                task.cancel()

    def resumption(self) -> Message:
        return ADVANCE | {"ledger": self.current.get("ledger")}

    def answer(self, request: Message) -> Coroutine[Any, Any, Reply]:
        """An Update. From now on, this run stays until it has its reply.

        It is asked beside the mail, and only once: a `retry_in` is the caller's to heed. With a `hold`, a
        call's reply waits for its step. A `hand_over` is that wait alone.
        """
        self._callers += 1
        return self._answer(request)

    async def _answer(self, request: Message) -> Reply:
        try:
            await self.answered.wait()
            began, hold, reply = self._host.clock(), request.get("hold"), Reply(v=VERSION)
            if request["verb"] != HandOver.verb:
                heard, reply = self._heard, await self._ask_once(request, self._workflow)
                then = reply.pop("next", None)
                if "unavailable" in reply or "retry_in" in reply:
                    # It may have been stored all the same.
                    self.tell(ADVANCE)
                elif then:
                    self._hear(then, heard)
                    self._woken.set()
                if not (hold and reply.get("answer")):
                    return reply
                about = {name: reply["answer"][name] for name in ("op", "repeated", "version")}
                request = request | about | {"verb": HandOver.verb}
            assert hold
            return reply | {"held": await self._hold(request, hold, self._host.clock() - began)}
        finally:
            self._callers -= 1
            self._woken.set()

    @property
    def _is_full(self) -> bool:
        return self._turns >= MOST_TURNS_PER_RUN or self._host.is_crowded()

    @property
    def _has_place(self) -> bool:
        return len(self._listeners) < names.HELD_AT_ONCE

    async def _hold(self, request: Message, hold: Hold, spent: float) -> Held:
        def arrived() -> bool:
            return has_arrived(self.current, hold, request["op"], request["version"])

        time_is_up = not hold["seconds"]
        if not (time_is_up or arrived()):
            if not self._has_place:
                return Held(no_place=True)
            time_is_up = await self._listen(arrived, min(hold["seconds"] - spent, names.LONGEST_HOLD))
        held = Held(arrived=arrived())
        # No reply leaves before the local activities have ended, and they may outdate a receipt so far.
        is_delayed = any(each.get("local") for each in self.current.get("actions", ()))
        if not held["arrived"] and (is_delayed or not time_is_up):
            return held
        receipt = None if request["repeated"] else self.current.get("receipts", {}).get(request["op"])
        if receipt is None:
            self._turns += 1
            receipt = (await self._ask_once(request, None)).get("answer")
        return held | {"receipt": receipt} if receipt else held

    async def _listen(self, arrived: Callable[[], bool], seconds: float) -> bool:
        """Whether the time ran out. It also ends when this run must hand over to the next."""
        self._listeners.append(news := asyncio.Event())
        timer = asyncio.create_task(self._host.sleep(max(seconds, SHORTEST_SLEEP), "A caller waits"))
        timer.add_done_callback(lambda _: news.set())
        try:
            while not (arrived() or timer.done() or (self._is_full and not self._running)):
                await news.wait()
                news.clear()
            return timer.done()
        finally:
            self._listeners.remove(news)
            timer.cancel()

    def _tell_listeners(self) -> None:
        for each in self._listeners:
            each.set()

    def _addressed(self, request: Message, within: str | None) -> Message:
        known = {"ledger": self.current["ledger"]} if "ledger" in self.current else {}
        return request | known | {"within": within}

    async def _ask_once(self, request: Message, within: str | None) -> Reply:
        return await self._host.ask(self._addressed(request, within) | {"waited": 0.0})

    async def _ask(self, request: Message) -> None:
        heard, reply = self._heard, await ask_patiently(self._host, self._addressed(request, self._workflow))
        self._hear(reply["next"], heard)
        if not self.answered.is_set():
            self.first_reply = reply.copy()
            del self.first_reply["next"]
            self.answered.set()

    def _hear(self, given: Instructions, heard_when_asked: int) -> None:
        """Replies can come in any order. The ledger's version tells which is the newest."""
        self._turns += 1
        overlapped = heard_when_asked != self._heard and given.get("tx") == self.current.get("tx")
        if not (overlapped and _age(given) < _age(self.current)):
            self._heard += 1
            self.current = given
            self._host.show(given)
            self._tell_listeners()

    def _start(self) -> None:
        actions = {action["id"]: action for action in self.current["actions"]}
        self._repeats = {name: count for name, count in self._repeats.items() if name in actions}
        for name, action in actions.items():
            if name not in self._running:
                self._running[name] = asyncio.create_task(self._perform(action, self._repeats.get(name, 0)))
                self._repeats[name] = self._repeats.get(name, 0) + 1
        wake = self.current.get("wake")
        if self._timer and (wake is None or wake["at"] != self._timer[0]):
            self._timer[1].cancel()
            self._timer = None
        if wake and not self._timer:
            sleeping = self._sleep(wake["at"] - self.current["now"], wake["why"])
            self._timer = wake["at"], asyncio.create_task(sleeping)

    async def _perform(self, action: Action, repeats: int) -> None:
        if repeats:
            # It failed, or changed nothing. Neither may become a tight loop.
            await self._host.sleep(backoff(repeats, 0.25), f"Retry {action['name']}")
        heard = self._heard
        try:
            self._hear((await self._host.perform(action))["next"], heard)
        except Exception:
            self.tell(ADVANCE)
        del self._running[action["id"]]
        self._woken.set()

    async def _sleep(self, seconds: float, why: str) -> None:
        await self._host.sleep(min(max(seconds, SHORTEST_SLEEP), LONGEST_SLEEP), why)
        self._timer = None
        self.tell(ADVANCE)


def _age(given: Instructions) -> tuple[int, float]:
    return given.get("version", 0), given.get("now", 0.0)
