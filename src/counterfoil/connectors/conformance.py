"""Find out whether a tool's contract is true, by running it against a test account."""

import asyncio
import copy
import inspect
import time
import uuid
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Any, Literal

import counterfoil as cf
from counterfoil.authoring.catalog import Catalog, Handler
from counterfoil.authoring.results import reference_of
from counterfoil.connectors._shared import quoted
from counterfoil.model.contract import part_key
from counterfoil.model.values import Duration, seconds, span

__all__ = ["Finding", "Findings", "check"]

SHORTEST_POLL, LONGEST_POLL = 0.05, 2.0


@dataclass(frozen=True)
class Finding:
    """`operation` is a path such as `charge` or `charge.compensation`."""

    operation: str
    claim: Literal["effect", "result", "lookup", "repeat"]
    verdict: Literal["held", "failed", "not_claimed"]
    detail: str

    def __str__(self) -> str:
        return f"{self.verdict:<11}  {self.operation} {self.claim}: {self.detail}"


class Findings(tuple[Finding, ...]):
    """True only if nothing failed, so that `assert await check(...)` is a test."""

    @property
    def failed(self) -> list[Finding]:
        return [finding for finding in self if finding.verdict == "failed"]

    def __bool__(self) -> bool:
        return not self.failed

    def __repr__(self) -> str:
        return "\n".join(map(str, self))


async def check(
    tool: cf.Tool,
    args: Mapping[str, Any],
    *,
    records: Callable[[], Any],
    deps: Any = None,
    patience: Duration = 60,
    repeat_after: Duration = 0,
    correctives: Iterable[cf.Tool] = (),
) -> Findings:
    """Really send `tool`, then look it up, repeat it, undo it and confirm it, as far as its contract goes.

    `records` reads the provider's own records, without the tool's lookup. What it returns must change with
    each effect, and not otherwise. `patience` is the longest wait for an effect to show, `repeat_after` a
    wait before each repeat, and `correctives` the tools that the contract's `outcomes` name.
    """
    catalog = Catalog([tool, *correctives])
    trial = _Trial(catalog, records, deps, seconds(patience), seconds(repeat_after))
    await trial.run(catalog[tool.name], dict(args))
    return Findings(trial.findings)


class _Trial:
    def __init__(
        self, catalog: Catalog, records: Callable[[], Any], deps: Any, patience: float, repeat_after: float
    ) -> None:
        self._catalog, self._records, self._deps = catalog, records, deps
        self._patience, self._repeat_after = patience, repeat_after
        self.findings: list[Finding] = []

    async def run(self, tool: Handler, given: dict[str, Any]) -> None:
        args = tool.signature.read(given)
        if normalize := tool.hooks.get("normalize"):
            args = tool.signature.read(given | (await _call(tool, normalize, self._operation(args)) or {}))
        sent = await self._exercise(tool, self._operation(args))
        if not sent or not await self._undo(tool, sent):
            return
        # The runtime gives an undone intention a new key, and would take the old effect for the new one.
        await self._expect_nothing(tool, self._operation(args), "the undone effect under a new key")
        confirm = self._catalog.get(part_key(tool.key, "confirm"))
        held = confirm and await self._exercise(tool, self._operation(args))
        if (
            confirm
            and held
            and (confirmed := await self._exercise(confirm, self._operation(args, confirms=held)))
        ):
            await self._undo(confirm, confirmed)

    def _operation(self, args: Any, **links: Any) -> cf.Operation:
        key, now = f"conformance-{uuid.uuid4().hex}", datetime.now(UTC)
        names: dict[str, Any] = {"id": key, "key": key, "intent": key, "agent": "conformance"}
        return cf.Operation(**names, deadline=now, args=args, deps=self._deps, **links)

    async def _undo(self, handler: Handler, sent: cf.Operation) -> cf.Operation | None:
        undo = self._catalog.get(part_key(handler.key, "compensation"))
        return await self._exercise(undo, self._operation(sent.args, undoes=sent)) if undo else None

    async def _exercise(self, handler: Handler, op: cf.Operation) -> cf.Operation | None:
        """Put one operation through every claim of its contract. Returns it with its result, if it ran."""
        await self._expect_nothing(handler, op, "an effect before anything was sent")
        before = await self._snapshot()
        try:
            if precondition := handler.hooks.get("precondition"):
                await _call(handler, precondition, op)
            op, pending = await self._send(handler, op)
        except Exception as error:
            detail = f"the send raised {_described(error)}. Give arguments that succeed."
            self._record(handler, "effect", False, detail)
            return None
        answered = time.monotonic()
        if handler.contract.has_lookup:
            op = await self._find(handler, op, pending, answered)
        if handler.contract.effect == "read_only":
            same = await self._snapshot() == before
            self._record(handler, "effect", same, f"it is read-only, and the records {_changed(not same)}.")
            return op

        async def changed() -> bool:
            return bool(await self._snapshot() != before)

        shown = await _poll(changed, answered + self._patience)
        self._record(handler, "effect", shown, f"after the send, the records {_changed(shown)}.")
        if shown:
            await self._repeat(handler, op, lag=time.monotonic() - answered)
        return op

    async def _send(self, handler: Handler, op: cf.Operation) -> tuple[cf.Operation, bool]:
        """The operation with its result, and whether it is pending."""
        arguments = {} if op.undoes or op.confirms else dict(op.args)
        last = op.attempt + handler.contract.attempts - 1
        while True:
            try:
                result = await _call(handler, handler.function, op, **arguments)
                return self._with_result(handler, op, result), False
            except cf.Pending as pending:
                return replace(op, reference=pending.reference), True
            except cf.NotExecuted as error:
                if op.attempt == last:
                    raise
                wait = SHORTEST_POLL * 2**op.attempt if error.retry_after is None else error.retry_after
                await asyncio.sleep(min(seconds(wait), self._patience))
                op = replace(op, attempt=op.attempt + 1)

    def _with_result(self, handler: Handler, op: cf.Operation, result: Any) -> cf.Operation:
        """Store the result and read it back, which is how a compensation gets it."""
        effect, problem = handler.signature.returns.store(result)
        if problem:
            self._record(handler, "result", False, f"{problem}.")
        restored = handler.signature.returns.restore(effect.result)
        return replace(op, result=restored, reference=effect.reference)

    async def _expect_nothing(self, handler: Handler, op: cf.Operation, what: str) -> None:
        if handler.contract.has_lookup and handler.contract.effect != "read_only":
            try:
                if await _lookup(handler, op):
                    self._record(handler, "lookup", False, f"it found {what}. Match on op.key.")
            except Exception as error:
                detail = f"for an unused key it raised {_described(error)}. Return []."
                self._record(handler, "lookup", False, detail)

    async def _find(self, handler: Handler, op: cf.Operation, pending: bool, answered: float) -> cf.Operation:
        promised = handler.contract.visible_within or 0
        found: list[Any] = []
        problem = None

        async def look() -> bool:
            nonlocal found, problem
            late = time.monotonic() - answered >= promised
            try:
                # In a real run the lookup is needed when the answer was lost, so it gets no result to go by.
                reference = op.reference if pending else None
                found = await _lookup(handler, replace(op, result=None, reference=reference))
            except cf.Pending:
                return False
            except Exception as error:
                problem = f"it raised {_described(error)}."
            if not found and not problem and late and not pending:
                problem = f"it was still empty after visible_within, {span(promised)}."
            return bool(found or problem)

        if not await _poll(look, answered + self._patience):
            problem = f"it showed no effect in {span(self._patience)}. Mend it, or raise patience=."
        elif len(found) > 1:
            problem = f"it found {len(found)} effects of one send."
        elif found and not pending and op.reference and (other := reference_of(found[0])) != op.reference:
            problem = f"it found {other!r}, but the send returned {op.reference!r}."
        self._record(handler, "lookup", not problem, problem or "it found the one effect in time.")
        looked_up = self._with_result(handler, op, found[0]) if found else op
        return looked_up if pending else op

    async def _repeat(self, handler: Handler, op: cf.Operation, lag: float) -> None:
        if handler.contract.dedupes_for is None:
            detail = "it has no dedupes_for, so it is sent again only on proof that nothing happened."
            self.findings.append(Finding(handler.key, "repeat", "not_claimed", detail))
            return
        await asyncio.sleep(self._repeat_after)
        before = await self._snapshot()
        problem = None
        try:
            repeated = replace(op, attempt=op.attempt + 1, result=None, reference=None)
            again, pending = await self._send(handler, repeated)
            comparable = not pending and None not in (op.reference, again.reference)
            if comparable and again.reference != op.reference:
                problem = f"the same key gave {op.reference!r} and then {again.reference!r}."
        except Exception as error:
            problem = f"the same key again raised {_described(error)}, in place of the first result."
        # A second effect may be as slow to show as the first was.
        await asyncio.sleep(2 * lag)
        if await self._snapshot() != before:
            problem = "the same key again changed the records. Send op.key, or drop dedupes_for."
        self._record(handler, "repeat", not problem, problem or "the same key again changed nothing.")

    async def _snapshot(self) -> Any:
        return copy.deepcopy(await _run(self._records))

    def _record(self, handler: Handler, claim: Any, held: bool, detail: str) -> None:
        finding = Finding(handler.key, claim, "held" if held else "failed", detail)
        if finding not in self.findings:
            self.findings.append(finding)


async def _lookup(handler: Handler, op: cf.Operation) -> list[Any]:
    found = await _call(handler, handler.hooks["lookup"], op)
    if not isinstance(found, list):
        raise TypeError(f"a lookup returns a list, not {type(found).__name__}")
    return found


async def _call(handler: Handler, function: Callable[..., Any], op: cf.Operation, /, **arguments: Any) -> Any:
    timeout = handler.contract.timeout
    op = replace(op, deadline=datetime.now(UTC) + timedelta(seconds=timeout))
    return await asyncio.wait_for(_run(function, op, **arguments), timeout)


async def _run(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    result = await asyncio.to_thread(function, *args, **kwargs)
    return await result if inspect.isawaitable(result) else result


async def _poll(done: Callable[[], Awaitable[bool]], until: float) -> bool:
    """False only once a try that began after `until` has failed."""
    wait = SHORTEST_POLL
    while True:
        last = time.monotonic() >= until
        if (result := await done()) or last:
            return result
        await asyncio.sleep(wait)
        wait = min(wait * 1.5, LONGEST_POLL)


def _described(error: Exception) -> str:
    return f"{type(error).__name__}({quoted(error)})"


def _changed(did: bool) -> str:
    return "changed" if did else "stayed the same"
