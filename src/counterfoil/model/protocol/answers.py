"""The answers that only our own client reads. The public ones are in reports.py."""

from datetime import datetime
from typing import Annotated, Any

from pydantic import PlainSerializer

from counterfoil.model.erasure_reports import ErasePreview, PrunePreview
from counterfoil.model.incident_reports import Halt, RecallPreview, RecallReport, RecallSummary
from counterfoil.model.reports import (
    Case,
    Decision,
    Discrepancy,
    Envelope,
    Event,
    Gate,
    Reach,
    Receipt,
    Report,
    ToolInfo,
)
from counterfoil.model.review_reports import Aftermath, Choice, Say
from counterfoil.model.values import Frozen, Message


class Started(Frozen):
    intent: str
    transaction: str | None = None
    repeated: bool
    ended: bool
    op: str | None = None
    """With `receipt`, only for a plan that is a single call."""
    receipt: Receipt | None = None
    envelope: Envelope | None = None


class Called(Frozen):
    op: str
    repeated: bool
    settled: bool
    receipt: Receipt
    version: int = 0
    request: str | None = None
    """The id of the request that this answers, by which a client can find it in a history."""
    envelope: Envelope | None = None


class Named(Frozen):
    intent: str


class Greeting(Frozen):
    ledger: str
    signed: bool
    """Whether decisions must be signed."""


class ReportPage(Report):
    next: tuple[int, str] | None = None


class JournalPage(Frozen):
    events: list[Event]
    next: int | None = None


class ExportPage(Frozen):
    head: Message
    items: list[tuple[str, Message]]
    next: int | None = None


class ShownDecision(Decision):
    at: Annotated[datetime, PlainSerializer(lambda at: at.timestamp())]


class GateOrCase(Frozen):
    item: Gate | Case
    decision: ShownDecision | None
    transaction: str | None = None
    sent_at: datetime | None = None
    """Of a case's operation."""
    say: Say = "none"
    choices: list[Choice] = []
    aftermath: Aftermath | None = None
    cursor: str = ""
    """Its place in the queue."""


class ToolList(Frozen):
    tools: list[ToolInfo]


class ReachList(Frozen):
    rows: list[Reach]


class HaltList(Frozen):
    halts: list[Halt]


class RecallPreviewPage(RecallPreview):
    next: int | None = None


class RecallReportPage(RecallReport):
    next: int | None = None


class RecallInstructions(Frozen):
    """With a `summary` it has ended. Otherwise its workflow runs the `actions`, or sleeps, and asks again."""

    details: str
    actions: list[Message] = []
    sleep: float = 0.0
    summary: RecallSummary | None = None


class ErasePreviewPage(ErasePreview):
    mentions: int
    next: str | None = None


class PrunePreviewPage(PrunePreview):
    read_at: float
    ended: list[str] = []
    """The id of each that ended in time, if they are to be exported."""
    next: str | None = None


class AuditedHandler(Frozen):
    key: str
    name: str
    queue: str | None
    operations: int
    lookup: bool
    listing: bool


class AuditScope(Frozen):
    ledger: str
    since: float
    tools: list[AuditedHandler]


class AuditPage(Frozen):
    compared: int = 0
    listed: int | None = None
    discrepancies: list[Discrepancy] = []
    problem: str | None
    next: str | None = None


def as_json(answer: Frozen | None) -> Any:
    """A field that wasn't given is left out: released clients look for `next` by its key."""
    return answer and answer.model_dump(mode="json", include=answer.model_fields_set)
