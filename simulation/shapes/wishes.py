"""What each agent set out to do, in its own words, against what it was told and what the backend has."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import combinations
from typing import NamedTuple

import counterfoil as cf
from counterfoil.model.states import State
from simulation.observer import Observer
from simulation.shapes.records import Entry, Records, Subject, subject_of
from simulation.shapes.repeats import Repeats
from simulation.shapes.tools import SETTERS


class Wish(NamedTuple):
    """Each wish of a job for a repeatable tool is for an effect of its own."""

    tool: str
    item: str
    value: str

    @property
    def subject(self) -> Subject:
        return subject_of(self.tool, self.item)


class Answer(NamedTuple):
    wish: Wish
    place: int
    """Of the wish in its job."""
    op: str
    asked_at: float
    is_history: bool
    """It came from a finished intent, which gives its old receipts."""


@dataclass(eq=False)
class Job:
    name: str
    """Each of its intents begins with this."""
    wishes: list[Wish]
    runs: list[list[Answer]] = field(default_factory=list)
    intents: int = 1
    """How many intents or scopes it has run under."""


class Wishes:
    def __init__(self, checks: Observer, records: Records, repeats: Repeats) -> None:
        self._world, self._mirror, self._require = checks.world, checks.mirror, checks.require
        self._records, self._repeats = records, repeats
        self.jobs: list[Job] = []
        self.done_at: dict[str, float] = {}
        """When each operation was first committed."""

    def answered(self, job: Job, answer: Answer, receipt: cf.Receipt) -> None:
        job.runs[-1].append(answer)
        wish, done_at = answer.wish, self.done_at.get(answer.op)
        is_old = receipt.current_state is State.COMMITTED and done_at and done_at < answer.asked_at
        self._world.reached["replaced receipt"] += bool(receipt.replaced_by)
        if wish.tool in SETTERS and is_old and not answer.is_history:
            is_so = self._records.resources[wish.subject].was(wish.value, answer.asked_at)
            self._require(is_so, "receipt", f"{wish} got an old receipt, and is no longer so")
        if "another" in receipt.permitted:
            is_made = self._repeats.entry_for(answer.op)
            self._require(is_made, "repeats", f"{wish} was invited to ask for one more before it happened")

    def planned(self, job: Job, transaction: str, asked_at: float) -> None:
        """A plan's steps are named after the places of their wishes."""
        for op in self._mirror.ops_of(self._mirror.txs[transaction]):
            if op.role == "step":
                place = int(op.step[1:])
                wish = job.wishes[place]._replace(tool=op.tool) if op.place.alternate else job.wishes[place]
                job.runs[-1].append(Answer(wish, place, op.id, asked_at, False))

    def audit(self) -> None:
        for job in self.jobs:
            for run in job.runs:
                done = [each for each in run if each.op in self.done_at]
                self._set_in_order([each for each in done if each.wish.tool in SETTERS])
                self._none_dropped([each for each in done if each.wish.tool not in SETTERS])
            self._none_added(job)

    def _set_in_order(self, done: list[Answer]) -> None:
        for answer in done:
            told = self._mirror.ops[answer.op].terms.shown
            same = (told["item"].lower(), told["value"]) == (answer.wish.item.lower(), answer.wish.value)
            self._require(same, "receipt", f"{answer.wish} was answered with the receipt of {told}")
        for first, then in combinations(done, 2):
            resource = self._records.resources[first.wish.subject]
            place = resource.place_of(first.op)
            if place and first.wish.subject == then.wish.subject and not then.is_history:
                follows = then.wish.value in [each.value for each in resource.writes[place:]]
                holds = follows or resource.is_mimicked
                self._require(holds, "write order", f"{then.wish} is done, but not after {first.wish}")

    def _none_dropped(self, done: list[Answer]) -> None:
        granted: dict[Entry | None, int] = {}
        for wish, place, op, _, _ in done:
            entry = self._repeats.entry_for(op)
            made = entry and (entry.request.tool, entry.request.subject, entry.request.value)
            self._require(made == (wish.tool, wish.subject, wish.value), "receipt", f"{wish} got {made}")
            is_own = granted.setdefault(entry, place) == place
            self._require(is_own, "repeats", f"{wish} was answered with the effect of another wish")

    def _none_added(self, job: Job) -> None:
        """However often it ran, a job has caused no more effects than it has wishes."""
        wanted = Counter(wish.subject for wish in job.wishes if wish.tool not in SETTERS)
        for subject, count in wanted.items():
            entries, standing = self._records.entries[subject], self._records.standing(subject)
            own = [each for each in entries if each.request.op.intent.startswith(job.name)]
            # An answer is kept only within its intent, and only while the effect that it names stands.
            if len(job.runs) > 1 and (entries != standing or (job.intents > 1 and own != entries)):
                continue
            made = [each.id for each in own if each in standing]
            self._require(len(made) <= count, "repeats", f"{job.name} has {count} wishes, and made {made}")
            self._world.reached["rerun added nothing"] += len(job.runs) > 1 and len(made) == count
