"""Agents that set things and set them back, repeat things on purpose, die, and run again from the top."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

import counterfoil as cf
from counterfoil.client.toolbox import Toolbox
from counterfoil.model.reports import ToolInfo
from counterfoil.model.states import GONE, State
from counterfoil.model.values import Message
from simulation.agents import heard
from simulation.shapes import tools
from simulation.shapes.checks import Checks
from simulation.shapes.outsiders import Outsiders
from simulation.shapes.records import VALUES, Subject
from simulation.shapes.wishes import Answer, Job, Wish

AMOUNTS = ("10", "10", "10", "20")
# How often an agent asks for one wish before it gives up.
TRIES = 5
_KITS = (*((name,) for name in tools.SETTERS), ("plan",), ("refund",), ("refund", "credit"), ("bump",))


class Agents:
    def __init__(self, checks: Checks, outsiders: Outsiders, client: cf.Client) -> None:
        self._world = world = checks.world
        self._dice, self._checks, self._outsiders, self._client = world.dice, checks, outsiders, client
        self._tools = [name for kit in world.dice.sample(_KITS, world.dice.choice((1, 1, 2))) for name in kit]
        self._items = world.dice.choice(("a", "a", "aab"))

    def start(self) -> None:
        for number in range(self._dice.choice((1, 1, 2, 2, 3))):
            self._world.spawn(self._work(number))

    def _wish(self) -> Wish:
        tool, item = self._dice.choice(self._tools), self._dice.choice(self._items)
        item = item.upper() if tool in tools.NORMALIZED and self._world.chance(0.2) else item
        return Wish(tool, item, self._dice.choice(VALUES if tool in tools.SETTERS else AMOUNTS))

    async def _work(self, number: int) -> None:
        world, dice = self._world, self._dice
        await asyncio.sleep(world.pause(0, 3, 20, 60) if number else 0)
        client = self._client.acting_as(f"agent-{number}", None)
        job = Job(f"job-{number}", [self._wish() for _ in range(dice.choice((1, 2, 2, 3, 3, 4)))])
        self._checks.wishes.jobs.append(job)
        way: Callable[[cf.Client, Job], Awaitable[None]] = dice.choice(
            (partial(self._plan, self._plan_for(job)), self._open, self._scope)
        )
        for _ in range(dice.choice((1, 1, 2, 2, 3))):
            job.runs.append([])
            world.reached["run again"] += len(job.runs) > 1
            await way(client, job)
            if world.chance(0.3):
                await self._interfere(client, job)
            await asyncio.sleep(world.pause(0, 3, 30))

    async def _interfere(self, client: cf.Client, job: Job) -> None:
        world = self._world
        if not (answers := [each for run in job.runs for each in run]):
            return
        answer = self._dice.choice(answers)
        intent = self._checks.mirror.tx_of(answer.op).intent
        if world.chance(0.3):
            await asyncio.sleep(world.pause(0.1, 2, 5))
            world.reached["cancel"] += bool(
                await heard(world, "dana", f"cancels {intent}", client.cancel(intent))
            )
            return
        await asyncio.sleep(world.pause(0, 5, 40))
        self._outsiders.stir(answer.wish.subject)
        step, preview = self._checks.mirror.ops[answer.op].step if world.chance(0.3) else None, None
        if world.chance(0.4):
            preview = await heard(world, "dana", f"previews {intent}", client.preview_undo(intent, step=step))
        undoing = client.undo(intent, by="dana", step=step, preview=preview)
        await heard(world, "dana", f"undoes {intent} from {step}", undoing)

    # Plans.

    def _plan_for(self, job: Job) -> Message:
        steps: list[Message] = []
        parallel = self._dice.choice((0, 0.3, 1))
        for place, (tool, item, value) in enumerate(job.wishes):
            steps.append({"id": f"s{place}", "tool": tool, "args": {"item": item, "value": value}})
            if self._world.chance(parallel):
                steps[-1]["after"] = []
            sources = [n for n in range(place) if job.wishes[n].tool in tools.REPEATABLE]
            if sources and self._world.chance(0.2):
                # Its terms, and so its series, are known only once that step is done.
                steps[-1]["args"]["memo"] = {"$from": f"s{self._dice.choice(sources)}.id"}
            if tool == "refund" and self._world.chance(0.2):
                steps[-1]["otherwise"] = [{"tool": "credit", "args": steps[-1]["args"]}]
        return {"steps": steps}

    async def _plan(self, plan: Message, client: cf.Client, job: Job) -> None:
        world = self._world
        job.intents += len(job.runs) > 1 and world.chance(0.5)
        intent, at = f"{job.name}.{job.intents}", world.now()
        for wish in job.wishes:
            self._outsiders.stir(wish.subject)
        submitting = client._submit(plan, intent, world.chance(0.5))
        started = await heard(world, client.agent, f"submits {intent} {plan}", submitting)
        if started and started.transaction:
            world.reached["in a plan"] += 1
            self._checks.wishes.planned(job, started.transaction, at)

    # Calls, as a framework makes them.

    async def _scope(self, client: cf.Client, job: Job) -> None:
        self._world.reached["in a scope"] += 1
        await self._call_each(Toolbox(client, await self._listed(client), job.name, None, self._wait()), job)

    async def _open(self, client: cf.Client, job: Job) -> None:
        world = self._world
        beginning = client.begin(job.name, expires=self._dice.choice((10, 90, 90)), again=world.chance(0.7))
        if (tx := await heard(world, client.agent, f"begins {job.name}", beginning)) is None:
            return
        world.reached["in an open transaction"] += 1
        if await self._call_each(
            Toolbox(client, await self._listed(client), job.name, tx, self._wait()), job
        ):
            end = tx.abort if world.chance(0.35) else tx.commit
            await heard(world, client.agent, f"{end.__name__}s {job.name}", end(wait=0))

    def _wait(self) -> float:
        return self._dice.choice((0, 1, 10, 10))

    async def _listed(self, client: cf.Client) -> list[ToolInfo]:
        return await heard(self._world, client.agent, "lists its tools", client.tools()) or []

    async def _call_each(self, box: Toolbox, job: Job) -> bool:
        """Whether it lived to the end."""
        last: dict[Subject, str] = {}
        for place, wish in enumerate(job.wishes):
            if not box.tools or self._world.chance(0.05):
                self._world.say(box.client.agent, "dies", "agent dies")
                return False
            self._outsiders.stir(wish.subject)
            done = await self._pursue(box, job, place, last.get(wish.subject))
            if wish.tool in tools.REPEATABLE:
                if done is None:
                    break
                last[wish.subject] = done
            await asyncio.sleep(self._world.pause(0, 0, 1, 6))
        return True

    async def _pursue(self, box: Toolbox, job: Job, place: int, cited: str | None) -> str | None:
        """As a model that does only what it is told: what the next wish may cite, if this one is granted."""
        world, wish = self._world, job.wishes[place]
        for tries in range(TRIES):
            args = {"item": wish.item, "value": wish.value, "memo": f"run {len(job.runs)}, try {tries}"}
            try:
                receipt = await self._call(box, job, place, args | ({"another": cited} if cited else {}))
                refusal = receipt.refusal
            except cf.Refused as refused:
                world.say(box.client.agent, f"is refused: {refused.message}", f"refused: {refused.code}")
                receipt, refusal = None, refused.refusal
            except cf.Unavailable:
                world.say(box.client.agent, "gets no answer")
                receipt, refusal = None, None
            if refusal and refusal.operation_id:
                world.reached["cites a conflict"] += 1
                cited = refusal.operation_id
                continue
            if receipt and "another" in receipt.permitted:
                return receipt.operation_id
            is_over = receipt and (receipt.current_state is State.COMMITTED or receipt.current_state in GONE)
            moves_on = receipt and wish.tool in tools.SETTERS and world.chance(0.6)
            if (refusal and refusal.code != "busy") or (is_over and not refusal) or moves_on:
                break
            await asyncio.sleep(world.pause(0.5, 3, 10))
        return None

    async def _call(self, box: Toolbox, job: Job, place: int, args: Message) -> cf.Receipt:
        world, wish, at = self._world, job.wishes[place], self._world.now()
        world.say(box.client.agent, f"calls {wish.tool} {args}")
        receipt = await box.call(box.tools[wish.tool], args)
        world.say(box.client.agent, f"gets {receipt.operation_id}, {receipt.current_state}")
        tx = self._checks.mirror.tx_of(receipt.operation_id)
        is_history = box.tx is not None and (tx.sealed or not tx.forward)
        self._checks.wishes.answered(job, Answer(wish, place, receipt.operation_id, at, is_history), receipt)
        return receipt
