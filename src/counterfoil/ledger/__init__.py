"""The facts, in SQLite or PostgreSQL.

Work runs in a `Unit`, which is one database transaction. Start at transactions.py, which loads one
transaction's facts and stores what changed. Most other files hold the queries for one kind of record.
"""
