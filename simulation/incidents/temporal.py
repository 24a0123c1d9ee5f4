"""The usual Temporal, whose resets and terminations reach the workflows of recalls too."""

from typing import Any

from counterfoil.model.protocol import verbs
from counterfoil.model.protocol.names import RECALL_IDS
from counterfoil.model.values import Message
from simulation import workers
from simulation.incidents.checks import Checks

_READS = (verbs.GetReport.verb, verbs.GetReceipt.verb, verbs.HandOver.verb)


class Temporal(workers.Temporal):
    checks: Checks

    def show(self, current: Message) -> None:
        # A recall shows only its details.
        if "actions" in current or "done" in current:
            super().show(current)

    def cancel_recall(self, recall: str) -> None:
        """As `temporal workflow cancel` does."""
        if run := self.running_recall(RECALL_IDS + recall):
            self.world.say("temporal", f"cancels the workflow of {recall}")
            run.driver.cancel()

    async def _attempt(self, work: workers.Work[workers.T], message: Message) -> workers.T:
        if message.get("verb") in _READS:
            self.checks.memory.reads[message.get("intent", ""), message["id"]] += 1
        return await super()._attempt(work, message)

    async def _make(self, trouble: str, work: workers.Work[Any], message: Message) -> None:
        world, is_cut = self.world, trouble in ("reset", "termination")
        if message.get("verb") == verbs.AdvanceRecall.verb or message.get("kind") == "check":
            world.reached[f"{trouble} of a recall"] += not is_cut
        if is_cut and self.recall_runs and world.chance(0.7):
            self.loop.call_later(world.pause(0, 0.1, 2), self._cut_recall, [*self.recall_runs][-1], trouble)
        else:
            await super()._make(trouble, work, message)

    def _cut_recall(self, workflow: str, how: str) -> None:
        if run := self.running_recall(workflow):
            self.world.say("temporal", f"{how} of {workflow}", f"{how} of a recall")
            run.task.cancel()
            del self.recall_runs[workflow]
            self.sweep_soon()
        if how == "reset":
            self._wake_recall(workflow)
