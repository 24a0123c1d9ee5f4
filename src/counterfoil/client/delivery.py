"""What is known of one request on its way to a worker, and what its caller may therefore be told.

An error from Temporal proves little: the SDK retries by itself, so an earlier try may have arrived. A request
is called "not taken" only once it has been withdrawn, and the history shows that no worker began it.
"""

import time
from dataclasses import dataclass, field
from typing import Any, Literal

from counterfoil.model.errors import Unavailable
from counterfoil.model.protocol.request import VERBS, Request
from counterfoil.model.protocol.wire import BINDING, Reply
from counterfoil.model.values import Message

_SAID_BY_0_1_0 = (
    *(f"The worker failed with {each}." for each in ("ValidationError", "IntegrityError", "UniqueViolation")),
    " is no longer the ledger's.",
    # It can't see stubs, or find an erased transaction by its first intent.
    "There is no transaction ",
)


@dataclass
class Delivery:
    request: Message
    workflow: str
    """The id of the workflow, or of the activity, that carries it."""
    way: Literal["start", "update", "activity"] = "start"
    sent_at: float = field(default_factory=time.monotonic)
    held: bool = False
    """Temporal has said that it started that workflow."""
    doubtful: bool = False
    """An earlier try may have arrived, or may yet."""

    @property
    def durable(self) -> bool:
        return bool(self.request.get("durable"))

    @property
    def only_reads(self) -> bool:
        return self._kind.only_reads()

    @property
    def may_be_activity(self) -> bool:
        return self.only_reads and not self._kind.needs_workflow

    @property
    def _shown_in(self) -> str | None:
        """Of a read nothing is claimed, since its caller would take that to be about the write before it."""
        return self._kind.shown_in

    @property
    def _kind(self) -> type[Request[Any]]:
        return VERBS[self.request["verb"].removesuffix(BINDING)]

    def unanswered(self, problem: str) -> Unavailable:
        if self.only_reads:
            return Unavailable(problem)
        look = f"look at {self._shown_in}, or " if self._shown_in else ""
        remedy = f"To find out, {look}ask again in the same words, which is safe."
        if self.durable and self.held:
            fate = "Temporal holds the request: if no worker has acted on it yet, the next one will."
            return Unavailable(f"{problem} {fate} It may yet be refused. {remedy}", queued=True)
        fate = "It isn't known whether the request was taken, and it may still take effect."
        return Unavailable(f"{problem} {fate} {remedy}")

    def withdrawn(self, problem: str) -> Unavailable:
        """It was taken back before any worker began it."""
        if self.doubtful or self._shown_in is None:
            return self.unanswered(problem)
        return Unavailable(f"{problem} The request was not taken, so ask again.", not_taken=True)


def is_unknown_verb(reply: Reply) -> bool:
    """Whether a worker refused it unread, as too new."""
    return bool(reply.get("refusal", {}).get("message", "").startswith("There is no request "))


def is_beyond_0_1_0(reply: Reply) -> bool:
    """Whether this is how 0.1.0 refuses a newer request, a newer row, a stub, or a tool under rules."""
    said = reply.get("refusal", {}).get("message", "")
    return is_unknown_verb(reply) or any(each in said for each in _SAID_BY_0_1_0)
