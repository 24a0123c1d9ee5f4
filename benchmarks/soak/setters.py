"""Sequences of writes to one account's plan, at a provider that takes no keys."""

from dataclasses import dataclass
from typing import NamedTuple

from benchmarks.soak.job import FIRST_PLAN, FULL_HOTEL, Job

PLANS = (FIRST_PLAN, "basic", "pro")


class Round(NamedTuple):
    """One transaction's writes."""

    how: str
    """An open transaction is to `commit` or `abort`. A `plan` commits, and a `failing plan` turns back."""
    values: tuple[str, ...]

    @property
    def is_kept(self):
        return self.how in ("commit", "plan")


# Each has its rounds, with how many values each writes.
FORMS = (
    [("commit", 3)],
    [("plan", 1), ("abort", 1)],
    [("failing plan", 2)],
    [("plan", 3)],
    [("abort", 3)],
    [("plan", 1), ("plan", 1), ("plan", 1)],
    [("commit", 1), ("failing plan", 3), ("commit", 1)],
)


@dataclass
class Setter(Job):
    work = "setters"
    counted = ("writes", "returns_to_an_earlier_value", "restored_by_abort", "restored_by_turning_back")

    rounds: list[Round]

    @classmethod
    def make(cls, number, dice, turn):
        """Its values go back and forth between two, so each write changes something."""
        one = dice.choice(PLANS[1:])
        other = dice.choice([each for each in PLANS if each != one])
        rounds, kept = [], 0
        for how, count in FORMS[turn % len(FORMS)]:
            rounds.append(Round(how, tuple((one, other)[(kept + n) % 2] for n in range(count))))
            kept += count * rounds[-1].is_kept
        return cls(number, rounds)

    @property
    def intents(self):
        return [f"setter-{self.number}-{n}" for n in range(len(self.rounds))]

    @property
    def writes(self):
        """All that should land, in order. An undo writes the value before, and the last is undone first."""
        writes = [FIRST_PLAN]
        for each in self.rounds:
            before = [writes[-1], *each.values[:-1]]
            writes += [*each.values, *([] if each.is_kept else reversed(before))]
        return writes[1:]

    async def carry_out(self, agent):
        for intent, each in zip(self.intents, self.rounds, strict=True):
            steps = [
                self.step("set_plan", plan=plan) | {"id": f"set{n}"} for n, plan in enumerate(each.values)
            ]
            if each.how in ("commit", "abort"):
                tx = await agent.begin(intent)
                for step in steps:
                    await agent.call(tx, "set_plan", step["args"], call_id=step["id"])
                await agent.finish(tx.commit if each.is_kept else tx.abort)
            else:
                failing = [] if each.is_kept else [self.step("book_hotel", hotel=FULL_HOTEL)]
                await agent.finish((await agent.submit(intent, steps + failing)).result)

    def faults(self, provider):
        yield from self.wrong_endings("committed" if each.is_kept else "compensated" for each in self.rounds)
        found, wanted = provider.plans(self), self.writes
        told = f"{self.intents[0]} wrote {found}, not {wanted}"
        if [FIRST_PLAN, *found][-1] != wanted[-1]:
            yield "wrong_values", told
        if len(found) != len(wanted):
            yield "duplicates" if len(found) > len(wanted) else "missing", told
        elif found != wanted:
            yield "out_of_order", told

    def tally(self, provider):
        found, hows = provider.plans(self), [each.how for each in self.rounds]
        asked = [plan for each in self.rounds if each.is_kept for plan in each.values]
        return len(found), len(asked) - len(set(asked)), hows.count("abort"), hows.count("failing plan")
