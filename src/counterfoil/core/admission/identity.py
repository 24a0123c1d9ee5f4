"""Binding an operation: to its identity, or to the receipt that already has it; to its locks and budgets."""

from collections.abc import Iterable, Sequence
from decimal import Decimal

from counterfoil.authoring.terms import UNITS, differences, units
from counterfoil.core.facts import Facts, Holder
from counterfoil.model.contract import Contract
from counterfoil.model.errors import Refused
from counterfoil.model.op_record import Approval, Binding, Op, Place
from counterfoil.model.records import Charge, Terms
from counterfoil.model.states import AT_REST, GONE, State
from counterfoil.model.values import digest, masked, spelled


def key_of(ledger: str, identity: str, generation: int) -> str:
    """A stored format."""
    return f"cf_{digest(ledger, identity, generation, length=40)}"


def child_key(parent: Op, role: str, ordinal: int) -> str:
    """A stored format: the key of a compensation or a confirm."""
    return f"cf_{digest(parent.binding.key, role, ordinal, length=40)}"


def guard(f: Facts, all_terms: Sequence[Terms]) -> None:
    locks = [_lock(f, lock) for terms in all_terms for lock in terms.locks]
    buckets = [charge.bucket for terms in all_terms for charge in terms.charges]
    f.shared.guard([terms.identity for terms in all_terms if terms.identity], locks + buckets)


def first_receipt(f: Facts, op: Op) -> Op | None:
    """The operation whose receipt answers this one, if any. Raises `conflict` or `busy`."""
    return _first(f, op, _holders(f, op))


def has_lapsed(f: Facts, held: Op, today: Contract) -> bool:
    """Whether the same request as `held` would now be a new intention."""
    window = window_of(held, today)
    settled = held.outcome.confirmed_at if held.state in AT_REST else None
    return window is not None and settled is not None and f.now >= settled + window


def window_of(held: Op, today: Contract) -> float | None:
    """If `identity_for` has changed since, the longer of the two holds."""
    then, now = held.contract.identity_for, today.identity_for
    return None if then is None or now is None else max(then, now)


def bind(f: Facts, op: Op) -> Op:
    """Take all that the operation needs, or raise and take nothing. The caller has guarded its terms."""
    _check_current(f, op)
    holders = _holders(f, op)
    if first := _first(f, op, holders):
        return f.put(op, Binding(replays=first.id, key=first.binding.key, bound_at=f.now, waiting_since=None))
    reserved = [each.op for each in holders if _only_reserved(f, op, each)]
    for charge in op.terms.charges:
        freed = sum(c.units for each in reserved for c in each.terms.charges if c.bucket == charge.bucket)
        _afford(f, charge, charge.units - freed)
    lock(f, [op.terms])
    for later in reserved:
        unbind(f, later)
    if op.terms.identity is None:
        return f.put(
            op, Binding(key=key_of(f.shared.ledger_id, op.id, 0), bound_at=f.now, waiting_since=None)
        )
    last = max(holders, key=lambda each: each.op.binding.generation or 0, default=None)
    generation = (last.op.binding.generation or 0) + 1 if last else 1
    return f.put(
        op,
        Binding(
            generation=generation,
            key=key_of(f.shared.ledger_id, op.terms.identity, generation),
            bound_at=f.now,
            waiting_since=None,
        ),
        Approval(denial=last.op.approval.denial if last else None),
    )


def skip_to(f: Facts, way: Op) -> None:
    """An earlier transaction did a step by this alternate, so the ways before it must never be sent."""
    for earlier in [f.ops[each] for each in f.steps[way.step]]:
        if earlier.place.alternate < way.place.alternate and earlier.state is State.PREPARED:
            f.move(
                earlier,
                State.REJECTED,
                "the step was already done another way",
                Place(progress="superseded" if earlier.started else "skipped"),
            )


def unbind(f: Facts, op: Op) -> Op:
    return f.put(op, Binding(replays=None, key=None, generation=None, bound_at=None))


def lock(f: Facts, all_terms: Iterable[Terms]) -> None:
    wanted = {_lock(f, name): masked(name, terms.secrets) for terms in all_terms for name in terms.locks}
    holders = {name: f.shared.lock_holder(name) for name in wanted}
    for name, holder in holders.items():
        if holder and holder.id != f.tx.id:
            message = f"The transaction {holder.intent!r} holds the lock {wanted[name]!r}."
            raise Refused("busy", message, "Ask again once it has ended.")
    for name, holder in holders.items():
        if holder is None:
            f.shared.take_lock(name, f.tx.id)
    if wanted and not f.tx.has_locks:
        f.update(has_locks=True)


def check_budgets(f: Facts, op: Op) -> None:
    """A limit may have been lowered since the operation was bound."""
    today = {budget.name: budget.limit for budget in f.rules.policy.budgets if not callable(budget.limit)}
    for charge in op.terms.charges:
        if charge.budget in today and units(today[charge.budget]) < charge.limit:
            _afford(f, charge.but(limit=units(today[charge.budget])), 0)


def _check_current(f: Facts, op: Op) -> None:
    """After a migration, a worker that still has the old identity would take a repeat for a new request."""
    handler = f.rules.catalog.get(op.tool)
    if handler and f.shared.identities.get(op.tool) not in (None, spelled(handler.contract.identity)):
        message = f"This worker's identity for {op.tool} is no longer the ledger's."
        raise Refused("busy", message, "Ask again once the worker has been upgraded.")


def _lock(f: Facts, name: str) -> str:
    return digest(f.tx.tenant, name)


def _holders(f: Facts, op: Op) -> list[Holder]:
    """Those that have, or had, the same identity: the newest first."""
    if (identity := op.terms.identity) is None:
        return []
    own = [f.ops[each] for each in f.identities[identity] if each != op.id]
    found = [
        Holder(each, f.tx) for each in own if each.binding.generation and each.terms.identity == identity
    ]
    found += [each for each in f.shared.holders(identity) if each.tx.id != f.tx.id]
    return sorted(found, key=lambda each: -(each.op.binding.generation or 0))


def _only_reserved(f: Facts, op: Op, holder: Holder) -> bool:
    """A later step of the same plan, which waiting for would be a deadlock."""
    waiting = not holder.op.started and holder.op.state is State.PREPARED
    return holder.tx.id == f.tx.id and op.started and waiting


def _first(f: Facts, op: Op, holders: list[Holder]) -> Op | None:
    holders = [each for each in holders if each.op.state not in GONE and not _only_reserved(f, op, each)]
    for held, tx in holders:
        if held.review.blocked:
            message = f"A person closed {held.terms.business} in {tx.intent!r} without settling it."
            raise Refused(
                "busy", message, f"Don't ask again until someone resolves the case {held.review.blocked}."
            )
        if tx.id != f.tx.id and (held.state not in AT_REST or tx.ended_at is None):
            message = f"{held.terms.business} is held by the transaction {tx.intent!r}, which is {tx.status}."
            raise Refused(
                "busy", message, "Don't reword it. Ask again later, or get that transaction's report."
            )
    if not holders or has_lapsed(f, holders[0].op, op.contract):
        return None
    held, tx = holders[0]
    if held.lacks_confirm and tx.id != f.tx.id:
        message = f"{held.terms.business} was held in {tx.intent!r}, which ended with it never confirmed."
        raise Refused("conflict", message, "Have that transaction undone, and then ask again.")
    if fields := differences(f.rules.catalog.get(op.tool), held.terms, op.terms):
        was = ", ".join(f"{name}={held.terms.shown.get(name)!r:.80}" for name in fields[:8])
        raise Refused(
            "conflict",
            f"{held.terms.business} already exists in {tx.intent!r}, with {was}.",
            "Repeat those arguments to get its receipt. To change the intention, have the first one undone.",
            field=", ".join(fields),
        )
    return held


def _afford(f: Facts, charge: Charge, more: int) -> None:
    left = charge.limit - f.shared.spent(charge, f.now)
    if more > left:
        has, needs = (f"{(Decimal(each) / UNITS).normalize():,f}" for each in (max(left, 0), charge.units))
        message = f"The budget {charge.budget!r} has {has} left, and this needs {needs}."
        raise Refused("limit", message, "Don't split it up. Ask an operator to raise the budget.")
