"""What people and models are shown. Secrets are masked here, and no rule is decided.

Start at receipts.py. tickets.py is for approvers, and envelopes.py for a plan that hasn't run.
"""
