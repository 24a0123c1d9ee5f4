"""What this world's schedules must reach."""

from simulation.workers import TEMPORAL_TROUBLE

FEATURES = (
    *TEMPORAL_TROUBLE,
    *("crash", "freeze", "ledger down", "unit run twice", "decline", "lose_response", "land_late"),
    *("in a plan", "in an open transaction", "in a scope", "plan gate", "step gate", "standing approval"),
    *(f"chosen: {choice}" for choice in ("approve", "amend", "send_back", "deny")),
    *("without a person: expired", "without a person: withdrawn", "signal", "signed", "second spelling"),
    *("several people", "several roles", "rules that nobody could pass"),
    *(f"met by {what}" for what in ("a sum", "a condition", "another currency")),
    *(f"amendment refused: {code}" for code in ("invalid_args", "limit", "conflict", "not_allowed")),
    *("amendment voids an approval", "amendment is normalized", "amended step sent"),
    *("first request gets the amended receipt", "refused: a decision on a gate that was amended"),
    *("refused: a second approval", "refused: a stale preview", "undone as a denial's preview showed"),
    *("send-back in an open transaction", "asked again, and sent"),
    *("taken back: COMPENSATED", "taken back: REJECTED", "committed without a call that was taken back"),
    *("optional step fails alone", "step skipped", "alternate sent"),
)
