"""Names and timeouts that clients and workers share. The names are a stored format."""

from datetime import timedelta

TRANSACTION = "counterfoil.transaction"
REQUEST = "counterfoil.request"
SWEEP = "counterfoil.sweep"
RECHECK = "counterfoil.recheck"
ASK = "counterfoil.ledger"

ADMITTED = "admitted"
PROGRESS = "progress"
WAKE = "counterfoil.wake"

# A tenant has no colon and an intent no double colon, so no transaction's id can look like these.
OWN_IDS = "counterfoil::{kind}::{name}"

# How long a worker that died can hold a workflow up.
TASK_TIMEOUT = timedelta(seconds=4)
