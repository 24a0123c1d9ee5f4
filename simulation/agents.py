"""Agents that plan, call, repeat themselves in other words, hand over and walk away."""

import asyncio
from collections.abc import Awaitable
from copy import deepcopy
from typing import Any, TypeVar

import counterfoil as cf
from counterfoil.client.toolbox import Toolbox
from counterfoil.model.identifiers import workflow_id
from counterfoil.model.values import Message
from simulation.checks import Checks
from simulation.world import World

T = TypeVar("T")

TOOLS = ("read", "tag", "charge", "charge", "reserve", "book", "post", "hold", "credit", "transfer", "fax")


async def heard(world: World, who: str, what: str, asking: Awaitable[T]) -> T | None:
    """The answer, or None if there was a refusal or no answer."""
    world.say(who, what)
    try:
        return await asking
    except cf.Refused as refused:
        world.say(who, f"is refused: {refused.message}", f"refused: {refused.code}")
    except cf.Unavailable:
        world.say(who, "gets no answer")
    return None


class Agents:
    def __init__(self, checks: Checks, client: cf.Client) -> None:
        world = checks.world
        self.world, self._dice, self._client, self._checks = world, world.dice, client, checks
        self._tools = world.dice.sample(TOOLS, world.dice.randint(1, 3))
        self._tenants = world.dice.choice(([None], [None], ["acme"], ["acme", "bolt"]))
        self._plans: list[Message] = []

    def start(self) -> None:
        for number in range(self._dice.choice((1, 1, 2, 2, 3))):
            self.world.spawn(self._work(number))
        if self.world.chance(0.04):
            self.world.spawn(self._pause(self._tools[0]))

    async def _pause(self, tool: str) -> None:
        self.world.reached["tool paused"] += 1
        for verb in (self._client.pause, self._client.resume):
            await asyncio.sleep(self.world.pause(1, 10))
            await heard(self.world, "dana", f"{verb.__name__}s {tool}", verb(tool, by="dana"))

    async def _work(self, number: int) -> None:
        world, dice = self.world, self._dice
        await asyncio.sleep(world.pause(0, 1, 10, 60) if number else 0)
        name = "intern" if world.chance(0.06) else f"agent-{number}"
        client = self._client.acting_as(name, dice.choice(self._tenants))
        intent = f"job-{dice.randint(0, number)}" if world.chance(0.3) else f"job-{number}"
        way = world.draw({"open": 0.3, "scope": 0.06})
        await {"open": self._decide_as_it_goes, "scope": self._chat, None: self._plan}[way](client, intent)
        if world.chance(0.15):
            await asyncio.sleep(world.pause(0.1, 2, 10))
            world.reached["cancel"] += bool(
                await heard(world, name, f"cancels {intent}", client.cancel(intent))
            )
        if world.chance(0.25):
            await asyncio.sleep(world.pause(5, 100))
            by, step = dice.choice(("dana", "dana", "omar")), dice.choice((None, None, "s0", "s1"))
            await self._undo(client, intent, by, step)

    async def _undo(self, client: cf.Client, intent: str, by: str, step: str | None) -> None:
        world, previews = self.world, self._checks.decisions.previews
        preview, note = None, ""
        if world.chance(0.6):
            preview = await heard(
                world, by, f"previews undoing {intent}", client.preview_undo(intent, step=step)
            )
        if preview:
            world.reached["undo as previewed"] += 1
            previews[note := f"preview {len(previews)}"] = [each.step for each in preview.compensations]
            if len(preview.compensations) > 1 and world.chance(0.5):
                last = preview.compensations[0].step
                await heard(
                    world, "omar", f"undoes {last} meanwhile", client.undo(intent, by="omar", step=last)
                )
            await asyncio.sleep(world.pause(10, 100))
        undoing = client.undo(intent, by=by, step=step, note=note, preview=preview)
        await heard(world, by, f"undoes {intent} from {step}", undoing)

    async def _chat(self, client: cf.Client, scope: str) -> None:
        """As a framework's tools do it: each call is a transaction of its own, and some come again later."""
        world = self.world
        call = self._call()
        if world.chance(0.3):
            # Only `charge` normalizes its item.
            call = {"tool": "tag", "args": call["args"] | {"item": call["args"]["item"].lower()}}
        tools = await heard(world, client.agent, "lists its tools", client.tools())
        box = Toolbox(client, tools or [], scope, None, 0)
        for _ in range(self._dice.randint(1, 3)):
            call, at = self._call() if world.chance(0.4) else call, world.now()
            # A read gets a random intent, and one seed must give one schedule.
            if call["tool"] in box.tools and call["tool"] != "read":
                world.reached["scope"] += 1
                calling = box.call(box.tools[call["tool"]], call["args"])
                self._checks.wishes.called(
                    call, at, await heard(world, client.agent, f"calls {call}", calling)
                )
            await asyncio.sleep(world.pause(1, 20))

    async def _plan(self, client: cf.Client, intent: str) -> None:
        world = self.world
        plan = self._reworded() if self._plans and world.chance(0.5) else self._new_plan()
        self._plans.append(plan)
        if world.chance(0.04):
            world.reached["dry run"] += 1
            await heard(world, client.agent, "tries a dry run", client.dry_run(plan, intent=intent))
        submitting = client._submit(plan, intent, False)
        if taken := await heard(world, client.agent, f"submits {intent} {plan}", submitting):
            self._checks.wishes.submitted(plan, taken.transaction)
        if world.chance(0.2):
            await asyncio.sleep(world.pause(3, 60))
            again = client.submit(plan, intent=intent, again=True)
            await heard(world, client.agent, f"submits {intent} again", again)

    def _call(self) -> Message:
        tool = self._dice.choice(self._tools)
        item = self._dice.choice("abA" if tool == "charge" else "abc")
        cents = self._dice.choice((100, 300)) if self.world.chance(0.15) else 100 + 100 * (item == "b")
        return {"tool": tool, "args": {"item": item, "inCents": cents}}

    def _new_plan(self) -> Message:
        world, dice = self.world, self._dice
        calls = [self._call() for _ in range(dice.choice((1, 1, 2, 2, 3, 4)))]
        if world.chance(0.9):
            calls.sort(key=lambda call: call["tool"] == "transfer")
        steps: list[Message] = []
        for number, call in enumerate(calls):
            step = call | {"id": f"s{number}"}
            if steps and world.chance(0.3):
                step["after"] = [each["id"] for each in steps if world.chance(0.4)]
            if steps and world.chance(0.25):
                step["args"]["memo"] = {"$from": f"{dice.choice(steps)['id']}.id"}
            if world.chance(0.2):
                step["otherwise"] = [self._call()]
            steps.append(step)
        return {"steps": steps}

    def _reworded(self) -> Message:
        plan = deepcopy(self._dice.choice(self._plans))
        args = self._dice.choice(plan["steps"])["args"]
        args["memo"] = "in other words"
        return plan

    async def _decide_as_it_goes(self, client: cf.Client, intent: str) -> None:
        world, dice = self.world, self._dice
        options: dict[str, Any] = {"expires": dice.choice((3, 40, 40)), "again": world.chance(0.3)}
        options["tools"] = self._tools[:1] if world.chance(0.1) else None
        tx = await heard(world, client.agent, f"begins {intent}", client.begin(intent, **options))
        if tx is None:
            return
        hands, steps, call = [(client.agent, tx)], list[str](), self._call()
        for _ in range(dice.randint(1, 3)):
            if world.chance(0.15):
                relief = client.acting_as(f"relief-{len(hands)}", client.tenant)
                if taken := await heard(world, relief.agent, f"gets {intent}", relief.get(intent)):
                    hands.append((relief.agent, taken))
            name, tx = hands[-1] if world.chance(0.8) else hands[0]
            call = self._call() if world.chance(0.75) else call
            wait, stop_at_gate = dice.choice((0, 0, 0, 1, 10)), world.chance(0.5)
            at, calling = (
                world.now(),
                tx.call(call["tool"], call["args"], wait=wait, stop_at_gate=stop_at_gate),
            )
            self._checks.wishes.called(
                call, at, receipt := await heard(world, name, f"calls {call}", calling)
            )
            if receipt and wait:
                world.reached["call waited"] += 1
                self._checks.wishes.waited(receipt, world.now() - at >= wait, stop_at_gate)
            steps += [receipt.step] if receipt else []
            await asyncio.sleep(world.pause(0, 2, 6, 12))
        name, tx = hands[-1]
        if world.chance(0.4):
            await heard(world, name, f"reads {intent}", tx.report())
        ending = dice.choice(("commit", "commit", "commit", "abort", None))
        if ending == "commit":
            despite = [each for each in steps if world.chance(0.4)] if world.chance(0.4) else None
            world.reached["commit despite"] += despite is not None
            self._checks.wishes.committing(workflow_id(client.tenant, intent), despite)
            await heard(world, name, f"commits {intent} despite {despite}", tx.commit(0, despite=despite))
        elif ending:
            await heard(world, name, f"aborts {intent}", tx.abort(wait=0))
