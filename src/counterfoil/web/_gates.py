"""What a gate's page offers a reviewer. The worker judges each decision: this only spares them a refusal."""

from counterfoil.model.errors import Refused
from counterfoil.model.identifiers import same_name
from counterfoil.model.reports import Gate, GatedStep, Need
from counterfoil.model.values import Message, clean
from counterfoil.views.phrases import deciding_roles
from counterfoil.web import _bodies
from counterfoil.web._callers import Reviewer


def needs_of(gate: Gate) -> list[Need]:
    """A worker of an earlier release gives only the `role`, of which one person will do."""
    return gate.needs or [Need(role=None if gate.approvals else gate.role, people=1, rules=[])]


def may_decide(reviewer: Reviewer, gate: Gate) -> bool:
    roles = deciding_roles(gate)
    return gate.decision is None and (not roles or any(map(reviewer._holds, roles)))


def has_approved(reviewer: Reviewer, gate: Gate) -> bool:
    return bool(gate.needs) and any(same_name(reviewer.name, each.by or "") for each in gate.approvals)


def amendable(gate: Gate) -> dict[str, GatedStep]:
    """By name. Of a step's alternates, an amendment is of the first."""
    first = {each.step: each for each in reversed(gate.steps)}
    return {name: each for name, each in first.items() if each.args}


def step_named(gate: Gate, name: str) -> GatedStep:
    if (step := amendable(gate).get(name)) is None:
        raise Refused("not_found", f"The gate has no step {clean(name, 64)!r} to amend.", "Read it again.")
    return step


def edited_arguments(step: GatedStep, text: str) -> Message:
    """An argument that is left out would keep its value, and be sent though the form no longer shows it."""
    args = _bodies.parsed(text, "text of the arguments")
    if not isinstance(args, dict):
        raise Refused("invalid_args", "The arguments are not an object.", "Give them by name, in braces.")
    if missing := [name for name in step.args if name not in args]:
        message = f"The argument {clean(missing[0], 100)!r} is missing."
        raise Refused("invalid_args", message, "Keep every argument, and change only values.")
    return args
