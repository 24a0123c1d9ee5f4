"""The ways to run a user's tools.

`runtime.py` is `cf.Runtime`, which leads to each: a worker of its own, a plugin for the user's worker, or
`local.py`, a worker and a client in the caller's process. `loading.py` finds a runtime in a file.
"""
