"""A recall undoes chosen operations, in any number of transactions, under one decision.

Its preview is stored as items, one for each operation: see selection.py. It then gives each item a turn, in
which that operation is compared with what was shown, and withdrawn or given to its own transaction to
compensate: see turns.py. So an effect is undone by the same rules as ever, and only once, whoever asks.
Last, checks.py compares the ledger with the providers' lookups.
"""
