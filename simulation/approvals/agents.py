"""Agents that repeat their first request, ask again, take calls back and submit batches."""

import asyncio

import counterfoil as cf
from counterfoil.client.toolbox import Toolbox
from counterfoil.model.values import Message
from simulation.agents import heard
from simulation.approvals.checks import Checks
from simulation.approvals.tools import TOOLS, Call

# Long enough for most gates to be decided.
PATIENCE = 60


class Agents:
    def __init__(self, checks: Checks, client: cf.Client) -> None:
        self._world, self._dice, self._client = checks.world, checks.world.dice, client
        self._answers, self._undoing = checks.answers, checks.undoing
        self._tools = self._dice.sample(("pay", *TOOLS), self._dice.choice((1, 2, 2, 3, 3)))

    def start(self) -> None:
        for number in range(self._dice.choice((1, 1, 2, 2, 3))):
            self._world.spawn(self._work(number))

    async def _work(self, number: int) -> None:
        await asyncio.sleep(self._world.pause(0, 1, 30) if number else 0)
        way = self._world.draw({"in an open transaction": 0.4, "in a scope": 0.2}) or "in a plan"
        self._world.reached[way] += 1
        ways = {"in an open transaction": self._open, "in a scope": self._scope, "in a plan": self._plan}
        await ways[way](self._client.acting_as(f"agent-{number % 2}"), f"job-{number}")

    def _call(self) -> Call:
        cents, currency = (
            self._dice.choice((100, 100, 200, 300)),
            "EUR" if self._world.chance(0.04) else "USD",
        )
        return Call(self._dice.choice(self._tools), self._dice.choice("abcdef"), cents, currency)

    async def _plan(self, client: cf.Client, intent: str) -> None:
        world, steps = self._world, self._steps()
        # Under a second intent, it tries the failures again.
        for name in (intent, f"{intent}-again")[: 1 + world.chance(0.35)]:
            self._undoing.optional[name] = {each["id"] for each in steps if each["optional"]}
            submitting = client.submit({"steps": steps}, intent=name)
            if (tx := await heard(world, client.agent, f"submits {name} {steps}", submitting)) is None:
                continue
            if world.chance(0.06):
                await asyncio.sleep(world.pause(2, 20))
                self._undoing.given_up.add(name)
                await heard(world, client.agent, f"cancels {name}", client.cancel(name))
            if report := await heard(world, client.agent, f"waits for {name}", tx.result()):
                self._answers.report(steps, report)

    def _steps(self) -> list[Message]:
        world, optional = self._world, self._dice.choice((0, 0.6, 1))
        calls = {call[:2]: call for call in (self._call() for _ in range(self._dice.randint(1, 5)))}
        steps: list[Message] = []
        for number, call in enumerate(sorted(calls.values(), key=lambda call: call.tool == "wire")):
            after = [each["id"] for each in steps if world.chance(0.6)] if world.chance(0.6) else None
            step: Message = {"id": f"s{number}", "tool": call.tool, "args": call.args, "after": after}
            if after and world.chance(0.3):
                step["args"] = call.args | {"memo": {"$from": f"{after[0]}.id"}}
            if world.chance(0.15):
                other = self._call()._replace(item=f"in place of {call.tool} {call.item}")
                step["otherwise"] = [{"tool": other.tool, "args": other.args}]
            steps.append(step | {"optional": world.chance(optional)})
        return steps

    async def _scope(self, client: cf.Client, scope: str) -> None:
        world, call = self._world, self._call()
        box = Toolbox(
            client, await heard(world, client.agent, "lists its tools", client.tools()) or [], scope, None, 0
        )
        for _ in range(self._dice.randint(2, 4) if box.tools else 0):
            call = self._call() if world.chance(0.25) else call
            if receipt := await heard(
                world, client.agent, f"calls {call}", box.call(box.tools[call.tool], call.args)
            ):
                self._answers.receipt(call, receipt)
            await asyncio.sleep(world.pause(5, 40, 40))

    async def _open(self, client: cf.Client, intent: str) -> None:
        world, dice, name = self._world, self._dice, client.agent
        tx = await heard(
            world, name, f"begins {intent}", client.begin(intent, expires=dice.choice((30, 600, 600)))
        )
        if tx is None:
            return
        calls, receipts = list[Call](), list[cf.Receipt]()
        # One that never waits goes on calling while a person thinks about its first gate.
        waits = dice.choice(((0,), (PATIENCE,), (0, 2, PATIENCE)))
        for _ in range(dice.randint(3, 6)):
            if receipts and world.chance(0.25):
                await self._take_back(name, tx, dice.choice(receipts))
                continue
            call = dice.choice(calls) if calls and world.chance(0.35) else self._call()
            if receipts and receipts[-1].sent_back_by:
                call = calls[-1]
                # With the first call out of the sum, this one might pass with no person.
                if len(receipts) > 1 and world.chance(0.7):
                    await self._take_back(name, tx, receipts[0])
            calls.append(call)
            calling = tx.call(call.tool, call.args, wait=dice.choice(waits))
            if receipt := await heard(world, name, f"calls {call}", calling):
                self._answers.receipt(call, receipt)
                receipts.append(receipt)
            await asyncio.sleep(world.pause(0, 2, 5))
        ending = world.draw({"abort": 0.1, "commit": 0.85})
        if ending == "abort":
            self._undoing.given_up.add(intent)
            await heard(world, name, f"aborts {intent}", tx.abort(0))
        elif ending:
            self._undoing.committing.add(intent)
            # The first may be refused, with the note of a send-back that it hasn't seen.
            for _ in range(2):
                if await heard(world, name, f"commits {intent}", tx.commit(0)):
                    break

    async def _take_back(self, name: str, tx: cf.Transaction, receipt: cf.Receipt) -> None:
        self._undoing.asked_to_take_back(receipt)
        undoing = tx.undo(self._dice.choice((receipt, receipt.step)), wait=self._dice.choice((0, 20)))
        if answer := await heard(self._world, name, f"takes back {receipt.step}", undoing):
            self._answers.taken_back(answer)
