"""Names and timeouts that clients and workers share. The names are a stored format."""

from datetime import timedelta

TRANSACTION = "counterfoil.transaction"
REQUEST = "counterfoil.request"
SWEEP = "counterfoil.sweep"
RECHECK = "counterfoil.recheck"
RECALL = "counterfoil.recall"
ASK = "counterfoil.ledger"

ADMITTED = "admitted"
UPDATE = "request"
PROGRESS = "progress"
WAKE = "counterfoil.wake"

# A tenant has no colon and an intent no double colon, so no transaction's id can look like these.
OWN_IDS = "counterfoil::{kind}::{name}"
RECALL_IDS = "counterfoil::recalling::"

# How long a worker that died can hold a workflow up.
TASK_TIMEOUT = timedelta(seconds=4)
# How long one can hold an activity up, unless its action says otherwise.
TAKEOVER_SECONDS = 2.0

# Temporal's priorities: the lower goes first, and new work has its default, which is 3.
URGENT = 1

# Temporal lets a workflow have ten Updates in flight. This many may wait, and the rest pass through.
HELD_AT_ONCE = 6
PASSING_AT_ONCE = 4
# A caller that has gone keeps its place no longer than this.
LONGEST_HOLD = 60.0
