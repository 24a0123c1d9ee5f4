"""A provider that mostly takes no keys, shows each write late, and has other customers who write too."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import counterfoil as cf
from simulation.providers import CALLER
from simulation.shapes import tools
from simulation.shapes.records import Entry, Read, Records, Request, Subject, Write, subject_of
from simulation.tools import LAG, PAUSE_ALLOWANCE, TIMEOUT
from simulation.world import World

FAULTS = {
    "decline": 0.05,
    "rate_limit": 0.08,
    "lose_request": 0.14,
    "lose_response": 0.14,
    "land_late": 0.12,
    "ignore_cancel": 0.04,
}
_ANSWERED = (None, "decline", "rate_limit")

Landing = Callable[[Request, float], Any]
"""Given the time from which its effect shows, it returns the answer."""


class Backend:
    def __init__(self, world: World, is_calm: bool = False) -> None:
        self.world, self.records = world, Records()
        self._faults = {} if is_calm else world.some(FAULTS)
        if world.chance(0.25) and not is_calm:
            # Some races need the same fault several times over.
            self._faults = {
                world.dice.choice(("land_late", "land_late", "lose_request", "lose_response")): 0.5
            }
        self._flakiness = world.dice.choice((0, 0, 0.1, 0.4))
        self._lag = world.dice.choice((0, LAG, LAG)) * 0.99
        self.on_read: Callable[[Subject, cf.Operation], None]
        self.on_request: Callable[[Request], None]
        self.on_write: Callable[[Request], None]
        self.on_entry: Callable[[Entry], None]
        """Both are called just before the effect is recorded."""

    async def set(self, op: cf.Operation, value: str) -> None:
        await self._send(op, value, self._write)

    async def add(self, op: cf.Operation) -> Any:
        return await self._send(op, op.args.value, self._enter)

    async def void(self, op: cf.Operation) -> Any:
        return await self._send(op, "void", self._enter)

    async def read(self, op: cf.Operation) -> dict[str, Any]:
        tool, item = subject = self._subject(op)
        await self.flaky("current", op)
        resource = self.records.resources[subject]
        version = resource.visible(self.world.now())
        self.records.reads[op.id].append(Read(self.world.now(), version))
        value, lags = resource.writes[version].value, version < len(resource.writes) - 1
        self.world.say("provider", f"{tool} {item} shows {value}", "read lags" if lags else None)
        self.on_read(subject, op)
        await asyncio.sleep(self.world.pause(0, 0, 0.3, 0.95))
        return {"value": value} | ({"_version": version} if tool == tools.VERSIONED else {})

    async def listing(self, op: cf.Operation) -> list[dict[str, Any]]:
        await self.flaky("listing", op)
        entries = self.records.entries[self._subject(op)]
        shown = [
            {
                "id": each.id,
                "value": each.request.value,
                "voids": each.voids,
                "note": each.request.op.key if each.request.tool in tools.GROUPS else None,
            }
            for each in entries
            if each.visible_at <= self.world.now()
        ]
        self.world.say("provider", f"lists {[each['id'] for each in shown]}")
        await asyncio.sleep(self.world.pause(0, 0, 0.3, 0.95))
        return shown

    async def flaky(self, hook: str, op: cf.Operation) -> None:
        if self.world.chance(self._flakiness):
            self.records.failed_reads[op.id] += 1
            self.world.say("provider", f"{hook} is down", f"{hook} down")
            raise ConnectionError("down")

    def write_from_outside(self, subject: Subject, value: str) -> None:
        now = self.world.now()
        self.records.resources[subject].writes.append(Write(value, now, now + self._hidden_for()))
        self.world.say("outsider", f"sets {' '.join(subject)} to {value}")

    def _subject(self, op: cf.Operation) -> Subject:
        return subject_of(CALLER.get()[0].key, op.args.item)

    def _hidden_for(self) -> float:
        return self._lag * self.world.dice.choice((self.world.dice.random(), 1))

    async def _send(self, op: cf.Operation, value: str, land: Landing) -> Any:
        world, (handler, undisturbed) = self.world, CALLER.get()
        fault, tool = world.draw(self._faults), handler.key.partition(".")[0]
        is_retry = any(each.fault not in _ANSWERED for each in self.records.requests_of(op.id))
        request = Request(op, tool, self._subject(op), value, world.now(), is_retry, fault)
        about = f"{handler.contract.name} {op.args.item} {value} {op.key[-4:]} #{op.attempt}"
        world.say("provider", f"{about}: {fault or 'ok'}", fault)
        self.on_request(request)
        self.records.requests.append(request)
        if fault == "rate_limit":
            raise cf.NotExecuted("rate limited", world.dice.choice((None, 3)))
        if fault == "decline":
            raise (tools.Declined if handler.options.get("rejects") else cf.Rejected)("declined")

        # The latest that the contract lets this request show.
        latest = op.deadline.timestamp() + LAG + PAUSE_ALLOWANCE - 0.01

        def arrive() -> Any:
            request.is_flying = False
            return land(request, min(world.now() + self._hidden_for(), latest))

        def arrive_unheard() -> None:
            with suppress(cf.Rejected):
                arrive()

        if fault == "ignore_cancel":
            # Like a thread: it can't be stopped, and sends long after its deadline.
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(2 * TIMEOUT)
            await asyncio.sleep(world.pause(1, 8) if undisturbed() else 0)
            if not undisturbed():
                raise ConnectionError("it never left")
            latest = world.now() + LAG
        if fault == "land_late":
            request.is_flying = True
            wait = (latest - world.now()) * world.dice.choice((world.dice.random(), 0.99))
            world.loop.call_later(wait, arrive_unheard)
        elif fault == "lose_response":
            arrive_unheard()
        elif fault != "lose_request":
            answer = arrive()
            await asyncio.sleep(world.pause(0, 0.05, 0.5))
            return answer
        await asyncio.sleep(world.pause(0.1, 4 * TIMEOUT))
        raise ConnectionError("no answer")

    def _is_repeat(self, request: Request) -> bool:
        has_key = request.tool in tools.TAKE_KEYS and self.records.has_landed(request.subject, request.op.id)
        if has_key:
            self.world.say("provider", f"{request.op.key[-4:]} is a repeat of its key", "repeat under a key")
        return has_key

    def _write(self, request: Request, visible_at: float) -> None:
        writes = self.records.resources[request.subject].writes
        if self._is_repeat(request):
            return
        if request.tool == tools.VERSIONED and request.op.before["_version"] != len(writes) - 1:
            self.world.say("provider", f"{request.op.key[-4:]} has an old version", "version refused")
            raise cf.Rejected("it has changed since it was read")
        self.world.say(
            "provider", f"{' '.join(request.subject)} is {request.value}, by {request.op.key[-4:]}"
        )
        self.on_write(request)
        writes.append(Write(request.value, self.world.now(), visible_at, request))

    def _enter(self, request: Request, visible_at: float) -> dict[str, str]:
        op, entries = request.op, self.records.entries[request.subject]
        if self._is_repeat(request) and (first := self.records.entry_of(request.subject, op.id)):
            return {"id": first.id}
        name = f"{request.tool}_{request.subject[1]}{len(entries)}"
        entry = Entry(name, request, visible_at, op.undoes.reference if op.undoes else None)
        self.world.say("provider", f"{name} is {request.value} {entry.voids or ''}, by {op.key[-4:]}")
        self.on_entry(entry)
        entries.append(entry)
        return {"id": name}
