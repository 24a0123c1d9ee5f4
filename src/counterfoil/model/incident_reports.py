"""What clients are told of searches, halts and recalls. As in reports.py, no field is ever taken away."""

from datetime import datetime
from decimal import Decimal
from typing import Literal

from pydantic import Field

from counterfoil.model.reports import Receipt
from counterfoil.model.states import ReportedState
from counterfoil.model.values import Frozen, Message


class OperationPage(Frozen):
    """The newest first. Pass `next` as `after`, with the same filters, for more."""

    operations: list[Receipt]
    next: str | None = None


class Affected(Frozen):
    """An operation that a halt holds, or that a recall covers, as it is now."""

    operation_id: str
    intent: str
    tenant: str | None
    step: str
    tool: str
    agent: str
    args: Message
    amount: Decimal | None
    currency: str | None
    provider_reference: str | None
    requested_at: datetime
    current_state: ReportedState
    compensation: str | None = None
    reason: str = ""
    case: str | None = None
    """Its open case, or that of its compensation."""
    gate: str | None = None
    """The gate that it is waiting at."""
    relied_on_by: list[str] = Field(default_factory=list)
    """The intents of other transactions that were given its receipt."""
    checked: bool = False
    """Whether the provider's lookup has shown that it is undone."""
    summary: str = ""
    normalized_from: Message = Field(default_factory=dict)


class Halt(Frozen):
    """From `release`, its last five fields are of what has been let go."""

    agent: str
    tenant: str | None
    """None for every tenant."""
    by: str
    note: str
    at: datetime
    known: bool
    """False if the ledger has nothing of an agent with this name."""
    under_way: int
    """Its operations that had left already, and whose outcome is still being found out."""
    count: int
    """Its operations that are unsent."""
    totals: dict[str, Decimal]
    unsent: list[Affected]
    """Up to 100 of them, those that are `ready` first."""
    ready: int = 0
    """How many of them wait at no gate, and so for nothing but the release and their turn."""
    ready_totals: dict[str, Decimal] = Field(default_factory=dict)


class RecallPreview(Frozen):
    id: str
    """Stands for all that is here. It is the recall's id too."""
    tenant: str | None
    filters: str
    expires_at: datetime
    roles: list[str]
    """Whoever decides must have them all."""
    residue: list[str]
    totals: dict[str, Decimal]
    """Of `undo`, by currency. Signs are ignored."""
    undo: list[Affected] = Field(default_factory=list)
    """The newest first, which is the order of undoing."""
    unsent: list[Affected] = Field(default_factory=list)
    cannot: list[Affected] = Field(default_factory=list)


class RecallSummary(Frozen):
    id: str
    tenant: str | None
    filters: str
    status: Literal["running", "cancelling", "completed", "incomplete", "cancelled"]
    """`incomplete` if any operation has `failed`."""
    by: str
    note: str
    started_at: datetime
    ended_at: datetime | None
    cancelled_by: str | None
    total: int
    finished: int
    counts: dict[str, int]
    """The length of each list of its report."""

    @property
    def ended(self) -> bool:
        return self.ended_at is not None


class RecallReport(RecallSummary):
    """Each operation of the preview is in one of these lists."""

    undone: list[Affected] = Field(default_factory=list)
    withdrawn: list[Affected] = Field(default_factory=list)
    """They were unsent, and now never will be."""
    skipped: list[Affected] = Field(default_factory=list)
    """They turned out not to have happened, or something else undid them."""
    failed: list[Affected] = Field(default_factory=list)
    cannot: list[Affected] = Field(default_factory=list)
    pending: list[Affected] = Field(default_factory=list)
    """It hasn't finished with these. If it was cancelled, it has left them as they were."""
    residue: list[str] = Field(default_factory=list)
    totals: dict[str, Decimal] = Field(default_factory=dict)
    """Of `undone`."""


class RecallPage(Frozen):
    recalls: list[RecallSummary]
    next: str | None = None
