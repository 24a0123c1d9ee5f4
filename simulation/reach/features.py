"""What this world's schedules must reach."""

from simulation.reach.checks import MEASURES

FEATURES = (
    *("crash", "freeze", "repeated activity", "decline", "lose_response", "standing approval", "delayed"),
    *("refused: limit", "held back for over a day", "taken back", "aborted and tried again"),
    *(f"{how}: {measure}" for how in ("at the bound", "exact, and reached") for measure in MEASURES),
    "no bound, and it gets past a large figure",
)
