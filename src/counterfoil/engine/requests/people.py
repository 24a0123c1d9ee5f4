"""Requests from people: decisions, undo, cancelling, pausing a tool, and ending a restore."""

from typing import Literal

from counterfoil.core import controls
from counterfoil.core.approving import decide_gate, successor
from counterfoil.core.facts import Facts
from counterfoil.core.resolving import resolve_as_shown
from counterfoil.core.undo import begin_undo
from counterfoil.engine.engine import decide_fully, logger
from counterfoil.engine.readings import before_undoing
from counterfoil.engine.requests import amendments
from counterfoil.engine.requests.context import Context, handles
from counterfoil.engine.requests.once import once
from counterfoil.ledger import registry, transactions
from counterfoil.ledger.unit import Unit
from counterfoil.model.errors import Refused
from counterfoil.model.plan import unknown_tool
from counterfoil.model.protocol import verbs
from counterfoil.model.protocol.request import checked_text
from counterfoil.model.reports import Decided, Summary
from counterfoil.model.values import Message
from counterfoil.views.gates import halted_by, needs_of
from counterfoil.views.receipts import decided, summary_of


@handles(verbs.Approve, verbs.SendBack, verbs.Deny, verbs.Resolve)
async def decision(c: Context, r: verbs.Decide) -> Decided:
    kind: Literal["gate", "case"] = "case" if isinstance(r, verbs.Resolve) else "gate"
    name = checked_text(kind, r.input.get(kind) or "")
    message = f"There is no {kind} {name!r} here."
    missing = Refused("not_found", message, "Take its id from the inbox.", field=kind)
    if c.about is None:
        owner = await c.engine.ledger.read(lambda unit: transactions.owner(unit, kind, name, c.tenant))
        if owner is None:
            raise missing
        c.about = c.engine.by_id(owner)

    amended = await amendments.work_out(c.engine, c.about, r, c.id) if kind == "gate" else None

    def work(f: Facts) -> Message:
        # A gate whose time is up has expired, even if no timer has fired yet.
        decide_fully(f)
        if name not in (f.cases if kind == "case" else f.gates):
            raise missing
        if kind == "case":
            resolve_as_shown(f, r, c.id)
            return {}
        decide_gate(f, r, c.id, amended)
        # Here, since by a later read someone else may have denied it.
        gate = successor(f, f.gates[name])
        left_open = {} if gate.decision else {"gate": gate.id, "needs": needs_of(f, gate)}
        return left_open | {"halted_by": halted_by(f, gate)}

    left_open = await c.take_in(c.about, work)
    return (await c.engine.read(c.about, decided)).model_copy(update=left_open)


@handles(verbs.Undo)
async def undo(c: Context, r: verbs.Undo) -> Decided:
    c.about = c.transaction(r.intent)
    step, only = checked_text("step", r.input.get("step") or ""), bool(r.input.get("only"))
    readings = await before_undoing(c.engine, c.about, step or None, only) if r.input.get("preview") else {}
    await c.take_in(c.about, lambda f: begin_undo(f, r, c.id, readings))
    return await c.engine.read(c.about, decided)


@handles(verbs.Cancel)
async def cancel(c: Context, r: verbs.Cancel) -> Summary:
    find, agent = c.transaction(r.intent), None if c.is_signal else c.agent
    await c.take_in(find, lambda f: controls.cancel(f, r.input, agent))
    return await c.engine.read(find, summary_of)


@handles(verbs.Pause, verbs.Resume)
async def pause(c: Context, r: verbs.Pause) -> None:
    names = sorted({handler.contract.name for handler in c.engine.rules.catalog.values()})
    if c.tenant is not None:
        raise Refused("not_allowed", "A tool is paused for every tenant.", "Connect without a tenant.")
    if r.tool not in names:
        raise unknown_tool(r.tool, names, "tool")
    resuming = isinstance(r, verbs.Resume)
    controls.check_control(
        c.engine.rules.policy, "resume" if resuming else "pause", r.input, tool=r.tool, by=r.by
    )

    def switch(unit: Unit) -> str:
        registry.set_paused(unit, r.tool, None if resuming else r.by)
        return f"{r.verb} {r.tool} by {r.by}"

    await c.take(lambda unit: once(unit, c.id, r.verb, r.input, lambda: switch(unit)))
    logger.warning("%s was %s by %r", r.tool, "resumed" if resuming else "paused", r.by)


@handles(verbs.EndRestore)
async def end_restore(c: Context, r: verbs.EndRestore) -> None:
    if c.tenant is not None:
        raise Refused("not_allowed", "A restore is of every tenant's records.", "Connect without a tenant.")

    def end(unit: Unit) -> None:
        if (ends := registry.restore_ends(unit)) is None:
            raise Refused("prohibited", "This ledger has never been restored.", "There is nothing to end.")
        registry.set_setting(unit, registry.RESTORE_ENDED, str(min(ends, unit.now())))

    await c.take(end)
    logger.warning("The restore was ended by %r", r.by)
