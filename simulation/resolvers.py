"""People who resolve cases, slowly but truthfully, by the providers' records."""

import asyncio

import counterfoil as cf
from counterfoil.model.records import CaseRecord, Tx
from simulation.deciders import Deciders
from simulation.providers import Providers
from simulation.workers import Temporal


class Resolvers(Deciders):
    def __init__(self, temporal: Temporal, providers: Providers, client: cf.Client) -> None:
        super().__init__(temporal, client)
        self._providers = providers

    def _undo_by_hand(self, name: str) -> None:
        """At the moment that the decision is stored, so that what the person says is true."""
        op = self._mirror.ops[name]
        strays = [each.reference for each in op.outcome.surplus_effects]
        for effect in self._providers.under(op.binding.key):
            if effect.state == "live" and (effect.id in strays or not op.outcome.resume_state):
                effect.state = "undone"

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
