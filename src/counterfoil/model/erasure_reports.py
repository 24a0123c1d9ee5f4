"""What clients are told of erasing and pruning. The rules of reports.py apply."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Literal

from counterfoil.model.errors import Refusal
from counterfoil.model.states import ReportedStatus
from counterfoil.model.values import Frozen, digest


class Holding(Frozen):
    """A transaction that holds the text, or that ended before the date."""

    id: str
    intent: str
    tenant: str | None = None
    status: ReportedStatus
    created_at: datetime
    tools: list[str] = []
    found: str = ""
    """The text with a little of what is around it, in lower case."""
    undoable: list[str] = []
    """The operations that can still be undone, and no longer can once it is erased."""
    reason: str = ""
    """Why it is left whole, and what to do about that."""


class ErasePreview(Frozen):
    id: str = ""
    """`erase(preview=)` is refused once `transactions`, or what can be undone in them, has changed."""
    transactions: list[Holding] = []
    left: list[Holding] = []
    """These hold the text too, but are unsettled."""
    similar: list[Holding] = []
    """Some that have it only within a longer word, or with other accents or punctuation. They are left."""
    evidence: int = 0
    """The pieces of unmatched evidence that hold it."""
    stays: list[str] = []
    """The kinds of name that have the text, and are never erased: such as `tenant`, `agent` or `person`."""


class PrunePreview(Frozen):
    before: datetime
    transactions: int = 0
    operations: int = 0
    undoable: int = 0
    """How many of those operations can still be undone, and no longer can once they are pruned."""
    left: list[Holding] = []
    """Some of those that ended in time, but have to stay whole for now."""
    left_count: int = 0


class Erasure(Frozen):
    """An erasure or a prune. It never has the text."""

    id: str
    kind: Literal["erase", "prune"]
    status: Literal["running", "completed", "incomplete", "refused"]
    """An erasure is `incomplete` if the text is known to be left anywhere."""
    stage: str
    """While it runs: `searching`, `removing`, `tidying` or `histories`."""
    by: str | None
    """None for the retention setting."""
    note: str = ""
    signed: bool = False
    """With a key that the policy lists for that person."""
    tenant: str | None = None
    before: datetime | None = None
    started_at: datetime
    ended_at: datetime | None = None
    transactions: int = 0
    operations: int = 0
    undos_ended: int = 0
    evidence: int = 0
    """The pieces of unmatched evidence that it has removed."""
    histories: int = 0
    """The workflows and activities that Temporal has deleted."""
    left: list[Holding] = []
    """Up to 100 of the transactions that it left whole."""
    left_count: int = 0
    stays: list[str] = []
    problem: str = ""
    """Why it is waiting; or once it has ended, what else it couldn't remove."""
    refusal: Refusal | None = None

    @property
    def ended(self) -> bool:
        return self.status != "running"


class ErasurePage(Frozen):
    erasures: list[Erasure]
    next: str | None = None


def preview_id(undoable: Mapping[str, Sequence[str]]) -> str:
    """Given each transaction that is to be erased, with its operations that can still be undone."""
    return f"preview_{digest(undoable, length=24)}"
