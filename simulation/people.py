"""People who decide, slowly but truthfully, and the providers' webhooks."""

import asyncio
from typing import Any

import counterfoil as cf
from counterfoil.model.records import CaseRecord, Tx
from simulation.agents import heard
from simulation.checks import Checks
from simulation.deciders import Deciders
from simulation.tools import APPROVERS
from simulation.workers import Temporal


class People(Deciders):
    def __init__(self, temporal: Temporal, checks: Checks, client: cf.Client) -> None:
        super().__init__(temporal, client)
        self._checks, self._providers = checks, checks.providers
        self._providers.webhook = self._webhook

    def _undo_by_hand(self, name: str) -> None:
        """At the moment that the decision is stored, so that what the person says is true."""
        op = self._mirror.ops[name]
        strays = [each.reference for each in op.outcome.surplus_effects]
        for effect in self._providers.under(op.binding.key):
            if effect.state == "live" and (effect.id in strays or not op.outcome.resume_state):
                effect.state = "undone"

    async def _attend_gate(self, tx: Tx, name: str) -> None:
        world = self._world
        await asyncio.sleep(200 if world.chance(0.04) else world.pause(0.1, 3, 25))
        if (gate := await self._find(name)) is None:
            return
        if world.chance(0.15):
            # Neither may approve it.
            await self._decide(tx, "approve", {"gate": name, "by": "omar" if gate.role else gate.agent})
            await asyncio.sleep(world.pause(10))
        by = "dana" if gate.role else world.dice.choice([*APPROVERS])
        for verb in world.dice.choice(
            [["approve"]] * 8 + [["deny"], ["approve", "deny"], ["deny", "approve"]]
        ):
            if verb == "approve":
                self._checks.approvals.setdefault(name, (gate, world.now()))
            await self._decide(tx, verb, {"gate": name, "by": by})

    async def _attend_case(self, tx: Tx, name: str) -> None:
        world, patience = self._world, 1.0
        await asyncio.sleep(world.pause(0.1, 3, 25))
        while case := await self._find(name):
            if choices := self._true_choices(case):
                endings = [each for each in choices if each in ("accept", "written_off", "credited")]
                others = [each for each in choices if each not in endings]
                if pool := endings if world.chance(0.2) or not (others or case.kind == "unknown") else others:
                    message = {"case": name, "as": world.dice.choice(pool), "by": "dana"}
                    effects = [each.id for each in self._providers.under(case.key) if each.happened]
                    if message["as"] == "executed" and effects and world.chance(0.8):
                        message["result"] = {"id": effects[0]}  # type: ignore[assignment]
                    await self._decide(tx, "resolve", message)
            await asyncio.sleep(patience := 3 * patience)
        record = self._mirror.awaited[name]
        assert isinstance(record, CaseRecord)
        if (
            record.kind == "unknown"
            and (op := self._mirror.ops[record.op or ""]).review.blocked
            and world.chance(0.7)
        ):
            await asyncio.sleep(world.pause(5, 30))
            effects = self._providers.under(op.binding.key)
            if not (
                op.binding.key in self._providers.flying or any(each.state == "pending" for each in effects)
            ):
                truth = "executed" if any(each.happened for each in effects) else "not_executed"
                world.reached["closed case taken up"] += 1
                await self._decide(tx, "resolve", {"case": name, "as": truth, "by": "dana"})

    def _true_choices(self, case: cf.Case) -> list[str]:
        """They go by the provider's dashboard, which shows no request that is still on its way."""
        effects = self._providers.under(case.key)
        untrue = {
            "executed": not any(each.happened for each in effects)
            or case.kind == "duplicate"
            or (case.kind != "unknown" and any(each.wrong or each.state != "live" for each in effects)),
            "not_executed": any(each.state != "refused" for each in effects),
            # Nobody can take back a compensation or a confirm at the provider.
            "undone": any("." in each.handler.key for each in effects),
        }
        return [each for each in case.choices if not untrue.get(each)]

    def _webhook(self, op: cf.Operation, outcome: str, reference: str | None) -> None:
        world = self._world
        names = [(op.key, reference)] * 2 + [(None, reference)] * bool(reference and outcome != "reversed")
        key, reference = world.dice.choice(names)
        if outcome == "doubled":
            # Nobody knows its reference yet.
            key, outcome = op.key, "executed"
        for _ in range(world.dice.choice((1, 1, 1, 2))):
            world.spawn(self._deliver(op, outcome, key, reference))

    async def _deliver(
        self, sent: cf.Operation, outcome: Any, key: str | None, reference: str | None
    ) -> None:
        world = self._world
        await asyncio.sleep(world.pause(0, 1, 8, 60))
        asking = self._client.evidence(key, outcome=outcome, reference=reference, event_id=str(sent.attempt))
        filed = await heard(world, "webhook", f"{outcome} {(key or '')[-4:]} {reference}", asking)
        if filed is None:
            return world.breach("evidence", "evidence was not kept")
        op = self._mirror.ops[sent.id]
        timing = (
            "repeated" if filed.repeat else "early" if not filed.matched else "late" if not op.live else ""
        )
        world.reached[f"{timing or 'timely'} evidence"] += 1
        if outcome == "executed" and key and self._checks.is_honest(op):
            self._checks.require(not op.in_doubt, "evidence", f"{op.name} is in doubt, in spite of evidence")
