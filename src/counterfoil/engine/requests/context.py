"""What a handler has besides its request: the engine, who is asking, and the changes made so far."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from counterfoil.core.facts import Facts
from counterfoil.engine.engine import Change, Engine, Find
from counterfoil.ledger import requests
from counterfoil.ledger.unit import Unit
from counterfoil.model.errors import Refused
from counterfoil.model.identifiers import checked_name, workflow_id
from counterfoil.model.protocol.request import Request
from counterfoil.model.values import Message, digest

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

    def end(self, unit: Unit, ending: requests.Ending) -> Callable[[], bool]:
        """Temporal may still run an attempt after another has been answered, so the first to end decides."""
        if self.message.get("id") is None:
            # Nothing tells it from other requests, so it mustn't speak for them.
            return lambda: True
        request = digest(*map(self.message.get, ("tenant", "intent", "id")), length=24)
        return requests.end(unit, request, ending, self.engine.clock())

    def taking(self, unit: Unit) -> Callable[[], None]:
        """The request takes effect in this unit. Gives a check to make before that commits."""
        is_taken = self.end(unit, "taken")

        def check() -> None:
            if not is_taken():
                message = "It was refused when it first came, for a reason that has passed."
                raise Refused("busy", message, "If it is still wanted, ask again.")

        return check

    async def take(self, work: Callable[[Unit], T]) -> T:
        """The write by which the request takes effect, unless its caller may have heard it refused."""

        def unless_refused(unit: Unit) -> T:
            check = self.taking(unit)
            value = work(unit)
            # Last, since a refusal of the work's own says more.
            check()
            return value

        value = await self.engine.ledger.write(unless_refused)
        self.has_written = True
        return value

    async def take_in(self, find: Find, work: Callable[[Facts], T]) -> T:
        """`take`, for a request that changes a transaction."""
        return self._keep(await self.take(lambda unit: self.engine.change_in(unit, find(unit), work)))

    async def change(self, find: Find, work: Callable[[Facts], T]) -> T:
        """A change that is made on the way, and isn't what was asked for."""
        change = await self.engine.change(find, work)
        self.has_written = True
        return self._keep(change)

    def _keep(self, change: Change[T]) -> T:
        self.changes[change.workflow], self.version = change, change.next["version"]
        return change.value
