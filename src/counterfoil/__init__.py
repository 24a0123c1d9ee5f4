"""Let AI agents act on the real world safely."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from counterfoil.authoring.policy import Approver, Budget, Policy, Retention, Rule, Standing
    from counterfoil.authoring.tools import Tool, tool
    from counterfoil.client.blocking import SyncClient, SyncRecall, SyncTransaction, connect_sync
    from counterfoil.client.client import Client, connect
    from counterfoil.client.recall import Recall
    from counterfoil.client.transaction import Transaction
    from counterfoil.hosting.runtime import Runtime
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
    "Recall",
    "Receipt",
    "Refused",
    "Rejected",
    "Report",
    "Retention",
    "Rule",
    "Runtime",
    "SetupError",
    "Standing",
    "SyncClient",
    "SyncRecall",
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
    "client.blocking": ["SyncClient", "SyncRecall", "SyncTransaction", "connect_sync"],
    "client.client": ["Client", "connect"],
    "client.recall": ["Recall"],
    "client.transaction": ["Transaction"],
    "model.errors": [
        "NotExecuted",
        "PartlyExecuted",
        "Pending",
        "Refused",
        "Rejected",
        "SetupError",
        "Unavailable",
    ],
    "model.operation": ["Operation"],
    "model.plan": ["Plan"],
    "authoring.policy": ["Approver", "Budget", "Policy", "Retention", "Rule", "Standing"],
    "model.reports": ["Case", "Gate", "Receipt", "Report"],
    "authoring.tools": ["Tool", "tool"],
    "model.values": ["FOREVER"],
    "hosting.runtime": ["Runtime"],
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
