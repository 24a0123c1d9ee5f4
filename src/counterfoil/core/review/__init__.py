"""Where a transaction waits for a person.

A gate comes before a send, and a case after one that can't be settled. roles.py says who may decide either.
For a gate, rules.py and standing.py say whether a step needs one, reasons.py why, and approvals.py whose
approvals count.
"""
