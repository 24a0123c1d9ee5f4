"""The core, the ledger and the user's tools, put together. Nothing here knows Temporal.

Start at `Engine.change`: load, change, decide, store. requests/ and actions/ both end in it, and driver.py
is the loop that does what it returns.
"""
