"""One run of the check: what is sent, in which order, and what the provider's records must then show."""

import asyncio
import copy
import time
import uuid
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

import counterfoil as cf
from counterfoil.authoring.catalog import Catalog, Handler
from counterfoil.authoring.terms import provisional_terms
from counterfoil.connectors.conformance import _lookups as lookups
from counterfoil.connectors.conformance._calls import SHORTEST_POLL, call, described, poll, run
from counterfoil.connectors.conformance._findings import Claim, Finding
from counterfoil.connectors.conformance._readings import Write, read
from counterfoil.model.contract import part_key
from counterfoil.model.records import Reading
from counterfoil.model.values import Message, seconds, to_json


@dataclass(frozen=True)
class _Sent:
    op: cf.Operation
    before: Reading | None
    pending: bool
    answered: float


_Watch = Callable[[_Sent], Coroutine[Any, Any, None]]


class Trial:
    def __init__(
        self, catalog: Catalog, records: Callable[[], Any], deps: Any, patience: float, repeat_after: float
    ) -> None:
        self._catalog, self._records, self._deps = catalog, records, deps
        self._patience, self._repeat_after = patience, repeat_after
        self.findings: list[Finding] = []

    async def run(self, tool: Handler, given: Message) -> None:
        if "normalize" in tool.calls:
            changes = await call(tool, "normalize", self._operation(tool.signature.read(given)))
            given = tool.signature.replacing(given, to_json(dict(changes or {})))
        args = tool.signature.read(given)
        if tool.contract.shape == "setter":
            await self._set_and_restore(tool, args, given)
            return
        if not (sent := await self._exercise(tool, self._operation(args))):
            return
        if tool.contract.shape == "repeatable" and (second := await self._another(tool, sent)):
            await self._undo(tool, second)
        if not await self._undo(tool, sent):
            return
        # The runtime gives an undone intention a new key, and would take the old effect for the new one.
        if fresh := await self._with_before(tool, self._operation(args)):
            problem = await lookups.finds_nothing(tool, fresh[0], "the undone effect under a new key")
            self._judge(tool, "lookup", problem)
        confirm = self._catalog.get(part_key(tool.key, "confirm"))
        held = confirm and await self._exercise(tool, self._operation(args))
        if (
            confirm
            and held
            and (confirmed := await self._exercise(confirm, self._operation(args, confirms=held.op)))
        ):
            await self._undo(confirm, confirmed)

    async def _set_and_restore(self, tool: Handler, args: Any, given: Message) -> None:
        op, terms = self._operation(args), provisional_terms(tool, to_json(given), None)
        if not (first := await self._with_before(tool, op)):
            return
        assert first[1]
        write = Write(tool, terms, first[1], self._patience)
        if not self._judge(tool, "effect", write.changes_something()):
            return

        async def shows(sent: _Sent) -> None:
            nonlocal write
            write = replace(write, before=sent.before or write.before)
            problem = await write.shows(sent.op, sent.answered, sent.pending)
            self._judge(tool, "current", problem, "it showed the write in time.")

        async def is_restored(sent: _Sent) -> None:
            # What a compensation of the user's writes isn't known.
            if (undo := self._catalog[part_key(tool.key, "compensation")]).options.get("restores"):
                problem = await write.is_restored(sent.op, sent.answered, sent.pending)
                self._judge(undo, "restore", problem, "the value before is back.")

        if sent := await self._exercise(tool, op, shows):
            await self._undo(tool, sent, is_restored)

    async def _another(self, tool: Handler, first: _Sent) -> _Sent | None:
        """A second effect, with the same arguments and a key of its own. Returns it if it is one."""
        if not (fresh := await self._with_before(tool, self._operation(first.op.args))):
            return None
        problem = await lookups.finds_nothing(tool, fresh[0], "the first effect before the second was sent")
        if not self._judge(tool, "another", problem and f"its lookup is wrong: {problem}"):
            return None
        records = await self._snapshot()
        try:
            second = await self._first_send(tool, *fresh)
        except Exception as error:
            detail = f"the second send raised {described(error)}. Give arguments that succeed twice."
            self._judge(tool, "another", detail)
            return None
        if not await self._records_change(records, second):
            detail = "the second effect was swallowed. If the provider takes a key, it must be op.key."
            self._judge(tool, "another", detail)
            return None
        if lookups.has_own(tool):
            second, problem = await self._find(tool, second)
            problem = problem and f"its lookup is wrong about the second effect: {problem}"
        if not problem and tool.contract.can_look_again:
            _, problem = await self._find(tool, replace(first, pending=False, answered=time.monotonic()))
            problem = problem and f"after the second effect, its lookup is wrong about the first: {problem}"
        self._judge(tool, "another", problem, "a new key made a second effect, apart from the first.")
        return second

    async def _undo(self, handler: Handler, sent: _Sent, watch: _Watch | None = None) -> _Sent | None:
        if not (undo := self._catalog.get(part_key(handler.key, "compensation"))):
            return None
        return await self._exercise(undo, self._operation(sent.op.args, undoes=sent.op), watch)

    async def _exercise(
        self, handler: Handler, op: cf.Operation, watch: _Watch | None = None
    ) -> _Sent | None:
        """Put one operation through every claim of its contract. Returns it with its result, if it ran."""
        if not (fresh := await self._with_before(handler, op)):
            return None
        problem = await lookups.finds_nothing(handler, fresh[0], "an effect before anything was sent")
        self._judge(handler, "lookup", problem)
        records = await self._snapshot()
        try:
            sent = await self._first_send(handler, *fresh)
        except Exception as error:
            detail = f"the send raised {described(error)}. Give arguments that succeed."
            self._judge(handler, "effect", detail)
            return None
        # At once, and side by side: one that began late couldn't tell whether the window holds.
        async with asyncio.TaskGroup() as group:
            if watch:
                group.create_task(watch(sent))
            if lookups.has_own(handler):
                sent, problem = await self._find(handler, sent)
                self._judge(handler, "lookup", problem, "it found the one effect in time.")
        if handler.contract.effect == "read_only":
            problem = "it is read-only, and the records changed." * (await self._snapshot() != records)
            self._judge(handler, "effect", problem, "it is read-only, and the records stayed the same.")
            return sent
        shown = await self._records_change(records, sent)
        problem = None if shown else "after the send, the records stayed the same."
        if self._judge(handler, "effect", problem, "after the send, the records changed."):
            await self._repeat(handler, sent, lag=time.monotonic() - sent.answered)
        return sent

    async def _repeat(self, handler: Handler, sent: _Sent, lag: float) -> None:
        if handler.contract.dedupes_for is None:
            detail = "it has no dedupes_for, so it is sent again only on proof that nothing happened."
            self._add(Finding(handler.key, "repeat", "not_claimed", detail))
            return
        await asyncio.sleep(self._repeat_after)
        records, op, problem = await self._snapshot(), sent.op, None
        try:
            repeated = replace(op, attempt=op.attempt + 1, result=None, reference=None)
            again = await self._send(handler, repeated, None)
            comparable = not again.pending and None not in (op.reference, again.op.reference)
            if comparable and again.op.reference != op.reference:
                problem = f"the same key gave {op.reference!r} and then {again.op.reference!r}."
        except Exception as error:
            problem = f"the same key again raised {described(error)}, in place of the first result."
        # A second effect may be as slow to show as the first was.
        await asyncio.sleep(2 * lag)
        if await self._snapshot() != records:
            problem = "the same key again changed the records. Send op.key, or drop dedupes_for."
        self._judge(handler, "repeat", problem, "the same key again changed nothing.")

    def _operation(self, args: Any, **links: Any) -> cf.Operation:
        key, now = f"conformance-{uuid.uuid4().hex}", datetime.now(UTC)
        names: dict[str, Any] = {"id": key, "key": key, "intent": key, "agent": "conformance"}
        return cf.Operation(**names, deadline=now, args=args, deps=self._deps, **links)

    async def _with_before(
        self, handler: Handler, op: cf.Operation
    ) -> tuple[cf.Operation, Reading | None] | None:
        """None if its `current` hook fails, since nothing would be sent."""
        if not handler.current:
            return op, None
        reading = await read(handler, op)
        if not self._judge(handler, "current", reading.failure):
            return None
        return replace(op, before=handler.current.restore(reading.value)), reading

    async def _first_send(self, handler: Handler, op: cf.Operation, before: Reading | None) -> _Sent:
        is_checked = "precondition" in handler.calls
        if is_checked and await call(handler, "precondition", replace(op, before=None)) is False:
            raise cf.Rejected("its precondition returned False")
        return await self._send(handler, op, before)

    async def _send(self, handler: Handler, op: cf.Operation, before: Reading | None) -> _Sent:
        """With `before`, that is read again for each retry."""
        last = op.attempt + handler.contract.attempts - 1
        while True:
            try:
                result = await call(handler, "send", op)
                return _Sent(self._with_result(handler, op, result), before, False, time.monotonic())
            except cf.Pending as pending:
                return _Sent(replace(op, reference=pending.reference), before, True, time.monotonic())
            except cf.NotExecuted as error:
                if op.attempt == last:
                    raise
                wait = SHORTEST_POLL * 2**op.attempt if error.retry_after is None else error.retry_after
                await asyncio.sleep(min(seconds(wait), self._patience))
                op = replace(op, attempt=op.attempt + 1)
                if before:
                    if not (fresh := await self._with_before(handler, op)):
                        raise
                    op, before = fresh

    async def _find(self, handler: Handler, sent: _Sent) -> tuple[_Sent, str | None]:
        """One that was pending takes its result from the lookup."""
        op = sent.op
        found, problem = await lookups.finds_one(handler, op, sent.pending, sent.answered, self._patience)
        looked_up = self._with_result(handler, op, found[0]) if found else op
        return replace(sent, op=looked_up) if sent.pending else sent, problem

    def _with_result(self, handler: Handler, op: cf.Operation, result: Any) -> cf.Operation:
        """Store the result and read it back, which is how a compensation gets it."""
        effect, problem = handler.signature.returns.store(result)
        self._judge(handler, "result", problem and f"{problem}.")
        restored = handler.signature.returns.restore(effect.result)
        return replace(op, result=restored, reference=effect.reference)

    async def _records_change(self, records: Any, sent: _Sent) -> bool:
        async def changed() -> bool:
            return bool(await self._snapshot() != records)

        return await poll(changed, sent.answered + self._patience)

    async def _snapshot(self) -> Any:
        return copy.deepcopy(await run(self._records))

    def _judge(self, handler: Handler, claim: Claim, problem: str | None, held: str | None = None) -> bool:
        """Whether it held. Without `held`, only a failure is worth a finding."""
        if detail := problem or held:
            self._add(Finding(handler.key, claim, "failed" if problem else "held", detail))
        return not problem

    def _add(self, finding: Finding) -> None:
        if finding not in self.findings:
            self.findings.append(finding)
