"""A handle on one transaction. It holds nothing that a crash could lose."""

import asyncio
import math
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from counterfoil.authoring.tools import Tool, name_of
from counterfoil.client.sender import Sender, arguments, duration
from counterfoil.model.errors import Unavailable
from counterfoil.model.identifiers import workflow_id
from counterfoil.model.protocol import names, verbs
from counterfoil.model.protocol.answers import ReportPage, Started
from counterfoil.model.protocol.wire import Held, Hold, Progress, has_arrived
from counterfoil.model.reports import Envelope, Event, Receipt, Report
from counterfoil.model.states import UNSENT, State
from counterfoil.model.values import Duration

FIRST_PATIENCE = 15.0
MOST_PATIENCE = 300.0
WATCH_SECONDS = 0.2
# Most one-step plans end within this, and then need no Update to watch for a gate that opens late.
QUICK_SECONDS = 1.0
# A first `result` that follows `submit` this closely takes the workflow's word, which saves a read.
FRESH_SECONDS = 1.0


class Answered(NamedTuple):
    receipt: Receipt
    envelope: Envelope | None
    """If it was asked for, of a worker that knows to give it."""


class Transaction:
    """It is no context manager: agent frameworks pause by raising, and a pause must not compensate."""

    def __init__(self, sender: Sender, intent: str, *, ended: bool = False, made: str | None = None) -> None:
        self._sender = sender
        self._workflow = workflow_id(sender.tenant, intent)
        self._ended = ended
        self._made = made
        self._fresh_until = asyncio.get_running_loop().time() + FRESH_SECONDS if made else -math.inf
        self.intent = intent

    @classmethod
    def _from_start(cls, sender: Sender, started: Started) -> "Transaction":
        made = None if started.repeated else started.transaction
        return cls(sender, started.intent, ended=started.ended, made=made)

    def __repr__(self) -> str:
        return f"<transaction {self._workflow!r}>"

    async def report(self) -> Report:
        """Its state now."""
        return await self._report(watching=self._sender.watching)

    async def result(self, wait: Duration | None = None) -> Report:
        """Its report once it has ended, or the report so far if `wait` runs out.

        It waits through restarts of workers and of Temporal.
        """
        deadline, patience = Deadline(wait), FIRST_PATIENCE
        # A workflow's result says how it first ended. By now, an undo or a recall may have followed.
        is_late, self._fresh_until = asyncio.get_running_loop().time() > self._fresh_until, -math.inf
        if self._ended and (report := await self._report()).ended:
            return report
        while deadline.left > 0:
            slice_ = Deadline(min(patience, deadline.left))
            ending = await self._ending(slice_.left)
            with suppress(Unavailable):
                if ending and not is_late:
                    return await self._whole(ending)
                # Its workflow is slow, or gone, or may be another run's. The ledger knows.
                if deadline.left > 0 and (report := await self._report()).ended:
                    return report
            patience = patience if slice_.left > 0 else min(2 * patience, MOST_PATIENCE)
            await asyncio.sleep(max(min(1.0, slice_.left, deadline.left), 0))
        return await self.report()

    async def watch(self) -> AsyncIterator[Report]:
        """A report for each change, up to the ending. Changes that come close together make one."""
        seen, last, pause = None, None, WATCH_SECONDS
        while not (last and last.ended):
            progress = await self._sender.transport.progress(self._workflow)
            if progress is None or progress != seen:
                with suppress(Unavailable):
                    report, seen = await self._report(), progress
                    if report != last:
                        last, pause = report, WATCH_SECONDS
                        yield report
                        if report.ended:
                            return
            await asyncio.sleep(pause)
            pause = min(pause * 1.2, 2.0)

    async def journal(self) -> list[Event]:
        """All that has happened to it, oldest first."""
        events: list[Event] = []
        after: int | None = 0
        while after is not None:
            page = await self._sender.ask(verbs.GetJournal(intent=self.intent, after=after))
            events += page.events
            after = page.next
        return events

    async def call(
        self,
        tool: str | Tool,
        args: Mapping[str, Any] | None = None,
        *,
        wait: Duration = 20,
        stop_at_gate: bool = False,
        call_id: str | None = None,
        another: str | None = None,
    ) -> Receipt:
        """Add a step to an open transaction. If `wait` runs out, this returns the receipt so far.

        With `stop_at_gate`, it also returns as soon as the step is waiting for a person. The same call
        with the same `call_id` is the same step, even one that failed: a rerun is not a new try.
        For one more effect of a repeatable tool, `another` is the `operation_id` of its last receipt.
        """
        given = arguments(args, another)
        request = verbs.AddCall(intent=self.intent, tool=name_of(tool), args=given, call_id=call_id)
        return (await self._call(request, wait, stop_at_gate)).receipt

    async def undo(self, step: str | Receipt, *, wait: Duration = 20) -> Receipt:
        """Take back one call, named by its step or its receipt. The transaction stays open.

        One that is unsent is withdrawn. If `wait` runs out, this returns the call's receipt so far.
        """
        name = step.operation_id if isinstance(step, Receipt) else step
        return (await self._call(verbs.UndoCall(intent=self.intent, step=name), wait, False)).receipt

    async def commit(self, wait: Duration | None = 20, *, despite: Iterable[str] | None = None) -> Report:
        """Take no more steps, and commit once those under way succeed. Returns as `result` does.

        `despite` names the steps whose failure is accepted, and any other failure undoes the transaction.
        Without it, a failure that the agent was never shown undoes the transaction.
        """
        steps = None if despite is None else [despite] if isinstance(despite, str) else [*despite]
        await self._sender.update(verbs.Commit(intent=self.intent, despite=steps))
        return await self.result(wait)

    async def abort(self, wait: Duration | None = 20) -> Report:
        """Undo what took effect. Returns as `result` does."""
        await self._sender.update(verbs.Abort(intent=self.intent))
        return await self.result(wait)

    async def _call(
        self, request: verbs.AddCall | verbs.UndoCall, wait: Duration, stop_at_gate: bool
    ) -> Answered:
        deadline = Deadline(wait)
        added, held = await self._sender.update(request, deadline.hold(stop_at_gate))
        step = verbs.HandOver(intent=self.intent, op=added.op, repeated=added.repeated, version=added.version)
        if added.settled:
            receipt = await self._newest(held, added.receipt, added.repeated, settled=True)
        else:
            receipt = await self._await_step(step, added.receipt, deadline, stop_at_gate, held)
        return Answered(receipt, added.envelope)

    async def _report(self, *, watching: bool = True) -> Report:
        """With `watching`, the agent isn't taken to have seen the failures in it."""
        request = verbs.GetReport(intent=self.intent, watching=watching or None)
        return await self._whole(await self._sender.ask(request))

    async def _only_receipt(self, started: Started, wait: Duration, stop_at_gate: bool) -> Receipt:
        """The receipt of a one-step plan, which isn't final until the plan is."""
        deadline, first = Deadline(wait), started.receipt
        assert first
        if stop_at_gate and first.gate and not self._ended:
            return first
        if wait and not self._ended:
            if ending := await self._ending(min(deadline.left, QUICK_SECONDS if stop_at_gate else math.inf)):
                return ending.receipts[0]
            if stop_at_gate:
                step = verbs.HandOver(intent=self.intent, op=first.operation_id, repeated=started.repeated)
                return await self._await_step(step, first, deadline, stop_at_gate, Held(), to_the_end=True)
            if deadline.left > 0:
                with suppress(Unavailable):
                    await self.result(deadline.left)
        return await self._newest(Held(), first, started.repeated, started.ended)

    async def _ending(self, seconds: float) -> ReportPage | None:
        """Waits for the workflow, and gives its report if that is of the transaction that this handle made.

        Any other may be from before a rerun or an undo, since an intent has one workflow id for them all.
        """
        outcome = await self._sender.transport.outcome(self._workflow, seconds)
        report = outcome.get("report") if outcome else None
        return ReportPage.model_validate(report) if report and report["id"] == self._made else None

    async def _await_step(
        self,
        step: verbs.HandOver,
        first: Receipt,
        deadline: "Deadline",
        stop_at_gate: bool,
        held: Held,
        to_the_end: bool = False,
    ) -> Receipt:
        """`held` is what came of the last wait for it."""
        while True:
            held = await self._hold(step, deadline, stop_at_gate, held, to_the_end)
            receipt = await self._newest(held, first, step.repeated, settled=False)
            # The gate that ended the wait may have been approved before the receipt was read.
            is_under_way = receipt.current_state in (*UNSENT, State.DISPATCHED) and not receipt.gate
            if receipt.halted_by or not (stop_at_gate and is_under_way and deadline.left > 0):
                return receipt
            held = Held()
            await asyncio.sleep(min(WATCH_SECONDS, deadline.left))

    async def _hold(
        self, step: verbs.HandOver, deadline: "Deadline", stop_at_gate: bool, held: Held, to_the_end: bool
    ) -> Held:
        pause, has_place = 0.0, not held.get("no_place")
        while deadline.left > 0 and not held.get("arrived"):
            await asyncio.sleep(min(pause, deadline.left))
            hold, pause = deadline.hold(stop_at_gate, to_the_end), min(1.4 * pause + 0.02, 1.0)
            held = (await self._sender.hold(step, hold) if has_place else None) or Held(no_place=True)
            if held.get("no_place") and deadline.left > 0:
                # Its workflow is over, or crowded, or on an older worker. A query leaves no history.
                progress = await self._progress(min(deadline.left, 60))
                has_place = bool(progress.get("has_place"))
                held = Held(
                    arrived=bool(progress.get("version"))
                    and has_arrived(progress, hold, step.op, step.version)
                )
        return held

    async def _progress(self, seconds: float) -> Progress:
        with suppress(TimeoutError):
            return await asyncio.wait_for(self._sender.transport.progress(self._workflow), seconds) or {}
        return {}

    async def _newest(self, held: Held, first: Receipt, repeated: bool, settled: bool) -> Receipt:
        """The newest version of the receipt that came with the step's admission."""
        if "receipt" in held:
            return Receipt.model_validate(held["receipt"])
        request = verbs.GetReceipt(intent=self.intent, op=first.operation_id, repeated=repeated)
        try:
            return await self._sender.ask(request)
        except Unavailable:
            # The step is admitted, and an exception would invite a retry in other words.
            why = "its state can't be read just now; it carries on when the outage is over"
            unknown = {"current_state": State.UNKNOWN, "observed_status": "unknown", "gate": None}
            return first if settled else first.model_copy(update=unknown | {"reason": why})

    async def _whole(self, page: ReportPage) -> Report:
        whole = Report(**dict(page))
        while page.next:
            page = await self._sender.ask(verbs.GetReport(intent=self.intent, after=page.next, watching=True))
            whole.gates.extend(page.gates)
            whole.cases.extend(page.cases)
            whole.receipts.extend(page.receipts)
        return whole


class Deadline:
    def __init__(self, wait: Duration | None) -> None:
        length = math.inf if wait is None else duration("wait", wait)
        self._at = asyncio.get_running_loop().time() + length

    @property
    def left(self) -> float:
        return self._at - asyncio.get_running_loop().time()

    def hold(self, stop_at_gate: bool, to_the_end: bool = False) -> Hold:
        seconds = min(max(self.left, 0.0), names.LONGEST_HOLD)
        return Hold(seconds=seconds, stop_at_gate=bool(stop_at_gate), to_the_end=to_the_end)
