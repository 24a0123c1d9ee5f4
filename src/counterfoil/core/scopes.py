"""A scope names each call after its intention. With `identity_for`, one name stands for a series of them."""

from collections.abc import Callable

from counterfoil.core.admission.identity import window_of
from counterfoil.core.facts import Facts
from counterfoil.model.values import digest

HASH_CHARS = 20


def nth_intent(first: str, number: int) -> str:
    """A stored format. An intent of a scope ends in a hash, and so each of its successors is no longer."""
    return first[:-HASH_CHARS] + digest(first, number, length=HASH_CHARS) if number else first


def newest(is_taken: Callable[[int], bool]) -> int:
    """The last number of a series that has no gaps, or 0. It takes few looks however long the series is."""
    low, high = 0, 1
    while is_taken(high):
        low, high = high, 2 * high
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if is_taken(middle) else (low, middle)
    return low


def is_spent(f: Facts) -> bool:
    """Whether a request like this transaction's is a new intention by now, and needs the next intent."""
    if f.tx.ended_at is None:
        return False
    spent = False
    for op in map(f.current, f.steps):
        window = window_of(op, f.contract(op))
        lapsed = window is not None and f.now >= (op.outcome.confirmed_at or f.tx.ended_at) + window
        if op.contract.identity == "transaction" and op.stands and not lapsed:
            # The intent is all that keeps this step from being done twice.
            return False
        spent = spent or lapsed
    return spent
