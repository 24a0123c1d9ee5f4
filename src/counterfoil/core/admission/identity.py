"""One intention, one effect: whether a request is new, a replay, a conflict, or must wait."""

from collections.abc import Sequence

from counterfoil.authoring.terms import differences
from counterfoil.core.admission import budgets, locks
from counterfoil.core.facts import Facts, Holder
from counterfoil.model.contract import Contract
from counterfoil.model.errors import Refused
from counterfoil.model.op_record import Approval, Binding, Op
from counterfoil.model.records import Terms
from counterfoil.model.states import AT_REST, GONE, State
from counterfoil.model.values import digest, spelled


def key_of(ledger: str, identity: str, generation: int) -> str:
    """A stored format."""
    return f"cf_{digest(ledger, identity, generation, length=40)}"


def child_key(parent: Op, role: str, ordinal: int) -> str:
    """A stored format: the key of a compensation or a confirm."""
    return f"cf_{digest(parent.binding.key, role, ordinal, length=40)}"


def guard(f: Facts, all_terms: Sequence[Terms]) -> None:
    """Keep other transactions off these identities, locks and budgets until this change is stored."""
    names = [locks.stored_name(f, lock) for terms in all_terms for lock in terms.locks]
    buckets = [charge.bucket for terms in all_terms for charge in terms.charges]
    f.shared.guard([terms.identity for terms in all_terms if terms.identity], names + buckets)


def first_receipt(f: Facts, op: Op, holders: list[Holder] | None = None) -> Op | None:
    """The operation whose receipt this one replays, if any. Raises `conflict` or `busy`."""
    holders = _holders(f, op) if holders is None else holders
    holders = [each for each in holders if each.op.state not in GONE and not _only_reserved(f, op, each)]
    for earlier, tx in holders:
        name = earlier.terms.business
        if case := earlier.review.blocked:
            message = f"A person closed {name} in {tx.intent!r} without settling it."
            raise Refused("busy", message, f"Don't ask again until someone resolves the case {case}.")
        if tx.id != f.tx.id and (earlier.state not in AT_REST or tx.ended_at is None):
            message = f"{name} is held by the transaction {tx.intent!r}, which is {tx.status}."
            remedy = "Don't reword it. Ask again later, or get that transaction's report."
            raise Refused("busy", message, remedy)
    if not holders or has_lapsed(f, holders[0].op, op.contract):
        return None
    earlier, tx = holders[0]
    if earlier.lacks_confirm and tx.id != f.tx.id:
        message = f"{earlier.terms.business} was held in {tx.intent!r}, which ended with it never confirmed."
        raise Refused("conflict", message, "Have that transaction undone, and then ask again.")
    if fields := differences(f.rules.catalog.get(op.tool), earlier.terms, op.terms):
        was = ", ".join(f"{name}={earlier.terms.shown.get(name)!r:.80}" for name in fields[:8])
        raise Refused(
            "conflict",
            f"{earlier.terms.business} already exists in {tx.intent!r}, with {was}.",
            "Repeat those arguments to get its receipt. To change the intention, have the first one undone.",
            field=", ".join(fields),
        )
    return earlier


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
    if first := first_receipt(f, op, holders):
        return f.put(op, Binding(replays=first.id, key=first.binding.key, bound_at=f.now, waiting_since=None))
    reserved = [each.op for each in holders if _only_reserved(f, op, each)]
    budgets.check(f, op, reserved)
    locks.take(f, [op.terms])
    for later in reserved:
        unbind(f, later)
    bound = Binding(bound_at=f.now, waiting_since=None)
    if op.terms.identity is None:
        return f.put(op, bound, Binding(key=key_of(f.shared.ledger_id, op.id, 0)))
    last = holders[0].op if holders else None
    generation = (last.binding.generation or 0) + 1 if last else 1
    key = key_of(f.shared.ledger_id, op.terms.identity, generation)
    denial = last.approval.denial if last else None
    return f.put(op, bound, Binding(generation=generation, key=key), Approval(denial=denial))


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
    if handler and f.shared.identities.get(op.tool) not in (None, spelled(handler.contract.identity)):
        message = f"This worker's identity for {op.tool} is no longer the ledger's."
        raise Refused("busy", message, "Ask again once the worker has been upgraded.")


def _holders(f: Facts, op: Op) -> list[Holder]:
    """Those that have, or had, the same identity: the newest first."""
    if (identity := op.terms.identity) is None:
        return []
    own = [f.ops[each] for each in f.identities[identity] if each != op.id]
    found = [Holder(one, f.tx) for one in own if one.binding.generation and one.terms.identity == identity]
    found += [each for each in f.shared.holders(identity) if each.tx.id != f.tx.id]
    return sorted(found, key=lambda each: -(each.op.binding.generation or 0))


def _only_reserved(f: Facts, op: Op, holder: Holder) -> bool:
    """Whether the holder is a later step of this plan. To wait for that would be a deadlock."""
    waiting = not holder.op.started and holder.op.state is State.PREPARED
    return holder.tx.id == f.tx.id and op.started and waiting
