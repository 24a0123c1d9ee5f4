"""A handle on one transaction. It holds nothing that a crash could lose."""

import asyncio
import math
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from counterfoil.client.sender import Line, duration, plain
from counterfoil.model import limits
from counterfoil.model.errors import Unavailable
from counterfoil.model.protocol.wire import BINDING
from counterfoil.model.reports import Event, Receipt, Report
from counterfoil.model.values import Duration, Message

FIRST_PATIENCE = 15.0
MOST_PATIENCE = 300.0
WATCH_SECONDS = 0.2


class Transaction:
    """It is no context manager: agent frameworks pause by raising, and a pause must not compensate."""

    def __init__(self, line: Line, intent: str, *, ended: bool = False, made: str | None = None) -> None:
        self._line = line
        self._workflow = line.workflow(intent)
        self._ended = ended
        self._made = made
        self.intent = intent

    @classmethod
    def _from_start(cls, line: Line, started: Message) -> "Transaction":
        made = None if started["repeated"] else started.get("transaction")
        return cls(line, started["intent"], ended=started["ended"], made=made)

    def __repr__(self) -> str:
        return f"<transaction {self._workflow!r}>"

    async def report(self) -> Report:
        """Its state now."""
        return await self._report(watching=self._line.watching)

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
                # Its workflow is slow, or gone, or can't be taken at its word. The ledger knows.
                if deadline.left > 0 and (report := await self._report()).ended:
                    return report
            patience = patience if slice_.left > 0 else min(2 * patience, MOST_PATIENCE)
            await asyncio.sleep(max(min(1.0, slice_.left, deadline.left), 0))
        return await self.report()

    async def watch(self) -> AsyncIterator[Report]:
        """A report for each change, up to the ending. Changes that come close together make one."""
        seen, last, pause = None, None, WATCH_SECONDS
        while not (last and last.ended):
            progress = await self._line.transport.progress(self._workflow)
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
        after = 0
        while after is not None:
            page = await self._line.ask("journal", intent=self.intent, after=after)
            events += map(Event.model_validate, page["events"])
            after = page.get("next")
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
        deadline, args = _Deadline(wait), plain(args or {}, "args object", limits.ARGS_BYTES)
        added = await self._line.ask("call", intent=self.intent, tool=tool, args=args, call_id=call_id)
        return await self._receipt(added, deadline, stop_at_gate)

    async def commit(self, wait: Duration | None = 20, *, despite: Iterable[str] | None = None) -> Report:
        """Take no more steps, and commit once those under way succeed. Returns as `result` does.

        `despite` names the steps whose failure is accepted, and any other failure undoes the transaction.
        Without it, the failures that are accepted are those that the agent was shown.
        """
        steps = None if despite is None else [despite] if isinstance(despite, str) else [*despite]
        await self._line.ask("commit" + BINDING * (steps is not None), intent=self.intent, despite=steps)
        return await self.result(wait)

    async def abort(self, wait: Duration | None = 20) -> Report:
        """Undo what took effect. Returns as `result` does."""
        await self._line.ask("abort", intent=self.intent)
        return await self.result(wait)

    async def _report(self, *, watching: bool = True) -> Report:
        """With `watching`, the agent isn't taken to have seen the failures in it."""
        return await self._whole(
            await self._line.ask("report", intent=self.intent, watching=watching or None)
        )

    async def _only_receipt(self, started: Message, wait: Duration, stop_at_gate: bool) -> Receipt:
        """The receipt of a one-step plan, which isn't final until the plan is."""
        deadline = _Deadline(wait)
        if stop_at_gate and not self._ended:
            await self._await_progress(deadline, lambda progress: "gate" in progress["live"].values())
        elif not self._ended and wait:
            if ending := await self._ending(deadline.left):
                return Receipt.model_validate(ending["receipts"][0])
            if deadline.left > 0:
                with suppress(Unavailable):
                    await self.result(deadline.left)
        return await self._fetch(started)

    async def _ending(self, seconds: float) -> Message | None:
        """Waits for the workflow, and gives its report if that is of the transaction that this handle made.

        Any other may be from before a rerun or an undo, since an intent has one workflow id for them all.
        """
        outcome = await self._line.transport.outcome(self._workflow, seconds)
        report: Message | None = outcome.get("report") if outcome else None
        return report if report and report["id"] == self._made else None

    async def _receipt(self, added: Message, deadline: "_Deadline", stop_at_gate: bool) -> Receipt:
        def arrived(progress: Message) -> bool:
            waits_for = progress["live"].get(added["op"])
            return progress["version"] >= added["version"] and (
                not waits_for or (stop_at_gate and waits_for == "gate")
            )

        if not added["settled"]:
            await self._await_progress(deadline, arrived)
        return await self._fetch(added)

    async def _await_progress(self, deadline: "_Deadline", arrived: Callable[[Message], bool]) -> None:
        for pause in _pauses():
            await asyncio.sleep(max(min(pause, deadline.left), 0))
            if deadline.left <= 0:
                return
            with suppress(TimeoutError):
                progress = await asyncio.wait_for(
                    self._line.transport.progress(self._workflow), min(deadline.left, 60)
                )
                if progress and progress["version"] and (progress["done"] or arrived(progress)):
                    return

    async def _fetch(self, added: Message) -> Receipt:
        try:
            found = await self._line.ask(
                "receipt", intent=self.intent, op=added["op"], repeated=added["repeated"]
            )
        except Unavailable:
            # The step is admitted, and an exception would invite a retry in other words.
            why = "no worker is answering; it carries on when one is back"
            unknown = {"current_state": "UNKNOWN", "observed_status": "unknown", "reason": why, "gate": None}
            found = added["receipt"] | ({} if added.get("settled") or added.get("ended") else unknown)
        return Receipt.model_validate(found)

    async def _whole(self, page: Message) -> Report:
        whole = dict(page)
        while page.get("next"):
            page = await self._line.ask("report", intent=self.intent, after=page["next"], watching=True)
            whole |= {section: whole[section] + page[section] for section in ("gates", "cases", "receipts")}
        return Report.model_validate(whole)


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
