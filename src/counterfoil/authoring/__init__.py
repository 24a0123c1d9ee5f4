"""What a user declares, and all that runs a user's types and functions on arguments.

tools.py collects a contract, and catalog.py checks them all as a worker starts. terms.py turns one step's
arguments into its identity, amount, locks and charges, and drafts.py does that for a plan.
"""
