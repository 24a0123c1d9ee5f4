"""What schedules must reach. A name that no schedule counts shows that the simulator has a blind spot."""

from typing import get_args

from counterfoil.authoring.mistakes import CHOICES
from counterfoil.model.op_record import Role
from counterfoil.model.records import CaseKind
from counterfoil.model.states import ENDINGS
from simulation.providers import FAULTS
from simulation.workers import TEMPORAL_TROUBLE

_REFUSALS = ("busy", "conflict", "irreversible_too_early", "limit", "not_allowed", "prohibited")

FEATURES = (
    # From the library's own lists, so that what is added there is asked for here.
    *(f"case: {kind}" for kind in get_args(CaseKind)),
    *(f"chosen: {choice}" for choice in (*CHOICES, "approve", "deny", "written_off", "credited")),
    *(f"{role} committed" for role in get_args(Role)),
    *(f"ended {status}" for status in ENDINGS),
    *(f"refused: {code}" for code in _REFUSALS),
    *(f"without a person: {how}" for how in ("executed", "not_executed", "expired", "withdrawn", "replaced")),
    *(f"{timing} evidence" for timing in ("early", "timely", "late", "repeated")),
    *FAULTS,
    *("pending", "pending refused", "reversal", "repeat under a key", "contract broken", "lookup down"),
    *TEMPORAL_TROUBLE,
    *("crash", "freeze", "ledger down", "unit run twice", "local activity run again"),
    *("alternate", "parallel sends", "precondition fails", "postcondition fails", "delayed", "pivot"),
    *("replay", "identity lapsed", "superseded", "cancel", "undo", "dry run", "handoff", "expiry"),
    *("plan gate", "step gate", "standing approval", "signal", "notified", "case raised", "lock taken"),
    *("second look", "closed case taken up", "tool paused", "two tenants"),
    *("scope", "call waited", "commit despite", "undo as previewed", "doubled by the provider"),
    *("choice as forecast", "evidence attached", "refused again"),
)
