"""What an erasure needs of Temporal, which the engine doesn't know."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Literal, NamedTuple, Protocol

from counterfoil.model.erasure_records import HistoryScan

Fate = Literal["keep", "delete", "delete unless running"]


class History(NamedTuple):
    """A workflow's run, or a standalone activity."""

    workflow: str | None
    """Its full name, if it is a transaction's."""
    request: dict[str, Any]
    """What it was started with."""
    contents: list[Any]
    """Every value and every text in it."""
    closed_at: float | None


Judge = Callable[[Sequence[History]], Awaitable[list[Fate]]]


class Histories(Protocol):
    async def scan(self, scan: HistoryScan, judge: Judge) -> HistoryScan:
        """Do a little more of it. Any piece may be done twice. Raises Unavailable."""
