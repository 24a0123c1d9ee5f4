"""Admitting a plan: all that can be refused is refused here, before any effect."""

from collections.abc import Sequence

from counterfoil.authoring.drafts import Draft
from counterfoil.authoring.terms import differences
from counterfoil.core.admission import identity
from counterfoil.core.admission.halts import require_free
from counterfoil.core.admission.repeats import cited_by, cites, has_no_place_yet
from counterfoil.core.facts import Facts
from counterfoil.core.review.gates import open_plan_gate
from counterfoil.model.errors import Refused
from counterfoil.model.op_record import Op, Outcome, Place
from counterfoil.model.states import State, Status


def admit(f: Facts, drafts: Sequence[Draft], labels: dict[str, str] | None = None) -> None:
    """Raises if a step that it needs can't be bound. The caller then stores nothing."""
    require_free(f, f.tx.agent)
    add_operations(f, drafts, labels)
    for step in f.steps:
        try:
            bind_step(f, step)
        except Refused as refused:
            if not (op := f.current(step)).place.optional:
                raise refused._at(step) from None
            # Any other is tried again at its turn.
            if refused.code != "busy" and len(f.steps[step]) == 1:
                f.move(op, State.REJECTED, refused.message, Outcome(refusal=refused._at(step).refusal))
    f.note("admitted", f"{len(f.steps)} step{'s' * (len(f.steps) != 1)}, from {f.tx.agent}")
    open_plan_gate(f)


def add_operations(f: Facts, drafts: Sequence[Draft], labels: dict[str, str] | None = None) -> None:
    for each in drafts:
        place = Place(
            alternate=each.alternate,
            after=each.after,
            another=each.another,
            optional=each.optional,
            needs=each.needs,
        )
        f.add(each.handler.key, each.terms, each.step, place, labels=labels)
    identity.guard(f, [each.terms for each in drafts])


def bind_step(f: Facts, step: str) -> None:
    """Alternates are bound at their turn, unless one shows that the step has been done already."""
    alternates = f.alternates(step)
    if placeless := [each for each in alternates if has_no_place_yet(f, each)]:
        # What it cites can be refused now.
        cited_by(f, placeless[0])
        return
    problem: Refused | None = None
    for op in alternates if len(alternates) > 1 else ():
        try:
            if op.terms.final and identity.done_by(f, op):
                identity.skip_to(f, op)
                identity.bind(f, op)
                return
        except Refused as refused:
            # The conflict may be with an alternate of the same tool whose arguments aren't known yet.
            if refused.code != "conflict" or all(
                each.terms.final or each.tool != op.tool for each in alternates
            ):
                problem = problem or refused
    if problem:
        raise problem
    if alternates[0].terms.final:
        identity.bind(f, alternates[0])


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
            each.alternate,
            {names[name] for name in each.after},
        ):
            return f"has {op.tool} as its step {op.step!r}, or another order"
        if not cites(f, op, each.another):
            return f"differs in what step {op.step!r} cites as `another`"
        if (op.place.optional, {*op.place.needs}) != (each.optional, {names[name] for name in each.needs}):
            return f"differs in whether it can do without the step {op.step!r}, or one before it"
        if fields := differences(each.handler, op.as_asked(final=each.terms.final), each.terms):
            return f"differs in {', '.join(fields[:8])} of step {op.step!r}"
    return None
