"""What this world's schedules must reach."""

from simulation.workers import TEMPORAL_TROUBLE

# Those of failures.py that at least one schedule in a hundred reaches.
_FAILURES = ("a case", "another rests on it", "sent", "confirmed or given out", "overwritten")
_FAILURES += ("not shown by its lookup",)

FEATURES = (
    *(f"{trouble} of a recall" for trouble in TEMPORAL_TROUBLE),
    *("crash", "freeze", "ledger down", "unit run twice", "two tenants", "handoff", "outsider"),
    *("halt of one tenant", "halt of all tenants", "refused while halted", "let go on release"),
    *("step held", "retry held", "confirm held", "others work during a halt", "undone during a halt"),
    *(f"preview has {name}" for name in ("undo", "unsent", "cannot")),
    *(
        "added to a preview",
        "recall with no halt",
        "recall without the role",
        "recall in an open transaction",
    ),
    *(f"{what} recalled" for what in ("once", "setter", "repeatable", "confirmed hold")),
    *("waits for an outcome", "waits for a pause", "undone after its taker", "undone by another recall"),
    *(f"item {verdict}" for verdict in ("undone", "withdrawn", "skipped", "failed", "cannot")),
    *(f"failed: {cause}" for cause in _FAILURES),
    *("checked", "not checked", "batch goes on", "commit after a recall"),
    *(f"recall {status}" for status in ("completed", "incomplete", "cancelled")),
    *(
        "cancelled by omar",
        "cancelled by Temporal",
        "left by a cancel",
        "found",
        "by amount",
        "a second page",
    ),
)
