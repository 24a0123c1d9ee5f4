"""From the arguments that an approver changed to the terms of the amended step."""

from collections.abc import Callable
from contextlib import suppress

from counterfoil.authoring.catalog import Handler
from counterfoil.authoring.sums import Who, foreseen_charges, under_rules
from counterfoil.authoring.terms import as_intended, masking, needs_hooks, provisional_terms
from counterfoil.core.amending import Amended, step_to_amend
from counterfoil.core.approving import check_decision
from counterfoil.core.facts import Facts
from counterfoil.core.lifecycle.preparation import who_of
from counterfoil.engine.engine import Engine, Find
from counterfoil.engine.hooks import terms_of
from counterfoil.model.errors import Refused
from counterfoil.model.identifiers import same_name
from counterfoil.model.op_record import Op
from counterfoil.model.plan import later_fields
from counterfoil.model.protocol.verbs import Decide
from counterfoil.model.records import Terms
from counterfoil.model.values import MASK, Message, clean, spelled


async def work_out(engine: Engine, find: Find, r: Decide, request_id: str) -> Amended | None:
    """None if nothing is changed, or if this very request has been taken already."""

    def target(f: Facts) -> Op | None:
        gate = f.gates.get(r.input.get("gate") or "")
        is_due = gate is not None and check_decision(f, gate, r, request_id) is not None
        return step_to_amend(f, gate, r.input.get("step")) if gate and is_due else None

    return None if r.input.get("args") in (None, {}) else await amended(engine, find, target, r.input["args"])


async def amended(
    engine: Engine, find: Find, target: Callable[[Facts], Op | None], given: object
) -> Amended | None:
    """It stores nothing. Hooks run here, outside the transaction's lock."""

    def look(f: Facts) -> tuple[Op, Who, dict[str, int]] | None:
        op = target(f)
        return (op, who_of(f, op), {step: place for place, step in enumerate(f.steps)}) if op else None

    if (found := await engine.read(find, look)) is None:
        return None
    op, who, places = found
    handler, policy = engine.rules.catalog[op.tool], engine.rules.policy
    with masking(op.terms.secrets):
        changes = _changes(handler, op.terms, given)
        args = handler.signature.replacing(op.terms.args, changes)
        later = [] if op.terms.final else later_fields(args)
        meant = as_intended(handler, args, later)
        # A model's null may mean "unset". A person would be approving a default that they never saw.
        is_whole = len(meant) == len(args)
        written = provisional_terms(handler, meant if is_whole else args, places if later else None)
    if not (changed := _changed(handler, op.terms, written)):
        return None
    if later or (needs_hooks(handler, policy, who) and not engine.serves(handler)):
        if op.terms.final:
            message = f"{op.name} checks its arguments on the queue {handler.queue}, so it can't be amended."
            raise Refused("prohibited", message, "Send it back, with a note that says what to change.")
        written = written.but(charges=foreseen_charges(handler, written, policy, who))
        return Amended(op, under_rules(handler, written, policy, who), changed, is_as_written=True)
    terms = await terms_of(engine, handler, op.step, written.args, who, op.terms.secrets)
    effective = _changed(handler, op.terms, terms)
    # A framework's edit has the model's own spelling of what it leaves alone.
    changed -= {name for name in changed - effective if _is_respelled(written.shown[name], terms.shown[name])}
    if lost := sorted(changed - effective):
        message = f"The normalize hook of {op.name} sets {lost[0]!r} back to what it was."
        remedy = "Leave that argument out, or send the step back."
        raise Refused("invalid_args", message, remedy, field=lost[0])
    kept = {name: value for name, value in op.terms.normalized_from.items() if name not in effective}
    terms = terms.but(normalized_from=terms.normalized_from | kept)
    is_as_written = terms.amount == written.amount and effective == changed
    return Amended(op, terms.hiding(op.terms.secrets), effective, is_as_written) if effective else None


def _is_respelled(given: object, normalized: object) -> bool:
    return isinstance(given, str) and MASK not in given and same_name(given, str(normalized))


def _changes(handler: Handler, terms: Terms, given: object) -> Message:
    """A form or a framework gives every argument back, as it was shown."""
    if not isinstance(given, dict):
        raise Refused("invalid_args", "'args' is not an object.", "Give the arguments by name.", field="args")
    names = {key: name for name, key in handler.signature.names_under(given).items()}
    shown = {name: spelled(value) for name, value in terms.shown.items()}
    changes = {
        key: value for key, value in given.items() if spelled(value) != shown.get(names.get(key) or key)
    }
    for key, value in changes.items():
        if later_fields({key: value}) or (terms.secrets and MASK in spelled(value)):
            message = f"{clean(key, 100)!r} has a $from, or a secret that is hidden."
            raise Refused("invalid_args", message, "Give its whole value.", field=clean(key, 100))
    return changes


def _changed(handler: Handler, old: Terms, new: Terms) -> set[str]:
    """The arguments for which the tool would be given another value."""
    signature = handler.signature

    def values(terms: Terms) -> Message:
        later = [] if terms.final else later_fields(terms.args)
        found = {name: terms.args[key] for name, key in signature.names_under(later).items()}
        with suppress(Refused):
            found |= {name: (type(value), value) for name, value in signature.read(terms.args, later)}
        return found

    # Only those that are given: a default may be made afresh each time.
    given = signature.names_under(old.args).keys() | signature.names_under(new.args).keys()
    before, after = values(old), values(new)
    return {name for name in given if after.get(name) != before.get(name)}
