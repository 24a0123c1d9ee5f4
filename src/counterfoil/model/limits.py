"""Every bound on input, in one place. docs/plans.md lists them for users."""

KIB = 1024

PLAN_BYTES = 1024 * KIB
STEPS = 2000
ALTERNATES = 8
NESTING = 32
ARGS_BYTES = 64 * KIB
RESULT_BYTES = 128 * KIB
# Twice this must fit in a reply: the first reply to a call can hold its receipt and its report.
READ_RESULT_BYTES = 768 * KIB
# Room for the exact value of a float: 19.99 has 48.
AMOUNT_PLACES = 100
SIGNAL_BYTES = 160 * KIB
NAME_CHARS = 200
NOTE_CHARS = 2000
REFERENCE_CHARS = 255
LOCKS_PER_STEP = 32
PEOPLE_PER_RULE = 20
AMENDMENTS = 20
LABELS = 16
RECALL_OPERATIONS = 10_000
RECALL_PREVIEW_SECONDS = 86400
ERASE_LETTERS = 4
ERASE_TRANSACTIONS = 10_000
# So many may be erased at once, whatever share of a small ledger they are.
ERASE_ANY_SHARE = 10
LEFT_LISTED = 100

STEPS_AT_ONCE = 64
RESTORE_SECONDS = 7 * 86400
REQUEST_SECONDS = 7 * 86400
RUNS_KEPT = 20
EVIDENCE_PER_RECEIPT = 24
EVIDENCE_BYTES = 4 * KIB

# Temporal refuses a payload of 2 MiB and warns of one of 512 KiB, so a page stops short of that.
PAGE_BYTES = 480 * KIB
# A larger receipt is read apart, so that it doesn't fill its transaction's history.
HANDED_BYTES = 32 * KIB
PAGE_ROWS = 500
# A person's queue is filtered and counted in memory.
QUEUE_ITEMS = 5000
REPLY_BYTES = 1900 * KIB
