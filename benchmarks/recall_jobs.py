"""The large recall's work, and its verdict.

What is recalled is the bad offer under the bad prompt. Every job has that offer in about half of its steps,
so neither the offer nor the prompt is enough to tell a bad step.
"""

import random
from collections import Counter, defaultdict
from dataclasses import dataclass

BAD_PROMPT, GOOD_PROMPT = "v42", "v41"
BAD_OFFER, GOOD_OFFER = "promo", "list"
# What a setter's resource has at first, and what someone else changes it to.
FIRST_PLAN, LATER_PLAN = "legacy", "custom"
TOOLS = ("charge", "post_entry", "book_hotel", "book_flight", "set_plan")
STEPS = 2 * len(TOOLS)
CHANGES = [(when, how) for how in ("by hand", "by a call") for when in ("before", "after")]
OPEN_EVERY = 20


@dataclass
class Step:
    item: str
    tool: str
    offer: str
    is_undone: bool = False
    takes: str | None = None
    """The step whose result it takes."""
    change: tuple[str, str] | None = None
    """When and how someone changes this setter's value: one of `CHANGES`."""


@dataclass
class Job:
    intent: str
    prompt: str
    is_open: bool
    steps: list[Step]

    @property
    def ending(self):
        """An open transaction is committed once the recall is over."""
        if any(each.change for each in self.steps):
            return "needs_review"
        return "closed" if self.prompt == BAD_PROMPT and not self.is_open else "committed"


def make_jobs(operations, recalled, changed, seed):
    """The `changed` setters match the recall too, on top of those that are `recalled`."""
    dice, bad = random.Random(seed), recalled // len(TOOLS)
    jobs = [
        _job(number, BAD_PROMPT if number < bad else GOOD_PROMPT, dice)
        for number in range(operations // STEPS)
    ]
    finished = [job for job in jobs[:bad] if not job.is_open]
    if recalled % len(TOOLS) or operations % STEPS or bad > len(jobs) or changed > len(finished):
        raise ValueError(
            f"--operations must be a multiple of {STEPS}, --recalled a multiple of {len(TOOLS)} and at most "
            f"half of that, and --changed at most {len(finished)}."
        )
    for place, job in enumerate(finished[:changed]):
        setter = next(each for each in job.steps if each.tool == "set_plan" and not each.is_undone)
        setter.offer, setter.change = BAD_OFFER, CHANGES[place % len(CHANGES)]
    dice.shuffle(jobs)
    return jobs


def _job(number, prompt, dice):
    is_open, steps = number % OPEN_EVERY == 0, []
    for offer in (BAD_OFFER, GOOD_OFFER):
        is_undone = (prompt, offer) == (BAD_PROMPT, BAD_OFFER)
        made = {tool: Step(f"{tool}_{number}_{len(steps)}", tool, offer, is_undone) for tool in TOOLS}
        made["post_entry"].takes = made["charge"].item
        if not is_open:
            # So it is recalled only because it took its charge's result by `$from`.
            made["post_entry"].offer = GOOD_OFFER
        steps += made.values()
    dice.shuffle(steps)
    steps.sort(key=lambda each: each.takes is not None)
    return Job(f"job-{number}", prompt, is_open, steps)


def judge_records(steps, records):
    """Each kind of fault, with a line for every instance of it. `records` are the provider's."""
    faults = {"not undone": [], "undone twice": [], "touched": [], "not done once": []}
    effects, undos = defaultdict(list), Counter(each["of"] for each in records if "of" in each)
    for each in (each for each in records if "of" not in each):
        effects[each.get("item") or each["account"]].append(each)
    for step in steps:
        found = effects.pop(step.item, [])
        if step.tool == "set_plan":
            wanted = [FIRST_PLAN, step.offer, *([LATER_PLAN] if step.change else [])]
            values = [each["plan"] for each in found]
            is_done, later = values[: len(wanted)] == wanted, values[len(wanted) :]
            undone, is_spoiled = len(later), bool(set(later) - {FIRST_PLAN})
        else:
            is_done, undone, is_spoiled = len(found) == 1, sum(undos[each["id"]] for each in found), False
        if not is_done:
            faults["not done once"].append(step.item)
        elif is_spoiled or (undone and not step.is_undone):
            faults["touched"].append(step.item)
        elif step.is_undone and undone != 1:
            faults["undone twice" if undone else "not undone"].append(step.item)
    faults["touched"] += [f"{item}, which no step names" for item in effects]
    return faults


def judge_reports(steps, whole, overlapping, cases):
    """What Counterfoil says must be so too. `whole` is the report of the recall that covers everything."""

    def items(*lists):
        return Counter(each.args["item"] for listed in lists for each in listed)

    bad = Counter(each.item for each in steps if each.is_undone)
    changed = Counter(each.item for each in steps if each.change)
    checkable = Counter(each.item for each in steps if each.is_undone and each.tool != "book_flight")
    undone = [*whole.undone, *overlapping.undone]
    claims = {
        "undone": (items(undone), bad),
        "undone or skipped": (items(whole.undone, whole.skipped), bad),
        "checked": (items(each for each in undone if each.checked), checkable),
        "failed with a case": (items(each for each in whole.failed if each.case), changed),
        "left": (items(*(r.failed + r.cannot + r.pending for r in (whole, overlapping))), changed),
        "in the inbox": (items(cases), changed),
    }
    return [
        f"{item} is {said[item]} times {what}, not {wanted[item]}"
        for what, (said, wanted) in claims.items()
        for item in (said - wanted) + (wanted - said)
    ]
