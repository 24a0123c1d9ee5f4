"""What stands between an unsent operation and its next attempt."""

from counterfoil.authoring.terms import Who, later_fields, masking, needs_hooks, settle
from counterfoil.core.admission import identity
from counterfoil.core.agenda import Agenda
from counterfoil.core.facts import Facts
from counterfoil.core.lifecycle.forward import confirm_next, holds_before
from counterfoil.core.lifecycle.open_transactions import require_listed, untold
from counterfoil.core.lifecycle.outcomes import refuse
from counterfoil.core.review.gates import cleared
from counterfoil.model.errors import Refused
from counterfoil.model.op_record import Approval, Attempts, Binding, Op, Outcome
from counterfoil.model.plan import sources, with_results
from counterfoil.model.records import Terms
from counterfoil.model.states import UNSENT
from counterfoil.model.states import State as S
from counterfoil.model.values import Message


def ready(f: Facts, op: Op, agenda: Agenda) -> None:
    """Ask for the send, or take one step towards it."""
    try:
        if _may_go(f, op, agenda):
            agenda.do("send", op.id, op.attempts.count + 1)
    except Refused as refused:
        refuse(f, op, refused)


def is_unsettled(op: Op) -> bool:
    """Whether a forward operation has been sent, and what came of it is still open."""
    open_ = op.state in (S.DISPATCHED, S.RECONCILING, S.COMMITTING) or (
        op.state is S.MANUAL_REVIEW and op.in_doubt
    )
    # Until a confirm is at rest, nobody knows whether its hold is to be released or refunded.
    unreported = op.role == "confirm" and op.state not in UNSENT and op.live
    return op.role in ("step", "confirm") and (open_ or unreported)


def who_of(f: Facts, op: Op) -> Who:
    return Who(op.agent, f.tx.tenant, f.tx.intent)


def arguments(f: Facts, op: Op) -> Message:
    if op.role != "step" or f.tx.plan_hash is None:
        return op.terms.args
    return with_results(op.terms.args, lambda step: f.current(step).outcome.result)


def secrets_for(f: Facts, op: Op) -> list[str]:
    """Those of the results that its arguments take."""
    taken = sources(op.terms.args) if f.tx.plan_hash is not None and not op.terms.final else []
    return [secret for step in taken if step in f.steps for secret in f.current(step).terms.secrets]


def prepared(f: Facts, op: Op, terms: Terms) -> Op:
    sketch = op.terms
    later = f.rules.catalog[op.tool].signature.names_under(later_fields(sketch.args))
    same = all(terms.shown.get(name) == value for name, value in sketch.shown.items() if name not in later)
    same = same and (terms.amount, terms.authority, terms.secrets[: len(sketch.secrets)]) == (
        sketch.amount,
        sketch.authority,
        sketch.secrets,
    )
    terms = terms.hiding(secrets_for(f, op))
    # The plan gate's approval covers only what the approver was shown.
    return f.put(
        op,
        Binding(provisional_terms=sketch),
        Approval(gate=op.approval.gate if same else None),
        Attempts(hook_failures=0),
        Outcome(reason=""),
        terms=terms,
    )


def _may_go(f: Facts, op: Op, agenda: Agenda) -> bool:
    contract = f.contract(op)
    if op.attempts.count >= contract.attempts:
        f.move(op, S.REJECTED, f"{op.attempts.count} attempts did nothing. The last: {op.outcome.reason}")
        return False
    if op.role in ("step", "confirm"):
        if not f.tx.forward:
            f.move(op, S.REJECTED, "not sent again, since the transaction turned back")
            return False
        if f.stopped:
            return False
    if op.role == "step":
        f.rules.policy._require(op.agent, op.tool)
        require_listed(f, op.tool)
    if op.role == "undo" and op.parent and (by := f.ops[op.parent].undo_by) is not None and f.now >= by:
        f.move(op, S.REJECTED, "the time to undo it has passed")
        return False
    why = (
        f"The delay before {op.step}"
        if op.approval.delayed and not op.attempts.count
        else f"Try {op.step} again"
    )
    if not agenda.reached(op.attempts.not_before, why):
        return False
    if op.state is S.NOT_EXECUTED or op.role in ("undo", "confirm"):
        return cleared(f, op)
    if not op.terms.final:
        _prepare(f, op, agenda)
    elif not _is_still_to_do(f, op, agenda):
        pass
    elif op.binding.bound_at is None or op.binding.replays:
        _bind(f, op)
    else:
        return _may_leave(f, op)
    return False


def _may_leave(f: Facts, op: Op) -> bool:
    contract = f.contract(op)
    irreversible = contract.effect == "irreversible" and op.role == "step"
    if irreversible and (f.open_cases or any(_goes_first(f, each, op) for each in f.live_ops())):
        return False
    if irreversible and (failed := next((each for each in untold(f) if each.seq < op.seq), None)):
        message = (
            f"It wasn't sent, since the earlier step {failed.step!r} has failed: {failed.outcome.reason}"
        )
        raise Refused("prohibited", message, "Read the transaction's report, then abort or call again.")
    if not cleared(f, op):
        return False
    if contract.delay and not op.approval.delayed and op.role == "step":
        f.put(op, Approval(delayed=True), Attempts(not_before=f.now + contract.delay))
        f.note("delayed", f"for {contract.delay:g} s, in which it can be cancelled", op)
        return False
    identity.check_budgets(f, op)
    if irreversible and holds_before(f, op):
        confirm_next(f)
        return False
    return True


def _goes_first(f: Facts, other: Op, irreversible: Op) -> bool:
    """A plan's steps start in order. Calls start at once, so an earlier one may not have left yet."""
    earlier_call = f.tx.plan_hash is None and other.role == "step"
    return other.seq < irreversible.seq and (earlier_call or is_unsettled(other))


def _prepare(f: Facts, op: Op, agenda: Agenda) -> None:
    handler, policy, who = f.rules.catalog.get(op.tool), f.rules.policy, who_of(f, op)
    args = arguments(f, op)
    if handler is None or needs_hooks(handler, policy, who):
        agenda.do("prepare", op.id, op.attempts.hook_failures)
    else:
        with masking(secrets_for(f, op)):
            prepared(f, op, settle(handler, args, policy, who, {}))


def _is_still_to_do(f: Facts, op: Op, agenda: Agenda) -> bool:
    """An earlier transaction may have done this step by one of its alternates."""
    ways = [f.ops[each] for each in f.steps[op.step]] if op.role == "step" and not op.binding.replays else []
    conflict = None
    for way in (
        each for each in ways if each.place.alternate > op.place.alternate and each.state is S.PREPARED
    ):
        if not way.terms.final:
            try:
                if agenda.reached(way.attempts.not_before, f"Try {op.step} again"):
                    _prepare(f, way, agenda)
            except Refused as refused:
                refuse(f, way, refused)
            return False
        try:
            identity.guard(f, [way.terms])
            first = identity.first_receipt(f, way)
        except Refused as refused:
            if refused.code == "conflict":
                conflict = refused if way.terms.identity != op.terms.identity else conflict
                continue
            _wait_while_busy(f, op, refused)
            return False
        if first and first.id not in f.steps[op.step]:
            identity.skip_to(f, way)
            return False
    if conflict and not identity.first_receipt(f, op):
        raise conflict
    return True


def _bind(f: Facts, op: Op) -> None:
    identity.guard(f, [op.terms])
    try:
        first = identity.first_receipt(f, op)
        if first is None:
            identity.bind(f, identity.unbind(f, op) if op.binding.replays else op)
        elif first.state in (S.COMMITTED, S.CLOSED) and f.tx.plan_gate not in f.open_gates:
            _replay(f, op, first)
    except Refused as refused:
        _wait_while_busy(f, op, refused)


def _wait_while_busy(f: Facts, op: Op, refused: Refused) -> None:
    since = f.now if op.binding.waiting_since is None else op.binding.waiting_since
    if refused.code != "busy" or f.now >= since + f.rules.busy_wait:
        raise refused
    wait = min(max((f.now - since) / 2, 0.1), 1.0)
    f.put(
        op, Binding(waiting_since=since), Attempts(not_before=f.now + wait), Outcome(reason=refused.message)
    )


def _replay(f: Facts, op: Op, first: Op) -> None:
    op = f.prove(op, "ledger", "replayed", first.outcome.reference, f"The first receipt is {first.id}")
    f.move(
        op,
        S.COMMITTED,
        f"already done by {first.id}; nothing was sent",
        Binding(replays=first.id, key=first.binding.key, bound_at=f.now),
        Outcome(
            result=first.outcome.result,
            result_problem=first.outcome.result_problem,
            reference=first.outcome.reference,
            confirmed_at=first.outcome.confirmed_at,
            method=first.outcome.method,
        ),
        Attempts(first_sent=first.attempts.first_sent),
        Approval(by=first.approval.by),
        terms=op.terms.but(shown=first.terms.shown, secrets=(*op.terms.secrets, *first.terms.secrets)),
    )
