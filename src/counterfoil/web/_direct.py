"""Answering reads from the ledger, with a worker's own handlers. The rest goes to a worker."""

import asyncio
import json
import logging
import time
import uuid
from contextlib import suppress
from typing import Any, NamedTuple, cast

from temporalio.client import ScheduleActionStartWorkflow

from counterfoil.client.sender import answer_of
from counterfoil.client.transport import TemporalTransport
from counterfoil.engine.engine import Engine
from counterfoil.engine.outline import rules_from
from counterfoil.engine.requests import dispatch
from counterfoil.ledger import registry
from counterfoil.ledger.ledger import Location
from counterfoil.ledger.read_only import ReadOnlyLedger, identify
from counterfoil.ledger.sealing import KEYS, Keys
from counterfoil.ledger.unit import Unit
from counterfoil.model.errors import Refused, Unavailable
from counterfoil.model.protocol import verbs
from counterfoil.model.protocol.wire import BINDING, VERSION, Reply
from counterfoil.model.values import Message
from counterfoil.temporal import sweeper
from counterfoil.web._polling import SharedReads

logger = logging.getLogger("counterfoil")

READS = {
    each.verb
    for each in (
        *(verbs.GetSummary, verbs.GetReport, verbs.GetReceipt, verbs.GetJournal, verbs.PreviewUndo),
        *(verbs.GetInbox, verbs.GetAwaited, verbs.GetQueue, verbs.GetDecisions),
        *(verbs.ListTransactions, verbs.ListUnmatched),
        *(verbs.GetExposure, verbs.GetStats, verbs.Find, verbs.ListHalts),
        *(verbs.GetRecallPreview, verbs.GetRecall, verbs.GetRecallReport, verbs.ListRecalls),
    )
}
LOOK_SECONDS = 2.0
PAIRING_SECONDS = 20.0


class Obstacle(NamedTuple):
    """Why the ledger isn't being read."""

    brief: str
    """It names no address, so anyone may be told."""
    remedy: str = ""
    is_fault: bool = True
    """False for what any upgrade passes through."""


_OTHER_VERSION = Obstacle(
    "was not last used by a worker of this version",
    "Run one version of Counterfoil everywhere.",
    is_fault=False,
)
_UNCONFIRMED = Obstacle(
    "isn't known to be this task queue's yet", "See that Temporal and a worker are up.", is_fault=False
)
_ENCRYPTED = Obstacle(
    "is encrypted under a key that the service lacks",
    "Give it the workers' COUNTERFOIL_LEDGER_KEY.",
    is_fault=False,
)
_FOREIGN = Obstacle(
    "is not this task queue's", "Give the service the workers' COUNTERFOIL_LEDGER and COUNTERFOIL_TASK_QUEUE."
)


class _State(NamedTuple):
    id: str
    queue: str | None
    outline: str | None
    restored: str | None
    """After a restore, a transaction's versions are used again, so none that was cached can be kept."""
    erased: str | None
    keys: str | None


class DirectTransport:
    """A `Transport`. All but `ask` is the workers' transport's."""

    def __init__(self, workers: TemporalTransport, location: Location) -> None:
        self._workers, self._location = workers, location
        self._looks = SharedReads()
        self._ledger: ReadOnlyLedger | None = None
        self._built: tuple[ReadOnlyLedger, _State, Engine] | None = None
        self._queues_ledger: str | None = None
        self._paired_until = 0.0
        self._logged: str | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._workers, name)

    async def ask(self, request: Message) -> Reply:
        if request["verb"].removesuffix(BINDING) in READS and (engine := await self._engine()):
            # A read that must write comes back unanswered: an agent's first sight of a failure, or a search
            # while the index is behind.
            reply = await dispatch.ask(engine, request)
            if reply.keys() & {"answer", "packed", "refusal"} and not _is_internal(reply):
                # Temporal sorts keys on the way, and a page lists arguments in that order.
                return cast(Reply, json.loads(json.dumps(reply, sort_keys=True)))
        return await self._workers.ask(request)

    async def obstacle(self) -> Obstacle | None:
        """It makes nothing in Temporal."""
        found = await self._look()
        return found if isinstance(found, Obstacle) else None

    async def close(self) -> None:
        self._looks.cancel()
        if self._ledger:
            await asyncio.to_thread(self._ledger.close)

    async def _engine(self) -> Engine | None:
        if (found := await self._look()) is _UNCONFIRMED:
            with suppress(Unavailable, Refused):
                await self._looks.get("hello", self._greet, fresh=False)
            found = await self._look()
        return found if isinstance(found, Engine) else None

    async def _look(self) -> Engine | Obstacle:
        """Made before each read, so that none is answered by rules that the workers have left behind."""
        found: Engine | Obstacle
        try:
            async with asyncio.timeout(LOOK_SECONDS):
                state = await (ledger := self._opened()).read(_state)
        except Exception as error:
            cause = str(error).partition("\n")[0].rstrip(".") or "no answer in time"
            found = Obstacle("can't be read", f"The cause: {cause}. Check its URL, and the role's rights.")
        else:
            found = await self._judge(ledger, state)
        self._log(found if isinstance(found, Obstacle) else None)
        return found

    def _opened(self) -> ReadOnlyLedger:
        if self._ledger and self._ledger.was_replaced:
            self._ledger.close()
            self._ledger = None
        self._ledger = self._ledger or ReadOnlyLedger.at(self._location)
        return self._ledger

    async def _judge(self, ledger: ReadOnlyLedger, state: _State | None) -> Engine | Obstacle:
        if state is None:
            return _OTHER_VERSION
        if time.monotonic() > self._paired_until or self._queues_ledger != state.id:
            await self._looks.get("schedule", self._read_schedule, fresh=False)
        if state.queue not in (None, self._workers.queue) or self._queues_ledger not in (None, state.id):
            return _FOREIGN
        if not {*Keys.read(state.keys).needed} <= {*ledger.keyring.names}:
            return _ENCRYPTED
        if self._built is None or self._built[:2] != (ledger, state):
            if (rules := rules_from(state.outline) if state.outline else None) is None:
                return _OTHER_VERSION
            self._built = (
                ledger,
                state,
                Engine(rules, ReadOnlyLedger(ledger.database, state.id, ledger.keyring)),
            )
        return self._built[2] if self._queues_ledger else _UNCONFIRMED

    async def _read_schedule(self) -> None:
        """The sweeper's input names the queue's ledger. If it can't be had, what was last known stands."""
        with suppress(Exception):
            async with asyncio.timeout(LOOK_SECONDS):
                # First, since in a forked process this is what replaces the connection.
                await self._workers.has_worker()
                temporal, name = self._workers.temporal, sweeper.schedule_id(self._workers.queue)
                action = (await temporal.get_schedule_handle(name).describe()).schedule.action
                assert isinstance(action, ScheduleActionStartWorkflow)
                self._queues_ledger = (await temporal.data_converter.decode([*action.args]))[0]["ledger"]
        self._paired_until = time.monotonic() + PAIRING_SECONDS

    async def _greet(self) -> None:
        """For where there is no schedule, or the service may not read it."""
        if await self._workers.has_worker():
            reply = await self._workers.ask({"v": VERSION, "verb": verbs.Hello.verb, "id": uuid.uuid4().hex})
            self._queues_ledger = verbs.Hello.read_answer(answer_of(reply)).ledger

    def _log(self, obstacle: Obstacle | None) -> None:
        shown, brief = self._location.shown, obstacle.brief if obstacle else None
        if obstacle and brief != self._logged:
            logger.warning("The ledger %s %s, so reads go to workers. %s", shown, brief, obstacle.remedy)
        elif brief != self._logged:
            logger.warning("The ledger %s is being read now.", shown)
        self._logged = brief


def _state(unit: Unit) -> _State | None:
    if (ledger := identify(unit)) is None:
        return None
    names = (registry.QUEUE, registry.OUTLINE, registry.RESTORED, registry.ERASED, KEYS)
    return _State(ledger, *(registry.setting(unit, name) for name in names))


def _is_internal(reply: Reply) -> bool:
    return reply.get("refusal", {}).get("code") == "internal"
