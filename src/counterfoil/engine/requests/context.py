"""What a handler has besides its request: the engine, who is asking, and the changes made so far."""

from collections.abc import Awaitable, Callable
from typing import Any, Literal, TypeVar

from counterfoil.core.facts import Facts
from counterfoil.engine.engine import Change, Engine, Find
from counterfoil.ledger import registry
from counterfoil.ledger.unit import Unit
from counterfoil.model.errors import Refused
from counterfoil.model.identifiers import checked_name, workflow_id
from counterfoil.model.protocol.request import Request
from counterfoil.model.values import Message

T = TypeVar("T")
Answering = Callable[["Context", Any], Awaitable[T]]

HANDLERS: dict[str, Answering[Any]] = {}


def handles(*kinds: type[Request[T]]) -> Callable[[Answering[T]], Answering[T]]:
    def register(handler: Answering[T]) -> Answering[T]:
        HANDLERS.update({each.verb: handler for each in kinds})
        return handler

    return register


class Context:
    def __init__(self, engine: Engine, message: Message) -> None:
        self.engine = engine
        self.message = message
        self.within: str | None = message.get("within")
        """The workflow that is asking, if it is a transaction's."""
        self.is_signal = bool(message.get("signal"))
        self.changes: dict[str, Change[Any]] = {}
        self.version = 0
        """That of the transaction that it changed last."""
        self.met: str | None = message.get("met")
        """The transaction that a call found under its intent, on this try or an earlier one."""
        self.has_written = False
        """From then on it can't be refused, since a refusal says that nothing changed."""
        self.about: Find | None = engine.by_workflow(self.within) if self.within and self.is_signal else None
        """The transaction whose journal notes it, if it is refused."""
        self.ending: str | None = None
        """How the first of its attempts to end did, once `ending_as` has found that out."""

    @property
    def id(self) -> str:
        return checked_name("request id", self.message.get("id"))

    @property
    def tenant(self) -> str | None:
        return None if self.message.get("tenant") is None else checked_name("tenant", self.message["tenant"])

    @property
    def agent(self) -> str:
        return checked_name("agent", self.message.get("agent"))

    def transaction(self, intent: str = "") -> Find:
        """A signal is about the transaction whose workflow got it."""
        own = self.within if self.is_signal else None
        return self.engine.by_workflow(own or workflow_id(self.tenant, intent))

    def load(self, unit: Unit, intent: str) -> Facts | None:
        return self.engine.load(unit, "workflow", workflow_id(self.tenant, intent))

    def ending_as(self, ending: Literal["taken", "refused"], find: Find) -> Find:
        """Temporal may still run an attempt after another has been answered, so the first to end decides."""

        def find_and_end(unit: Unit) -> Facts:
            f = find(unit)
            self.ending = registry.first_ending(unit, f.tx.id, self.message.get("id"), ending)
            return f

        return find_and_end

    async def decide(self, find: Find, work: Callable[[Facts], T]) -> T:
        """`change`, for a person's decision, which is never taken once they may have heard it refused."""

        def unless_refused(f: Facts) -> T:
            # First, since a refusal of its own says more.
            value = work(f)
            if self.ending == "refused":
                message = "It was refused when it first came, for a reason that has passed."
                raise Refused("conflict", message, "Look at it again, and decide then.")
            return value

        return await self.change(self.ending_as("taken", find), unless_refused)

    async def change(self, find: Find, work: Callable[[Facts], T]) -> T:
        change = await self.engine.change(find, work)
        self.changes[change.workflow], self.has_written = change, True
        self.version = change.next["version"]
        return change.value
