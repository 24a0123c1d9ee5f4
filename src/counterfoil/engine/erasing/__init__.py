"""Carrying out an erasure or a prune.

It has no workflow, whose history would be one more copy of the text. Its record in the ledger says how far it
has got, each small piece of work is stored together with that, and any worker can carry on from there.
Start at stages.py.
"""
