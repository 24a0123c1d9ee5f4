"""One request from a client or a workflow: its fields, checked, and the changes that it has made."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from counterfoil.authoring.terms import Who
from counterfoil.core.facts import Facts
from counterfoil.engine.engine import Change, Engine, Find
from counterfoil.model import limits
from counterfoil.model.errors import Refused
from counterfoil.model.plan import checked_name, workflow_id
from counterfoil.model.values import Message, clean

T = TypeVar("T")


class Request:
    def __init__(self, engine: Engine, message: Message) -> None:
        self.engine = engine
        self.message = message
        self.within: str | None = message.get("within")
        """The workflow that is asking, if it is a transaction's."""
        self.is_signal = bool(message.get("signal"))
        self.changes: dict[str, Change[Any]] = {}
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

    @property
    def intent(self) -> str:
        return checked_name("intent", self.message.get("intent"))

    @property
    def roles(self) -> tuple[str, ...] | None:
        """Those that the door gives the person who decides, if it knows of roles."""
        roles = self.get("roles", list)
        return None if roles is None else tuple(clean(each, limits.NAME_CHARS) for each in roles)

    @property
    def who(self) -> Who:
        return Who(self.agent, self.tenant, self.intent)

    @property
    def transaction(self) -> Find:
        own = self.within if self.is_signal else None
        return self.engine.by_workflow(own or workflow_id(self.tenant, self.intent))

    @property
    def page_size(self) -> int:
        most = self.get("limit", int)
        if most is not None and not 1 <= most <= limits.PAGE_ROWS:
            raise Refused(
                "limit",
                f"A page holds 1 to {limits.PAGE_ROWS} rows.",
                "Ask for the rest with `after`.",
                field="limit",
            )
        return most or 100

    def get(self, name: str, kind: type[T], source: Message | None = None) -> T | None:
        value = (self.message if source is None else source).get(name)
        if value is not None and (not isinstance(value, kind) or (kind is int and isinstance(value, bool))):
            wanted = {
                str: "text",
                dict: "an object",
                list: "a list",
                int: "a whole number",
                bool: "true or false",
            }
            raise Refused(
                "invalid_args", f"{name!r} has the wrong type.", f"Give it as {wanted[kind]}.", field=name
            )
        return value

    def text(self, name: str, source: Message | None = None) -> str | None:
        """A short name that is looked up in the ledger."""
        value = self.get(name, str, source)
        if value is not None and (len(value) > limits.REFERENCE_CHARS or clean(value) != value):
            remedy = f"Give at most {limits.REFERENCE_CHARS} ordinary characters."
            raise Refused("invalid_args", f"{name!r} is too long, or isn't text.", remedy, field=name)
        return value or None

    def cursor(self, start: tuple[float, str]) -> tuple[float, str]:
        if (after := self.text("after")) is None:
            return start
        at, _, name = after.partition("~")
        with suppress(ValueError):
            if math.isfinite(float(at)):
                return float(at), name
        raise Refused(
            "invalid_args", "'after' is not a cursor.", "Pass the `next` of the last page.", field="after"
        )

    async def change(self, find: Find, work: Callable[[Facts], T]) -> T:
        change = await self.engine.change(find, work)
        self.changes[change.workflow], self.has_written = change, True
        return change.value


def cursor_of(at: float, name: str) -> str:
    return f"{at!r}~{name}"
