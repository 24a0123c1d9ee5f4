"""P8: a person's decision does just what they were shown."""

from decimal import Decimal
from typing import TYPE_CHECKING

import counterfoil as cf
from counterfoil.model.op_record import Op
from counterfoil.model.records import CaseRecord
from simulation.mirror import Stored

if TYPE_CHECKING:
    from simulation.checks import Checks


class Decisions:
    def __init__(self, checks: "Checks") -> None:
        self._checks, self._mirror = checks, checks.mirror
        self.previews: dict[str, list[str]] = {}
        """The steps that each undo was previewed to compensate, by the note that its person gave."""
        self._moved: dict[str, dict[str, Decimal]] = {}

    def sent(self, op: Op, sent: cf.Operation) -> None:
        """A write that waited behind a gate is on a ticket that was approved, and within its total."""
        tx = self._mirror.tx_of(op.id)
        if op.is_read or op.place.request == "retry" or not tx.plan_hash:
            return
        tickets = [
            gate for gate, _ in self._checks.approvals.values() if self._mirror.owners[gate.id] == tx.id
        ]
        own = (op.step, op.name, sent.args.item.lower(), sent.args.cents)
        listing = [
            gate
            for gate in tickets
            if own
            in [(each.step, each.tool, each.args["item"].lower(), each.args["cents"]) for each in gate.steps]
        ]
        gates = [
            self._mirror.gate(each.approval.gate)
            for each in self._mirror.ops_of(tx)
            if each.step in op.place.after
        ]
        follows = any(
            gate and gate.step and gate.decision and gate.decision.choice == "approve" for gate in gates
        )
        if tx.plan_gate or follows:
            self._checks.require(listing, "P8", f"{own} was released by an approval that didn't show it")
        for gate in listing if op.terms.amount else ():
            moved = self._moved.setdefault(gate.id, {})
            moved[op.step] = Decimal(sent.args.cents) / 100
            within = sum(moved.values()) <= gate.totals.get("USD", 0)
            self._checks.require(within, "P8", f"{moved} is more than the total {gate.totals} that was shown")

    def storing(self, stored: Stored) -> None:
        tx, was = stored.tx, self._mirror.txs.get(stored.tx.id)
        if was and tx.turn and len(tx.undos) > len(was.undos) and tx.undos[-1].note in self.previews:
            shown, scope = self.previews[tx.undos[-1].note], [*(tx.turn.scope or ())]
            self._checks.require(
                scope == shown, "P8", f"an undo was previewed as {shown}, and undoes {scope}"
            )
        for case in stored.awaited:
            chosen = (
                case.decision and case.decision.by and not self._mirror.awaited.get(case.id, case).decision
            )
            if chosen and isinstance(case, CaseRecord) and case.kind in ("duplicate", "late_effect"):
                surplus = [each.reference for each in self._mirror.ops[case.op or ""].outcome.surplus_effects]
                unseen = [each for each in surplus if each and each not in case.summary]
                self._checks.require(
                    not unseen, "P8", f"a choice settled {unseen}, which its case didn't show"
                )
