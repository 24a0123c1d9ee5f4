"""Test tools and plans with no server, under virtual time and scripted faults. See docs/testing.md.

Start at `_harness.py`. It runs the real engine on `_cluster.py`, which stands in for Temporal, and on the
event loop of `_loop.py`. `crash/` is the other kind of test, with a real server and real kills.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from counterfoil.testing._harness import Harness as Harness
    from counterfoil.testing._operation import operation as operation
    from counterfoil.testing.crash.checks import Run as Run, before_run as before_run, invariant as invariant
    from counterfoil.testing.crash.matrix import crashtest as crashtest
    from counterfoil.testing.crash.results import Cell as Cell, Matrix as Matrix

# Each name and its module. They load on first use, since pytest imports this package in every run.
_HOMES = {
    "Harness": "_harness",
    "operation": "_operation",
    "Cell": "crash.results",
    "Matrix": "crash.results",
    "Run": "crash.checks",
    "before_run": "crash.checks",
    "crashtest": "crash.matrix",
    "invariant": "crash.checks",
}

__all__ = [*_HOMES]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'counterfoil.testing' has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
