"""An order whose approver lowers its amount, and whose agent then makes its first request again."""

from dataclasses import dataclass, field
from typing import NamedTuple

from benchmarks.soak.agent import APPROVER
from benchmarks.soak.job import Job

ASKED = 900


class Told(NamedTuple):
    """What a receipt says."""

    reference: str | None
    cents: int
    amended_by: str | None


@dataclass
class Amendment(Job):
    work = "amendments"
    counted = ("sent_as_amended", "first_requests_repeated")

    cents: int
    repeats: list[Told] = field(default_factory=list)
    """The answers to its first request, made again under its own intent and under another."""

    @classmethod
    def make(cls, number, dice, turn):
        return cls(number, dice.randrange(100, ASKED))

    @property
    def intents(self):
        return [f"amendment-{self.number}-first", f"amendment-{self.number}-again"]

    async def carry_out(self, agent):
        steps = [self.step("reserve_stock"), self.step("place_order", cents=ASKED)]
        tx = await agent.submit(self.intents[0], steps)
        await agent.decide(tx, agent.client.approve, args={"cents": self.cents}, step="place_order")
        await agent.finish(tx.result)
        for intent in self.intents:
            report = await agent.finish((await agent.submit(intent, steps)).result)
            orders = [each for each in report.receipts if each.step == "place_order"]
            self.repeats += [Told(r.provider_reference, r.args["cents"], r.amended_by) for r in orders[-1:]]

    def faults(self, provider):
        yield from self.wrong_endings(["committed"] * 2)
        name, orders = self.intents[0], provider.effects(self, "purchase_orders")
        sent = [each["body"] for each in provider.asked(self, "purchase_orders")]
        if others := {each["cents"] for each in sent + orders} - {self.cents}:
            yield "wrong_values", f"{name} sent {sorted(others)}, and was amended to {self.cents}"
        for action in ("reservations", "purchase_orders"):
            statuses = [each["status"] for each in provider.effects(self, action)]
            if statuses != ["live"]:
                yield "duplicates" if statuses[1:] else "missing", f"{name} has {action} {statuses}"
        if orders and self.repeats != [Told(orders[0]["id"], self.cents, APPROVER)] * 2:
            yield (
                "misreported",
                f"{name} made {orders[0]['id']} for {self.cents}, and was told {self.repeats}",
            )

    def tally(self, provider):
        orders = provider.effects(self, "purchase_orders")
        return sum(each["cents"] == self.cents for each in orders), len(self.repeats)
