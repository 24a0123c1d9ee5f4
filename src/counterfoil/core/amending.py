"""An approver changes the arguments of a step that waits at a gate.

The operation keeps its id, so whoever waits for it gets the amended receipt, and there is no other version
that could be sent. It gives up what it held, and is admitted afresh.
"""

from typing import Any, NamedTuple

from counterfoil.core.admission import identity
from counterfoil.core.facts import Facts
from counterfoil.core.review.gates import released_at
from counterfoil.core.review.rules import judge
from counterfoil.model import limits
from counterfoil.model.errors import Refused
from counterfoil.model.excerpts import brief
from counterfoil.model.op_record import Amendment, Approval, Op
from counterfoil.model.plan import did_you_mean
from counterfoil.model.records import GateRecord, Terms, Version
from counterfoil.model.states import State
from counterfoil.model.values import clean


class Amended(NamedTuple):
    op: Op
    """As it was when the new terms were worked out."""
    terms: Terms
    changed: set[str]
    is_as_written: bool
    """False if `normalize` changed its amount, or an argument that the person had left alone."""


def step_to_amend(f: Facts, gate: GateRecord, step: Any) -> Op:
    released = released_at(f, gate)
    shown = dict.fromkeys(op.step for op in released)
    own = [*dict.fromkeys(f.ops[each].step for each in gate.ops)]
    name = own[0] if step is None and len(own) == 1 else step
    if not isinstance(name, str) or name not in shown:
        problem = "has several steps" if step is None else f"has no step {clean(step, 64)!r}"
        close = did_you_mean(name, shown) if isinstance(name, str) else ""
        remedy = f"{close}Give the one to amend as `step`: {', '.join([*shown][:40])}."
        raise Refused("invalid_args", f"{gate.id} {problem}.", remedy, field="step")
    op = f.current(name)
    if all(each.id != op.id for each in released):
        message = (
            f"{gate.id} shows only an alternate of the step {name!r}, which can't be amended before its turn."
        )
        raise Refused("prohibited", message, "Approve it as it is, or send it back.", field="step")
    if op.state is not State.PREPARED or op.binding.replays or op.tool not in f.rules.catalog:
        message = f"The step {name!r} has been tried, has failed or is done already, so it can't be amended."
        raise Refused("prohibited", message, "Approve it as it is, or send it back.", field="step")
    return op


def amend(f: Facts, amended: Amended, by: str) -> None:
    """Raises if the new terms can't be admitted. The caller then stores nothing."""
    op = f.ops[amended.op.id]
    if op.terms != amended.op.terms or op.state is not State.PREPARED or op.binding.replays:
        message = f"The step {op.step!r} changed while it was being amended."
        raise Refused("conflict", message, "Read the gate again, and amend it then.")
    if len(op.amendment.versions) >= limits.AMENDMENTS:
        message = f"The step {op.step!r} has been amended {limits.AMENDMENTS} times."
        raise Refused("limit", message, "Approve it as it is, or send it back.")
    gates = tuple(each.id for each in f.gates.values() if op.id in (each.releases or each.ops))
    was = Version(
        terms=op.terms,
        gates=gates,
        rules=op.approval.rules,
        amended_by=op.amendment.by,
        changed=tuple(sorted(amended.changed)),
    )
    for other in f.unused_after(op):
        f.move(other, State.REJECTED, f"not needed, since {by} amended the step")
    # First, since what it cites as `another` is of the key that it was asked with.
    op = f.put(op, Amendment(by=by, versions=(*op.amendment.versions, was)))
    identity.rebind(f, op, amended.terms)
    op = f.put(op, Approval(gate=None, asked_again=False))
    changes = {name: value for name, value in op.terms.shown.items() if name in amended.changed}
    f.note("amended", f"by {by}: {brief(changes)}", op)
    # The sums of a plan are of all its steps.
    judge(f, [*f.ops.values()] if f.tx.plan_hash is not None else [op], afresh=True)
