"""Let AI agents act on the real world safely."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from counterfoil.client.blocking import SyncClient, SyncTransaction, connect_sync
    from counterfoil.client.client import Client, connect
    from counterfoil.client.transaction import Transaction
    from counterfoil.core.errors import (
        NotExecuted,
        PartlyExecuted,
        Pending,
        Refused,
        Rejected,
        SetupError,
        Unavailable,
    )
    from counterfoil.core.operation import Operation
    from counterfoil.core.plan import Plan
    from counterfoil.core.policy import Approver, Budget, Policy, Standing
    from counterfoil.core.reports import Case, Gate, Receipt, Report
    from counterfoil.core.tools import Tool, tool
    from counterfoil.core.values import FOREVER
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
_HOMES = {
    "client.blocking": ["SyncClient", "SyncTransaction", "connect_sync"],
    "client.client": ["Client", "connect"],
    "client.transaction": ["Transaction"],
    "core.errors": [
        "NotExecuted",
        "PartlyExecuted",
        "Pending",
        "Refused",
        "Rejected",
        "SetupError",
        "Unavailable",
    ],
    "core.operation": ["Operation"],
    "core.plan": ["Plan"],
    "core.policy": ["Approver", "Budget", "Policy", "Standing"],
    "core.reports": ["Case", "Gate", "Receipt", "Report"],
    "core.tools": ["Tool", "tool"],
    "core.values": ["FOREVER"],
    "temporal.runtime": ["Runtime"],
}
_MODULES = ("testing", "types")

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in _MODULES:
            return import_module(f"counterfoil.{name}")
        for module, names in _HOMES.items():
            if name in names:
                globals()[name] = getattr(import_module(f"counterfoil.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module 'counterfoil' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, *_MODULES]
