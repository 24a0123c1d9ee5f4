"""Operators who pause, halt, search, preview, recall, cancel and release, in their own time."""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime

import counterfoil as cf
from counterfoil.model.incident_reports import RecallPreview
from counterfoil.model.op_record import Op
from simulation.agents import heard
from simulation.incidents.agents import PROMPTS, Agents
from simulation.incidents.checks import Checks
from simulation.incidents.halts import Scope
from simulation.incidents.memory import Recalled
from simulation.incidents.searches import Filters, Reading
from simulation.incidents.temporal import Temporal
from simulation.incidents.tools import TENANTS
from simulation.shapes.records import subject_of
from simulation.world import EPOCH


class Operators:
    def __init__(self, temporal: Temporal, checks: Checks, agents: Agents, client: cf.Client) -> None:
        self._temporal, self._checks, self._agents, self._client = temporal, checks, agents, client
        self._world, self._dice, self._mirror = checks.world, checks.world.dice, checks.mirror
        self._handled: set[Scope] = set()
        """Only one operator at a time halts an agent, so that it is plain when a halt is in force."""

    def start(self) -> None:
        world = self._world
        for _ in range(self._dice.choice((1, 1, 2))):
            world.spawn(self._incident())
        if world.chance(0.3):
            world.spawn(self._find())

    async def _until_there_is_work(self) -> Op | None:
        """Gives an operation to be alarmed by. Most incidents begin while one is under way."""
        world, ops = self._world, self._mirror.ops
        await asyncio.sleep(world.pause(3, 10, 30, 60))
        wants_live = world.chance(0.6)
        for _ in range(80):
            if found := [op for op in ops.values() if not wants_live or op.live or op.is_hold]:
                return self._dice.choice(found)
            await asyncio.sleep(0.25)
        return self._dice.choice([*ops.values()]) if ops else None

    def _as_tenant(self, op: Op | None = None) -> cf.Client:
        own = self._mirror.tx_of(op.id).tenant if op else TENANTS[0]
        return self._client.acting_as("operator", self._dice.choice((None, None, own, own, own, TENANTS[1])))

    async def _pause(self, tool: str) -> None:
        world = self._world
        self._checks.halts.hold()
        await heard(world, "dana", f"pauses {tool}", self._client.pause(tool, by="dana"))
        # Twice, since Temporal may run the pause again after the first.
        for wait in (world.pause(20, 100), 200):
            await asyncio.sleep(wait)
            await heard(world, "dana", f"resumes {tool}", self._client.resume(tool, by="dana"))
        self._checks.halts.free()

    # Halts.

    async def _incident(self) -> None:
        world, halts = self._world, self._checks.halts
        if (op := await self._until_there_is_work()) is None:
            return None
        client, agent = self._as_tenant(op), op.agent
        if world.chance(0.2):
            world.spawn(self._pause(op.undo.name if op.undo and world.chance(0.7) else op.name))
        if (scope := (agent, client.tenant)) in self._handled or world.chance(0.3):
            world.reached["recall with no halt"] += 1
            return await self._recalls(client, agent)
        self._handled.add(scope)
        halts.hold()
        spelled, before = agent.upper() if world.chance(0.2) else agent, dict(self._mirror.ops)
        halt = await heard(world, "dana", f"halts {scope}", client.halt(spelled, by="dana"))
        if halt is None:
            return world.breach("halted", f"{scope} couldn't be halted")
        halts.answered(scope, before, halt)
        world.say(
            "dana", f"has halted {scope}", "halt of one tenant" if client.tenant else "halt of all tenants"
        )
        await asyncio.sleep(world.pause(0, 2, 20))
        if world.chance(0.8):
            recalling = world.spawn(self._recalls(client, agent))
            await asyncio.wait([recalling], timeout=world.pause(3, 100, 1000))
        await asyncio.sleep(world.pause(0, 10, 60))
        halts.in_force.remove(scope)
        released = await heard(world, "omar", f"releases {scope}", client.release(agent, by="omar"))
        self._checks.require(released, "halted", f"{scope} couldn't be released")
        self._handled.remove(scope)
        return halts.free()

    # Recalls.

    async def _recalls(self, client: cf.Client, agent: str) -> None:
        world = self._world
        recalls = [self._recall(client, self._filters(agent))]
        if world.chance(0.3):
            recalls.append(self._recall(self._as_tenant(), self._filters(agent)))
        await asyncio.gather(*recalls)
        if world.chance(0.25):
            await asyncio.sleep(world.pause(1, 100))
            await self._recall(client, {"agent": agent})

    async def _recall(self, client: cf.Client, filters: Filters) -> None:
        world, checks = self._world, self._checks
        reading = await self._read_reports() if world.chance(0.25) else Reading(0.0, [])
        ops, txs = dict(self._mirror.ops), dict(self._mirror.txs)
        what = f"previews {filters} in {client.tenant}"
        if (preview := await heard(world, "dana", what, client.preview_recall(**filters))) is None:
            return
        for name in ("undo", "unsent", "cannot"):
            for each in getattr(preview, name):
                about = f"{each.intent} {each.step}/{each.tool} {each.operation_id} {each.reason}"
                world.say(preview.id[:11], f"shows under {name}: {about}", f"preview has {name}")
                world.reached["added to a preview"] += "rests on" in each.reason
        for each in preview.undo:
            self._agents.outsiders.stir(subject_of(each.tool, each.args["item"]))
        checks.searches.previewed(client.tenant, filters, reading, preview)
        if not (preview.undo or preview.unsent or world.chance(0.3)):
            return
        await asyncio.sleep(world.pause(0, 0, 1, 10, 60))
        if preview.roles and world.chance(0.5):
            taken = await heard(world, "omar", "recalls without the role", client.recall(preview, by="omar"))
            checks.require(not taken, "P6", "a recall was decided without the roles that it needs")
            world.reached["recall without the role"] += 1
        await self._decide(client, Recalled(preview, ops, txs))

    async def _decide(self, client: cf.Client, recalled: Recalled) -> None:
        world, checks, preview = self._world, self._checks, recalled.preview
        checks.memory.recalls.append(recalled)
        recall = await heard(world, "dana", f"recalls {preview.id}", client.recall(preview, by="dana"))
        if recall is None:
            checks.require(not _has_work(preview), "report", "a preview with work to do was refused")
            return checks.memory.recalls.remove(recalled)
        if world.chance(0.2):
            await asyncio.sleep(world.pause(0, 0.3, 3, 10))
            if world.chance(0.5):
                self._temporal.cancel_recall(preview.id)
            elif await heard(world, "omar", f"cancels {preview.id}", recall.cancel(by="omar")):
                checks.require(recalled.is_cancelled, "cancel", "a cancel was answered, and not stored")
        # Its own way of waiting would ask thousands of times in a long wait.
        patience = 1.0
        while not recalled.has_ended:
            await asyncio.sleep(patience := 1.5 * patience)
        if report := await heard(world, "dana", f"reads the report of {preview.id}", recall.result()):
            checks.verdicts.reported(recalled, report)
        return checks.halts.expect_progress()

    # Searches.

    async def _find(self) -> None:
        world = self._world
        await self._until_there_is_work()
        await asyncio.sleep(world.pause(0, 60, 2000))
        reading = await self._read_reports()
        for _ in range(3):
            client, filters = self._as_tenant(), self._filters(self._dice.choice(self._agents.names), 0.1)
            found, after, limit = list[cf.Receipt](), None, self._dice.choice((2, 100))
            while page := await heard(
                world,
                "dana",
                f"finds {filters} in {client.tenant}",
                client.find(**filters, limit=limit, after=after),
            ):
                found += page.operations
                world.reached["a second page"] += bool(after)
                if (after := page.next) is None:
                    self._checks.searches.found(client.tenant, filters, reading, found)
                    break

    async def _read_reports(self) -> Reading:
        reading = Reading(self._world.now(), [])
        for tenant, intent in dict.fromkeys((tx.tenant, tx.intent) for tx in self._mirror.txs.values()):
            with suppress(cf.Unavailable):
                tx = await self._client.acting_as("operator", tenant)._for_person().get(intent)
                reading.receipts.extend((await tx.report()).receipts)
        return reading

    def _filters(self, agent: str, by_agent: float = 0.5) -> Filters:
        world, dice = self._world, self._dice
        if world.chance(by_agent) or not self._mirror.ops:
            return {"agent": agent}
        op = dice.choice([*self._mirror.ops.values()])
        texts = [op.terms.shown["item"].upper(), op.outcome.reference, op.binding.key, op.id, "job"]
        texts += [self._mirror.tx_of(op.id).intent, "100"]
        at = datetime.fromtimestamp(EPOCH + int(dice.random() * world.loop.time()) + 0.123, UTC)
        every = {
            "agent": op.agent.title(),
            "labels": {"prompt": dice.choice(PROMPTS).upper()},
            "tool": op.name,
            "text": dice.choice([each for each in texts if each]),
            "state": op.state.lower(),
            dice.choice(("since", "until")): at,
        }
        filters = dict(dice.sample([*every.items()], dice.choice((1, 1, 1, 2))))
        if op.terms.amount and "tool" in filters:
            world.reached["by amount"] += 1
            filters["min_amount" if op.seq % 2 else "max_amount"] = op.terms.amount.value
        return filters


def _has_work(preview: RecallPreview) -> bool:
    return bool(preview.undo or preview.unsent)
