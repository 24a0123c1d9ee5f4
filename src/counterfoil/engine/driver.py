"""The loop that a transaction's workflow runs. It knows no rules: it does what the last reply says.

Workflows, `cf.testing` and the simulator all run this same loop. Temporal replays it, so a change to
the order of what it asks of its host strands workflows in flight: see CONTRIBUTING.md.
"""

import asyncio
from collections import deque
from typing import Protocol, cast

from counterfoil.core.agenda import backoff
from counterfoil.model.protocol.wire import VERSION, Action, Instructions, Progress, Reply
from counterfoil.model.values import Message

# A run hands over to a new one at the first quiet moment after this many turns, and stops starting
# actions, to make such a moment, after the second number. Runs are short because an overloaded worker
# must still be able to replay one within the timeout of a workflow task.
TURNS_PER_RUN = 100
MOST_TURNS_PER_RUN = 400
LONGEST_SLEEP = 30 * 86400.0

ADVANCE: Message = {"v": VERSION, "verb": "advance", "signal": True}


class Host(Protocol):
    async def ask(self, request: Message) -> Reply:
        """Keeps trying until `engine.requests.ask` answers."""

    async def perform(self, action: Action) -> Reply:
        """Runs `engine.actions.perform` on a worker. It may fail, or run it more than once."""

    async def sleep(self, seconds: float, why: str) -> None: ...
    def show(self, current: Instructions) -> None: ...
    def is_crowded(self) -> bool: ...


async def ask_patiently(host: Host, request: Message) -> Reply:
    waited = 0.0
    while "retry_in" in (reply := await host.ask(request | {"waited": waited})):
        await host.sleep(reply["retry_in"], "Wait for another transaction")
        waited += reply["retry_in"]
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
        self.current: Instructions = {}
        """The newest that it has been told."""
        self.first_reply: Reply = {}
        self.answered = asyncio.Event()

    def tell(self, request: Message) -> None:
        if request is not ADVANCE or not any(each is ADVANCE for each in self._mail):
            self._mail.append(request)
        self._woken.set()

    def progress(self) -> Progress:
        return cast(Progress, {name: self.current.get(name) for name in Progress.__annotations__})

    async def run(self, first: Message) -> Reply | None:
        """Returns the result; or None if a new run should carry on, starting from `resumption()`."""
        self._mail.appendleft(first)
        try:
            while True:
                self._woken.clear()
                # Mail goes first: a cancel that has come must reach the ledger before the next send.
                if self._mail:
                    await self._ask(self._mail.popleft())
                elif self.current.get("done"):
                    return {"v": VERSION, **self.first_reply, "report": self.current.get("report")}
                else:
                    full = self._turns >= MOST_TURNS_PER_RUN or self._host.is_crowded()
                    if not self._running and (full or self._turns >= TURNS_PER_RUN):
                        return None
                    if not full:
                        self._start()
                    await self._woken.wait()
        finally:
            for task in [*self._running.values(), *(self._timer[1:] if self._timer else ())]:
                task.cancel()

    def resumption(self) -> Message:
        return ADVANCE | {"ledger": self.current.get("ledger")}

    async def _ask(self, request: Message) -> None:
        heard, known = self._heard, {"ledger": self.current["ledger"]} if "ledger" in self.current else {}
        reply = await ask_patiently(self._host, request | known | {"within": self._workflow})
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
        await self._host.sleep(min(max(seconds, 0.005), LONGEST_SLEEP), why)
        self._timer = None
        self.tell(ADVANCE)


def _age(given: Instructions) -> tuple[int, float]:
    return given.get("version", 0), given.get("now", 0.0)
