"""Ready-made contracts: `http`, `stripe`, `sql`, `email` and `s3`, and `conformance` to check any other.

Each makes ordinary tools with `cf.tool`, and sorts its provider's errors into `Rejected`, `NotExecuted` and
unknown. Import only the one that you need, since it loads its provider's library. Start at `http.py`.
"""
