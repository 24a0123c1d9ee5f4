"""Scripted faults, put between the engine and the user's functions."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from counterfoil.engine.probe import Call, Probe
from counterfoil.model.errors import NotExecuted, Rejected
from counterfoil.model.operation import Operation
from counterfoil.testing._loop import VirtualLoop

Proceed = Callable[[], Awaitable[Any]]
Fault = Literal["lose_request", "lose_response", "land_late", "decline", "rate_limit", "lookup_down"]


@dataclass
class Rule:
    name: str
    fault: Fault
    times: int | None
    seconds: float | None


class Script(Probe):
    def __init__(self, loop: VirtualLoop) -> None:
        self.rules: list[Rule] = []
        self.delivered: list[tuple[str, Operation]] = []
        self._loop = loop
        self._late: set[asyncio.Task[None]] = set()

    async def around(self, call: Call, proceed: Proceed) -> Any:
        rule, contract = self._next_rule(call), call.handler.contract
        if rule is None:
            return await self._deliver(call, proceed)
        if rule.fault == "decline":
            raise Rejected("declined by a scripted fault")
        if rule.fault == "rate_limit":
            raise NotExecuted("rate limited by a scripted fault", retry_after=rule.seconds)
        if rule.fault == "lookup_down":
            raise ConnectionError("the lookup is down by a scripted fault")
        if rule.fault == "lose_response":
            await self._deliver_unanswered(call, proceed, 0)
        elif rule.fault == "land_late":
            # Unless told otherwise, it stays within what the contract promises.
            after = contract.timeout + (contract.lag if contract.lag is not None else 2.0) / 2
            after = after if rule.seconds is None else rule.seconds
            self._late.add(self._loop.create_task(self._deliver_unanswered(call, proceed, after)))
        await asyncio.Event().wait()

    def _next_rule(self, call: Call) -> Rule | None:
        # A setter's `current` is its lookup once it has been sent.
        lookup = "lookup" if call.op.before is None else call.handler.hook_for("lookup")
        for rule in self.rules:
            hook = lookup if rule.fault == "lookup_down" else "send"
            if (rule.name, hook) == (call.handler.contract.name, call.hook) and rule.times != 0:
                rule.times = None if rule.times is None else rule.times - 1
                return rule
        return None

    async def _deliver(self, call: Call, proceed: Proceed) -> Any:
        if call.hook == "send":
            self.delivered.append((call.handler.contract.name, call.op))
        self._loop.calls += 1
        try:
            return await proceed()
        finally:
            self._loop.calls -= 1

    async def _deliver_unanswered(self, call: Call, proceed: Proceed, after: float) -> None:
        await asyncio.sleep(after)
        with suppress(Exception):
            await self._deliver(call, proceed)
