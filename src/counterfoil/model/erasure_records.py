"""What the ledger holds about an erasure or a prune. The rules of records.py apply."""

from typing import Literal

from counterfoil.model import limits
from counterfoil.model.errors import Refusal
from counterfoil.model.records import Decision
from counterfoil.model.values import Record

Kind = Literal["erase", "prune"]
Stage = Literal["searching", "removing", "tidying", "histories", "ended"]


class Execution(Record):
    """A workflow's run, or a standalone activity."""

    id: str
    run: str
    is_activity: bool = False
    found_at: float = 0.0
    is_deleted: bool = False
    """Temporal has been asked to, and takes a while."""


class HistoryScan(Record):
    """How far a look through Temporal's histories has got."""

    began_at: float
    closed_by: float | None = None
    """If it is to look only at those that had closed by then."""
    awaited: str | None = None
    """A workflow that has to be listed first, which shows that the list has caught up."""
    listing: int = 0
    page: str = ""
    pending: tuple[Execution, ...] = ()
    """Those that have to go, and aren't known to have gone."""
    deleted: int = 0
    running: tuple[str, ...] = ()
    """The runs that have the text, and were left since they are still going."""
    unreadable: int = 0
    is_done: bool = False


class Selected(Record):
    """What a search has found so far."""

    transactions: dict[str, tuple[str, ...]] = {}
    """Those to erase, each with the operations whose undoing that ends."""
    left: dict[str, str] = {}
    """Those that can't be yet, each with the reason."""
    replays: tuple[str, ...] = ()
    """Those that still have a copy of a receipt that has been erased."""
    mentions: int = 0
    """How many have the text in any way, if only in a name that stays."""
    stays: tuple[str, ...] = ()


class ErasureRecord(Record):
    """The journal of one decision, and all that is needed to carry on with it after a crash."""

    id: str
    kind: Kind
    tenant: str | None = None
    decision: Decision
    """It has no person if the retention setting made it."""
    text: str | None = None
    """Only until it ends."""
    preview: str | None = None
    asked_in: str | None = None
    """The workflow of the request that began it."""
    before: float | None = None
    exported_at: float | None = None
    """A transaction that has changed since then isn't whole in its export, and is left."""
    stage: Stage
    after: str = ""
    """Where its stage has got to."""
    turn: int = 0
    """Of two workers that have done the same piece of it, only the first stores that."""
    selected: Selected = Selected()
    transactions: int = 0
    operations: int = 0
    undos_ended: int = 0
    evidence: int = 0
    left: int = 0
    evidence_left: int = 0
    scan: HistoryScan | None = None
    problem: str = ""
    refusal: Refusal | None = None
    ended_at: float | None = None

    def at_stage(self, stage: Stage) -> "ErasureRecord":
        return self.but(stage=stage, after="")

    def leaving(self, tx: str, why: str) -> "ErasureRecord":
        """A prune may leave any number, so it names only the first."""
        is_named = self.kind == "erase" or self.left < limits.LEFT_LISTED
        selected = self.selected.but(left=self.selected.left | {tx: why}) if is_named else self.selected
        return self.but(selected=selected, left=self.left + 1)

    def ended(self, now: float, refusal: Refusal | None = None) -> "ErasureRecord":
        left = dict([*self.selected.left.items()][: limits.LEFT_LISTED])
        selected = self.selected.but(transactions={}, left=left)
        return self.at_stage("ended").but(text=None, selected=selected, ended_at=now, refusal=refusal)
