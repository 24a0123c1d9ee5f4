"""People who read a gate, think for a while, and then race each other to decide it."""

import asyncio
from typing import Any

import counterfoil as cf
from counterfoil.model import signing
from counterfoil.model.records import Tx
from counterfoil.model.reports import Decided
from simulation.approvals.checks import Checks
from simulation.approvals.memory import Said
from simulation.approvals.policies import ROLES, key_of
from simulation.approvals.tools import Call
from simulation.resolvers import Resolvers
from simulation.workers import Temporal

# The chance of each, in a schedule that has it. Otherwise a person approves.
HABITS = {"amend": 0.3, "send_back": 0.2, "deny": 0.15}
_INVALID = ({"cents": 0}, {"cents": "lots"}, {"cents": 200, "colour": "red"}, {"item": {"$from": "s0.id"}})


class People(Resolvers):
    def __init__(self, temporal: Temporal, checks: Checks, client: cf.Client) -> None:
        super().__init__(temporal, checks.providers, client)
        self._checks, self._memory = checks, checks.memory
        self._habits = self._world.some(HABITS)
        self._signs = any(each.keys for each in checks.policy.approvers)
        self._first_seen: dict[str, cf.Gate] = {}

    async def _attend_gate(self, tx: Tx, name: str) -> None:
        world = self._world
        crowd = world.dice.sample([*ROLES, "stranger"], 2 if world.chance(0.04) else len(ROLES) + 1)
        for person in crowd:
            if self._mirror.awaited[name].decision is None:
                world.spawn(self._review(tx, name, person))
                await asyncio.sleep(world.pause(0, 4, 12))

    async def _review(self, tx: Tx, name: str, person: str) -> None:
        world = self._world
        if (gate := await self._read(name)) is None:
            return
        await asyncio.sleep(world.pause(0.1, 4, 12))
        habit = world.draw(self._habits)
        if habit in ("send_back", "deny"):
            await self._say(tx, Said(person, habit, gate, with_preview=world.chance(0.7)))
        elif habit:
            await self._say(tx, amendment := self._amendment(person, gate))
            if amendment.was_refused:
                await self._read(name)
        else:
            for _ in range(world.dice.choice((1, 1, 1, 2))):
                await self._say(tx, Said(person, "approve", gate))

    async def _read(self, name: str) -> cf.Gate | None:
        """While a gate is open, its own steps stay as they were, whatever has been refused."""
        gate: cf.Gate | None = await self._find(name)
        if gate:
            was, now = (_own_steps(each) for each in (self._first_seen.setdefault(name, gate), gate))
            self._checks.require(was == now, "refused amendment", f"a gate showed {was}, and now shows {now}")
        return gate

    def _amendment(self, person: str, gate: cf.Gate) -> Said:
        dice, name = self._world.dice, self._world.dice.choice(gate.steps).step
        step = min((each for each in gate.steps if each.step == name), key=lambda each: each.alternate)
        if self._world.chance(0.12):
            return Said(person, "approve", gate, step, dice.choice(_INVALID), is_invalid=True)
        changes: dict[str, Any] = {"cents": dice.choice((50, 100, 200, 250, 400, 1000))}
        if self._world.chance(0.35):
            changes = dice.choice(
                ({"item": dice.choice("abcdz")}, {"item": dice.choice("abcdz")}, {"currency": "EUR"})
            )
        # A form gives every argument back.
        return Said(
            person, "approve", gate, step, step.args | changes if self._world.chance(0.3) else changes
        )

    async def _say(self, tx: Tx, said: Said) -> None:
        world, name = self._world, said.person
        by = world.dice.choice((name.upper(), f" {name}", f"{name}\u200b")) if world.chance(0.3) else name
        message = {"gate": said.gate.id, "by": by, "note": self._memory.say(said)}
        message |= {"step": said.step.step, "args": said.changes} if said.step else {}
        message |= {"preview": said.gate.preview or ""} if said.with_preview else {}
        if self._signs and world.chance(0.05):
            # In another's name, with a key of their own. No approval of theirs may count.
            said.person, message["by"] = "stranger", "dana"
            name = "stranger"
        world.reached["second spelling"] += by != name
        await super()._decide(tx, said.verb, self._signed(name, said.verb, message))

    async def _decide(self, tx: Tx, verb: str, message: dict[str, Any]) -> None:
        await super()._decide(tx, verb, self._signed(message["by"], verb, message))

    def _signed(self, person: str, verb: str, message: dict[str, Any]) -> dict[str, Any]:
        self._world.reached["signed"] += self._signs
        return signing.sign(key_of(person), verb, message) if self._signs else message

    async def _ask(self, verb: str, message: dict[str, Any]) -> Decided:
        try:
            return await super()._ask(verb, message)
        except cf.Refused as refused:
            said = self._memory.recall(message.get("note", ""))
            if said and not (refused.code == "not_found" and self._is_pruned(said.gate)):
                said.was_refused = True
                self._checks.require(
                    not said.is_taken, "refused amendment", f"{message} was refused, yet taken"
                )
                self._world.reached[_kind_of(said, refused)] += 1
            raise

    def _is_pruned(self, gate: cf.Gate) -> bool:
        """A request that Temporal runs again then finds no gate, whatever its first run did."""
        erased = self._checks.mirror.tx_of(gate.id).erased
        return bool(erased and erased.is_pruned)


def _own_steps(gate: cf.Gate) -> list[tuple[str, Call]]:
    return [(each.step, Call.of(each.tool, each.args)) for each in gate.steps if each.passed_by is None]


def _kind_of(said: Said, refused: cf.Refused) -> str:
    by_field = {
        "gate": "a decision on a gate that was amended",
        "by": "a second approval",
        "preview": "a stale preview",
    }
    if refused.code == "conflict" and refused.field in by_field:
        return f"refused: {by_field[refused.field]}"
    return f"{'amendment' if said.step else 'decision'} refused: {refused.code}"
