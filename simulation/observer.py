"""What the checks of every world share: a copy of the ledger, the timeline, and that work must end."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from counterfoil.ledger.unit import Unit
from counterfoil.model.protocol.request import VERBS
from counterfoil.model.protocol.wire import BINDING
from counterfoil.model.records import Awaited, Tx
from counterfoil.model.values import Message
from simulation.mirror import Mirror, Stored
from simulation.world import World

MOST_UNITS = 20_000
_COUNTED = ("alternate", "handoff", "standing_approval", "delayed", "superseded", "undo", "second_look")
_COUNTED += ("notified", "case_raised")


class Observer(ABC):
    def __init__(self, world: World, providers: object, mirror: Mirror | None = None) -> None:
        """`providers` is what tools get as `op.deps`."""
        self.world, self.providers, self.mirror = world, providers, mirror or Mirror()
        self.on_awaited: Callable[[Tx, Awaited], None]
        self._units = 0
        self._was_taken: dict[str, bool] = {}

    @abstractmethod
    def committed(self, worker: str, stores: list[Stored]) -> None:
        """Called after each commit to the ledger."""

    def committing(self, unit: Unit) -> None:  # noqa: B027
        """Called just before each commit, to read what `stores` don't have."""

    def require(self, holds: object, check: str, text: str) -> None:
        if not holds:
            self.world.breach(check, text)

    def count_work(self) -> None:
        self._units += 1
        self.require(self._units < MOST_UNITS, "P4", "the engine keeps working, and nothing ends")

    def shown(self, word: Message) -> None:
        waits = word.get("done") or word["actions"] or "wake" in word
        self.require(waits, "P4", "an unfinished transaction has nothing to do and no deadline")

    def replied(self, request: Message, reply: Message) -> None:
        """An attempt of a request has ended. Its caller may hear any of them."""
        kind = VERBS.get(request["verb"].removesuffix(BINDING))
        if kind and not kind.only_reads() and ("answer" in reply or "refusal" in reply):
            is_taken = "answer" in reply
            agrees = self._was_taken.setdefault(request["id"], is_taken) == is_taken
            self.require(agrees, "refusal", f"a request to {kind.verb} was both refused and taken")
            self.world.reached["refused again"] += "when it first came" in str(reply.get("refusal"))

    def _narrate(self, worker: str, stored: Stored) -> None:
        reached = self.world.reached
        for entry in stored.entries:
            op = self.mirror.ops[entry.op] if entry.op else None
            about = f" {op.step}/{op.name} {(op.binding.key or '')[-4:]}" if op else ""
            self.world.say(worker, f"{stored.tx.workflow}{about} {entry.kind} {entry.text}")
            if entry.kind in _COUNTED:
                reached[entry.kind.replace("_", " ")] += 1
            elif entry.kind == "COMMITTED" and op:
                reached["replay" if op.binding.replays else f"{op.role} committed"] += 1
            elif entry.kind == "turned_back" and "expired" in entry.text:
                reached["expiry"] += 1
            elif entry.kind == "ended":
                reached[f"ended {entry.text}"] += 1
