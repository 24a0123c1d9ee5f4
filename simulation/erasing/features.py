"""What this world's schedules must reach."""

from simulation.erasing.repeaters import WORDINGS
from simulation.erasing.schedule import BASES

_LOSSES = ("erased", "pruned")
_SHAPES = ("once", "setter", "repeatable")
_WHY_LEFT = ("unfinished", "a case", "closed unsettled", "looked for", "relied on", "an undo window")

FEATURES = (
    *(f"{how} in {base}" for how in _LOSSES for base in dict.fromkeys(BASES)),
    *(f"{how}: {shape}" for how in _LOSSES for shape in _SHAPES),
    *(f"{how} again" for how in _LOSSES),
    *(f"erased by {kind}" for kind in ("an address", "an intent", "a reference")),
    *(f"erase {status}" for status in ("completed", "incomplete", "refused")),
    *(f"left: {why}" for why in _WHY_LEFT),
    *("erased as previewed", "of one tenant", "signed erasure", "unmatched evidence removed"),
    *("prune completed", "pruned by the retention setting", "pruned once its undo window had closed"),
    *("no row has the text", "a later request has the text", "encrypted", "key rotated"),
    *("a crash while it runs", "freeze", "ledger down", "unit run twice", "reset", "repeated activity"),
    *(f"plan again: {intent} intent, {wording}" for intent in ("its", "a new") for wording in WORDINGS),
    *(f"call again: {intent} intent, {wording}" for intent in ("its", "a new") for wording in WORDINGS),
    *("call again: its scope, other words", "a repeat races an erasure", "runs an erased intent again"),
    *("joins an erased transaction", "replay of what is erased", "conflicts with what is erased"),
    *(f"an erased receipt: {shape}" for shape in _SHAPES),
    *("late webhook by key", "late webhook by reference", "news that was dealt with comes again"),
    *(f"case of an erased operation: {kind}" for kind in ("duplicate", "reversed")),
    *("a stub changes", "failed: erased"),
)
