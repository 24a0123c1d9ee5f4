"""Plans of effects that are made once. Some are asked for twice at once."""

import asyncio
from collections import Counter
from dataclasses import dataclass

from benchmarks.rig import insist
from benchmarks.soak.job import FULL_HOTEL, FULL_REGION, Job

# What the provider holds for a job that went through: one record of each, in this status.
EFFECTS = {
    "upgrade": {"charges": "live", "entries": "live", "accounts": "live"},
    "trip": {"flights": "live", "holds": "captured", "captures": "live", "hotels": "live"},
    "order": {"reservations": "live", "purchase_orders": "live"},
}


@dataclass
class Plan(Job):
    work = "plans"

    kind: str
    full: bool = False
    """An upgrade then takes its alternate, and a trip turns back."""
    asked: int = 1

    @classmethod
    def make(cls, number, dice, most):
        """It has at most `most` transactions."""
        kind, full = dice.choice(["upgrade", "upgrade", "trip", "order"]), dice.random() < 0.2
        upset = dice.choices([None, "deny" if kind == "order" else "cancel", "terminate"], [85, 12, 3])[0]
        return cls(number, kind, full, min(2 if dice.random() < 0.1 and not full else 1, most), upset=upset)

    @property
    def intents(self):
        return [f"{self.kind}-{self.number}-{n}" for n in range(self.asked)]

    @property
    def must_commit(self):
        """None where that depends on whether a cancel comes in time."""
        if self.upset == "deny" or (self.kind == "trip" and self.full):
            return False
        return None if self.upset == "cancel" else True

    @property
    def committed(self):
        return "committed" in self.endings.values()

    def steps(self, intent):
        step = self.step
        if self.kind == "order":
            return [step("reserve_stock"), step("place_order", cents=900)]
        if self.kind == "trip":
            hotel = step("book_hotel", hotel=FULL_HOTEL if self.full else "Hotel Sol")
            return [step("book_flight"), step("hold_card", cents=700) | {"after": []}, hotel]
        account = step("provision", region="eu")
        if self.full:
            account = step("provision", region=FULL_REGION) | {
                "otherwise": [{"tool": "provision", "args": account["args"]}]
            }
        entry = step("post_entry", charge={"$from": "charge.id"})
        return [step("charge", cents=500, memo=intent), entry, account]

    async def carry_out(self, agent):
        await asyncio.gather(*(self._ask(agent, intent) for intent in self.intents))

    async def _ask(self, agent, intent):
        client, tx = agent.client, await agent.submit(intent, self.steps(intent))
        if self.upset == "cancel":
            await asyncio.sleep(agent.dice.random())
            await insist(lambda: client.cancel(intent), unless="prohibited")
        if self.kind == "order":
            await agent.decide(tx, client.deny if self.upset == "deny" else client.approve)
        await agent.finish(tx.result)

    def faults(self, provider):
        name = self.intents[0]
        found = Counter((r["action"], r["status"]) for r in provider.effects(self) if r["status"] != "undone")
        if self.kind == "trip" and not self.committed:
            # A hold that was captured stays so, once the capture is refunded.
            del found["holds", "captured"]
        elif self.kind == "trip":
            found["holds", "captured"] = min(found["holds", "captured"], found["captures", "live"])
        wanted = Counter(EFFECTS[self.kind].items() if self.committed else ())
        for action, _ in found - wanted:
            yield "duplicates" if self.committed else "orphans", f"{name} has {action} too many"
        for action, _ in wanted - found:
            yield "missing", f"{name} has no {action}"
        if self.must_commit not in (None, self.committed):
            yield "missing" if self.must_commit else "orphans", f"{self} ended the wrong way"
