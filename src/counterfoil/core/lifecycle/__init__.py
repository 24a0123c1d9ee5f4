"""The life of an operation.

forward.py starts it, readiness.py says when it may be sent, and attempts.py records each answer. If that is
unknown, reconcile.py finds out. outcomes.py has what follows, and backward.py undoes it.
"""
