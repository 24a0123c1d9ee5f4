"""What this world's schedules must reach."""

from simulation.shapes.backend import FAULTS
from simulation.workers import TEMPORAL_TROUBLE

FEATURES = (
    *FAULTS,
    *TEMPORAL_TROUBLE,
    *("crash", "freeze", "ledger down", "unit run twice", "current down", "listing down", "read lags"),
    *("in a plan", "in an open transaction", "in a scope", "run again", "agent dies"),
    *("cancel", "undo", "expiry", "plan gate", "step gate", "refused: busy", "refused: conflict"),
    *(f"chosen: {choice}" for choice in ("executed", "not_executed", "retry", "undone", "accept", "deny")),
    *("outsider", "outsider writes an agent's value", "outsider in the gap", "version refused"),
    *(f"an outsider's write is a case: {kind}" for kind in ("unknown", "undo_failed")),
    *("setter replayed", "setter found by its value", "setter sent again", "setter undone"),
    *("write changed nothing", "replaced receipt", "a later write stops an undo", "repeat under a key"),
    *("one more", "one more in a plan", "one more by another tool", "cites a conflict"),
    *("repeat replayed", "found by the value before", "rerun added nothing"),
)
