"""What people read. A view turns a model into pieces of output, and `screen.show` prints them.

Start at `screen.py`, which has the pieces. `reports.py` shows one transaction, with its `gates.py` and, of
a batch, `batches.py`. `overviews.py` shows many. An incident has `operations.py`, `halts.py` and
`recalls.py`.
"""
