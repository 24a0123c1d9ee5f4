"""The attributes that spans and metrics share."""

from typing import Any

from counterfoil.model.errors import NotExecuted, PartlyExecuted, Pending, Rejected

_OUTCOMES = {
    type(None): "returned",
    Rejected: "rejected",
    NotExecuted: "not_executed",
    Pending: "pending",
    PartlyExecuted: "partial",
}


def labels(**given: Any) -> dict[str, Any]:
    return {f"counterfoil.{name}": value for name, value in given.items() if value not in (None, "")}


def outcome_of(error: BaseException | None) -> str:
    return next((name for kind, name in _OUTCOMES.items() if isinstance(error, kind)), "unknown")
