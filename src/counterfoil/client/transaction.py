"""A handle on one transaction. It holds nothing that a crash could lose."""

import asyncio
import math
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from counterfoil.client.sender import Sender, duration, plain
from counterfoil.model import limits
from counterfoil.model.errors import Unavailable
from counterfoil.model.identifiers import workflow_id
from counterfoil.model.protocol import verbs
from counterfoil.model.protocol.answers import ReportPage, Started
from counterfoil.model.protocol.wire import Progress
from counterfoil.model.reports import Event, Receipt, Report
from counterfoil.model.states import State
from counterfoil.model.values import Duration

FIRST_PATIENCE = 15.0
MOST_PATIENCE = 300.0
WATCH_SECONDS = 0.2


class Transaction:
    """It is no context manager: agent frameworks pause by raising, and a pause must not compensate."""

    def __init__(self, sender: Sender, intent: str, *, ended: bool = False, made: str | None = None) -> None:
        self._sender = sender
        self._workflow = workflow_id(sender.tenant, intent)
        self._ended = ended
        self._made = made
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
        deadline, patience = _Deadline(wait), FIRST_PATIENCE
        if self._ended and (report := await self._report()).ended:
            return report
        while deadline.left > 0:
            slice_ = _Deadline(min(patience, deadline.left))
            ending = await self._ending(slice_.left)
            with suppress(Unavailable):
                if ending:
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
        tool: str,
        args: Mapping[str, Any] | None = None,
        *,
        wait: Duration = 20,
        stop_at_gate: bool = False,
        call_id: str | None = None,
    ) -> Receipt:
        """Add a step to an open transaction. If `wait` runs out, this returns the receipt so far.

        With `stop_at_gate`, it also returns as soon as the step is waiting for approval. The same call
        with the same `call_id` is the same step, even one that failed: a rerun is not a new try.
        """
        deadline, given = _Deadline(wait), plain(args or {}, "args object", limits.ARGS_BYTES)
        request = verbs.AddCall(intent=self.intent, tool=tool, args=given, call_id=call_id)
        added = await self._sender.ask(request)

        def arrived(progress: Progress) -> bool:
            waits_for = progress["live"].get(added.op)
            is_over = not waits_for or (stop_at_gate and waits_for == "gate")
            return progress["version"] >= added.version and is_over

        if not added.settled:
            await self._await_progress(deadline, arrived)
        return await self._fetch(added.receipt, added.repeated, added.settled)

    async def commit(self, wait: Duration | None = 20, *, despite: Iterable[str] | None = None) -> Report:
        """Take no more steps, and commit once those under way succeed. Returns as `result` does.

        `despite` names the steps whose failure is accepted, and any other failure undoes the transaction.
        Without it, a failure that the agent was never shown undoes the transaction.
        """
        steps = None if despite is None else [despite] if isinstance(despite, str) else [*despite]
        await self._sender.ask(verbs.Commit(intent=self.intent, despite=steps))
        return await self.result(wait)

    async def abort(self, wait: Duration | None = 20) -> Report:
        """Undo what took effect. Returns as `result` does."""
        await self._sender.ask(verbs.Abort(intent=self.intent))
        return await self.result(wait)

    async def _report(self, *, watching: bool = True) -> Report:
        """With `watching`, the agent isn't taken to have seen the failures in it."""
        request = verbs.GetReport(intent=self.intent, watching=watching or None)
        return await self._whole(await self._sender.ask(request))

    async def _only_receipt(self, started: Started, wait: Duration, stop_at_gate: bool) -> Receipt:
        """The receipt of a one-step plan, which isn't final until the plan is."""
        deadline = _Deadline(wait)
        if stop_at_gate and not self._ended:
            await self._await_progress(deadline, lambda progress: "gate" in progress["live"].values())
        elif not self._ended and wait:
            if ending := await self._ending(deadline.left):
                return ending.receipts[0]
            if deadline.left > 0:
                with suppress(Unavailable):
                    await self.result(deadline.left)
        assert started.receipt
        return await self._fetch(started.receipt, started.repeated, started.ended)

    async def _ending(self, seconds: float) -> ReportPage | None:
        """Waits for the workflow, and gives its report if that is of the transaction that this handle made.

        Any other may be from before a rerun or an undo, since an intent has one workflow id for them all.
        """
        outcome = await self._sender.transport.outcome(self._workflow, seconds)
        report = outcome.get("report") if outcome else None
        return ReportPage.model_validate(report) if report and report["id"] == self._made else None

    async def _await_progress(self, deadline: "_Deadline", arrived: Callable[[Progress], bool]) -> None:
        for pause in _pauses():
            await asyncio.sleep(max(min(pause, deadline.left), 0))
            if deadline.left <= 0:
                return
            with suppress(TimeoutError):
                asking = self._sender.transport.progress(self._workflow)
                progress = await asyncio.wait_for(asking, min(deadline.left, 60))
                if progress and progress["version"] and (progress["done"] or arrived(progress)):
                    return

    async def _fetch(self, first: Receipt, repeated: bool, settled: bool) -> Receipt:
        """The newest version of the receipt that came with the step's admission."""
        request = verbs.GetReceipt(intent=self.intent, op=first.operation_id, repeated=repeated)
        try:
            return await self._sender.ask(request)
        except Unavailable:
            # The step is admitted, and an exception would invite a retry in other words.
            why = "no worker is answering; it carries on when one is back"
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


class _Deadline:
    def __init__(self, wait: Duration | None) -> None:
        length = math.inf if wait is None else duration("wait", wait)
        self._at = asyncio.get_running_loop().time() + length

    @property
    def left(self) -> float:
        return self._at - asyncio.get_running_loop().time()


def _pauses() -> Iterator[float]:
    pause = 0.02
    while True:
        yield pause
        pause = min(pause * 1.4, 1.0)
