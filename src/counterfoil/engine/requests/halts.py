"""Halting an agent, and releasing it."""

import asyncio
from collections.abc import Callable
from functools import partial

from counterfoil.core import controls
from counterfoil.core.admission.halts import covered_by, halt_on
from counterfoil.core.facts import Facts
from counterfoil.core.recall.selection import totals_of
from counterfoil.engine.engine import Engine, logger
from counterfoil.engine.paging import fitting
from counterfoil.engine.requests.context import Context, handles
from counterfoil.engine.requests.once import once
from counterfoil.engine.requests.search import has_any
from counterfoil.ledger import halts
from counterfoil.ledger.unit import Unit
from counterfoil.model.errors import Refused
from counterfoil.model.identifiers import same_name
from counterfoil.model.incident_records import HaltRecord
from counterfoil.model.incident_reports import Affected, Halt
from counterfoil.model.op_record import Op
from counterfoil.model.protocol import verbs
from counterfoil.model.protocol.answers import HaltList
from counterfoil.model.records import Tx
from counterfoil.model.states import UNSENT
from counterfoil.model.values import moment
from counterfoil.views.incidents import affected, gate_of

MOST_LISTED = 100


@handles(verbs.Halt)
async def halt(c: Context, r: verbs.Halt) -> Halt:
    engine, asked = c.engine, await _asked_for(c, r)

    def add(unit: Unit) -> str:
        if (first := halts.get(unit, asked.id)) is None:
            halts.add(unit, asked)
        return (first or asked).model_dump_json()

    made = HaltRecord.model_validate_json(await _switch(c, r, asked, add))
    logger.warning("The agent %r was halted by %r", made.agent, made.decision.by)
    # So that each notes it. None needs waking: its next claim fails, and is told what to do.
    for tx in await _unfinished(engine, made, made.tenant):
        await engine.change(engine.by_id(tx.id), lambda f: None, needs_next=lambda _: False)
        await asyncio.sleep(0)
    return await _survey(engine, made, made.tenant)


@handles(verbs.Release)
async def release(c: Context, r: verbs.Release) -> Halt:
    engine, asked = c.engine, await _asked_for(c, r)

    def remove(unit: Unit) -> str:
        if found := halts.get(unit, asked.id):
            halts.remove(unit, found)
        return "released" if found else ""

    # Beforehand, since afterwards it starts to leave.
    let_go = await _survey(engine, asked, asked.tenant, alone=True)
    # Even a release of nothing uses its signature up, or that could lift a later halt.
    if not await _switch(c, r, asked, remove):
        raise await engine.ledger.read(partial(_not_halted, asked.agent, c.tenant))
    logger.warning("The agent %r was released by %r", asked.agent, asked.decision.by)
    for tx in await _unfinished(engine, asked, asked.tenant):
        await engine.wake(tx.workflow)
    return let_go


@handles(verbs.ListHalts)
async def listing(c: Context, r: verbs.ListHalts) -> HaltList:
    every = await c.engine.ledger.read(halts.every)
    own = (each for each in every if c.tenant is None or each.tenant in (None, c.tenant))
    found = [await _survey(c.engine, each, each.tenant or c.tenant) for each in own]
    # A tenant isn't told of other tenants' agents.
    return HaltList(halts=[each for each in found if each.known or c.tenant in (None, each.tenant)])


async def _asked_for(c: Context, r: verbs.Halt) -> HaltRecord:
    now = await c.engine.ledger.read(Unit.now)
    return controls.halt_asked_for(c.engine.rules.policy, r, c.tenant, now, c.id)


async def _switch(c: Context, r: verbs.Halt, asked: HaltRecord, work: Callable[[Unit], str]) -> str:
    def in_unit(unit: Unit) -> str:
        unit.guard([asked.id])
        # A release of nothing is stored, and then refused.
        if outcome := once(unit, c.id, r.verb, r.input, lambda: work(unit)):
            c.taking(unit)()
        return outcome

    outcome = await c.engine.ledger.write(in_unit)
    c.has_written = bool(outcome)
    return outcome


def _not_halted(agent: str, tenant: str | None, unit: Unit) -> Refused:
    others = [each.tenant for each in halts.every(unit) if same_name(each.agent, agent)]
    if tenant and None in others:
        message = f"{agent!r} is halted for every tenant."
        return Refused("not_allowed", message, "Connect without a tenant to release it.", field="agent")
    if others and tenant is None:
        message = f"{agent!r} is halted only in {', '.join(map(repr, others[:20]))}."
        return Refused("not_found", message, "Release it as that tenant.", field="agent")
    return Refused("not_found", f"{agent!r} isn't halted.", "See the list of halts.", field="agent")


async def _unfinished(engine: Engine, halt: HaltRecord, tenant: str | None) -> list[Tx]:
    every = await engine.ledger.read(partial(halts.unfinished, tenant=tenant), slow=True)
    return [tx for tx in every if any(same_name(halt.agent, each) for each in (tx.agent, *tx.former_agents))]


async def _survey(engine: Engine, halt: HaltRecord, tenant: str | None, *, alone: bool = False) -> Halt:
    """What the halt holds; or with `alone`, what no other halt holds too."""

    def look(f: Facts) -> tuple[list[tuple[bool, Op]], dict[bool, list[Affected]], int]:
        own = [op for op in covered_by(f, halt) if not (alone and halt_on(f, op, besides=halt.id))]
        unsent = [(gate_of(f, op) is None, op) for op in own if op.state in UNSENT and op.is_shown]
        rooms = {
            kind: [op for is_ready, op in unsent if is_ready == kind][: MOST_LISTED - len(listed[kind])]
            for kind in listed
        }
        shown = {kind: [affected(f, op) for op in ops] for kind, ops in rooms.items()}
        return unsent, shown, sum(op.is_unsettled for op in own)

    every: list[Op] = []
    ready: list[Op] = []
    listed: dict[bool, list[Affected]] = {True: [], False: []}
    under_way = 0
    for tx in (unfinished := await _unfinished(engine, halt, tenant)):
        unsent, shown, unsettled = await engine.read(engine.by_id(tx.id), look)
        every += (op for _, op in unsent)
        ready += (op for is_ready, op in unsent if is_ready)
        listed = {kind: listed[kind] + shown[kind] for kind in listed}
        under_way += unsettled
        await asyncio.sleep(0)
    known = await engine.ledger.read(partial(_has_worked, halt.agent, tenant))
    return Halt(
        agent=halt.agent,
        tenant=halt.tenant,
        by=halt.decision.by or "",
        note=halt.decision.note,
        at=moment(halt.decision.at),
        known=known or bool(unfinished),
        under_way=under_way,
        count=len(every),
        totals=totals_of(every),
        unsent=fitting((listed[True] + listed[False])[:MOST_LISTED]),
        ready=len(ready),
        ready_totals=totals_of(ready),
    )


def _has_worked(agent: str, tenant: str | None, unit: Unit) -> bool:
    """The index knows every letter case, but may be behind."""
    return halts.has_worked(unit, agent, tenant) or has_any(unit, verbs.Find(of_agent=agent), tenant)
