"""How people hear of a gate or a case, and hand in a decision. Each world says what they decide."""

from abc import ABC, abstractmethod
from typing import Any

import counterfoil as cf
from counterfoil.model.protocol.request import VERBS
from counterfoil.model.records import Awaited, CaseRecord, Tx
from counterfoil.model.reports import Decided
from simulation.agents import heard
from simulation.workers import Temporal


class Deciders(ABC):
    def __init__(self, temporal: Temporal, client: cf.Client) -> None:
        self._temporal, self._client = temporal, client
        self._world, self._mirror = temporal.world, temporal.checks.mirror
        temporal.checks.on_awaited = self._notice

    @abstractmethod
    async def _attend_gate(self, tx: Tx, name: str) -> None: ...

    @abstractmethod
    async def _attend_case(self, tx: Tx, name: str) -> None: ...

    @abstractmethod
    def _undo_by_hand(self, name: str) -> None: ...

    def _notice(self, tx: Tx, awaited: Awaited) -> None:
        known, world = self._mirror.awaited.get(awaited.id), self._world
        kind = f"case: {awaited.kind}" if isinstance(awaited, CaseRecord) else "gate"
        if known is None:
            world.reached[kind if kind != "gate" else "step gate" if awaited.step else "plan gate"] += 1
            world.spawn((self._attend_gate if kind == "gate" else self._attend_case)(tx, awaited.id))
        if awaited.decision and not (known and known.decision == awaited.decision):
            choice = awaited.decision.choice
            world.reached[f"{'chosen' if awaited.decision.by else 'without a person'}: {choice}"] += 1
            if choice == "undone" and isinstance(awaited, CaseRecord) and awaited.op:
                self._undo_by_hand(awaited.op)

    async def _find(self, name: str) -> Any:
        while self._mirror.awaited[name].decision is None:
            if inbox := await heard(self._world, "people", "read the inbox", self._client.inbox()):
                return next((each for each in [*inbox.gates, *inbox.cases] if each.id == name), None)
        return None

    async def _decide(self, tx: Tx, verb: str, message: dict[str, Any]) -> None:
        world, by = self._world, message["by"]
        if world.chance(0.3) and self._temporal.signal(tx.workflow, {"verb": verb, "input": message}):
            world.say(by, f"signals {verb} {message}", "signal")
        else:
            await heard(world, by, f"{verb} {message}", self._ask(verb, message))

    async def _ask(self, verb: str, message: dict[str, Any]) -> Decided:
        return await self._client._decide(VERBS[verb], message, None)
