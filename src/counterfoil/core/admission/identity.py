"""One intention, one effect: whether a request is new, a replay, a conflict, or must wait."""

from collections.abc import Iterable, Sequence

from counterfoil.core.admission import budgets, locks, repeats, series
from counterfoil.core.admission.asking_again import inherited
from counterfoil.core.admission.series import is_reserved, mismatch, newest_own
from counterfoil.core.facts import Facts, Holder
from counterfoil.core.review.rules import judge
from counterfoil.model.contract import UNDER_RULES, Contract, keys_within
from counterfoil.model.errors import Refused
from counterfoil.model.identifiers import scope_of
from counterfoil.model.op_record import Binding, Op
from counterfoil.model.records import Terms, Tx
from counterfoil.model.states import AT_REST, GONE, State, Status
from counterfoil.model.values import digest

RETRIED_WITHIN = 86400.0


def key_of(ledger: str, identity: str, generation: int) -> str:
    """A stored format."""
    return f"cf_{digest(ledger, identity, generation, length=40)}"


def child_key(parent: Op, role: str, ordinal: int) -> str:
    """A stored format: the key of a compensation or a confirm."""
    return f"cf_{digest(parent.binding.key, role, ordinal, length=40)}"


def guard(f: Facts, all_terms: Sequence[Terms]) -> None:
    """Keep other transactions off these identities, locks and budgets until this change is stored."""
    names = [locks.stored_name(f, lock) for terms in all_terms for lock in terms.locks]
    buckets = [charge.bucket for terms in all_terms for charge in terms.bookings]
    f.shared.guard([terms.identity for terms in all_terms if terms.identity], names + buckets, f.tx.id)


def first_receipt(f: Facts, op: Op, holders: list[Holder] | None = None) -> Op | None:
    """The operation whose receipt this one replays, if any. Raises `conflict` or `busy`.

    A setter's stands only once `current` has shown that it is still so.
    """
    holders = _holders(f, op) if holders is None else holders
    holders = [each for each in holders if each.op.state not in GONE and not is_reserved(f, op, each.op)]
    shape = f.contract(op).shape
    cited = repeats.cited_by(f, op) if shape == "repeatable" else None
    for each in holders:
        _check_free(f, op, each)
    if shape == "setter":
        return _same_write(f, op, holders[0]) if holders else None
    if shape == "repeatable":
        _check_not_being_undone(f, op)
    if shape == "repeatable" and op.role == "fix":
        # A person has asked for it.
        found = None
    elif (found := repeats.answered(f, op)) and not has_lapsed(f, found.op, op.contract):
        _check_free(f, op, found)
    elif cited:
        found = repeats.successor(f, op, cited)
    elif not holders or has_lapsed(f, holders[0].op, op.contract):
        found = None
    else:
        found = repeats.last_receipt(f, op, holders[0]) if shape == "repeatable" else holders[0]
    if found is None:
        return None
    earlier, tx = found
    if earlier.lacks_confirm and tx.id != f.tx.id:
        message = f"{earlier.terms.business} was held in {tx.intent!r}, which ended with it never confirmed."
        raise Refused("conflict", message, "Have that transaction undone, and then ask again.")
    if fields := mismatch(f, earlier, op):
        was = ", ".join(f"{name}={earlier.terms.shown.get(name)!r:.80}" for name in fields[:8])
        was = "other arguments" if earlier.is_erased else was
        how = f"with {was}" if earlier.tool == op.tool else f"and {op.name} is another way to the same effect"
        message = f"{earlier.terms.business or op.terms.business} already exists in {tx.intent!r}, {how}."
        if shape == "repeatable":
            raise repeats.conflict(f, op, earlier, message, ", ".join(fields))
        if earlier.is_erased:
            remedy = "It is done, and has been erased, so it can't be undone or changed here. Tell a person."
            raise Refused("conflict", message, remedy, field=", ".join(fields))
        repeat = "those arguments" if earlier.tool == op.tool else f"the call of {earlier.name}"
        remedy = f"Repeat {repeat} to get its receipt. To change the intention, have the first one undone."
        raise Refused("conflict", message, remedy, field=", ".join(fields))
    return earlier


def done_by(f: Facts, alternate: Op) -> Op | None:
    """The operation that shows a step to be done by this alternate. A setter's old value shows nothing."""
    return None if f.contract(alternate).shape == "setter" else first_receipt(f, alternate)


def hold_for_undo(f: Facts, ops: Iterable[Op]) -> None:
    """Keep others off these series until it ends, or a lookup could take their effect for its own."""
    repeated = {op.terms.identity: op for op in ops if f.contract(op).shape == "repeatable"}
    for identity, op in repeated.items():
        _check_not_being_undone(f, op)
        for each in f.shared.holders(identity or "", f.tx.id):
            if each.op.state not in AT_REST or each.tx.ended_at is None:
                raise _held(*each)
        if f.shared.lock_holder(identity or "") is None:
            f.shared.take_lock(identity or "", f.tx.id)
        f.update(has_locks=True)


def is_told_apart_by_key(f: Facts, op: Op) -> bool:
    """Whether no lookup could take it, or its compensation, for another of its series."""
    handlers = (f.rules.catalog.get(each) for each in keys_within(op.tool))
    return all(each is None or each.contract.lookup_by == "key" for each in handlers)


def _check_not_being_undone(f: Facts, op: Op) -> None:
    if (tx := f.shared.lock_holder(op.terms.identity or "")) and tx.id != f.tx.id:
        raise _held(op, tx)


def _same_write(f: Facts, op: Op, holder: Holder) -> Op | None:
    """A resource's newest write, if `op` asks for the same."""
    newest, tx = holder
    # A repeat of it has no generation, but is a write if it turns out not to be so. None may overtake it.
    for other in f.shared.replayers(newest.id, f.tx.id, only_active=True):
        if other.forward:
            raise _held(newest, other)
    # Another transaction that has yet to end is waiting to undo it.
    stays = tx.id == f.tx.id or tx.ended_at is not None
    # Nothing is left of an erased one to compare a reading with.
    is_same = stays and newest.id != op.current.outdated and not (newest.outcome.failed or newest.is_erased)
    # Anywhere else, or later, a wish for the value that a person amended is a new one.
    is_retry = (scope_of(tx.intent) or tx.intent) == (scope_of(f.tx.intent) or f.tx.intent)
    is_retry = is_retry and f.now < (tx.ended_at or f.now) + RETRIED_WITHIN
    return newest if is_same and not mismatch(f, newest, op, or_as_asked=is_retry) else None


def _check_free(f: Facts, op: Op, holder: Holder) -> None:
    earlier, tx = holder
    name = earlier.terms.business or op.terms.business
    if case := earlier.review.blocked:
        message = f"A person closed {name} in {tx.intent!r} without settling it."
        raise Refused("busy", message, f"Don't ask again until someone resolves the case {case}.")
    is_taken_back = earlier.place.excuse == "taken_back" or earlier.stop.recall
    if tx.id == f.tx.id and is_taken_back and earlier.state not in AT_REST:
        raise Refused("busy", f"{name} is still being undone.", "Ask again once its receipt says that it is.")
    if tx.id == f.tx.id or (earlier.state in AT_REST and tx.ended_at is not None):
        return
    # A write whose undoing waits for a person keeps no later one waiting: that undo never overwrites.
    is_idle = earlier.state is State.COMMITTED or (
        earlier.state is State.MANUAL_REVIEW and not earlier.in_doubt
    )
    if not (f.contract(op).shape == "setter" and is_idle and tx.turn and tx.status is Status.NEEDS_REVIEW):
        raise _held(earlier, tx)


def _held(earlier: Op, tx: Tx) -> Refused:
    name = earlier.terms.business or earlier.name
    message = f"{name} is held by the transaction {tx.intent!r}, which is {tx.status}."
    return Refused("busy", message, "Don't reword it. Ask again later, or get that transaction's report.")


def has_lapsed(f: Facts, earlier: Op, today: Contract) -> bool:
    """Whether the same request as `earlier` would now be a new intention."""
    window = window_of(earlier, today)
    settled = earlier.outcome.confirmed_at if earlier.state in AT_REST else None
    return window is not None and settled is not None and f.now >= settled + window


def window_of(earlier: Op, today: Contract) -> float | None:
    """If `identity_for` has changed since, the longer of the two holds."""
    then, now = earlier.contract.identity_for, today.identity_for
    return None if then is None or now is None else max(then, now)


def bind(f: Facts, op: Op) -> Op:
    """Take all that the operation needs, or raise and take nothing. The caller has guarded its terms."""
    _check_current(f, op)
    holders = _holders(f, op)
    first = first_receipt(f, op, holders)
    if first:
        repeats.keep_answer(f, op, first)
        return f.put(op, Binding(replays=first.id, key=first.binding.key, bound_at=f.now, waiting_since=None))
    reserved = [each.op for each in holders if is_reserved(f, op, each.op)]
    budgets.check(f, op, reserved)
    locks.take(f, [op.terms])
    repeats.keep_answer(f, op, op)
    for later in reserved:
        unbind(f, later)
    last = holders[0].op if holders else None
    if op.terms.identity is None:
        generation, key = None, key_of(f.shared.ledger_id, op.id, 0)
    else:
        generation = (last.binding.generation or 0) + 1 if last else 1
        key = key_of(f.shared.ledger_id, op.terms.identity, generation)
    bound = Binding(bound_at=f.now, waiting_since=None, generation=generation, key=key)
    judge(f, [f.put(op, bound, inherited(f, op, last))])
    return f.ops[op.id]


def rebind(f: Facts, op: Op, terms: Terms) -> None:
    """Give an unsent operation other terms. It takes all that they need, or raises."""
    guard(f, [op.terms, terms])
    repeats.check_amendable(f, op, terms)
    if op.binding.bound_at is not None and terms.identity == op.terms.identity:
        # It keeps its place in its series, and its key, which no provider has seen.
        op = f.put(op, Binding(bound_at=None), terms=terms)
        budgets.check(f, op, ())
        locks.take(f, [terms])
        f.put(op, Binding(bound_at=f.now))
        return
    others = (f.ops[each] for _, each in f.series[terms.identity].steps if terms.identity)
    if other := next((each for each in others if each.step != op.step and each.state not in AT_REST), None):
        message = f"{terms.business} is the step {other.step!r} already."
        raise Refused("conflict", message, "Amend that step, or send this one back.")
    repeats.keep_moved(f, op)
    op = f.put(unbind(f, op), terms=terms)
    if not terms.final:
        # It is bound at its turn, but what is sure to be refused then is refused now.
        budgets.check(f, op, ())
    elif bind(f, op).binding.replays:
        message = f"{terms.business} has been done already, so the amended step would send nothing."
        raise Refused("conflict", message, "Send the step back instead.")


def has_become_a_repeat(f: Facts, op: Op) -> bool:
    """It was bound as one more effect after a step that has failed since, and is no longer new."""
    if not op.binding.generation or op.amendment.versions or not repeats.has_lost_its_place(f, op):
        return False
    try:
        return first_receipt(f, op) is not None
    except Refused:
        return True


def skip_to(f: Facts, op: Op) -> None:
    """An earlier transaction did a step by this alternate, so the alternates before it must never be sent."""
    for earlier in f.alternates(op.step):
        if earlier.place.alternate < op.place.alternate and earlier.state is State.PREPARED:
            f.move(earlier, State.REJECTED, "the step was already done another way", earlier.place.replaced)


def unbind(f: Facts, op: Op) -> Op:
    return f.put(op, Binding(replays=None, key=None, generation=None, bound_at=None))


def _check_current(f: Facts, op: Op) -> None:
    """After a migration, a worker that still has the old identity would take a repeat for a new request."""
    handler = f.rules.catalog.get(op.tool)
    known = f.shared.identities.get(op.tool) if handler else None
    if handler and known and known.removesuffix(UNDER_RULES) != handler.contract.identity_spec:
        message = f"This worker's identity for {op.tool} is no longer the ledger's."
        raise Refused("busy", message, "Ask again once the worker has been upgraded.")


def _holders(f: Facts, op: Op) -> list[Holder]:
    """Those that have, or had, the same identity: the newest first."""
    if (identity := op.terms.identity) is None:
        return []
    found = [Holder(one, f.tx) for one in newest_own(f, op)] + f.shared.holders(identity, f.tx.id)
    return sorted(found, key=lambda each: -series.generation(each.op))
