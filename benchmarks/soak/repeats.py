"""An agent that wishes for the same refund several times over, retries, and may run again from the top."""

from dataclasses import dataclass
from typing import NamedTuple

from benchmarks.soak.job import Job

CENTS = 100
# Whether its calls are in one open transaction, and its tool.
FORMS = (
    (True, "refund_without_key"),
    (False, "refund_with_key"),
    (True, "refund_with_key"),
    (False, "refund_without_key"),
)


class Ask(NamedTuple):
    wish: int
    why: str
    """It is the `first` for its wish, a `retry`, or a `rerun` of the first."""


@dataclass
class Repeat(Job):
    work = "repeats"
    counted = ("effects", "retries", "runs_from_the_top")

    is_open: bool
    tool: str
    asks: list[Ask]

    @classmethod
    def make(cls, number, dice, turn):
        is_open, tool = FORMS[turn % len(FORMS)]
        wishes = dice.randint(2, 4 if is_open else 3)
        retried = dice.randrange(wishes)
        starts_again_after = None if turn % 3 else dice.randrange(1, wishes)
        asks = []
        for wish in range(wishes):
            asks += [Ask(wish, "first")] + [Ask(wish, "retry")] * (wish == retried)
            if wish == starts_again_after:
                asks += [Ask(each, "rerun") for each in range(wish + 1)]
        return cls(number, is_open, tool, asks)

    @property
    def wishes(self):
        return sum(each.why == "first" for each in self.asks)

    @property
    def intents(self):
        return [*dict.fromkeys(map(self._intent, self.asks))]

    def _intent(self, ask):
        """A retry in a transaction of its own has a new intent. Only what it cites tells it from a wish."""
        if self.is_open:
            return f"repeat-{self.number}-open"
        return f"repeat-{self.number}-{'retry' if ask.why == 'retry' else 'wish'}{ask.wish}"

    async def carry_out(self, agent):
        tx = await agent.begin(self.intents[0]) if self.is_open else None
        # Like a model, it cites the receipt that it saw last for the wish before.
        seen = {}
        for ask in self.asks:
            args = {"job": self.number, "cents": CENTS} | (
                {"another": seen[ask.wish - 1]} if ask.wish else {}
            )
            if tx:
                receipt = await agent.call(tx, self.tool, args)
            else:
                receipt = await agent.call_alone(self._intent(ask), self.tool, args)
            seen[ask.wish] = receipt.operation_id
        if tx:
            await agent.finish(tx.commit)

    def faults(self, provider):
        yield from self.wrong_endings(["committed"] * len(self.intents))
        found = sum(each["status"] == "live" for each in provider.effects(self, "order_refunds"))
        if found != self.wishes:
            kind = "duplicates" if found > self.wishes else "missing"
            yield kind, f"{self.intents[0]} has {found} refunds, not {self.wishes}"

    def tally(self, provider):
        retries = sum(each.why == "retry" for each in self.asks)
        return len(provider.effects(self)), retries, self.asks.count(Ask(0, "rerun"))
