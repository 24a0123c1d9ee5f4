"""Which requests go wrong, and how. The caller serializes access."""

import random
from dataclasses import dataclass, field

from counterfoil.sandbox.providers import READ_ONLY, Json, Refusal, action_named, matches

# Each fault, with the default for its `seconds`.
DELAYS = {
    "lose_request": 0.0,  # does nothing, waits, hangs up
    "lose_response": 0.0,  # commits, waits, hangs up
    "land_late": 2.5,  # waits, commits, hangs up
    "slow": 0.5,  # commits, waits, answers
    "error_before": 0.0,  # does nothing, answers 500
    "error_after": 0.0,  # commits, answers 500
    "rate_limit": 0.0,  # does nothing, answers 429 with `seconds` as Retry-After
    "decline": 0.0,  # does nothing, answers 402
    "wrong_data": 0.0,  # commits with `store` in place of what was asked for
    "lookup_down": 0.0,  # a read answers 503
    "lookup_lag": 0.5,  # a lookup by key, or a read of a plan, misses records younger than `seconds`
}
_ON_READS = ("lookup_down", "lookup_lag")


@dataclass(frozen=True)
class Fault:
    kind: str
    seconds: float = 0
    reason: str = "declined"
    store: Json = field(default_factory=dict)


@dataclass
class Rule:
    """Faults for one action, or for all ("*"). Each request that matches draws one of them, at `rate`."""

    action: str
    faults: list[Fault]
    times: int | None
    match: Json
    rate: float
    rng: random.Random


class Faults:
    def __init__(self) -> None:
        self._rules: list[Rule] = []

    def add(self, rule: Rule) -> None:
        if rule.action not in ("*", *READ_ONLY):
            action_named(rule.action)
        if rule.action in READ_ONLY and any(fault.kind != "lookup_down" for fault in rule.faults):
            raise Refusal(400, f"{rule.action} are only read, so their one fault is 'lookup_down'.")
        self._rules.append(rule)

    def clear(self) -> None:
        self._rules.clear()

    def draw(self, action: str, fields: Json, *, read: bool) -> Fault | None:
        """The first rule that fires wins, so rules for one action play in the order they were added."""
        for index, rule in enumerate(self._rules):
            if rule.action not in ("*", action) or not matches(fields, rule.match):
                continue
            applicable = [fault for fault in rule.faults if (fault.kind in _ON_READS) == read]
            if not applicable or rule.rng.random() >= rule.rate:
                continue
            if rule.times is not None:
                rule.times -= 1
                if rule.times == 0:
                    del self._rules[index]
            return rule.rng.choice(applicable)
        return None
