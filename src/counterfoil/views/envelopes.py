"""What a plan would do: admission carried as far as it goes, on facts that are then thrown away."""

from collections import Counter
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from counterfoil.authoring.drafts import Draft
from counterfoil.authoring.quorums import seats_of
from counterfoil.core.admission import identity
from counterfoil.core.admission.plans import add_operations, bind_step
from counterfoil.core.admission.repeats import has_no_place_yet
from counterfoil.core.facts import Facts
from counterfoil.core.lifecycle.preparation import set_final_terms
from counterfoil.core.review.approvals import quorum_of
from counterfoil.core.review.gates import open_plan_gate
from counterfoil.core.review.reasons import reasons_for
from counterfoil.core.review.standing import take_standing
from counterfoil.model.errors import Refused
from counterfoil.model.op_record import Current, Op
from counterfoil.model.records import Reading, Terms
from counterfoil.model.reports import Envelope, Need, Preview
from counterfoil.model.values import masked, span
from counterfoil.views import phrases


class Trial(NamedTuple):
    """What a dry run found out about one alternate of a step."""

    terms: Terms | None = None
    forecast: str = ""
    reason: str = ""
    result: Any = None
    secrets: tuple[str, ...] = ()
    before: Reading | None = None
    outdated: str | None = None
    """The write that a setter would replay, had its value not changed since."""


def preview(f: Facts, drafts: Sequence[Draft], trials: Mapping[tuple[str, int], Trial]) -> Preview:
    add_operations(f, drafts)
    for op in list(f.ops.values()):
        if outdated := trials.get((op.step, op.place.alternate), Trial()).outdated:
            f.put(op, Current(outdated=outdated))
    refusals: dict[str, Refused] = {}
    for step in f.steps:
        try:
            bind_step(f, step)
        except Refused as refused:
            refusals[f.current(step).id] = refused._at(step)
    open_plan_gate(f)
    placeless = {op.step for op in f.ops.values() if has_no_place_yet(f, op)}
    for op in list(f.ops.values()):
        trial = trials.get((op.step, op.place.alternate), Trial())
        try:
            if trial.terms and not op.terms.final:
                identity.bind(f, set_final_terms(f, op, trial.terms))
            elif op.step in placeless and not op.place.alternate:
                bind_step(f, op.step)
        except Refused as refused:
            refusals[op.id] = refused._at(op.step)
        f.put(op, terms=f.ops[op.id].terms.hiding(trial.secrets))

    used: dict[str, Decimal] = {}
    envelopes = [
        _envelope(f, op, trials.get((op.step, op.place.alternate), Trial()), refusals.get(op.id), used)
        for op in f.ops.values()
    ]
    effects = [each for each in envelopes if each.forecast not in ("replay", "skip")]
    gates = [f"the plan: {f.gates[f.tx.plan_gate].summary}"] if f.tx.plan_gate else []
    gates += [f"step {each.step}: {each.authority}" for each in effects if each.gate == "step"]
    return Preview(
        intent=f.tx.intent or None,
        goal=f.tx.goal,
        envelopes=envelopes,
        approvals=gates,
        residue=list(dict.fromkeys(each.residue for each in effects if each.residue)),
        joins=None,
        point_of_no_return=next(
            (each.step for each in effects if f.rules.catalog[each.tool].contract.is_final), None
        ),
        refusal=next(
            (each.refusal for name, each in refusals.items() if not f.ops[name].place.optional), None
        ),
    )


def _envelope(f: Facts, op: Op, trial: Trial, refused: Refused | None, used: dict[str, Decimal]) -> Envelope:
    contract, handler = op.contract, f.rules.catalog[op.tool]
    gate, authority = _gate(f, op, used)
    forecast, reason = _forecast(op, trial, refused)

    def hook(name: str) -> str:
        return handler.name_of(name) if name in handler.hooks else "none"

    spec = ", ".join(contract.identity) if isinstance(contract.identity, tuple) else "its arguments"
    pending = "none: it only reads" if op.is_read else f"{op.name}({spec}), once its arguments are known"
    return Envelope(
        step=op.step,
        tool=op.name,
        args=op.terms.shown,
        effect=contract.effect,
        after=list(op.place.after),
        alternate=op.place.alternate,
        intent=handler.description.partition("\n")[0] or op.name,
        operation_identity=op.terms.business or pending,
        authority=authority,
        preconditions=hook("precondition"),
        idempotency=phrases.idempotency(contract),
        postconditions=hook("postcondition"),
        verification=phrases.verification(contract),
        compensation=phrases.compensation(contract),
        resolution_deadline=f"{span(contract.resolve_within)} after its outcome becomes unknown",
        audit_evidence="its arguments, each attempt and its answer"
        + ", each lookup" * contract.has_lookup
        + ", what its checks return" * (contract.precondition or contract.postcondition)
        + ", its approval" * (gate is not None),
        escalation=phrases.escalation(contract),
        gate=gate,
        residue=contract.residue,
        **op.terms.price,
        forecast=forecast,
        reason=masked(reason, op.terms.secrets),
        result=masked(trial.result, op.terms.secrets),
        shape=contract.shape,
        optional=op.place.optional,
        before=masked(trial.before.shown, op.terms.secrets) if trial.before else None,
    )


def _forecast(op: Op, trial: Trial, refused: Refused | None) -> tuple[str, str]:
    if refused:
        return refused.code, refused.message
    if op.binding.replays and trial.forecast not in ("rejected", "unknown"):
        unless = ", unless its value has changed since" * (op.contract.shape == "setter" and not trial.terms)
        return "replay", f"already done by {op.binding.replays}; nothing would be sent{unless}"
    if op.superseded:
        return "skip", op.outcome.reason
    if trial.forecast:
        return trial.forecast, trial.reason
    return "alternate" if op.place.alternate else "read" if op.is_read else "send", trial.reason


def _gate(f: Facts, op: Op, used: dict[str, Decimal]) -> tuple[str | None, str]:
    level = op.gate_level
    if level is None or op.binding.replays:
        return None, "none needed"
    person = op.terms.authority or ("any approver" if op.terms.priced else "an approver")
    who, why = f"{person} approves", "; ".join(reasons_for(f, op))
    if op.approval.rules:
        seats = Counter(seats_of(quorum_of(op))).items()
        who = (
            phrases.still_needs([Need(role=role, people=count, rules=[]) for role, count in seats])
            + " must approve"
        )
    if op.approval.gate:
        return "plan", f"{who} the plan, since {why}"
    if level == "plan" and op.terms.priced and (standing := take_standing(f, op, used)):
        return "standing", standing._label
    unless = ", unless a standing approval passes it" * (level == "plan")
    when = "" if op.terms.priced else f" once its amount is known{unless}"
    return "step", f"{who} it{when}, since {why}"
