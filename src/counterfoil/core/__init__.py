"""The rules. They work on one transaction's `Facts`, and know neither Temporal nor SQL.

Start at decide.py, which says what a transaction needs next. The other files here are what can happen to it:
a worker claims a send, a person decides or undoes, an audit finds something.
"""
