"""Admitting a plan: all that can be refused is refused here, before any effect."""

from collections.abc import Sequence
from typing import NamedTuple

from counterfoil.authoring.catalog import Handler
from counterfoil.authoring.terms import Who, differences, later_fields, meant, needs_hooks, settle, sketch
from counterfoil.core.admission import identity
from counterfoil.core.facts import Facts, Rules
from counterfoil.core.review.gates import open_plan_gate
from counterfoil.model.errors import Refused
from counterfoil.model.op_record import Op, Place
from counterfoil.model.plan import FROM, Graph, Plan, references
from counterfoil.model.records import Terms
from counterfoil.model.states import Status
from counterfoil.model.values import clean


class Draft(NamedTuple):
    """One way of doing one step."""

    step: str
    way: int
    after: tuple[str, ...]
    handler: Handler
    terms: Terms


def draft(plan: Plan, rules: Rules, who: Who) -> list[Draft]:
    """The checks that need no ledger. Terms that need a hook or an earlier result are left as sketches."""
    graph = Graph(plan)
    places = {step.id: place for place, step in enumerate(graph.steps)}
    drafts: list[Draft] = []
    handlers: dict[str, list[Handler]] = {}
    for step in graph.steps:
        for number, way in enumerate(step._ways):
            try:
                handler = rules.catalog.offered(way.tool)
                rules.policy._require(who.agent, way.tool)
                _check_sources(way.args, handlers)
                args = meant(handler, way.args, later_fields(way.args))
                if later_fields(args) or needs_hooks(handler, rules.policy, who):
                    terms = sketch(handler, args, places)
                else:
                    terms = settle(handler, args, rules.policy, who, {})
            except Refused as refused:
                raise refused._at(step.id) from None
            handlers.setdefault(step.id, []).append(handler)
            drafts.append(Draft(step.id, number, graph.after[step.id], handler, terms))
    _check_order(graph, handlers)
    return drafts


def admit(f: Facts, drafts: Sequence[Draft]) -> None:
    """Raises if any step can't be bound. The caller then stores nothing."""
    add_ways(f, drafts)
    for step in f.steps:
        try:
            bind_step(f, step)
        except Refused as refused:
            raise refused._at(step) from None
    f.note("admitted", f"{len(f.steps)} steps, from {f.tx.agent}")
    open_plan_gate(f)


def add_ways(f: Facts, drafts: Sequence[Draft]) -> None:
    for each in drafts:
        f.add(each.handler.key, each.terms, each.step, Place(alternate=each.way, after=each.after))
    identity.guard(f, [each.terms for each in drafts])


def bind_step(f: Facts, step: str) -> None:
    """Alternates are bound at their turn, unless one shows that the step has been done already."""
    ways = [f.ops[each] for each in f.steps[step]]
    problem: Refused | None = None
    for way in ways if len(ways) > 1 else ():
        try:
            if way.terms.final and identity.first_receipt(f, way):
                identity.skip_to(f, way)
                identity.bind(f, way)
                return
        except Refused as refused:
            # A way whose arguments aren't known yet may be the very one that it conflicts with.
            if refused.code != "conflict" or all(each.terms.final or each.tool != way.tool for each in ways):
                problem = problem or refused
    if problem:
        raise problem
    if ways[0].terms.final:
        identity.bind(f, ways[0])


def may_run_again(f: Facts) -> bool:
    return f.tx.status in (Status.COMPENSATED, Status.REJECTED) and not f.tx.active


def check_same(f: Facts, drafts: Sequence[Draft]) -> None:
    """Raise unless a plan means the same as the one that has its intent. Names and cosmetics may differ."""
    problem = "is an open transaction" if f.tx.plan_hash is None else _difference(f, drafts)
    if problem:
        raise Refused(
            "conflict",
            f"The intent {f.tx.intent!r} is taken by a transaction that {problem}. It is {f.tx.status}.",
            "Get that transaction's report. Use a new intent only for a new intention.",
            field="intent",
        )


def _difference(f: Facts, drafts: Sequence[Draft]) -> str | None:
    first: list[Op] = [op for op in f.ops.values() if op.role == "step" and op.place.request is None]
    if len(first) != len(drafts):
        return "has another number of steps"
    names = {each.step: op.step for op, each in zip(first, drafts, strict=True)}
    for op, each in zip(first, drafts, strict=True):
        if (op.tool, op.place.alternate, {*op.place.after}) != (
            each.handler.key,
            each.way,
            {names[name] for name in each.after},
        ):
            return f"has {op.tool} as its step {op.step!r}, or another order"
        if fields := differences(
            each.handler,
            op.terms if each.terms.final else op.binding.provisional_terms or op.terms,
            each.terms,
        ):
            return f"differs in {', '.join(fields[:8])} of step {op.step!r}"
    return None


def _check_sources(args: dict[str, object], handlers: dict[str, list[Handler]]) -> None:
    for field, value in args.items():
        for reference in references(value):
            step, *path = reference[FROM].split(".")
            if not any(handler.signature.returns.may_have(path) for handler in handlers[step]):
                known = ", ".join(handlers[step][0].signature.returns.schema.get("properties", ()))
                message = (
                    f"{field!r} takes $from {clean(reference[FROM], 100)!r}, which {step!r} doesn't return."
                )
                remedy = f"Use one of its fields: {known}." if known else "Refer to what the step returns."
                raise Refused("invalid_plan", message, remedy, field=field)


def _check_order(graph: Graph, handlers: dict[str, list[Handler]]) -> None:
    """An irreversible step comes after every step that doesn't need the result of one."""
    bit = {step.id: 1 << place for place, step in enumerate(graph.steps)}
    final = {
        name for name, ways in handlers.items() if any(h.contract.effect == "irreversible" for h in ways)
    }
    before: dict[str, int] = {}
    late: dict[str, None] = {}
    for step in graph.steps:
        before[step.id] = 0
        for name in graph.after[step.id]:
            before[step.id] |= before[name] | bit[name]
        if step.id in final or any(name in late for name in graph.needs[step.id]):
            late[step.id] = None
    early = [step.id for step in graph.steps if step.id not in late]
    wanted = sum(bit[name] for name in early)
    for name in late:
        pivot = all(h.contract.pivot for h in handlers[name] if h.contract.effect == "irreversible")
        if name in final and not pivot and wanted & ~before[name]:
            missed = next(each for each in early if not bit[each] & before[name])
            order = clean(", ".join([*early, *late]), 1500)
            raise Refused(
                "irreversible_too_early",
                f"It can't be undone, yet {missed!r} could still fail after it.",
                f"Run the steps in this order: {order}.",
                field="after",
            )._at(name)
