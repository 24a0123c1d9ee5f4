"""Every request: its verb, its fields and the type of its answer.

To add one, give it a type here, a handler in engine/requests/, and a method of the client.
"""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import SkipValidation, StrictBool, StrictFloat, StrictInt
from typing_extensions import TypedDict

from counterfoil.model import erasure_reports, incident_reports, reports, review_reports
from counterfoil.model.protocol import answers
from counterfoil.model.protocol.request import (
    A,
    Flag,
    Intent,
    Labels,
    Name,
    PageSize,
    PersonName,
    Request,
    Text,
)
from counterfoil.model.values import Message, digest

_REPORT = "the transaction's report"


class About(Request[A]):
    intent: Intent


class Paged(Request[A]):
    limit: PageSize = 100
    after: Name | None = None


# From agents.


class Labelled(Request[A]):
    labels: Labels | None = None

    @property
    def is_binding(self) -> bool:
        """A recall by label would miss an operation whose labels had been dropped."""
        return bool(self.labels)


class PlanRequest(Request[A]):
    plan: SkipValidation[Message]
    intent: SkipValidation[str | None] = None
    again: Flag | None = None


class Submit(PlanRequest[answers.Started], Labelled[answers.Started], verb="submit"):
    shown_in = _REPORT
    single: StrictBool | None = None
    envelope: StrictBool | None = None
    """Whether the answer is to have its first step's, which spares a `check`."""


class Check(PlanRequest[reports.Preview], verb="check"): ...


class DryRun(Check, verb="dry_run"): ...


class Begin(About[answers.Started], verb="begin"):
    shown_in = _REPORT
    expires: SkipValidation[float]
    goal: str | None = None
    tools: list[Text] | None = None
    again: Flag | None = None


class AddCall(About[answers.Called], Labelled[answers.Called], verb="call"):
    shown_in = _REPORT
    tool: str = ""
    args: Message | None = None
    call_id: str | None = None
    envelope: StrictBool | None = None


class UndoCall(About[answers.Called], verb="undo_call"):
    shown_in = _REPORT
    step: Name


class HandOver(About[reports.Receipt | None], verb="hand_over"):
    """The receipt that a waiting Update may return, if there is one: see `views.receipts.to_hand_over`."""

    op: Name
    repeated: bool = False
    version: int = 0


class Commit(About[None], verb="commit"):
    shown_in = _REPORT
    despite: list[Text] | None = None

    @property
    def is_binding(self) -> bool:
        return self.despite is not None


class Abort(About[None], verb="abort"):
    shown_in = _REPORT


class CurrentIntent(About[answers.Named], verb="current_intent"):
    own: Name | None = None
    call_id: Name | None = None


class Advance(Request[None], verb="advance"):
    """A transaction's workflow asks only what to do next."""


# From people and providers.

# A decision stays the JSON that was signed. Each verb checks the fields that it reads, and ignores the rest.
Signed = Mapping[
    Literal[
        "gate", "args", "case", "as", "result", "transaction", "step", "only", "preview", "by", "note",
        "agent", "tenant", "tool", "recall", "evidence", "nonce", "signature", "text", "before",
        "exported_at",
    ],
    Any,
]  # fmt: skip


class ByPerson(Request[A]):
    input: SkipValidation[Signed]
    roles: list[Text] | None = None
    """Those that the door gives the person, if it knows of roles."""


class Decide(ByPerson[reports.Decided]):
    shown_in, durable = "the inbox", True

    @property
    def is_binding(self) -> bool:
        newer = (self.roles, self.input.get("preview"), self.input.get("args"), self.input.get("only"))
        return any(each is not None for each in newer)


class Approve(Decide, verb="approve"): ...


class Deny(Decide, verb="deny"): ...


class SendBack(Decide, verb="send_back"): ...


class Resolve(Decide, verb="resolve"): ...


class Attach(Decide, verb="attach"):
    """A person says that a piece of unmatched evidence is about the operation of a case."""


class Undo(Decide, verb="undo"):
    shown_in, durable = _REPORT, False
    intent: Intent


class Cancel(Request[reports.Summary], verb="cancel"):
    shown_in, durable = _REPORT, True
    intent: Intent = ""
    """A signal has none."""
    input: SkipValidation[Signed | None] = None
    """If a person is named."""


class EvidenceInput(TypedDict, total=False):
    outcome: Name | None
    key: Name | None
    reference: Name | None
    result: Any
    source: Name | None
    event_id: Any


class FileEvidence(Request[reports.Filed], verb="evidence"):
    shown_in, durable = _REPORT, True
    input: EvidenceInput


class Pause(Request[None], verb="pause"):
    shown_in, durable = "the list of tools", True
    tool: Name = ""
    by: PersonName
    input: SkipValidation[Signed | None] = None
    """The same again, if it is signed."""


class Resume(Pause, verb="resume"): ...


class EndRestore(Request[None], verb="end_restore"):
    durable = True
    by: PersonName


# In an incident.


class Filtered(Request[A]):
    text: Name | None = None
    of_agent: Name | None = None
    tool: Name | None = None
    with_labels: Labels | None = None
    state: Name | None = None
    since: StrictFloat | Name | None = None
    until: StrictFloat | Name | None = None
    min_amount: Name | None = None
    max_amount: Name | None = None
    in_names: StrictBool | None = None
    """The review page's: `text` may also be words of an argument that is a name, such as a surname."""


class Find(Filtered[incident_reports.OperationPage], Paged[incident_reports.OperationPage], verb="find"): ...


class Halt(ByPerson[incident_reports.Halt], verb="halt"):
    shown_in, durable = "the list of halts", True


class Release(Halt, verb="release"): ...


class ListHalts(Request[answers.HaltList], verb="halts"): ...


class PreviewRecall(Filtered[answers.RecallPreviewPage], verb="preview_recall"): ...


class GetRecallPreview(Request[answers.RecallPreviewPage], verb="recall_preview"):
    recall: Name
    after: StrictInt = 0


class Recall(ByPerson[incident_reports.RecallSummary], verb="recall"):
    shown_in, durable = "the list of recalls", True


class CancelRecall(Recall, verb="cancel_recall"): ...


class GetRecall(Request[incident_reports.RecallSummary], verb="recall_summary"):
    recall: Name


class GetRecallReport(Request[answers.RecallReportPage], verb="recall_report"):
    recall: Name
    after: StrictInt = 0


class ListRecalls(Paged[incident_reports.RecallPage], verb="recalls"): ...


class AdvanceRecall(Request[answers.RecallInstructions], verb="advance_recall"):
    """A recall's workflow asks what to do next."""

    recall: Name
    performed: list[str] | None = None
    """The actions that it was last given."""
    cancel: Flag | None = None
    """The workflow has been cancelled in Temporal."""


# Erasing and pruning.


class PreviewErase(Request[answers.ErasePreviewPage], verb="preview_erase"):
    needs_workflow = True
    text: SkipValidation[str]
    after: Name = ""
    mentions: StrictInt = 0
    """As the last page gave them."""


class Erase(ByPerson[erasure_reports.Erasure], verb="erase"):
    shown_in = "the list of erasures"
    text: SkipValidation[str]
    salt: Name

    @staticmethod
    def stand_in(text: str, salt: str) -> str:
        """What is signed and kept in place of the text. The salt isn't kept, so no guess can be checked."""
        return digest(salt, text)


class PreviewPrune(Request[answers.PrunePreviewPage], verb="preview_prune"):
    before: StrictFloat | Name | None = None
    after: Name = ""
    to_export: StrictBool | None = None


class MayPrune(ByPerson[None], verb="may_prune"):
    """Asked before any export is written, so that a refused prune leaves none behind."""

    shown_in = None


class Prune(ByPerson[erasure_reports.Erasure], verb="prune"):
    shown_in = "the list of erasures"


class GetErasure(Request[erasure_reports.Erasure], verb="erasure"):
    erasure: Name


class ListErasures(Paged[erasure_reports.ErasurePage], verb="erasures"): ...


# Queries.


class Hello(Request[answers.Greeting], verb="hello"): ...


class GetSummary(About[reports.Summary], verb="summary"): ...


class GetReport(About[answers.ReportPage], verb="report"):
    after: tuple[int, str] | None = None
    watching: StrictBool | None = None
    """The agent isn't shown the answer, so it doesn't count as having seen any failure in it."""


class GetReceipt(About[reports.Receipt], verb="receipt"):
    op: Name
    repeated: StrictBool | None = None


class GetJournal(About[answers.JournalPage], verb="journal"):
    after: StrictInt = 0


class Export(About[answers.ExportPage], verb="export"):
    after: StrictInt | None = None
    transaction: Name | None = None
    """Its id, for one whose intent may have been run again since."""

    @property
    def is_binding(self) -> bool:
        return self.transaction is not None


class PreviewUndo(About[reports.UndoPreview], verb="undo_preview"):
    step: Name | None = None
    only: StrictBool | None = None

    @property
    def is_binding(self) -> bool:
        return bool(self.only)


class GetInbox(Paged[reports.Inbox], verb="inbox"): ...


class ListTransactions(Paged[reports.TransactionPage], verb="list"):
    status: Name | None = None
    of_agent: Name | None = None
    under: Name | None = None
    """Only those whose intent starts with this."""


class ListUnmatched(Paged[reports.Unmatched], verb="unmatched"):
    text: Name | None = None
    """Only those with this key or reference."""


class ListTools(Request[answers.ToolList], verb="tools"):
    every: StrictBool | None = None


class GetExposure(Request[reports.Exposure], verb="exposure"): ...


class GetReach(Request[answers.ReachList], verb="reach"): ...


class GetStats(Request[reports.Stats], verb="stats"): ...


# For the review page. Each is answered for the person whom the sender names.


class ForPerson(Request[A]):
    roles: list[Text] | None = None
    """As in a decision."""


class GetAwaited(ForPerson[answers.GateOrCase], verb="awaited"):
    kind: Literal["gate", "case"]
    name: Name


class GetQueue(
    Filtered[review_reports.Queue], Paged[review_reports.Queue], ForPerson[review_reports.Queue], verb="queue"
):
    kind: Literal["gate", "case"] | None = None
    everyones: StrictBool = False
    """Also those that the person can't decide."""


class PreviewAmendment(ForPerson[review_reports.Amendment], verb="amendment_preview"):
    gate: Name
    step: Name
    args: Message


class GetDecisions(About[review_reports.Decisions], verb="decisions"): ...


class GetEvidence(ForPerson[review_reports.OpenedEvidence], verb="unmatched_piece"):
    name: Name
    case: Name | None = None
    """The one to say what attaching it would do to."""
    text: Name | None = None
    """Narrows the cases that it could be attached to."""


# An audit.


class ScopeAudit(Request[answers.AuditScope], verb="audit_scope"):
    period: float
    tools: list[Text] | None = None


class AuditListing(Request[answers.AuditPage], verb="audit_listing"):
    tool: Name
    since: float
    of_ledger: Name


class AuditLookups(AuditListing, verb="audit_lookups"):
    after: Name = ""
