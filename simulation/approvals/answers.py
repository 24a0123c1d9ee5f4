"""What agents are told, against the providers' records."""

from typing import TYPE_CHECKING

import counterfoil as cf
from counterfoil.model.states import GONE, State, Status
from counterfoil.model.values import Message
from simulation.approvals.tools import Call

if TYPE_CHECKING:
    from simulation.approvals.checks import Checks


class Answers:
    def __init__(self, checks: "Checks") -> None:
        self._checks, self._mirror, self._reached = checks, checks.mirror, checks.world.reached
        self.withdrawn: list[str] = []
        """The operations that `tx.undo` has taken."""

    def receipt(self, asked: Call, receipt: cf.Receipt) -> None:
        """One that says that it is done has the arguments that were sent, and owns up to an amendment."""
        if receipt.current_state is State.COMMITTED:
            sent = [Call.of(receipt.tool, each.op.args) for each in self._checks.providers.under(receipt.key)]
            told = Call.of(receipt.tool, self._whole(receipt).args)
            self._checks.require(sent == [told], "receipt", f"it says {told}, and the provider has {sent}")
            if told != asked:
                self._reached["first request gets the amended receipt"] += receipt.replayed
                self._checks.require(
                    receipt.amended_by, "receipt", f"{asked} became {told}, and it doesn't say so"
                )

    def taken_back(self, receipt: cf.Receipt) -> None:
        self.withdrawn.append(receipt.operation_id)
        if receipt.current_state in GONE:
            self._reached[f"taken back: {receipt.current_state}"] += 1
            self._checks.require(
                not self._stands(receipt.operation_id), "taken back", f"{receipt.step} stands"
            )

    def report(self, steps: list[Message], report: cf.Report) -> None:
        """Of a plan that has ended."""
        if report.status != Status.COMMITTED:
            return
        report = report.model_copy(update={"receipts": [*map(self._whole, report.receipts)]})
        live = {each.op.key: each.op.id for each in self._checks.live_effects()}
        found = [each for each in report.receipts if each.key in live]
        # Another transaction's effect makes a step done only if its turn came.
        done = {
            each.step
            for each in found
            if live[each.key or ""] == each.operation_id or each.current_state is State.COMMITTED
        }
        cut_off = {each["id"] for each in steps if not done >= {*(each["after"] or ())}}
        needed = {each["id"] for each in steps if not each["optional"]} - cut_off
        require, left = self._checks.require, len(steps) - len(done)
        require(needed <= done, "optional", f"{report.intent} is committed without {sorted(needed - done)}")
        # One that is replayed was done before its turn.
        went_ahead = [
            each.step
            for each in report.receipts
            if each.step in cut_off and each.attempts and not each.replayed
        ]
        require(not went_ahead, "optional", f"{went_ahead} went ahead without a step that they need")
        counts = (report.total, report.done, report.failed + report.skipped)
        # One that was cut off may have failed by itself before its turn.
        failed = {each.step for each in report.receipts if each.refusal or each.sent_back_by}
        is_true = counts == (len(steps), len(done), left) and len(
            cut_off - failed - done
        ) <= report.skipped <= len(cut_off)
        require(
            is_true,
            "counts",
            f"{report._counts()} In truth {sorted(done)} are done, and {sorted(cut_off)} cut off",
        )
        self._reached["optional step fails alone"] += bool(report.failed and done)
        self._reached["step skipped"] += report.skipped

    def audit(self) -> None:
        for name in self.withdrawn:
            if (tx := self._mirror.tx_of(name)).status is Status.COMMITTED:
                self._reached["committed without a call that was taken back"] += 1
                self._checks.require(
                    not self._stands(name), "taken back", f"{tx.intent} is committed with it"
                )

    def _whole(self, receipt: cf.Receipt) -> cf.Receipt:
        """With what the mirror remembers, if it has been erased."""
        op = self._mirror.ops[receipt.operation_id]
        remembered = {"step": op.step, "args": op.terms.shown, "refusal": op.outcome.refusal}
        return receipt.model_copy(update=remembered) if receipt.erased else receipt

    def _stands(self, op_id: str) -> bool:
        return any(each.op.id == op_id for each in self._checks.live_effects())
