"""Temporal's dev server, as a worker starts it when no address is set.

Start at `embedded.py`, which shares one server among a folder's workers. `instance.py` starts and stops its
process, and `program.py` finds or installs the `temporal` program.
"""
