"""Requests from people and providers: decisions, evidence, undo, and pausing a tool."""

from counterfoil.authoring.results import reference_of
from counterfoil.core import people
from counterfoil.core.decide import decide
from counterfoil.core.facts import Facts
from counterfoil.core.lifecycle.reconcile import heard
from counterfoil.core.undo import begin_undo
from counterfoil.engine.engine import Change, Engine, logger
from counterfoil.engine.requests.context import Request
from counterfoil.ledger import evidence, operations, registry, transactions
from counterfoil.ledger.evidence import Piece
from counterfoil.ledger.unit import Unit
from counterfoil.model import limits
from counterfoil.model.errors import Refused
from counterfoil.model.plan import checked_name
from counterfoil.model.records import Effect, Finding
from counterfoil.model.reports import Filed
from counterfoil.model.values import Message, clean, digest, flaw, moment
from counterfoil.views import receipts

OUTCOMES = ("executed", "rejected", "reversed")


async def decision(r: Request) -> Message:
    verb, message = r.message["verb"], _input(r)
    kind = "case" if verb == "resolve" else "gate"
    name = r.text(kind, message) or ""
    missing = Refused(
        "not_found", f"There is no {kind} {name!r} here.", "Take its id from the inbox.", field=kind
    )
    if r.about is None:
        if (
            owner := await r.engine.ledger.read(lambda unit: transactions.owner(unit, kind, name, r.tenant))
        ) is None:
            raise missing
        r.about = r.engine.by_id(owner)

    def work(f: Facts) -> None:
        # A gate whose time is up has expired, even if no timer has fired yet.
        decide(f)
        if name not in (f.cases if kind == "case" else f.gates):
            raise missing
        if kind == "case":
            people.resolve_case(f, message, r.id, r.roles)
        else:
            people.decide_gate(f, verb, message, r.id, r.roles)

    await r.change(r.about, work)
    return await r.engine.read(r.about, _where_it_stands)


async def undo(r: Request) -> Message:
    r.about, message = r.transaction, _input(r)
    r.text("step", message)
    await r.change(r.transaction, lambda f: begin_undo(f, message, r.id, r.roles))
    return await r.engine.read(r.transaction, _where_it_stands)


async def file_evidence(r: Request) -> Message:
    message = _input(r)
    tenant = await r.engine.read(r.transaction, lambda f: f.tx.tenant) if r.is_signal else r.tenant
    piece = _piece(r, message, tenant)

    def keep(unit: Unit) -> tuple[Piece, bool]:
        earlier = evidence.file(unit, new := piece.received(unit.now()))
        return earlier or new, earlier is not None

    # Kept first, and by itself: whatever happens next, the sweeper can still match it.
    piece, repeat = await r.engine.ledger.write(keep)
    r.has_written = True
    change = await match_evidence(r.engine, piece)
    if change:
        r.changes[change.workflow] = change
    if r.is_signal and (repeat or not change):
        why = "is a repeat" if repeat else "matches no operation yet, and is kept"
        await r.change(r.transaction, lambda f: f.note("ignored", f"evidence {piece.id} {why}"))
    return (
        filed(piece)
        .model_copy(update={"matched": bool(change), "repeat": repeat, "intent": change and change.value})
        .model_dump(mode="json")
    )


async def match_evidence(engine: Engine, piece: Piece) -> Change[str] | None:
    """Apply it, once, if exactly one operation is the one that it is about. The value is the intent."""
    found = await engine.ledger.read(
        lambda unit: operations.matching(
            unit, piece.key, piece.reference, piece.tenant, reversal=piece.is_reversal
        )
    )
    if found is None:
        return None
    tx, op = found

    def find(unit: Unit) -> Facts:
        f = engine.by_id(tx)(unit)
        if evidence.match(unit, piece, op):
            heard(f, f.ops[op], piece.finding)
        return f

    return await engine.record(find, lambda f: f.tx.intent)


def filed(piece: Piece) -> Filed:
    return Filed(
        id=piece.id,
        received_at=moment(piece.received_at),
        outcome=piece.finding.outcome,
        key=piece.key,
        reference=piece.reference,
        source=piece.finding.source.partition(":")[2] or None,
    )


async def pause(r: Request) -> None:
    names = sorted({handler.contract.name for handler in r.engine.rules.catalog.values()})
    tool, by = r.text("tool") or "", checked_name("person in 'by'", r.message.get("by"))
    if r.tenant is not None:
        raise Refused("not_allowed", "A tool is paused for every tenant.", "Connect without a tenant.")
    if tool not in names:
        raise Refused(
            "unknown_tool",
            f"There is no tool {tool!r}.",
            f"Use one of: {', '.join(names[:40])}.",
            field="tool",
        )
    pausing = r.message["verb"] == "pause"

    def once(unit: Unit) -> None:
        # Temporal may run a pause again after the resume that followed it.
        if registry.setting(unit, done := f"request:{r.id}") is None:
            registry.set_setting(unit, done, f"{r.message['verb']} {tool} by {by}")
            registry.set_paused(unit, tool, by if pausing else None)

    await r.engine.ledger.write(once)
    logger.warning("%s was %s by %r", tool, "paused" if pausing else "resumed", by)


async def end_restore(r: Request) -> None:
    by = checked_name("person in 'by'", r.message.get("by"))
    if r.tenant is not None:
        raise Refused("not_allowed", "A restore is of every tenant's records.", "Connect without a tenant.")

    def end(unit: Unit) -> None:
        if (ends := registry.restore_ends(unit)) is None:
            raise Refused("prohibited", "This ledger has never been restored.", "There is nothing to end.")
        registry.set_setting(unit, registry.RESTORE_ENDED, str(min(ends, unit.now())))

    await r.engine.ledger.write(end)
    logger.warning("The restore was ended by %r", by)


def _where_it_stands(f: Facts) -> Message:
    return receipts.summary(f.tx).model_dump(mode="json", include={"intent", "tenant", "status"})


def _input(r: Request) -> Message:
    message = r.message.get("input")
    problem = r.message.get("problem") or (
        flaw(message, limits.SIGNAL_BYTES) if isinstance(message, dict) else "is not an object"
    )
    if problem:
        code = "limit" if "larger" in problem or "nested" in problem else "invalid_args"
        raise Refused(code, f"Its input {clean(problem, 200)}.", "Give one small JSON object.")
    assert isinstance(message, dict)
    return message


def _piece(r: Request, message: Message, tenant: str | None) -> Piece:
    key, result, source = r.text("key", message), message.get("result"), r.text("source", message)
    reference, outcome = r.text("reference", message), (r.text("outcome", message) or "").lower()
    if outcome not in OUTCOMES:
        raise Refused(
            "invalid_args",
            "The outcome is missing or unknown.",
            f"Use one of: {', '.join(OUTCOMES)}.",
            field="outcome",
        )
    if not (key or reference):
        remedy = "Give the operation's key, or the provider's reference."
        raise Refused("invalid_args", "The evidence doesn't say what it is about.", remedy, field="key")
    if problem := flaw(result, limits.RESULT_BYTES):
        raise Refused("limit", f"The result {problem}.", "Give a smaller one.", field="result")
    effect = Effect(reference=reference or reference_of(result), result=result)
    finding = Finding.model_validate(
        {"source": f"evidence:{source}" if source else "evidence", "outcome": outcome, "effect": effect}
    )
    event = message.get("event_id")
    name = digest(
        tenant, source, r.id if event is None else ["event", event], key, reference, outcome, length=24
    )
    return Piece(f"ev_{name}", tenant, key, reference, 0.0, None, finding)
