"""The review page's own requests: a person's queue, one gate or case, and unmatched evidence."""

from functools import cache

from counterfoil.authoring.policy import Person
from counterfoil.core import resolving
from counterfoil.core.amending import step_to_amend
from counterfoil.core.approving import say_at
from counterfoil.core.facts import Facts
from counterfoil.core.people import too_late
from counterfoil.core.search import leaves
from counterfoil.engine.paging import position
from counterfoil.engine.requests import amendments
from counterfoil.engine.requests.context import Context, handles
from counterfoil.engine.requests.evidence import filed
from counterfoil.ledger import evidence, overview, registry, transactions
from counterfoil.ledger.evidence import Piece
from counterfoil.ledger.shared import Shared
from counterfoil.ledger.unit import Unit
from counterfoil.model import limits
from counterfoil.model.errors import Refused
from counterfoil.model.op_record import Op
from counterfoil.model.protocol import answers, verbs
from counterfoil.model.protocol.request import checked_text
from counterfoil.model.records import CaseRecord
from counterfoil.model.reports import Decided
from counterfoil.model.review_reports import Amendment, Decisions, OpenedEvidence, Queue
from counterfoil.model.values import masked, moment_or_none
from counterfoil.views import aftermath, choices, queue, tickets
from counterfoil.views.gates import as_amended, deadline_of, shown_decision
from counterfoil.views.queue import Waiting
from counterfoil.views.receipts import decided

MOST_CANDIDATES = 20


@handles(verbs.GetQueue)
async def get_queue(c: Context, r: verbs.GetQueue) -> Queue:
    def work(unit: Unit) -> Queue:
        every, is_cut = _waiting(c, unit, _person(c, r.roles))
        return queue.queue(every, r, position(r.after, 0.0), unit.now(), is_cut)

    return await c.engine.ledger.read(work, slow=True)


@handles(verbs.GetAwaited)
async def awaited(c: Context, r: verbs.GetAwaited) -> answers.GateOrCase:
    """One gate or case, open or not."""

    def work(unit: Unit) -> answers.GateOrCase:
        f, person = _owner(c, unit, r.kind, r.name), _person(c, r.roles)
        record = f.awaited(r.name)
        made, op = record.decision, f.ops[record.op or ""] if isinstance(record, CaseRecord) else None
        return answers.GateOrCase(
            item=tickets.gate_or_case(f, r.name),
            decision=answers.ShownDecision(**dict(shown_decision(made))) if made else None,
            transaction=f.tx.id,
            sent_at=moment_or_none(op.attempts.first_sent if op else None),
            say=say_at(f, record, person),
            choices=[*choices.offered(f, record, person)] if isinstance(record, CaseRecord) else [],
            aftermath=aftermath.aftermath_of(f, record),
            cursor=queue.cursor_of(deadline_of(f, record), record.id),
        )

    return await c.engine.ledger.read(work)


@handles(verbs.PreviewAmendment)
async def preview_amendment(c: Context, r: verbs.PreviewAmendment) -> Amendment:
    def find(unit: Unit) -> Facts:
        return _owner(c, unit, "gate", r.gate)

    def target(f: Facts) -> Op:
        if (gate := f.gates[r.gate]).decision:
            raise too_late(gate)
        if say_at(f, gate, _person(c, r.roles)) == "none":
            raise Refused("not_allowed", f"{r.gate} is not yours to decide.", "Ask someone who has its role.")
        return step_to_amend(f, gate, r.step)

    if (found := await amendments.amended(c.engine, find, target, r.args)) is None:
        remedy = "Change a value, or approve it as it is."
        raise Refused("invalid_args", "Those are the values that it has already.", remedy)
    return await c.engine.read(
        find, lambda f: as_amended(f, f.gates[r.gate], found.op.but(terms=found.terms))
    )


@handles(verbs.GetDecisions)
async def decisions(c: Context, r: verbs.GetDecisions) -> Decisions:
    return await c.engine.read(c.transaction(r.intent), aftermath.decisions)


@handles(verbs.GetEvidence)
async def open_evidence(c: Context, r: verbs.GetEvidence) -> OpenedEvidence:
    def work(unit: Unit) -> OpenedEvidence:
        piece, forecast, cases = _piece(c, unit, r.name), None, []
        if piece.op is None and r.case:
            f = _owner(c, unit, "case", r.case, piece)
            foreseen = resolving.foresee_attaching(f, f.cases[r.case], piece.finding)
            forecast = choices.forecast(f, f.cases[r.case], foreseen, [])
        elif piece.op is None:
            cases = _candidates(c, unit, piece, _person(c, r.roles), r.text)
        intent = _matched_in(c, unit, piece)
        return OpenedEvidence(
            filed=filed(piece).model_copy(update={"matched": piece.op is not None, "intent": intent}),
            result=None if piece.op else _without_secrets(c, piece),
            tenant=piece.tenant,
            candidates=[*map(queue.ticket_of, cases[:MOST_CANDIDATES])],
            more=len(cases[MOST_CANDIDATES:]),
            forecast=forecast,
        )

    return await c.engine.ledger.read(work, slow=True)


@handles(verbs.Attach)
async def attach(c: Context, r: verbs.Attach) -> Decided:
    case, name = (checked_text(each, r.input.get(each) or "") for each in ("case", "evidence"))

    def find(unit: Unit) -> Facts:
        f = _owner(c, unit, "case", case, piece := _piece(c, unit, name))
        if registry.setting(unit, f"request:{c.id}") is None:
            if not (finding := evidence.match(unit, piece, f.ops[f.cases[case].op or ""])):
                raise Refused("conflict", f"{name} has been matched already.", "Nothing was changed.")
            resolving.attach(f, r, c.id, finding)
            registry.set_setting(unit, f"request:{c.id}", name)
        return f

    c.about = c.engine.by_id(await c.engine.ledger.read(lambda unit: _owner(c, unit, "case", case).tx.id))
    await c.take_in(find, lambda f: None)
    return await c.engine.read(c.about, decided)


def _person(c: Context, roles: list[str] | None) -> Person:
    return Person(c.agent, None if roles is None else tuple(roles))


def _waiting(c: Context, unit: Unit, person: Person) -> tuple[list[Waiting], bool]:
    """The earliest deadlines, and whether there are more."""
    rows = overview.awaited(unit, c.tenant, (0.0, ""), limits.QUEUE_ITEMS + 1)
    load = cache(lambda tx: c.engine.by_id(tx)(unit))
    every = [Waiting.of(load(tx), name, person) for _, name, tx in rows[: limits.QUEUE_ITEMS]]
    return sorted(every, key=lambda each: each.place), len(rows) > len(every)


def _owner(c: Context, unit: Unit, kind: str, name: str, piece: Piece | None = None) -> Facts:
    """Evidence that was filed for a tenant is of that tenant's operations alone."""
    if (owner := transactions.owner(unit, kind, name, c.tenant or (piece.tenant if piece else None))) is None:
        raise Refused("not_found", f"There is no {kind} {name!r} here.", "Take its id from the inbox.")
    return c.engine.by_id(owner)(unit)


def _piece(c: Context, unit: Unit, name: str) -> Piece:
    if (piece := evidence.get(unit, name)) is None or c.tenant not in (None, piece.tenant):
        raise Refused("not_found", f"There is no evidence {name!r} here.", "Take its id from the list.")
    return piece


def _candidates(c: Context, unit: Unit, piece: Piece, person: Person, text: str | None) -> list[Waiting]:
    """Those whose arguments have the most in common with it come first."""
    cases = [
        each
        for each in _waiting(c, unit, person)[0]
        if each.kind == "case" and each.say == "decides" and piece.tenant in (None, each.f.tx.tenant)
        if resolving.takes_evidence(each.f, each.f.cases[each.record.id])
        and (not text or each.mentions(text))
    ]
    said = {*leaves(piece.finding.effect.result)}
    return sorted(cases, key=lambda each: -len(said.intersection(leaves(each.ops[0].terms.shown))))


def _matched_in(c: Context, unit: Unit, piece: Piece) -> str | None:
    holder = Shared(unit, c.engine.ledger.id).holder(piece.op) if piece.op else None
    return holder.tx.intent if holder else None


def _without_secrets(c: Context, piece: Piece) -> object:
    """Its tool isn't known, so whatever any tool's result keeps secret is hidden."""
    result = piece.finding.effect.result
    kinds = (each.signature.returns for each in c.engine.rules.catalog.values())
    return masked(result, [secret for each in kinds for secret in each.secrets_by_name(result)])
