"""Where telemetry, crash tests and simulations attach. A probe is given in code, never by a setting."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Literal, NamedTuple

from counterfoil.authoring.catalog import Handler
from counterfoil.core.facts import Facts
from counterfoil.model.operation import Operation
from counterfoil.model.records import Entry

Point = Literal["claimed", "answered", "recorded"]


class Call(NamedTuple):
    """One call of a user's function."""

    hook: str
    """`send` for the tool itself, `limit` for a budget's function, or the name of a hook."""
    handler: Handler
    step: str
    op: Operation
    secrets: tuple[str, ...] = ()
    """Those of earlier results, besides any in its arguments."""


class Probe:
    async def around(self, call: Call, proceed: Callable[[], Awaitable[Any]]) -> Any:
        """What this returns or raises stands for what the function did."""
        return await proceed()

    async def at(self, point: Point, call: Call) -> None:
        """A send has been claimed durably; its answer is in hand; its answer is stored durably."""

    def storing(self, f: Facts, entries: Sequence[Entry]) -> None:
        """The change is about to be committed. With PostgreSQL, this and `stored` run on a thread."""

    def stored(self, f: Facts, entries: Sequence[Entry]) -> None:
        """The change is durable."""
