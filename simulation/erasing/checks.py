"""Stands between the ledger and the other world's checks, and passes each write to those that judge it."""

import asyncio
from collections import Counter
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from counterfoil.core.facts import Facts
from counterfoil.ledger import overview, postings, transactions
from counterfoil.ledger.unit import Unit
from counterfoil.model import signing
from counterfoil.model.protocol import verbs
from counterfoil.model.records import CaseRecord
from counterfoil.model.values import Message
from simulation.approvals.policies import key_of
from simulation.erasing.customers import Customers
from simulation.erasing.leftovers import Leftovers
from simulation.erasing.losses import Before, Losses
from simulation.erasing.memory import Memory
from simulation.erasing.outside import Outside
from simulation.erasing.rows import Rows
from simulation.mirror import Stored
from simulation.workers import Overlay, Temporal


class Checks(Overlay):
    def __init__(self, temporal: Temporal, base: str) -> None:
        self._temporal, self.base = temporal, base
        self.world, self.mirror, self.require = (
            temporal.world,
            temporal.checks.mirror,
            temporal.checks.require,
        )
        self.rows, self.outside = Rows(temporal.ledger), Outside(temporal.checks)
        self._memory, self._customers = Memory(self.mirror), Customers(self.world)
        self.losses, self.leftovers = Losses(self), Leftovers(self)
        self.requests: list[Message] = []
        """Those that begin a transaction or add a call to one, as their agents wrote them."""
        self.changed_at: dict[str, float] = {}
        """By transaction."""
        self.on_loss: list[Callable[[str], None]] = []
        self._before: Before | None = None
        self._crashes = 0

    def sent(self, request: Message) -> Message:
        if request["verb"].startswith(("submit", "begin", "call")):
            self.requests.append(request)
        if request["verb"] in (verbs.Erase.verb, verbs.Prune.verb):
            return self._signed(request)
        return self._customers.added_to(request)

    def _signed(self, request: Message) -> Message:
        """Here, since a client's salt and nonce are random, and a signed erasure is named after both."""
        if not any(each.keys for each in self._temporal.runtime._rules.policy.approvers):
            return request
        self.world.reached["signed erasure"] += 1
        given = request["input"] | {"nonce": request["id"]}
        if "salt" in request:
            request = request | {"salt": request["id"]}
            given["text"] = verbs.Erase.stand_in(request["text"], request["salt"])
        return request | {"input": signing.sign(key_of(given["by"]), request["verb"], given)}

    def running(self, message: Message, task: asyncio.Task[Any]) -> None:
        self.leftovers.running(message, task)

    def writing(self, unit: Unit) -> None:
        unit.keyring = self._temporal.ledger.keyring
        self._before = self.losses.before(unit) if self.rows.is_removing() else None
        if (crashes := self.world.reached["crash"]) > self._crashes:
            self._crashes = crashes
            self.world.reached["a crash while it runs"] += bool(self.rows.running())

    def written(self, unit: Unit, stores: list[Stored]) -> list[Stored]:
        erased = [each for each in stores if any(entry.kind == "erased" for entry in each.entries)]
        pruned = sorted(self.rows.stubs() - self._before.stubs) if self._before else []
        lost = [*(each.tx.id for each in erased), *pruned]
        told, stores = self._lost(unit, lost) if lost else [], [each for each in stores if each not in erased]
        for stored in stores:
            if stored.ops or stored.awaited or stored.entries:
                self.changed_at[stored.tx.id] = self.world.now()
                self._changed(stored)
        return [*told, *map(self._memory.whole, stores)]

    def _lost(self, unit: Unit, names: list[str]) -> list[Stored]:
        assert self._before
        lost = [self._load(unit, each) for each in names]
        stores = [*map(self._memory.lost, lost)]
        self.losses.judge(unit, self._before, lost)
        for name in names:
            self.changed_at[name] = self.world.now()
            for listener in self.on_loss:
                listener(name)
        return stores

    def _changed(self, stored: Stored) -> None:
        mirror, tx = self.mirror, stored.tx
        is_blank = mirror.txs[tx.id].erased if tx.id in mirror.txs else None
        self.require(tx.erased == is_blank, "only those", f"{tx.intent} has changed its mark of erasure")
        self.world.reached["replay of what is erased"] += (
            any(op.is_erased for op in stored.ops) and not is_blank
        )
        if not is_blank:
            return
        self.world.reached["a stub changes"] += is_blank.is_pruned
        self.losses.is_blank(mirror.txs[tx.id], self.rows.by_transaction()[tx.id])
        opened = {each.text.partition(" ")[0] for each in stored.entries if each.kind == "case_opened"}
        for case in (each for each in stored.awaited if isinstance(each, CaseRecord) and each.id in opened):
            self.require(case.id not in mirror.awaited, "P8", "a new case has the id of an earlier one")
            self._is_true(case, stored)

    def _is_true(self, case: CaseRecord, stored: Stored) -> None:
        """A case about an erased operation."""
        op, providers = self.mirror.ops.get(case.op or ""), self.outside.providers
        if op is None or not op.is_erased:
            return
        self.world.reached[f"case of an erased operation: {case.kind}"] += 1
        if case.kind in ("duplicate", "late_effect"):
            (new,) = (each for each in stored.ops if each.id == op.id)
            # A provider that only pretends to undo makes up a reference.
            pretended = sum(each.startswith("nothing_") for each in op.outcome.seen)
            is_true = len(self.outside.effects_of(op)) + pretended >= len(new.outcome.seen)
            self.require(is_true, "false case", f"{op.name} has had no further effect: {case.summary}")
        elif case.kind == "reversed":
            effects = providers.under(op.binding.key) if providers else []
            is_true = any(each.state in ("reversed", "refused") for each in effects)
            self.require(is_true, "false case", f"{op.name} hasn't been reversed: {case.summary}")

    def audit(self, unit: Unit) -> None:
        is_over = (
            all(each.is_over or each.is_unanswered for each in self.losses.asked) and not self.rows.running()
        )
        self.require(is_over, "ends", "an erasure or a prune has never ended")
        self.leftovers.audit()
        texts = self.rows.by_transaction()
        for name in self.mirror.erased:
            self.losses.is_blank(self.mirror.txs[name], texts[name])
            self.losses.is_at_rest(self._load(unit, name))
        self._totals_are_true(unit)

    def _totals_are_true(self, unit: Unit) -> None:
        """A stub that has changed since was counted neither twice nor not at all."""
        stats, ops = overview.counts(unit, None), self.mirror.ops.values()
        counted = stats["transactions"], stats["operations"]
        statuses = Counter(tx.status.value for tx in self.mirror.txs.values())
        real = statuses, sum(op.role == "step" and op.attempts.count > 0 for op in ops)
        self.require(counted == real, "totals", f"the stats have {counted}, and there are {real}")
        for book in postings.exposure(unit, None).balances:
            sums = self.rows.postings().items()
            viewed = sum(
                (each for group, each in sums if group[2:4] == ("settled", book.currency)), Decimal(0)
            )
            self.require(viewed == book.settled, "totals", f"the view has {viewed} settled, and not {book}")

    def _load(self, unit: Unit, tx: str) -> Facts:
        f = transactions.load(self._temporal.ledger.twin(), unit, self._temporal.runtime._rules, "id", tx)
        assert f
        return f
