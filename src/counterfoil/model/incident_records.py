"""What the ledger holds about halts and recalls. The rules of records.py apply."""

from decimal import Decimal
from typing import Literal

from counterfoil.model.identifiers import name_key
from counterfoil.model.records import Decision
from counterfoil.model.values import Record, clean, digest

Shown = Literal["undo", "unsent", "cannot"]
Stage = Literal[
    "due", "waiting", "undoing", "checking", "undone", "withdrawn", "skipped", "failed", "cancelled", "cannot"
]
UNFINISHED: tuple[Stage, ...] = ("undoing", "due", "waiting", "checking")

QUICKEST_LOOK = 0.05
SLOWEST_LOOK = 60.0


class HaltRecord(Record):
    agent: str
    tenant: str | None = None
    """None for every tenant."""
    decision: Decision

    @property
    def id(self) -> str:
        return halt_id(self.agent, self.tenant)


def halt_id(agent: str, tenant: str | None) -> str:
    """A stored format. An agent doesn't get round a halt by spelling its name in capitals."""
    return digest(name_key(agent), tenant)


class Item(Record):
    """One operation of a recall: what its preview showed, and how far it has got."""

    place: int = 0
    """Those that are unsent come first, and then the rest, the newest first."""
    op: str
    tx: str
    tool: str = ""
    shown: Shown
    seen: dict[str, str] = {}
    """Hashes of what was shown, to compare with the operation when its turn comes."""
    stage: Stage = "due"
    reason: str = ""
    needs_case: bool = False
    """It is a setter whose value has been replaced."""
    stops_plan: bool = False
    """The preview showed that its plan would go no further."""
    had_workflow: bool = False
    """Its transaction had one at the preview. Even if it has ended since, that may not have finished yet."""
    after: tuple[int, ...] = ()
    """The items that rest on it, and so go first."""
    then: tuple[int, ...] = ()
    """The items that are waiting for it."""
    look_at: float | None = 0.0
    """None while it waits for another item, and once it is finished."""
    since: float | None = None
    """When it began to wait for what it is waiting for."""
    looked_up_by: str | None = None
    """The key of a handler whose lookup can check it."""
    failed_checks: int = 0
    checked: bool = False

    def finished(self, stage: Stage, reason: str = "") -> "Item":
        return self.but(stage=stage, reason=clean(reason, 600), look_at=None, after=())

    def waiting(self, stage: Stage, now: float, reason: str) -> "Item":
        """The longer that it has waited, the less often it is looked at."""
        since = self.since if stage == self.stage and self.since is not None else now
        look_at = now + min(max((now - since) / 4, QUICKEST_LOOK), SLOWEST_LOOK)
        return self.but(stage=stage, since=since, look_at=look_at, reason=clean(reason, 600))


class RecallRecord(Record):
    """It is stored when it is previewed, and runs once it has a decision."""

    id: str
    tenant: str | None = None
    filters: str
    """In words."""
    previewed_at: float
    agents: tuple[str, ...] = ()
    """Those that have worked on its transactions. None of them may decide it."""
    roles: tuple[str, ...] = ()
    residue: tuple[str, ...] = ()
    totals: dict[str, Decimal] = {}
    counts: dict[str, int] = {}
    """Its items, by stage."""
    decision: Decision | None = None
    """Its `request` is the recall's id."""
    cancelled_by: str | None = None
    ended_at: float | None = None
    newest: int | None = None
    """The item whose undoing began last, while the next one waits for it."""
    driven: str | None = None
    """The workflow of that item's transaction, while the recall's own runs its actions."""
    unwoken: str | None = None
    """The workflow of a transaction that has changed, until it is known to have been told."""

    @property
    def is_running(self) -> bool:
        return self.decision is not None and self.ended_at is None

    @property
    def stages_to_do(self) -> tuple[Stage, ...]:
        """In the order in which it sees to them. Once it is cancelled, it only finishes what it has begun."""
        return ("undoing", "checking") if self.cancelled_by else UNFINISHED
