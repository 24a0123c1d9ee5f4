"""A contract's locks. A transaction holds each from the binding of a step until it ends."""

from collections.abc import Iterable

from counterfoil.core.facts import Facts
from counterfoil.model.errors import Refused
from counterfoil.model.records import Terms
from counterfoil.model.values import digest, masked


def take(f: Facts, all_terms: Iterable[Terms]) -> None:
    wanted = {stored_name(f, name): masked(name, each.secrets) for each in all_terms for name in each.locks}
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


def stored_name(f: Facts, name: str) -> str:
    return digest(f.tx.tenant, name)
