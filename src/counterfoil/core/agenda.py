"""What a transaction needs done now, and when to ask again."""

from dataclasses import dataclass, field
from typing import NamedTuple

from counterfoil.model.protocol.wire import ActionKind
from counterfoil.model.values import Message

LOOK_AGAIN_SECONDS = 3600.0


class Todo(NamedTuple):
    kind: ActionKind
    subject: str
    """An operation, or for `notify` a gate or a case."""
    number: int
    """Tells this try from earlier ones. For a send, it is the attempt."""


@dataclass
class Agenda:
    now: float
    actions: list[Todo] = field(default_factory=list)
    to_validate: dict[str, Message] = field(default_factory=dict)
    """The arguments of operations whose final terms need the tool's own types and functions, and no hook."""
    wake_at: float | None = None
    why: str = ""

    def do(self, kind: ActionKind, subject: str, number: int) -> None:
        self.actions.append(Todo(kind, subject, number))

    def reached(self, at: float, why: str) -> bool:
        """Whether the time has come. If not, the transaction is woken when it does."""
        if at <= self.now:
            return True
        if self.wake_at is None or at < self.wake_at:
            self.wake_at, self.why = at, why
        return False

    def look_again(self, why: str) -> None:
        """For a wait whose end wakes the transaction, in case that is cut short."""
        self.reached((self.now // LOOK_AGAIN_SECONDS + 1) * LOOK_AGAIN_SECONDS, why)


def backoff(tries: int, first: float = 0.5, most: float = 60.0) -> float:
    return min(first * 2.0 ** min(max(tries - 1, 0), 40), most)
