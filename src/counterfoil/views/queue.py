"""What waits for people, as one of them works through it: filtered, counted, and the most urgent first."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import NamedTuple

from counterfoil.authoring.policy import Person
from counterfoil.core.approving import say_at
from counterfoil.core.facts import Facts
from counterfoil.core.review.gates import released_at
from counterfoil.core.search import Search, leaves, search_for
from counterfoil.model.identifiers import name_key, same_name
from counterfoil.model.op_record import Op
from counterfoil.model.protocol.verbs import GetQueue
from counterfoil.model.records import Awaited, CaseRecord, GateRecord
from counterfoil.model.reports import ToolTotal
from counterfoil.model.review_reports import Queue, Say, Ticket
from counterfoil.model.values import clean, masked, moment
from counterfoil.views import gates, phrases, tickets
from counterfoil.views.steps import headline, leading

WHY_CHARS = 200
MOST_NAMES = 100


class Waiting(NamedTuple):
    place: tuple[float, str]
    """Its deadline and its id."""
    f: Facts
    record: Awaited
    ops: list[Op]
    say: Say

    @classmethod
    def of(cls, f: Facts, name: str, person: Person) -> "Waiting":
        if isinstance(record := f.awaited(name), GateRecord):
            ops = [*released_at(f, record), *gates.holds_behind(f, record)]
        else:
            ops = [f.ops[f.cases[name].op or ""]]
        return cls((gates.deadline_of(f, record), name), f, record, ops, say_at(f, record, person))

    @property
    def kind(self) -> str:
        return "gate" if isinstance(self.record, GateRecord) else "case"

    def mentions(self, text: str) -> bool:
        """Few things wait, so here a part of a value will do."""
        said: list[object] = [self.record.id, self.f.tx.intent, self.f.tx.goal]
        for op in self.ops:
            found = [op.outcome.reference, [*op.outcome.seen], op.binding.key, op.id]
            said += masked([op.terms.shown, op.terms.normalized_from, *found], op.terms.secrets)
        return any(name_key(text) in name_key(each) for each in leaves(said))


def queue(every: Sequence[Waiting], r: GetQueue, after: tuple[float, str], now: float, is_cut: bool) -> Queue:
    search = search_for(r, None, now)
    found = [each for each in every if _matches(each, r, search)]
    of_kind = [each for each in found if r.kind in (None, each.kind)]
    listed = [each for each in of_kind if r.everyones or each.say == "decides"]
    whose = [each.kind for each in found if r.everyones or each.say == "decides"]
    later = [each for each in listed if each.place > after]
    page = [*map(ticket_of, later[: r.limit])]
    return Queue(
        tickets=page,
        next=page[-1].cursor if len(later) > len(page) else None,
        before=len(listed) - len(later),
        gates=whose.count("gate"),
        cases=whose.count("case"),
        own=sum(each.say == "decides" for each in of_kind),
        everyones=len(of_kind),
        overdue=sum(each.place[0] <= now for each in listed),
        awaiting=[*_by_tool(listed)],
        agents=sorted({op.agent for each in every for op in each.ops})[:MOST_NAMES],
        tools=sorted({op.name for each in every for op in each.ops})[:MOST_NAMES],
        looked_at=len(every) if is_cut else None,
    )


def cursor_of(due_at: float, name: str) -> str:
    return f"{due_at!r}~{name}"


def ticket_of(waiting: Waiting) -> Ticket:
    f, record = waiting.f, waiting.record
    both = {"id": record.id, "intent": f.tx.intent, "tenant": f.tx.tenant, "say": waiting.say}
    both |= {"cursor": cursor_of(*waiting.place)}
    if isinstance(record, CaseRecord):
        case = tickets.case(f, record)
        own = {
            "kind": case.kind,
            "agent": case.agent,
            "headline": headline(case),
            "total": phrases.money(case),
        }
        return Ticket.model_validate(
            both | own | {"why": clean(case.summary, WHY_CHARS), "deadline": moment(record.due_at)}
        )
    gate = gates.ticket(f, f.gates[record.id])
    steps, first = [*gate.steps, *gate.confirms], leading(gate)
    return Ticket.model_validate(
        both
        | {name: getattr(gate, name) for name in ("agent", "needs", "halted_by", "deadline")}
        | {"kind": "gate", "headline": headline(first), "more_steps": len(steps) - 1}
        | {"total": phrases.total(gate), "why": clean(gate.rule, WHY_CHARS)}
        | {"irreversible": first.irreversible, "approvals": len(gate.approvals)}
    )


def _matches(waiting: Waiting, r: GetQueue, search: Search) -> bool:
    f, ops = waiting.f, waiting.ops
    if r.of_agent and not any(same_name(r.of_agent, op.agent) for op in ops):
        return False
    if r.tool and not any(same_name(r.tool, op.name) for op in ops):
        return False
    if search.amount and not any(map(search.amount.has, gates.totals(map(f.root_of, ops)).values())):
        return False
    is_in_time = search.since <= waiting.record.opened_at < search.until
    return is_in_time and (not r.text or waiting.mentions(r.text))


def _by_tool(listed: Sequence[Waiting]) -> Iterator[ToolTotal]:
    """Tools aren't added up, since one may take in what another pays out."""
    moved: dict[tuple[str, str], dict[str, Op]] = defaultdict(dict)
    for each in listed:
        for op in each.ops if each.kind == "gate" else ():
            # Two gates of one transaction can both list a step.
            moved[op.name, each.f.tx.id][op.id] = op
    sums: dict[tuple[str, str], Decimal] = defaultdict(Decimal)
    for (tool, _), ops in moved.items():
        for currency, amount in gates.totals(ops.values()).items():
            sums[tool, currency] += amount
    for (tool, currency), amount in sorted(sums.items(), key=lambda each: (each[0][1], -each[1])):
        yield ToolTotal(tool=tool, currency=currency, amount=amount)
