"""A plan checked against the tools and the policy, with the terms of each step worked out."""

from typing import NamedTuple

from counterfoil.authoring.catalog import Catalog, Handler
from counterfoil.authoring.policy import Policy
from counterfoil.authoring.sums import Who, under_rules
from counterfoil.authoring.terms import as_intended, citation, final_terms, needs_hooks, provisional_terms
from counterfoil.model.errors import Refused
from counterfoil.model.plan import FROM, Graph, Plan, later_fields, references
from counterfoil.model.records import Terms
from counterfoil.model.values import Message, clean


class Draft(NamedTuple):
    """One alternate of one step, before it is an operation."""

    step: str
    alternate: int
    after: tuple[str, ...]
    handler: Handler
    terms: Terms
    another: str | None = None
    optional: bool = False
    needs: tuple[str, ...] = ()
    """As on a `Place`."""


def draft(plan: Plan, catalog: Catalog, policy: Policy, who: Who) -> list[Draft]:
    """The checks that need no ledger. Terms that need a hook or an earlier result stay provisional."""
    graph = Graph(plan)
    places = {step.id: place for place, step in enumerate(graph.steps)}
    drafts: list[Draft] = []
    handlers: dict[str, list[Handler]] = {}
    for step in graph.steps:
        for number, option in enumerate(step._alternates):
            try:
                handler = catalog.offered(option.tool)
                policy._require(who.agent, option.tool)
                args, another = citation(handler, option.args)
                _check_sources(args, handlers)
                args = as_intended(handler, args, later_fields(args))
                terms = _terms(handler, args, policy, who, places, step.optional)
            except Refused as refused:
                raise refused._at(step.id) from None
            handlers.setdefault(step.id, []).append(handler)
            if number and handler.contract.identity_name == handlers[step.id][0].contract.identity_name:
                # It is another way to the same effect.
                another = another or drafts[-number].another
            after, needs = graph.after[step.id], graph.at_risk.get(step.id, ())
            drafts.append(Draft(step.id, number, after, handler, terms, another, step.optional, needs))
    _check_order(graph, handlers)
    return _one_at_a_time(drafts)


def _terms(
    handler: Handler, args: Message, policy: Policy, who: Who, places: dict[str, int], optional: bool
) -> Terms:
    if not (later_fields(args) or needs_hooks(handler, policy, who)):
        try:
            return final_terms(handler, args, policy, who, {})
        except Refused as refused:
            # An optional step meets a limit again at its turn, and fails alone.
            if not (optional and refused.code == "limit"):
                raise
    return under_rules(handler, provisional_terms(handler, args, places), policy, who)


def _one_at_a_time(drafts: list[Draft]) -> list[Draft]:
    """Steps that may set the same resource, or repeat the same effect, run and are undone in order."""
    # For each tool or group: the last step of each identity, since the last whose identity isn't known yet.
    last: dict[str, dict[str | None, str]] = {}
    after = {each.step: dict.fromkeys(each.after) for each in drafts}
    for each in (each for each in drafts if each.handler.contract.shape != "once"):
        steps, identity = last.setdefault(each.handler.contract.identity_name, {}), each.terms.identity
        earlier = [steps.get(identity) or steps.get(None)] if identity else [*steps.values()]
        after[each.step].update((name, None) for name in earlier if name and name != each.step)
        if identity is None:
            steps.clear()
        steps[identity] = each.step
    return [each._replace(after=(*after[each.step],)) for each in drafts]


def _check_sources(args: dict[str, object], handlers: dict[str, list[Handler]]) -> None:
    for field, value in args.items():
        for reference in references(value):
            step, *path = reference[FROM].split(".")
            if not any(handler.signature.returns.may_have(path) for handler in handlers[step]):
                known = ", ".join(handlers[step][0].signature.returns.schema.get("properties", ()))
                source = clean(reference[FROM], 100)
                message = f"{field!r} takes $from {source!r}, which {step!r} doesn't return."
                remedy = f"Use one of its fields: {known}." if known else "Refer to what the step returns."
                raise Refused("invalid_plan", message, remedy, field=field)


def _check_order(graph: Graph, handlers: dict[str, list[Handler]]) -> None:
    """An irreversible step comes after every step that doesn't need the result of one."""
    bit = {step.id: 1 << place for place, step in enumerate(graph.steps)}
    final = {name for name in handlers if any(h.contract.effect == "irreversible" for h in handlers[name])}
    before: dict[str, int] = {}
    late: dict[str, None] = {}
    for step in graph.steps:
        before[step.id] = 0
        for name in graph.after[step.id]:
            before[step.id] |= before[name] | bit[name]
        if step.id in final or any(name in late for name in graph.needs[step.id]):
            late[step.id] = None
    early = [step.id for step in graph.steps if step.id not in late]
    # An optional step's failure turns nothing back.
    required = [step.id for step in graph.steps if step.id not in late and not step.optional]
    wanted = sum(bit[name] for name in required)
    for name in late:
        pivot = all(h.contract.pivot for h in handlers[name] if h.contract.effect == "irreversible")
        if name in final and not pivot and wanted & ~before[name]:
            missed = next(each for each in required if not bit[each] & before[name])
            order = clean(", ".join([*early, *late]), 1500)
            raise Refused(
                "irreversible_too_early",
                f"It can't be undone, yet {missed!r} could still fail after it.",
                f"Run the steps in this order: {order}.",
                field="after",
            )._at(name)
