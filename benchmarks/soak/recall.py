"""The soak's one recall. It begins once the labelled jobs of the run's first half are at rest."""

import asyncio
import sys

from benchmarks.rig import insist
from benchmarks.soak.agent import APPROVER
from benchmarks.soak.job import BAD_PROMPT
from benchmarks.soak.labelled import Labelled

PREVIEW_LISTS = ("undo", "unsent", "cannot")
REPORT_LISTS = ("undone", "withdrawn", "skipped", "failed", "cannot", "pending")


class Recall:
    def __init__(self, jobs):
        self.previewed = asyncio.Event()
        self.status = "not begun"
        self.began = self.ended = 0.0
        self.strays = []
        """What it lists that is no labelled job's, or lists twice."""
        self.labelled = {job.number: job for job in jobs if isinstance(job, Labelled)}
        self._early = [job for job in self.labelled.values() if job.is_early]
        self._awaited, self._at_rest = {job.number for job in self._early}, asyncio.Event()

    def note_at_rest(self, job):
        self._awaited.discard(job.number)
        if not self._awaited:
            self._at_rest.set()

    async def run(self, client, before_undoing):
        await self._at_rest.wait()
        preview = await insist(lambda: client.preview_recall(labels={"prompt": BAD_PROMPT}))
        self.previewed.set()
        self.note(preview, PREVIEW_LISTS, "previewed")
        before_undoing(preview)
        recall = await insist(lambda: client.recall(preview, by=APPROVER))
        print(f"The recall of {len(preview.undo)} effects has begun", file=sys.stderr)
        self.status = "running"
        while not (await insist(recall.progress)).ended:
            await asyncio.sleep(1)
        report = await insist(recall.report)
        print(f"The recall is {report.status}", file=sys.stderr)
        self.status = report.status
        self.began, self.ended = report.started_at.timestamp(), report.ended_at.timestamp()
        self.note(report, REPORT_LISTS, "reported")
        for job in self._early:
            for intent in job.endings:
                tx = await insist(lambda: client.get(intent))  # noqa: B023
                job.endings[intent] = str((await insist(tx.result)).status)

    def note(self, listing, lists, where):
        """Tells each job, in its attribute `where`, which of the lists have its steps."""
        for name in lists:
            for each in getattr(listing, name):
                job = self.labelled.get(each.args["job"])
                if job is None or each.tool in getattr(job, where):
                    self.strays.append(f"{each.tool} of {each.intent} is {where} as {name}")
                else:
                    getattr(job, where)[each.tool] = name

    def faults(self):
        if self.status != "completed":
            yield "stuck", f"the recall is {self.status}"
        for each in self.strays:
            yield "misreported", each
