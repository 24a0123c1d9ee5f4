"""Keeping one provider's trouble to itself: a circuit breaker and a concurrency limit for each handler.

Both are a worker's own. They only ever put a send off, so losing them in a restart costs nothing.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from counterfoil.authoring.catalog import Handler
from counterfoil.core.agenda import backoff
from counterfoil.core.lifecycle.readiness import Deferral

FAILURES_TO_OPEN = 10
FIRST_REST = 2.0
LONGEST_REST = 60.0


class Breaker:
    def __init__(self) -> None:
        self._running: Counter[tuple[str, str]] = Counter()
        self._failures: Counter[str] = Counter()
        self._openings: Counter[str] = Counter()
        self._resting_until: dict[str, float] = {}

    def is_full(self, handler: Handler, hook: str) -> bool:
        return bool(self._running[handler.key, hook] >= handler.options["concurrency"])

    def deferral(self, handler: Handler, now: float) -> Deferral | None:
        name = handler.contract.name
        if self._failures[handler.key] >= FAILURES_TO_OPEN:
            rest = self._resting_until[handler.key] - now
            # After the rest, one send at a time finds out whether the provider is back.
            if rest > 0 or self._running[handler.key, "send"]:
                why = f"{name} keeps failing, so its circuit breaker is open"
                return Deferral(why, max(rest, 0.5), max(rest, 10.0))
        if self.is_full(handler, "send"):
            return Deferral(f"{name} is at its concurrency limit", 0.1, 5.0)
        return None

    @contextmanager
    def slot(self, handler: Handler, hook: str) -> Iterator[None]:
        self._running[handler.key, hook] += 1
        try:
            yield
        finally:
            self._running[handler.key, hook] -= 1

    def record(self, handler: Handler, answered: bool, now: float) -> None:
        """A refusal is an answer: the provider is up."""
        key = handler.key
        if answered:
            del self._failures[key], self._openings[key]
            return
        self._failures[key] += 1
        if self._failures[key] >= FAILURES_TO_OPEN and (
            not self._openings[key] or now >= self._resting_until[key]
        ):
            self._openings[key] += 1
            self._resting_until[key] = now + backoff(self._openings[key], FIRST_REST, LONGEST_REST)
