"""Let AI agents act on the real world safely."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from counterfoil.authoring.policy import Approver, Budget, Policy, Standing
    from counterfoil.authoring.tools import Tool, tool
    from counterfoil.client.blocking import SyncClient, SyncTransaction, connect_sync
    from counterfoil.client.client import Client, connect
    from counterfoil.client.transaction import Transaction
    from counterfoil.model.errors import (
        NotExecuted,
        PartlyExecuted,
        Pending,
        Refused,
        Rejected,
        SetupError,
        Unavailable,
    )
    from counterfoil.model.operation import Operation
    from counterfoil.model.plan import Plan
    from counterfoil.model.reports import Case, Gate, Receipt, Report
    from counterfoil.model.values import FOREVER
    from counterfoil.temporal.runtime import Runtime

__all__ = [
    "FOREVER",
    "Approver",
    "Budget",
    "Case",
    "Client",
    "Gate",
    "NotExecuted",
    "Operation",
    "PartlyExecuted",
    "Pending",
    "Plan",
    "Policy",
    "Receipt",
    "Refused",
    "Rejected",
    "Report",
    "Runtime",
    "SetupError",
    "Standing",
    "SyncClient",
    "SyncTransaction",
    "Tool",
    "Transaction",
    "Unavailable",
    "connect",
    "connect_sync",
    "tool",
]

# Names load on first use: `--help` needs none of them, and an agent's process needs no ledger.
# Each comes from the first of these modules that has it, and the slow ones are last.
_HOMES = [f"model.{name}" for name in ("errors", "operation", "values", "plan", "reports")]
_HOMES += ["authoring.tools", "authoring.policy", "temporal.runtime", "client.client", "client.blocking"]
_MODULES = ("testing", "types")

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in _MODULES:
            return import_module(f"counterfoil.{name}")
        for home in _HOMES if name in __all__ else ():
            if found := getattr(import_module(f"counterfoil.{home}"), name, None):
                return globals().setdefault(name, found)
        raise AttributeError(f"module 'counterfoil' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, *_MODULES]
