"""Nothing is undone without a cause, and a denial undoes no more than its preview showed."""

from typing import TYPE_CHECKING

import counterfoil as cf
from counterfoil.model.op_record import SKIPPED, Op
from counterfoil.model.records import GateRecord, Tx
from counterfoil.model.states import State, Status
from simulation.approvals.memory import Said

if TYPE_CHECKING:
    from simulation.approvals.checks import Checks


class Undoing:
    def __init__(self, checks: "Checks") -> None:
        self._checks, self._mirror, self._reached = checks, checks.mirror, checks.world.reached
        self.optional: dict[str, set[str]] = {}
        """The optional steps of each intent's plan."""
        self.given_up: set[str] = set()
        """The intents that an agent has asked to abort or cancel."""
        self.committing: set[str] = set()
        self.taken_back: set[str] = set()
        """The operations that an agent has asked to undo."""
        self._sent_back_while_open: set[tuple[str, str]] = set()
        self._previewed: dict[str, set[str]] = {}

    def asked_to_take_back(self, receipt: cf.Receipt) -> None:
        """A repeat of a call stands for that call."""
        named = [op for op in self._mirror.ops.values() if op.step == receipt.step and op.role == "step"]
        for op in (each for each in named if self._mirror.tx_of(each.id).intent == receipt.intent):
            self.taken_back |= {op.id, op.binding.replays or op.id}

    def decided(self, tx: Tx, said: Said, has_turned: bool) -> None:
        if said.verb == "send_back" and not tx.sealed:
            self._sent_back_while_open |= {(tx.id, each.step) for each in said.gate.steps}
            self._reached["send-back in an open transaction"] += 1
        if said.with_preview and has_turned:
            shown = said.gate.denial_undoes if said.verb == "deny" or said.gate.send_back_undoes else []
            self._previewed[tx.id] = {each.undoes for each in shown}

    def turned(self, tx: Tx) -> None:
        gates = (each for each in self._mirror.awaited.values() if isinstance(each, GateRecord))
        now = self._checks.world.now()
        is_late = (tx.expires_at or now + 1) <= now or any(
            self._mirror.owners[each.id] == tx.id and each.due_at <= now for each in gates
        )
        if is_late or tx.intent in self.given_up or tx.id in self._checks.memory.denied:
            return
        can_fail = tx.plan_hash or tx.intent in self.committing
        if not (can_fail and any(self._is_fatal(tx, op) for op in self._mirror.ops_of(tx))):
            check = "optional" if tx.plan_hash else "stays open"
            self._checks.world.breach(
                check, f"{tx.intent} turned back with no cause: {tx.turn and tx.turn.reason}"
            )

    def _is_fatal(self, tx: Tx, op: Op) -> bool:
        has_failed = (
            op.role == "step"
            and op.state is State.REJECTED
            and not op.outcome.reason.startswith((SKIPPED, "not needed"))
        )
        # An undo that was refused excuses nothing.
        is_excused = op.id in self._checks.answers.withdrawn or (tx.id, op.step) in self._sent_back_while_open
        return has_failed and not is_excused and op.step not in self.optional.get(tx.intent, ())

    def leaving(self, op: Op) -> None:
        """The compensation of this step."""
        tx, require = self._mirror.tx_of(op.id), self._checks.require
        choices = [each.decision.choice for each in self._mirror.cases_of(tx) if each.decision]
        if op.id in self.taken_back or "compensate" in choices:
            return
        require(tx.turn, "taken back", f"{op.step} of {tx.intent} is undone, and nobody asked for that")
        if (shown := self._previewed.get(tx.id)) is not None:
            self._reached["undone as a denial's preview showed"] += 1
            require(op.id in shown, "preview", f"a denial undoes {op.step}, which its preview didn't show")

    def ended(self, tx: Tx) -> None:
        own = [each for each in self._checks.providers.effects if self._mirror.owners[each.op.id] == tx.id]
        for effect in (each for each in own if not each.op.undoes):
            if tx.status in (Status.COMPENSATED, Status.REJECTED):
                self._checks.require(
                    effect.state != "live", "P4", f"{tx.intent} is {tx.status}, but {effect.id} stands"
                )
            elif tx.status is Status.COMMITTED and effect.op.id not in self.taken_back:
                self._checks.require(
                    effect.state == "live", "taken back", f"{effect.id} of {tx.intent} is gone"
                )
