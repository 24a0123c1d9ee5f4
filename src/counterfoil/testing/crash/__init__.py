"""Kill a plan's worker at every boundary, and check what the providers hold. See docs/crashtest.md.

Start at `matrix.py`, which runs a `trial` for each step and boundary, and has `judge` and `checks` give the
verdict. `supervisor` starts each `worker` through the `fork_server`, and hears from it over a `link`. Inside
a worker, the `injector` causes the kill or the fault, and `examine` asks the providers afterwards.
For writes with no key, `writes` says which can still be told apart, `resources` reads what a setter left,
and `values` compares that with the ledger.
"""
