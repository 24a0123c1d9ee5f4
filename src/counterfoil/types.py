"""The types that a client's methods give and that a plan is made of, for annotations."""

from counterfoil.core.audit import Audit, Coverage, Discrepancy
from counterfoil.model.errors import Refusal
from counterfoil.model.plan import Alternate, Step
from counterfoil.model.reports import (
    Balance,
    Compensation,
    Decided,
    Envelope,
    Event,
    Evidence,
    Exposed,
    Exposure,
    Filed,
    GatedStep,
    Inbox,
    Obstacle,
    Preview,
    Stats,
    Summary,
    ToolInfo,
    TransactionPage,
    UndoPreview,
    Unmatched,
)
from counterfoil.model.states import State, Status

__all__ = [
    "Alternate",
    "Audit",
    "Balance",
    "Compensation",
    "Coverage",
    "Decided",
    "Discrepancy",
    "Envelope",
    "Event",
    "Evidence",
    "Exposed",
    "Exposure",
    "Filed",
    "GatedStep",
    "Inbox",
    "Obstacle",
    "Preview",
    "Refusal",
    "State",
    "Stats",
    "Status",
    "Step",
    "Summary",
    "ToolInfo",
    "TransactionPage",
    "UndoPreview",
    "Unmatched",
]
