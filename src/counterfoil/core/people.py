"""What every decision of a person has, and what they decide of a case."""

from typing import Any, cast

from counterfoil.authoring.policy import Person
from counterfoil.authoring.quorums import seats_of
from counterfoil.authoring.results import check_result, reference_of
from counterfoil.authoring.sums import under_rules
from counterfoil.authoring.terms import as_intended, provisional_terms
from counterfoil.core.admission import identity
from counterfoil.core.facts import STOPPING, Facts
from counterfoil.core.lifecycle import outcomes
from counterfoil.core.lifecycle.backward import undone
from counterfoil.core.lifecycle.direction import close, turn_back
from counterfoil.core.lifecycle.forward import try_again
from counterfoil.core.lifecycle.optional import can_go_without
from counterfoil.core.lifecycle.preparation import who_of
from counterfoil.core.review.cases import choices, close_case, lands_until, needs
from counterfoil.core.review.roles import authorize, check_authority, lacks, roles_to_undo
from counterfoil.core.review.rules import would_meet
from counterfoil.model import limits
from counterfoil.model.errors import Refused
from counterfoil.model.habits import decoded
from counterfoil.model.identifiers import checked_name
from counterfoil.model.op_record import NOT_RECALLED, Approval, Op, Outcome, Place, Review, Undoing
from counterfoil.model.protocol.verbs import ByPerson, Decide
from counterfoil.model.records import Awaited, CaseRecord, Decision, Effect, Finding, Need, Terms
from counterfoil.model.states import State as S
from counterfoil.model.values import Message, clean, masked, span

# What the commands that we print have in place of a name.
PLACEHOLDER = "YOUR_NAME"


def resolve_case(f: Facts, r: Decide, request_id: str) -> None:
    case = f.cases[r.input["case"] or ""]
    if case.decision and case.decision.request == request_id:
        return
    choice, result = r.input.get("as"), r.input.get("result")
    offered = choices(f, case)
    if isinstance(choice, str):
        choice = next((each for each in offered if each.lower() == choice.lower()), choice)
    decision, person = decision_of(f, str(choice), r, request_id)
    if choice not in offered:
        raise too_late(case) if case.decision else _not_offered(f, case, choice)
    check_result(result)
    op = f.ops[case.op or ""]
    authorize(f, r.verb, r.input, person, [case.role])
    for role in roles_to_undo(f, case, op, decision.choice):
        # Only the door's roles refuse here. If the policy lacks one, the compensation gets a case of its own.
        if not person.is_vouched_for(role):
            raise lacks(person, role)
    given = said_by(f, op, person, result if takes_result(case, op, decision.choice) else None)
    if choice == "executed":
        check_has_what_is_needed(f, case, given.effect.result)
    check_reference(f, op, given.effect.reference)
    fix = _fix(f, op, person, decision.choice, result)
    if (choice, case.kind) == ("retry", "fix_failed"):
        _check_may_correct(f, person, op.tool, op.terms)
    carry_out(f, case, decision, person, given)
    if fix:
        _add_fix(f, op, *fix, person.name)


def takes_result(case: CaseRecord, op: Op, choice: str) -> bool:
    """A result that comes with any other choice is not of the operation's own effect."""
    describes = choice in ("executed", "retry", "compensate") and case.kind not in (*STOPPING, "fix_failed")
    return describes and not op.outcome.resume_state


def carry_out(f: Facts, case: CaseRecord, decision: Decision, person: Person, given: Finding) -> None:
    """What a choice that has passed every check changes."""
    op, choice = f.ops[case.op or ""], decision.choice
    close_case(f, case, decision)
    if case.kind in STOPPING:
        _resolve_transaction(f, case, op, decision.choice, person)
    elif case.kind == "fix_failed":
        if choice == "retry":
            _add_fix(f, f.ops[op.parent or ""], op.tool, op.terms, person.name)
    else:
        if op.state is S.CLOSED:
            op = f.move(op, S.MANUAL_REVIEW, Review(blocked=None))
        op = f.add_evidence(op, given.source, decision.choice, detail=decision.note)
        if given.effect.result is not None and op.outcome.confirmed_at is not None:
            corrects = op.outcome.given_by and given.effect.reference not in (None, op.outcome.reference)
            op = outcomes.apply_effect(f, outcomes.forget_given(f, op) if corrects else op, given)
        _resolve_operation(f, case, op, decision.choice, person, given)


def said_by(f: Facts, op: Op, person: Person, result: Any) -> Finding:
    """What a person says that the tool would have returned. Part of that is enough, but not another kind."""
    handler, problem, reference = f.rules.catalog.get(op.tool), None, reference_of(result)
    if handler and result is not None:
        returns = handler.signature.returns
        if returns.schema.get("type") == "object" and not isinstance(result := decoded(result), dict):
            message = f"{op.name} returns an object, and the result is not one."
            remedy = f'Give at least {{"{returns.reference_field}": "..."}}.'
            raise Refused("invalid_args", message, remedy, field="result")
        problem, reference = returns.store(result)[1], returns.reference_in(result)
        # Where a function finds the reference, it may fail on a part of the result.
        reference = reference or reference_of(result, returns.reference_field)
    effect = Effect(reference=reference, result=result)
    return Finding(source=f"person:{person.name}", outcome="executed", effect=effect, reason=problem or "")


def check_has_what_is_needed(f: Facts, case: CaseRecord, result: Any) -> None:
    if not (missing := needs(f, case, result)):
        return
    op = f.ops[case.op or ""]
    fields = ", ".join(repr(clean(each, 100)) for each in missing[:20] if each)
    message = f"Later steps need {fields + ' from ' if fields else ''}the result of {op.step!r}."
    remedy = f"Give what {op.name} would have returned as the result, from the provider's own record."
    raise Refused("invalid_args", message, remedy, field="result")


def check_reference(f: Facts, op: Op, reference: str | None) -> None:
    """A compensation or a confirm acts on whatever the reference names."""
    if reference is None or reference == op.outcome.reference:
        return
    if (
        op.outcome.reference is not None
        and not op.outcome.given_by
        and (op.outcome.confirmed_at is not None or op.doubt.pending)
    ):
        own = masked(op.outcome.reference, op.terms.secrets)
        message = f"The provider's reference for {op.step!r} is {own!r}."
        raise Refused("conflict", message, "Give the result that has that id.", field="result")
    if op.contract.undo and (other := f.shared.carrier(op, reference, f.tx.tenant)):
        message = f"{reference!r} is the reference of another {op.name}, in {other.intent!r}."
        remedy = (
            f"Give the provider's record that has the key {op.binding.key}. "
            "If the provider gives both the same id, file it as evidence under that key."
        )
        raise Refused("conflict", message, remedy, field="result")


def decision_of(f: Facts, choice: str, r: Decide, request_id: str) -> tuple[Decision, Person]:
    return decision_at(f.now, choice, r, request_id)


def decision_at(now: float, choice: str, r: ByPerson[Any], request_id: str) -> tuple[Decision, Person]:
    note = r.input.get("note") or ""
    if not isinstance(note, str) or len(note) > limits.NOTE_CHARS:
        remedy = f"Give text of at most {limits.NOTE_CHARS} characters."
        raise Refused("invalid_args", "The note is too long, or not text.", remedy, field="note")
    by = checked_name("person in 'by'", r.input.get("by"))
    if by == PLACEHOLDER:
        message = f"{PLACEHOLDER} is a placeholder, and names nobody."
        raise Refused("invalid_args", message, "Put your own name in its place.", field="by")
    signed = cast(Message, r.input) if r.input.get("signature") else None
    decision = Decision(choice=choice, at=now, by=by, note=clean(note), request=request_id, signed=signed)
    return decision, Person(by, None if r.roles is None else tuple(r.roles))


def too_late(awaited: Awaited) -> Refused:
    decision = awaited.decision
    assert decision
    if decision.choice == "replaced":
        message = f"{awaited.id} has changed, and a new case stands in its place. {decision.note}"
        return Refused("conflict", message, "Read the new one in the inbox, and decide that.")
    by = f" by {decision.by}" if decision.by else ""
    return Refused(
        "conflict", f"{awaited.id} is decided already: {decision.choice}{by}.", "Nothing was changed."
    )


def _not_offered(f: Facts, case: CaseRecord, choice: object) -> Refused:
    remedy = f"Choose one of: {', '.join(choices(f, case))}."
    if choice == "not_executed" and case.kind == "unknown" and case.op:
        op = f.ops[case.op]
        if op.doubt.pending:
            command = f"counterfoil evidence {op.binding.key} --outcome rejected"
            remedy = f"If the provider refused it, say so: {command}."
        else:
            remedy = f"Ask again in {span(max(lands_until(f, op) - f.now, 0.01))}."
        return Refused("prohibited", "An attempt can still land.", remedy, field="as")
    return Refused("invalid_args", f"{clean(choice, 64)!r} is not a choice of {case.id}.", remedy, field="as")


def _resolve_transaction(f: Facts, case: CaseRecord, op: Op, choice: str, person: Person) -> None:
    by = person.name
    if choice == "compensate":
        turn_back(f, f"{by} chose to compensate. {case.summary}")
        if f.tx.turn:
            f.update(turn=f.tx.turn.but(by=by, roles=person.roles))
    elif choice != "retry":
        close(f, by)
    elif case.kind == "hold_lapsed":
        f.put(op, Review(lapse_accepted=True))
    elif case.kind == "no_return":
        try_again(f, op)


def _resolve_operation(
    f: Facts, case: CaseRecord, op: Op, choice: str, person: Person, given: Finding
) -> None:
    by, source = person.name, given.source
    if choice == "executed" and case.kind == "unknown":
        outcomes.happened(f, op, given)
    elif choice == "executed" and case.kind == "duplicate":
        outcomes.adopt_surplus(f, op)
    elif choice == "executed" and case.kind == "reversed" and op.review.was_closed:
        # It was accepted as it is, so nothing more may be done for it, such as undoing it.
        f.move(op, S.CLOSED, f"{by} chose {choice}")
    elif choice == "not_executed":
        outcomes.did_not_happen(f, op, source, f"{by} says that it didn't happen", final=bool(case.decision))
    elif choice == "executed" or (choice == "retry" and case.kind == "unverified"):
        failed = op.outcome.failed if case.kind == "reversed" else None
        checked = Outcome(failed=failed, verified=choice == "executed")
        outcomes.verify(f, f.move(op, S.CONFIRMED, f"{by} chose {choice}", checked, NOT_RECALLED))
    elif choice in ("compensate", "retry"):
        failed = op.outcome.failed or (f"{by} chose to undo it" if case.kind == "unverified" else None)
        allowed = Undoing(allowed_by=by, allowed_roles=person.roles)
        f.move(op, S.COMPENSATING, f"{by} chose {choice}", allowed, Outcome(failed=failed))
    elif choice == "undone" and op.outcome.resume_state:
        outcomes.resume(f, op)
    elif choice == "undone":
        undone(f, op, f"{by} says that it is undone")
    else:
        _accept(f, case, op, choice, by)


def _accept(f: Facts, case: CaseRecord, op: Op, choice: str, by: str) -> None:
    if op.outcome.resume_state and not op.stands:
        kept = op.outcome.surplus_effects[0]
        op = f.put(op, Outcome(result=kept.result, reference=kept.reference, confirmed_at=f.now, failed=None))
    unseen = () if op.outcome.resume_state else op.outcome.surplus_effects
    # Unless the effect is known to stand as asked, a new request could be given neither a send nor a receipt.
    in_question = case.kind in ("unverified", "reversed")
    unsettled = op.doubt.attempts or op.outcome.failed or op.lacks_confirm or in_question
    f.put(op, Outcome(surplus_effects=unseen, resume_state=None))
    f.move(op, S.CLOSED, f"{by} chose {choice}", Review(blocked=case.id if unsettled else None))
    # If the point of no return may have been passed, undoing the rest would be undoing blindly.
    may_be_final = op.doubt.attempts and (op.role == "confirm" or op.contract.effect == "irreversible")
    goes_on = can_go_without(f, op) and f.current(op.step).state is not S.COMMITTED
    if (f.tx.forward or may_be_final) and not goes_on:
        close(f, by)


def _fix(f: Facts, op: Op, person: Person, choice: str, given: Any) -> tuple[str, Terms] | None:
    """A corrective tool gets those of the step's arguments that it has, and whatever the person adds."""
    tool = f.contract(op).outcomes.get(choice)
    if tool is None:
        return None
    handler = f.rules.catalog[tool]
    takes, own = handler.signature, f.rules.catalog[f.root_tool(op)].signature
    by_name = {name: op.terms.args[key] for name, key in own.names_under(op.terms.args).items()}
    try:
        args = takes.replacing({}, {name: value for name, value in by_name.items() if name in takes.fields})
        args = takes.replacing(args, given if isinstance(given, dict) else {})
        terms = provisional_terms(handler, as_intended(handler, args), None)
    except Refused as refused:
        remedy = f"{choice} runs {tool}: give its arguments as the result. {refused.remedy}"
        raise Refused(refused.code, refused.message, remedy, field="result") from None
    terms = under_rules(handler, terms, f.rules.policy, who_of(f, op))
    _check_may_correct(f, person, tool, terms)
    return tool, terms


def _check_may_correct(f: Facts, person: Person, tool: str, terms: Terms) -> None:
    """A corrective tool meets no gate, so the one who chooses it must be all that its rules ask for."""
    check_authority(f, person, tool, terms)
    identity.guard(f, [terms])
    if met := would_meet(f, terms):
        seats = seats_of([*met, *[Need(role=terms.authority)] * bool(terms.authority)])
        if len(seats) > 1 or not person.holds(f.rules.policy, seats[0]):
            rules = " and ".join(repr(each.rule) for each in met)
            message = f"{tool} would meet the rule {rules}, which {person.name!r} can't pass alone."
            remedy = f"Choose `accept`, and have {tool} asked for as a call, which meets a gate."
            raise Refused("not_allowed", message, remedy, field="as")


def _add_fix(f: Facts, op: Op, tool: str, terms: Terms, by: str) -> None:
    parts = Place(progress="started"), Approval(by=by)
    f.add(tool, terms, op.step, *parts, role="fix", parent=op.id, labels=op.labels)
