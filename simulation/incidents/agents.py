"""Agents with labels, in two tenants, that do one job after another and ask again when they are halted."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

import counterfoil as cf
from counterfoil.model.identifiers import workflow_id
from counterfoil.model.values import Message
from simulation import agents as once
from simulation.agents import heard
from simulation.incidents.checks import Checks
from simulation.incidents.tools import SHAPED, TENANTS
from simulation.shapes.outsiders import Outsiders
from simulation.shapes.records import VALUES, subject_of
from simulation.shapes.tools import SETTERS

T = TypeVar("T")

TOOLS = (
    *once.TOOLS,
    *SHAPED,
    *("plan", "hold", "hold", "hold", "book", "reserve", "credit", "credit", "post"),
)
# With few tools, agents get in each other's way.
_KITS = (("plan",), ("plan", "replicas"), ("address",), ("reserve",), ("reserve",), ("bump",), ("hold",))
PROMPTS = ("v1", "v2")


class Agents(once.Agents):
    _checks: Checks

    def __init__(self, checks: Checks, client: cf.Client) -> None:
        super().__init__(checks, client)
        self._memory, self.outsiders = checks.memory, Outsiders(checks.providers.backend)
        self._tools = self._dice.sample(TOOLS, self._dice.randint(1, 4))
        if self.world.chance(0.3):
            self._tools = [*self._dice.choice(_KITS)]
        self.names = [f"agent-{number}" for number in range(self._dice.choice((1, 2, 2, 3)))]
        self._tenants = [*TENANTS[: self._dice.choice((1, 1, 2))]]
        self._tenant = TENANTS[0]
        """That of the call or the plan that is being written."""

    def start(self) -> None:
        for number in range(len(self.names)):
            self.world.spawn(self._work(number))

    async def _work(self, number: int) -> None:
        world, dice = self.world, self._dice
        for job in range(dice.randint(1, 3)):
            await asyncio.sleep(world.pause(0, 2, 10, 30))
            labels = {"prompt": dice.choice(PROMPTS)}
            client = self._client.acting_as(self.names[number], dice.choice(self._tenants), labels=labels)
            intent = f"job-{number}-{job}"
            way = world.draw({"open": 0.3, "call": 0.2})
            await {"open": self._open, "call": self._single, None: self._plan}[way](client, intent)
            if world.chance(0.12):
                world.spawn(self._interfere(client, intent))

    async def _interfere(self, client: cf.Client, intent: str) -> None:
        world = self.world
        await asyncio.sleep(world.pause(2, 20, 60))
        self._memory.stopped.add(workflow_id(client.tenant, intent))
        if world.chance(0.4):
            await heard(world, "dana", f"cancels {intent}", client.cancel(intent, by="dana"))
        else:
            step = self._dice.choice((None, "s0", "s1"))
            undoing = client.undo(intent, by="dana", step=step, only=bool(step) and world.chance(0.5))
            await heard(world, "dana", f"undoes {intent} from {step}", undoing)

    def _call_naming_an_effect(self, client: cf.Client) -> Message:
        """Some calls name an earlier effect by its reference, as a note on a charge would."""
        self._tenant, mirror = client.tenant or "", self._checks.mirror
        call = self._call()
        done = [op for op in mirror.ops.values() if op.role == "step" and op.outcome.reference]
        if (own := [op for op in done if op.agent == client.agent]) and self.world.chance(0.4):
            call["args"]["memo"] = self._dice.choice(own).outcome.reference
        return call

    def _call(self) -> Message:
        world, dice = self.world, self._dice
        tool = dice.choice(self._tools)
        if tool not in SHAPED:
            item = dice.choice("abcde")
            return {"tool": tool, "args": {"item": item, "inCents": 50 + 50 * (item == "b")}}
        # The backend knows no tenants, so each has items of its own.
        item = f"{self._tenant}-{dice.choice('aab' if tool in SETTERS else 'abc')}"
        world.loop.call_later(world.pause(0, 10), self.outsiders.stir, subject_of(tool, item))
        return {
            "tool": tool,
            "args": {"item": item, "value": dice.choice(VALUES) if tool in SETTERS else "10"},
        }

    def _new_plan(self) -> Message:
        world, plan = self.world, super()._new_plan()
        steps, is_batch = plan["steps"], world.chance(0.3)
        for place, step in enumerate(steps):
            if place and world.chance(0.25):
                step["args"]["memo"] = {"$from": f"s{place - 1}.id"}
            source = step["args"].get("memo") and steps[int(step["args"]["memo"]["$from"][1])]
            # A setter has no result to take.
            if source and any(each["tool"] in SETTERS for each in (source, *source.get("otherwise", ()))):
                del step["args"]["memo"]
            if is_batch and world.chance(0.8):
                step["optional"] = True
        return self._resting_on_a_charge() if is_batch and len(steps) == 1 and world.chance(0.5) else plan

    def _resting_on_a_charge(self) -> Message:
        """The charge may be reversed or recalled while its repeat, or a step that needs it, is unsent."""
        world, item, needed = self.world, self._dice.choice("acde"), self._dice.choice(("s0", "s1"))
        args = {"item": item, "inCents": 50}
        steps = [
            {"id": "s0", "tool": "charge", "args": {**args}, "optional": True},
            {"id": "s1", "tool": "charge", "args": {**args}, "optional": world.chance(0.7)},
            {"id": "s2", "tool": "transfer", "args": {**args}, "optional": True, "after": [needed]},
        ]
        return {"steps": steps}

    async def _plan(self, client: cf.Client, intent: str) -> None:
        self._tenant = client.tenant or ""
        plan = self._new_plan()
        await self._insist(client, f"submits {intent} {plan}", lambda: client.submit(plan, intent=intent))
        if self.world.chance(0.15):
            await asyncio.sleep(self.world.pause(10, 100))
            await self._insist(
                client, f"submits {intent} again", lambda: client.submit(plan, intent=intent, again=True)
            )

    async def _single(self, client: cf.Client, intent: str) -> None:
        call = self._call_naming_an_effect(client)
        await self._insist(
            client, f"calls {call}", lambda: client.call(call["tool"], call["args"], intent=intent, wait=0)
        )

    async def _open(self, client: cf.Client, intent: str) -> None:
        world, dice, workflow = self.world, self._dice, workflow_id(client.tenant, intent)
        expires = dice.choice((20, 200, 200))
        tx = await self._insist(client, f"begins {intent}", lambda: client.begin(intent, expires=expires))
        if tx is None:
            return
        steps = []
        for _ in range(dice.randint(1, 3)):
            if world.chance(0.12):
                relief = client.acting_as(dice.choice((*self.names, "relief")), client.tenant)
                if taken := await heard(world, relief.agent, f"gets {intent}", relief.get(intent)):
                    client, tx = relief, taken
            if receipt := await self._add(client, tx):
                steps.append(receipt.step)
                self._read([receipt])
            await asyncio.sleep(world.pause(0, 2, 6, 20))
        if steps and world.chance(0.1):
            self._memory.despite[workflow].add(steps[0])
            await heard(world, client.agent, f"takes back {steps[0]}", tx.undo(steps[0], wait=0))
        await asyncio.sleep(world.pause(0, 10, 60))
        if world.chance(0.8):
            await self._commit(client, tx, steps)
        elif world.chance(0.6):
            self._memory.stopped.add(workflow)
            await heard(world, client.agent, f"aborts {intent}", tx.abort(wait=0))

    async def _add(self, client: cf.Client, tx: cf.Transaction) -> cf.Receipt | None:
        call, wait = self._call_naming_an_effect(client), self._dice.choice((0, 0, 3))
        return await self._insist(
            client, f"calls {call}", lambda: tx.call(call["tool"], call["args"], wait=wait)
        )

    async def _commit(self, client: cf.Client, tx: cf.Transaction, steps: list[str]) -> None:
        """If that is refused, it reads the report and tries once more."""
        world = self.world
        for _ in range(2):
            despite = [each for each in steps if world.chance(0.6)] if world.chance(0.3) else None
            self._memory.despite[workflow_id(client.tenant, tx.intent)].update(despite or ())
            committing = partial(tx.commit, 0, despite=despite)
            if await self._insist(client, f"commits {tx.intent} despite {despite}", committing):
                return
            if report := await heard(world, client.agent, f"reads {tx.intent}", tx.report()):
                self._read(report.receipts)

    def _read(self, receipts: list[cf.Receipt]) -> None:
        self._memory.told.update(each.operation_id for each in receipts if each.recalled_by)

    async def _insist(self, client: cf.Client, what: str, ask: Callable[[], Awaitable[T]]) -> T | None:
        """While it is halted, it asks a few times more."""
        is_halted = False

        async def asking() -> T:
            nonlocal is_halted
            try:
                return await ask()
            except cf.Refused as refused:
                is_halted = "has been halted" in refused.message
                raise

        for wait in (10, 30, 90):
            is_halted, answer = False, None
            answer = await heard(self.world, client.agent, what, asking())
            if not is_halted:
                break
            self.world.reached["refused while halted"] += 1
            await asyncio.sleep(self.world.pause(wait))
        return answer
