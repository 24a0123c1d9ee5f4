"""The checks that are made once a schedule has run its course."""

from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import NamedTuple

import counterfoil as cf
from counterfoil.core.facts import Rules
from counterfoil.ledger import postings, tables, transactions
from counterfoil.ledger.ledger import Ledger
from counterfoil.ledger.unit import Statement, Unit
from counterfoil.model.records import CaseRecord
from counterfoil.model.states import AT_REST, State
from simulation.checks import Checks
from simulation.observer import Observer
from simulation.workers import Temporal

_LOCKS = Statement(tables.locks.select())


class Schedule(NamedTuple):
    """One that has been set going."""

    temporal: Temporal
    audit: Callable[[Unit], None]
    """The checks for its end."""


def audit(checks: Checks, ledger: Ledger, rules: Rules, unit: Unit) -> None:
    all_has_ended(checks, ledger, rules, unit)
    every_effect_is_known(checks)
    checks.wishes.audit()
    books_balance(checks, unit)


def all_has_ended(checks: Observer, ledger: Ledger, rules: Rules, unit: Unit) -> None:
    for tx in checks.mirror.txs.values():
        checks.require(tx.ended_at and not tx.active, "P4", f"{tx.intent} is still {tx.status}")
        f = transactions.load(ledger, unit, rules, "id", tx.id)
        stored = checks.mirror.erased.get(tx.id, tx)
        same = f and f.tx == stored and all(op.state in AT_REST for op in f.ops.values())
        checks.require(
            same, "P4", f"the ledger's rows for {tx.intent} aren't at rest, or not what was stored"
        )
    for each in checks.mirror.awaited.values():
        checks.require(each.decision, "P4", f"{each.id} has outlived its transaction")
    checks.require(not unit.rows(_LOCKS), "locks", "a lock has outlived its transaction")


def every_effect_is_known(checks: Checks) -> None:
    """Even where a contract was broken, a late, second or reversed effect must have reached a person."""
    mirror, providers = checks.mirror, checks.providers
    cases = [each for each in mirror.awaited.values() if isinstance(each, CaseRecord)]
    reviewed = {each.op for each in cases}
    # The manual says that the reversal of a late effect is only recorded, if a person has yet to keep it.
    reversals = {each.op for each in cases if each.kind in ("reversed", "late_effect")}
    for effect in providers.effects:
        op = mirror.ops[effect.op.id]
        if effect.state == "reversed" and op.is_settled and op.outcome.reference in (None, effect.id):
            is_said = op.id in (reversals if op.state is State.CLOSED else reviewed)
            checks.require(is_said, "evidence", f"{effect.id} was reversed, and no case says so")
        if op.state is State.CLOSED:
            continue
        count = sum(each.happened for each in providers.under(op.binding.key))
        known = len(op.outcome.seen) >= count and (count < 2 or op.id in reviewed)
        # The manual says that second looks end after this many have failed.
        known |= op.attempts.hook_failures >= 20 and not checks.is_honest(op)
        checks.require(
            known, "second look", f"{op.name} has {count} effects, and the ledger saw {op.outcome.seen}"
        )


def books_balance(checks: Checks, unit: Unit) -> None:
    ops = checks.mirror.ops.values()
    settled_by_people = checks.providers.lied_about or any(op.state is State.CLOSED for op in ops)
    priced = [each for each in checks.providers.effects if each.handler.options.get("amount")]
    live = [each for each in priced if each.state == "live"]
    held = [each for each in live if each.handler.contract.confirm and not each.captured]
    for book in postings.exposure(unit, None).balances:
        checks.require(book.origin + book.in_transit + book.settled == 0, "books", f"{book} doesn't balance")
        if not settled_by_people and not any(each.state == "reversed" for each in priced):
            real = (_sum(each.op for each in held), _sum(each.op for each in live if each not in held))
            agree = (book.in_transit, book.settled) == real
            checks.require(agree, "books", f"the ledger has {book}, and the providers {real}")


def _sum(ops: Iterable[cf.Operation]) -> Decimal:
    return Decimal(sum(op.args.cents for op in ops)) / 100
