"""What only the review page is told. Unlike reports.py, this is no part of the interface."""

from datetime import datetime
from typing import Any, Literal

from counterfoil.model.reports import Compensation, Decision, Filed, GatedStep, Need, ToolTotal
from counterfoil.model.values import Frozen

Say = Literal["decides", "has_approved", "may_only_refuse", "none"]
Verdict = Literal["needs_person", "not_done", "left", "under_way", "undone", "done"]
"""The one that a reader most needs to know of comes first."""


class Ticket(Frozen):
    """An open gate or case, in a few lines."""

    id: str
    kind: str
    """`gate`, or the kind of a case."""
    cursor: str
    intent: str
    tenant: str | None
    agent: str
    headline: str
    more_steps: int = 0
    total: str | None
    why: str
    irreversible: bool = False
    needs: list[Need] = []
    approvals: int = 0
    halted_by: str | None = None
    deadline: datetime
    say: Say


class Queue(Frozen):
    """A page of tickets. The figures are of every page."""

    tickets: list[Ticket]
    next: str | None
    before: int
    """How many are on earlier pages."""
    gates: int
    cases: int
    """These two ignore the filter by kind, and the two below ignore whose they are."""
    own: int
    everyones: int
    overdue: int
    awaiting: list[ToolTotal]
    agents: list[str]
    tools: list[str]
    looked_at: int | None
    """If more are waiting than were looked at: how many that was."""


class Linked(Frozen):
    """A gate or a case of the same transaction."""

    id: str
    kind: str
    step: str | None
    decision: Decision | None
    is_unsettled: bool = False
    """It was accepted as it stood, and can be resolved again."""


class Aftermath(Frozen):
    """What has come of a decision so far."""

    verdict: Verdict
    text: str
    details: list[str] = []
    links: list[Linked] = []


class Entry(Frozen):
    """Something that a person can give with a choice."""

    path: str
    """Where it goes in the result. Empty for the whole of it."""
    purpose: Literal["reference", "later_steps", "correction"]
    required: bool


class Forecast(Frozen):
    id: str
    """Given it as `preview`, a decision is refused once this has changed."""
    undoes: list[Compensation]
    undoes_more: int
    then: list[str]
    """All else that follows, in sentences."""


class Choice(Frozen):
    name: str
    forecast: Forecast
    entries: list[Entry]
    lacks: str | None
    """A role that it needs, and that the person doesn't have."""


class Amendment(Frozen):
    """A step as it would be sent, and what its gate would then move in all."""

    step: GatedStep
    total: str | None


class Decisions(Frozen):
    """Those of one transaction."""

    turned_back: Aftermath | None
    last_undo: Decision | None
    decided: list[Linked]
    more: int


class OpenedEvidence(Frozen):
    filed: Filed
    result: Any
    tenant: str | None
    candidates: list[Ticket]
    more: int
    forecast: Forecast | None
