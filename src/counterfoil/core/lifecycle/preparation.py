"""Before a first send: an operation gets its final terms, and then its identity or an earlier receipt."""

from contextlib import suppress

from counterfoil.authoring.sums import Who
from counterfoil.authoring.terms import needs_hooks
from counterfoil.core import blanks
from counterfoil.core.admission import identity
from counterfoil.core.agenda import Agenda
from counterfoil.core.facts import Facts
from counterfoil.core.lifecycle import current
from counterfoil.core.lifecycle.outcomes import refuse
from counterfoil.model.errors import Refused
from counterfoil.model.op_record import Approval, Attempts, Binding, Current, Doubt, Erasure, Op, Outcome
from counterfoil.model.plan import later_fields, sources, with_results
from counterfoil.model.records import Reading, Terms
from counterfoil.model.states import State as S
from counterfoil.model.values import Message


def prepare(f: Facts, op: Op, agenda: Agenda) -> bool:
    """Whether it is prepared. If not, this takes one step towards that."""
    if not op.terms.final:
        _ask_for_terms(f, op, agenda)
    elif _is_still_to_do(f, op, agenda):
        if identity.has_become_a_repeat(f, op):
            op = identity.unbind(f, op)
        if op.binding.bound_at is not None and not op.binding.replays:
            return True
        _bind_or_replay(f, op, agenda)
    return False


def who_of(f: Facts, op: Op) -> Who:
    return Who(op.agent, f.tx.tenant, f.tx.intent)


def arguments(f: Facts, op: Op) -> Message:
    if op.role != "step" or f.tx.plan_hash is None:
        return op.terms.args
    return with_results(op.terms.args, lambda step: _result_of(f.current(step)))


def _result_of(op: Op) -> object:
    if op.is_erased:
        message = f"The step {op.step!r} was done earlier, and its result has been erased since."
        raise Refused("invalid_args", message, "Leave that step out, and give the value itself.")
    return op.outcome.result


def secrets_for(f: Facts, op: Op) -> list[str]:
    """Those of the results that its arguments take."""
    taken = sources(op.terms.args) if f.tx.plan_hash is not None and not op.terms.final else []
    return [secret for step in taken if step in f.steps for secret in f.current(step).terms.secrets]


def set_final_terms(f: Facts, op: Op, terms: Terms) -> Op:
    old = op.terms
    later = f.rules.catalog[op.tool].signature.names_under(later_fields(old.args))
    # The plan gate's approval covers only what the approver was shown.
    as_shown = (
        all(terms.shown.get(name) == value for name, value in old.shown.items() if name not in later)
        and (terms.amount, terms.authority) == (old.amount, old.authority)
        and terms.secrets[: len(old.secrets)] == old.secrets
    )
    f.put(op, Binding(provisional_terms=old), Approval(gate=op.approval.gate if as_shown else None))
    return f.put(op, Attempts(hook_failures=0), Outcome(reason=""), terms=terms.hiding(secrets_for(f, op)))


def _ask_for_terms(f: Facts, op: Op, agenda: Agenda) -> None:
    handler, args = f.rules.catalog.get(op.tool), arguments(f, op)
    if handler is None or needs_hooks(handler, f.rules.policy, who_of(f, op)):
        agenda.do("prepare", op.id, op.attempts.hook_failures)
    else:
        agenda.to_validate[op.id] = args


def _is_still_to_do(f: Facts, op: Op, agenda: Agenda) -> bool:
    """An earlier transaction may have done this step by one of its later alternates."""
    conflict = None
    for other in f.unused_after(op) if op.role == "step" and not op.binding.replays else ():
        if not other.terms.final:
            try:
                if agenda.reached(other.attempts.not_before, f"Try {op.step} again"):
                    _ask_for_terms(f, other, agenda)
            except Refused as refused:
                refuse(f, other, refused)
            return False
        try:
            identity.guard(f, [other.terms])
            first = identity.done_by(f, other)
        except Refused as refused:
            if other.terms.identity == op.terms.identity:
                # What stands in its way is this very operation, or stands in the way of this one too.
                continue
            if refused.code == "conflict":
                conflict = refused
                continue
            _wait_while_busy(f, op, refused)
            return False
        if first and first.id not in f.steps[op.step]:
            identity.skip_to(f, other)
            return False
    if conflict and not identity.first_receipt(f, op):
        raise conflict
    return True


def _bind_or_replay(f: Facts, op: Op, agenda: Agenda) -> None:
    identity.guard(f, [op.terms])
    try:
        first = identity.first_receipt(f, op)
        if first is None:
            identity.bind(f, identity.unbind(f, op) if op.binding.replays else op)
        elif first.is_settled and f.tx.plan_gate not in f.open_gates:
            if f.contract(op).shape != "setter":
                _replay(f, op, first)
            elif op.binding.replays != first.id:
                identity.bind(f, op)
            else:
                agenda.do("read", op.id, op.doubt.looks)
    except Refused as refused:
        _wait_while_busy(f, op, refused)


def apply_reading(f: Facts, op: Op, first_id: str, reading: Reading) -> None:
    """A setter was asked for what its newest write was. If that is still so, it gets that write's receipt."""
    op = f.put(op, Doubt(looks=op.doubt.looks + 1))
    if op.state is not S.PREPARED or op.binding.replays != first_id:
        return
    identity.guard(f, [op.terms])
    with suppress(Refused):
        # Whatever else has changed since the reading began, `prepare` meets it again.
        if not (first := identity.first_receipt(f, op)) or first.id != first_id or not first.is_settled:
            return
        if reading.failure:
            current.reading_failed(f, op, reading)
        elif not current.is_up_to_date(f, op, first, reading):
            return
        elif current.shows_asked(reading, first):
            _replay(f, op, first)
        else:
            f.put(op, Current(outdated=first.id))


def _wait_while_busy(f: Facts, op: Op, refused: Refused) -> None:
    since = f.now if op.binding.waiting_since is None else op.binding.waiting_since
    if not refused._may_pass or f.now >= since + f.rules.busy_wait:
        raise refused
    until = f.now + min(max((f.now - since) / 2, 0.1), 1.0)
    f.put(op, Binding(waiting_since=since), Attempts(not_before=until), Outcome(reason=refused.message))


def _replay(f: Facts, op: Op, first: Op) -> None:
    was, secrets = first.outcome, (*op.terms.secrets, *first.terms.secrets)
    f.add_evidence(op, "ledger", "replayed", was.reference, f"The first receipt is {first.id}")
    f.move(
        op,
        S.COMMITTED,
        f"already done by {first.id}; nothing was sent",
        Binding(replays=first.id, key=first.binding.key, bound_at=f.now),
        Outcome(result=was.result, result_problem=was.result_problem, reference=was.reference),
        Outcome(confirmed_at=was.confirmed_at, method=was.method),
        Attempts(first_sent=first.attempts.first_sent),
        Approval(by=first.approval.by, rules=first.approval.rules),
        Current(before=first.current.before),
        terms=op.terms.but(shown=first.terms.shown, secrets=secrets),
    )
    if first.is_erased:
        erase_replay(f, f.ops[op.id], first)


def erase_replay(f: Facts, op: Op, first: Op) -> Op:
    """It keeps no more than the erased operation whose receipt it has, not even its own request."""
    provisional, was = op.binding.provisional_terms, first.outcome
    evidence = tuple(
        each.but(reference=was.reference) for each in op.outcome.evidence if each.source == "ledger"
    )
    return f.put(
        op,
        Binding(provisional_terms=provisional and blanks.of_terms(provisional)),
        Outcome(
            result=None, result_problem="", reference=was.reference, method=was.method, evidence=evidence
        ),
        Approval(rules=first.approval.rules),
        Current(before=None),
        Erasure(at=first.erasure.at),
        terms=blanks.of_terms(op.terms),
    )
