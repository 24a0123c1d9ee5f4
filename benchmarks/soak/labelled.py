"""Work under the label that is recalled. Only what is asked for before the preview is to be undone."""

from dataclasses import dataclass, field

from benchmarks.soak.job import BAD_PROMPT, FIRST_PLAN, Job

ACTIONS = {
    "charge": "charges",
    "post_entry": "entries",
    "set_plan": "plans",
    "reserve_stock": "reservations",
    "place_order": "purchase_orders",
}
# By a job's kind, the list of the preview that each of its steps belongs in.
PREVIEWS = {
    "upgrade": {"charge": "undo", "post_entry": "undo", "set_plan": "undo"},
    "order at its gate": {"reserve_stock": "undo", "place_order": "unsent"},
    "order": {"reserve_stock": "undo", "place_order": "cannot"},
}
ENDINGS = {"upgrade": "compensated", "order at its gate": "compensated", "order": "closed"}
FORMS = ("upgrade", "order at its gate", "order", "upgrade")
NEW_PLAN = "pro"


@dataclass
class Labelled(Job):
    work = "recall"
    counted = ("undone", "setters_restored", "withdrawn", "irreversible_and_left", "later_and_left")
    may_end = (*Job.may_end, "closed")
    prompt = BAD_PROMPT

    kind: str
    is_early: bool
    previewed: dict[str, str] = field(default_factory=dict)
    """By tool: the list of the recall's preview that has that step."""
    reported: dict[str, str] = field(default_factory=dict)
    """Likewise, of its report."""

    @classmethod
    def make_early(cls, number, dice, turn):
        return cls(number, FORMS[turn % len(FORMS)], is_early=True)

    @classmethod
    def make_late(cls, number, dice, turn):
        return cls(number, "upgrade", is_early=False)

    @property
    def intents(self):
        return [f"labelled-{self.number}-{'early' if self.is_early else 'late'}"]

    def steps(self):
        if self.kind != "upgrade":
            return [self.step("reserve_stock"), self.step("place_order", cents=900)]
        entry = self.step("post_entry", charge={"$from": "charge.id"})
        return [self.step("charge", cents=500, memo=""), entry, self.step("set_plan", plan=NEW_PLAN)]

    async def carry_out(self, agent):
        if not self.is_early:
            await agent.recall.previewed.wait()
        tx = await agent.submit(self.intents[0], self.steps())
        if self.kind == "order at its gate":
            await agent.gate(tx)
            return
        if self.kind == "order":
            await agent.decide(tx, agent.client.approve)
        await agent.finish(tx.result)

    def times(self, provider, tool):
        """How often the provider has done a step, and how often undone it."""
        if tool == "set_plan":
            plans = provider.plans(self)
            return plans.count(NEW_PLAN), len(plans) - plans.count(NEW_PLAN)
        found = provider.effects(self, ACTIONS[tool])
        return len(found), sum(provider.undos[each["id"]] for each in found)

    def faults(self, provider):
        name = self.intents[0]
        yield from self.wrong_endings([ENDINGS[self.kind] if self.is_early else "committed"])
        if self.previewed != (PREVIEWS[self.kind] if self.is_early else {}):
            yield "misreported", f"{name} is previewed as {self.previewed}"
        for tool in PREVIEWS[self.kind]:
            (done, undone), listed = self.times(provider, tool), self.previewed.get(tool)
            told = f"{name} has {tool} done {done} and undone {undone} times, and previewed as {listed}"
            if done > 1 or undone > 1:
                yield "duplicates", told
            if (done and listed == "unsent") or (not undone and listed == "undo"):
                yield "orphans", told
            if (not done and listed != "unsent") or (undone and listed != "undo"):
                yield "missing", told
            shown = listed and ("undone" if undone else "cannot" if done else "withdrawn")
            if self.reported.get(tool) != shown:
                yield "misreported", f"{told}, but is reported as {self.reported.get(tool)}"
        if (plans := provider.plans(self))[1:] and plans[-1] != FIRST_PLAN:
            yield "wrong_values", f"{name} wrote {plans}"

    def tally(self, provider):
        times = {tool: self.times(provider, tool) for tool in PREVIEWS[self.kind]}
        standing = sum(done - undone for done, undone in times.values())
        return (
            sum(undone for _, undone in times.values()),
            times.get("set_plan", (0, 0))[1],
            sum(not done for done, _ in times.values()),
            standing * self.is_early,
            standing * (not self.is_early),
        )
