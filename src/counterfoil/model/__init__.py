"""Data, and no rules.

records.py and op_record.py are what the ledger stores, and states.py has the one table of an operation's
states. plan.py is what agents write, reports.py what they are told, and protocol/ how both travel.
"""
