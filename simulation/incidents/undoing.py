"""Each step that is undone or withdrawn: who asked for that, and whether it was its turn."""

from typing import TYPE_CHECKING

import counterfoil as cf
from counterfoil.model.op_record import Op
from counterfoil.model.records import Tx
from counterfoil.model.states import GONE, UNSENT, State as S
from simulation.incidents.memory import Recalled
from simulation.shapes.checks import is_setter

if TYPE_CHECKING:
    from simulation.incidents.checks import Checks


class Undoing:
    def __init__(self, checks: "Checks") -> None:
        self._checks, self._world, self._mirror = checks, checks.world, checks.mirror
        self._require, self._outside, self._memory = checks.require, checks.providers, checks.memory

    def begun(self, tx: Tx, old: Op, op: Op) -> None:
        """A step has moved to COMPENSATING."""
        if self._has_other_cause(tx, old, op):
            return
        listing = [each for each in self._memory.recalls if each.to_undo(op.id)]
        self._require(listing, "as previewed", f"{op.name} is being undone, and no preview listed it")
        running = [each for each in listing if not (each.is_cancelled or each.has_ended)]
        self._require(running, "cancel", f"{op.name} is being undone by a recall that is over")
        unchanged = [each for each in running if self._is_as_shown(each, op)]
        self._require(unchanged, "as previewed", f"{op.name} is being undone, though it has changed")
        in_turn = [each for each in unchanged if not self._standing_takers(each, op)]
        self._require(in_turn, "order", f"{op.name} is being undone, and a step that took its result stands")
        reached = self._world.reached
        reached["undone after its taker"] += any(each.state is S.COMPENSATED for each in self.takers(op))
        reached["recall in an open transaction"] += not tx.sealed and tx.forward
        reached["confirmed hold recalled"] += op.outcome.captured
        reached[f"{op.contract.shape} recalled"] += 1

    def leaving(self, sent: cf.Operation) -> None:
        """A compensation leaves a worker."""
        op = self._mirror.ops[(sent.undoes.confirms or sent.undoes).id]
        if not self._checks.can_judge(op) or op.outcome.resume_state:
            return
        # A write that changed nothing is committed without having landed.
        self._require(self._outside.happened(op) or is_setter(op), "P3", f"{op.name} is undone blindly")
        for each in (op, *self._checks.children(op, "confirm")):
            is_open = each.in_doubt and self._outside.can_land(each)
            self._require(not is_open, "P3", f"{op.name} is undone while {each.name} can still land")
        self._require(sent.labels == op.labels, "find", f"the undo of {op.name} has lost its labels")

    def rejected(self, tx: Tx, op: Op) -> None:
        # An irreversible call is refused while its agent hasn't read of the recall.
        if (
            "ecalled" in op.outcome.reason
            and not op.outcome.refusal
            and op.is_shown
            and not op.place.alternate
        ):
            ways = [each for each in self._mirror.ops_of(tx) if each.step == op.step]
            is_listed = any(self._memory.covering(each.id) for each in ways)
            self._require(
                is_listed or self._was_in_flight(tx, op),
                "as previewed",
                f"{op.step} was withdrawn, and no preview listed it",
            )

    def turned_back(self, tx: Tx) -> None:
        """All of it will be undone, so that must be for a cause of its own."""
        assert tx.turn
        ops, cases = self._mirror.ops_of(tx), self._mirror.cases_of(tx)
        has_failed = any(
            each.outcome.failed or (each.state in GONE and "ecalled" not in each.outcome.reason)
            for each in ops
        )
        is_over = tx.expires_at and self._world.now() >= tx.expires_at - 0.01
        has_lapsed = any(each.lapses_at for each in ops) and "lapse" in tx.turn.reason
        is_asked = tx.workflow in self._memory.stopped or tx.turn.by or tx.denials or cases
        has_cause = is_over or has_lapsed or is_asked or (has_failed and "ecalled" not in tx.turn.reason)
        # Its agent made a call after the recall, was refused, and committed without accepting that.
        refused = (each.step for each in ops if each.outcome.refusal and not each.stop.recall)
        is_unaccepted = tx.sealed and any(tx.turn.reason.startswith(f"Step {each!r}") for each in refused)
        self._require(
            has_cause or is_unaccepted, "as previewed", f"a recall has turned all of {tx.intent} back"
        )

    def audit(self) -> None:
        for op in self._mirror.ops.values():
            if op.role == "step" and self._checks.can_judge(op):
                self._require(self._outside.undoings(op) < 2, "P1", f"{op.name} was undone twice")

    def takers(self, op: Op) -> list[Op]:
        """The steps that took its result, by `$from` or by naming it. Agents put both in a step's memo."""
        steps = [each for each in self._mirror.ops.values() if each.role == "step" and op.outcome.reference]
        return [each for each in steps if each.terms.shown.get("memo") == op.outcome.reference]

    def _was_in_flight(self, tx: Tx, op: Op) -> bool:
        """At the preview of a recall that stopped its plan. It then did nothing, and isn't retried."""
        recall = next((each for each in self._memory.recalls if tx.turn and each.id == tx.turn.request), None)
        if recall is None or not op.attempts.count:
            return False
        then = recall.ops.get(op.id)
        return then is None or then.state not in UNSENT or then.attempts.count < op.attempts.count

    def _has_other_cause(self, tx: Tx, old: Op, op: Op) -> bool:
        is_turned = tx.turn and (tx.turn.scope is None or op.step in tx.turn.scope)
        is_chosen = old.state is S.MANUAL_REVIEW and any(
            each.op == op.id and each.decision and each.decision.by for each in self._mirror.cases_of(tx)
        )
        is_no_good = op.outcome.failed or op.outcome.resume_state
        return bool(is_turned or is_chosen or is_no_good or op.place.excuse == "taken_back")

    def _is_as_shown(self, recall: Recalled, op: Op) -> bool:
        shown = recall.to_undo(op.id)
        assert shown
        given = [each for each in self._checks.replays_of(op) if each.state is S.COMMITTED]
        relying = [self._mirror.tx_of(each.id) for each in given]
        # One that has been erased goes by another name since.
        names = [{tx.intent, self._mirror.erased.get(tx.id, tx).intent} for tx in relying]
        all_shown = all(each & {shown.intent, *shown.relied_on_by} for each in names)
        return op.undo is not None and shown.compensation == op.undo.name and all_shown

    def _standing_takers(self, recall: Recalled, op: Op) -> list[Op]:
        listed = [each for each in self.takers(op) if recall.covers(each.id)]
        return [each for each in listed if self._checks.can_judge(each) and not self._outside.is_gone(each)]
