"""Where a worker is killed, and what goes wrong on the wire."""

from counterfoil.model.contract import Contract

KILLS = {
    "before_send": "before the request leaves",
    "in_flight": "after the request leaves, and before the provider has it",
    "provider_done": "after the provider acts, and before its response",
    "answered": "after the response, and before it is stored",
    "ledger_update": "during the ledger update",
    "compensation": "during compensation",
    "reconciliation": "during reconciliation",
    "handoff": "during a handoff to another client",
    "recovery": "during recovery from an earlier kill",
}
FAULTS = {
    "lose_request": "the request is lost",
    "lose_response": "the response is lost",
    "delay_request": "the request arrives after the worker has given up on it",
    "delay_response": "the response arrives after the worker has given up on it",
    "repeat_request": "the request is repeated",
    "repeat_response": "the response is repeated",
}
BOUNDARIES = KILLS | FAULTS
# Each is a fault, and then a cancel. The compensation then gets its input from a lookup, a resend or a late
# answer, which may differ from what the tool returns. A kill that loses an answer adds no other case.
THEN_UNDO = {f"{fault}+undo": fault for fault in ("lose_response", "delay_request", "delay_response")}
# Only a tool with a `current` hook has these.
READS = {
    "current_read": "after the value before is read, and before it is stored",
    "lose_read": "the read of the value before fails",
}
UNDOING = ("compensation", *THEN_UNDO)


def impossible(contract: Contract) -> dict[str, str]:
    """The boundaries that an operation with this contract doesn't have, each with the reason."""
    if contract.effect == "read_only":
        lacking = ("in_flight", "compensation", "reconciliation", "delay_request", "repeat_response")
        return dict.fromkeys((*lacking, *THEN_UNDO, *READS), f"{contract.name} only reads")
    found: dict[str, str] = {}
    if not contract.reads_before:
        found |= dict.fromkeys(READS, f"{contract.name} has no current hook")
    elif contract.attempts == 1:
        found["lose_read"] = f"{contract.name} is tried only once"
    if not contract.has_lookup and contract.dedupes_for is None:
        lacking_proof = ("reconciliation", "lose_response+undo", "delay_request+undo")
        found |= dict.fromkeys(lacking_proof, f"{contract.name} has neither a lookup nor dedupes_for")
    if contract.undo is None:
        found |= dict.fromkeys(UNDOING, f"{contract.name} has no compensation")
    return found


def can_resend(contract: Contract) -> bool:
    """Whether a request that was lost is followed by another with no person's help."""
    return contract.can_retry and contract.attempts > 1
