"""People who decide gates, slowly and sometimes without the role, and the providers' webhooks."""

import asyncio
from typing import Any

import counterfoil as cf
from counterfoil.model.protocol import verbs
from counterfoil.model.records import Tx
from counterfoil.model.review_reports import Forecast
from simulation.agents import heard
from simulation.checks import Checks
from simulation.resolvers import Resolvers
from simulation.tools import APPROVERS
from simulation.workers import Temporal


class People(Resolvers):
    def __init__(self, temporal: Temporal, checks: Checks, client: cf.Client) -> None:
        super().__init__(temporal, checks.providers, client)
        self._checks = checks
        self._providers.webhook = self._webhook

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

    async def _decide(self, tx: Tx, verb: str, message: dict[str, Any]) -> None:
        """Most read a case on the review page, and send what it showed with their choice."""
        world, by = self._world, message["by"]
        if verb == "resolve" and world.chance(0.7):
            sender = self._client.acting_as(by)._sender
            reading = sender.ask(verbs.GetAwaited(kind="case", name=message["case"]))
            if (page := await heard(world, by, "reads the case", reading)) is None:
                return
            if message["as"] == "executed" and page.item.kind == "unknown" and world.chance(0.5):
                return await self._attach(tx, page.item, by)
            for choice in (each for each in page.choices if each.name == message["as"]):
                message = message | self._as_shown(choice.forecast)
        await super()._decide(tx, verb, message)

    async def _attach(self, tx: Tx, case: cf.Case, by: str) -> None:
        """The provider's word came under an id of its own, so it matched nothing."""
        world, client = self._world, self._client.acting_as(by, tx.tenant)
        effect = next(each for each in self._providers.under(case.key) if each.happened)
        filing = client.evidence(f"their-{effect.id}", outcome="executed", reference=effect.id)
        if filed := await heard(world, "webhook", f"executed their-{effect.id}", filing):
            opening = client._sender.ask(verbs.GetEvidence(name=filed.id, case=case.id))
            if (opened := await heard(world, by, "opens the evidence", opening)) and opened.forecast:
                message = {"case": case.id, "evidence": filed.id, "by": by} | self._as_shown(opened.forecast)
                if await heard(world, by, f"attach {message}", self._ask("attach", message)):
                    world.reached["evidence attached"] += 1
                    is_open = self._mirror.awaited[case.id].decision is None
                    self._checks.require(not is_open, "evidence", f"{case.id} is open, in spite of evidence")

    def _as_shown(self, forecast: Forecast) -> dict[str, str]:
        return {"preview": forecast.id, "note": self._checks.forecasts.note_for(forecast)}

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
