"""The probe that kills a worker at one boundary of one operation, or injects one network fault."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

from counterfoil.core.agenda import Todo
from counterfoil.core.facts import Facts
from counterfoil.engine.actions.perform import perform
from counterfoil.engine.engine import Engine
from counterfoil.engine.instructions import action_for
from counterfoil.engine.invoking import Ended, answer_of, call_of, call_tool
from counterfoil.engine.probe import Call, Point, Probe
from counterfoil.model.errors import Refused, Rejected
from counterfoil.model.op_record import Op
from counterfoil.model.protocol.wire import Action
from counterfoil.model.records import Entry
from counterfoil.model.states import State
from counterfoil.model.values import Message
from counterfoil.testing.crash.boundaries import BOUNDARIES, READS, THEN_UNDO, UNDOING, can_resend
from counterfoil.testing.crash.link import Link

T = TypeVar("T")
Proceed = Callable[[], Awaitable[Any]]

_ANSWERS = ("executed", "partial", "rejected", "pending")
_TEXTS = BOUNDARIES | READS


def name_of(f: Facts, op: Op) -> str:
    """`pay`, `pay.otherwise`, `pay.otherwise2`, `pay.confirm`, `pay.undo` or `pay.confirm.undo`."""
    if op.parent is None:
        number = op.place.alternate
        return f"{op.step}.otherwise{number if number > 1 else ''}" if number else op.step
    of_confirm = ".confirm" if op.undoes_confirm(f.ops[op.parent]) else ""
    return f"{name_of(f, f.ops[op.parent])}{of_confirm}.{op.role}"


class Injector(Probe):
    """It also sends the tester every answer that a provider gives, even one that the worker never gets."""

    engine: Engine
    plain: Engine
    """The engine without its probes, for calls that the worker is not to know of."""

    def __init__(self, link: Link, config: Message) -> None:
        self._link = link
        self._workflow = config["workflow"]
        self._target = config["step"]
        self._refused = config["refuse"]
        self._kills = config["kills"]
        boundary = None if config["reached"] else config["boundary"]
        self._boundary = THEN_UNDO.get(boundary or "", boundary)
        self._must_cancel = boundary in UNDOING
        self._held: str | None = config["held"]
        """The operation whose request is on its way, and that the provider doesn't have yet."""
        self._delivery: asyncio.Task[None] | None = None
        self._names: dict[str, str] = {}
        self._outcomes: dict[str, str] = {}
        self._armed = False
        self._given_up = asyncio.Event()
        self._attached = asyncio.Event()

    async def attach(self, engine: Engine) -> None:
        self.engine, self.plain = engine, replace(engine, probes=(), tasks={})
        with suppress(Refused):
            await self.read(self._update_names)
        self._attached.set()

    async def read(self, work: Callable[[Facts], T]) -> T:
        return await self.engine.read(self.engine.by_workflow(self._workflow), work)

    async def at(self, point: Point, call: Call) -> None:
        await self._attached.wait()
        if self._names.get(call.op.id) != self._target:
            return
        answered = self._outcomes.get(call.op.id) in _ANSWERS
        if point == "answered" and self._must_cancel:
            self._must_cancel = False
            await self._link.ask("cancel")
        match self._boundary, point:
            case "before_send", "claimed":
                self._kill()
            case "recovery", "claimed" if not self._kills and can_resend(call.handler.contract):
                self._link.die(BOUNDARIES["before_send"])
            case "answered", "answered" if answered:
                self._kill()
            case "ledger_update", "answered":
                self._armed = True
            case "handoff", "recorded":
                await self._link.ask("handoff")
                self._kill()
            case "delay_response", "recorded":
                self._given_up.set()
            case "repeat_request", "recorded" if answered:
                await self._run_activity_again(call)
            case "repeat_response", "recorded":
                await self._answer_again(call)

    async def around(self, call: Call, proceed: Proceed) -> Any:
        await self._attached.wait()
        name = self._names.get(call.op.id)
        if call.hook not in ("send", "lookup", "current"):
            return await proceed()
        if call.hook == "current" and name == self._target and self._boundary in READS:
            return await self._spoil_read(proceed)
        if call.hook == "send" and name in self._refused:
            raise Rejected("crashtest refused it, so that an alternate is taken")
        if call.op.id == self._held:
            ended = await self._call_then_deliver(call, proceed)
        elif name == self._target and call.hook == "send":
            ended = await self._send(call, proceed)
        else:
            ended = await self._call(call, proceed)
            if self._boundary == "reconciliation" and name == self._target and self._armed:
                self._kill()
            if self._boundary == "compensation" and name == f"{self._target}.undo" and call.hook == "send":
                self._kill()
        if ended.error:
            raise ended.error
        return ended.value

    def storing(self, f: Facts, entries: Sequence[Entry]) -> None:
        self._update_names(f)
        for op in (f.ops[each.op] for each in entries if each.op and self._names[each.op] == self._target):
            if self._boundary == "ledger_update" and self._armed:
                self._kill()
            if self._boundary == "recovery" and self._kills and not can_resend(op.contract):
                self._kill()

    def stored(self, f: Facts, entries: Sequence[Entry]) -> None:
        lines = [
            (each.at, " ".join(filter(None, (self._names.get(each.op or ""), each.kind, each.text))))
            for each in entries
        ]
        self._link.send("journal", lines=lines)

    async def deliver(self) -> None:
        """Let a request that is on its way reach the provider. Its answer goes to nobody."""
        if self._held:
            self._delivery = self._delivery or asyncio.create_task(self._deliver(self._held))
            await asyncio.shield(self._delivery)

    async def _spoil_read(self, proceed: Proceed) -> Any:
        if self._boundary == "lose_read":
            self._mark_reached()
            raise ConnectionResetError("crashtest cut the connection")
        await proceed()
        self._kill()

    async def _send(self, call: Call, proceed: Proceed) -> Ended:
        lost = Ended(error=ConnectionResetError("crashtest cut the connection"))
        match self._boundary:
            case "in_flight":
                self._kill(held=call.op.id)
            case "lose_request" | "delay_request":
                self._held = call.op.id if self._boundary == "delay_request" else None
                self._mark_reached()
                return lost
        ended = await self._call(call, proceed)
        if self._boundary == "reconciliation" and self._armed:
            self._kill()
        if self._outcomes[call.op.id] not in _ANSWERS:
            return ended
        match self._boundary:
            case "recovery" if not self._kills:
                self._link.die(BOUNDARIES["provider_done"])
            case "provider_done" | "recovery":
                self._kill()
            case "reconciliation":
                self._armed = True
                self._link.send("note", text=f"{self._target}: {BOUNDARIES['lose_response']}")
                return lost
            case "lose_response":
                self._mark_reached()
                return lost
            case "delay_response":
                while not self._given_up.is_set():
                    with suppress(asyncio.CancelledError):
                        await self._given_up.wait()
                self._mark_reached()
            # A provider that doesn't deduplicate by key would act twice, whatever a worker did.
            case "repeat_request" if call.handler.contract.dedupes_for is not None:
                await self._call(call, proceed)
        return ended

    async def _call(self, call: Call, proceed: Proceed) -> Ended:
        if call.hook == "send":
            self._outcomes.pop(call.op.id, None)
            self._link.send("sent", op=call.op.id)
        try:
            ended = Ended(await proceed())
        except Exception as error:
            ended = Ended(error=error)
        except BaseException as error:
            # Such as the cancellation of a tool that hangs. It has to pass, but not unseen.
            if call.hook == "send":
                hung = isinstance(error, asyncio.CancelledError)
                self._report_answer(call, Ended(error=TimeoutError("no answer in time") if hung else error))
            raise
        if call.hook == "send":
            self._report_answer(call, ended)
        return ended

    def _report_answer(self, call: Call, ended: Ended) -> None:
        answer = answer_of(call.handler, ended)
        self._outcomes[call.op.id], reference = answer.outcome, answer.effect.reference
        text = (
            f"{self._names[call.op.id]}: {call.handler.contract.name} -> {answer.outcome} {reference or ''}"
        )
        fields = {"outcome": answer.outcome, "reference": reference, "reason": answer.reason}
        self._link.send("answer", op=call.op.id, text=text, **fields)

    async def _call_then_deliver(self, call: Call, proceed: Proceed) -> Ended:
        """The held request lands just after the first call about it, or first if `visible_within` is up."""
        deadline = await self.read(lambda f: f.ops[call.op.id].attempts.deadline)
        lag = call.handler.contract.lag
        if self._delivery or (lag is not None and time.time() >= deadline + lag):
            await self.deliver()
        ended = await self._call(call, proceed)
        await self.deliver()
        return ended

    async def _deliver(self, op: str) -> None:
        call = await self.read(lambda f: call_of(self.engine, f, f.ops[op], "send"))
        call = call._replace(op=replace(call.op, attempt=1))
        self._link.send("sent", op=op, text=f"{self._target}: the first request reaches the provider")
        self._report_answer(call, (await call_tool(self.plain, call, call.handler.contract.timeout)).ended)

    async def _run_activity_again(self, call: Call) -> None:
        def action(f: Facts) -> Action:
            again = Todo("send", call.op.id, call.op.attempt)
            return action_for(again, self.engine.ledger.id, f.tx.id, f.ops[call.op.id], f.rules.catalog)

        self._mark_reached()
        await perform(self.engine, await self.read(action) | {"id": "again"})

    async def _answer_again(self, call: Call) -> None:
        op = await self.read(lambda f: f.ops[call.op.id])
        if op.outcome.confirmed_at is not None or op.state is State.REJECTED:
            self._mark_reached()
            outcome = "rejected" if op.outcome.confirmed_at is None else "executed"
            evidence = {
                "key": op.binding.key,
                "outcome": outcome,
                "reference": op.outcome.reference,
                "result": op.outcome.result,
            }
            await self._link.ask("evidence", evidence=evidence)

    def _update_names(self, f: Facts) -> None:
        if len(self._names) < len(f.ops):
            self._names = {op.id: name_of(f, op) for op in f.ops.values()}

    def _mark_reached(self) -> None:
        self._link.send("note", text=f"{self._target}: {_TEXTS[self._boundary or '']}", reached=True)
        self._boundary = None

    def _kill(self, **more: Any) -> None:
        self._link.die(_TEXTS[self._boundary or ""], reached=True, **more)
