"""P7: all that an agent asked for, and was told is done, is in the providers' records.

What was asked is written down by the agent, in its own words, and is never read back from the ledger.
"""

from typing import TYPE_CHECKING, NamedTuple

import counterfoil as cf
from counterfoil.model.op_record import Op
from counterfoil.model.records import Tx
from counterfoil.model.states import GONE, State, Status
from counterfoil.model.values import Message
from simulation.mirror import Stored

if TYPE_CHECKING:
    from simulation.checks import Checks


class Call(NamedTuple):
    asked: Message
    at: float
    op: str
    could_add: bool
    """An open transaction that has been committed gives its old receipts, however old."""


class Wishes:
    def __init__(self, checks: "Checks") -> None:
        self._checks = checks
        self._calls: list[Call] = []
        self._plans: list[tuple[Message, str]] = []
        self._accepted: dict[str, set[str] | None] = {}
        """For each workflow, the failures that its commits named. None once one of them has named nothing."""
        self._done: dict[str, Op] = {}
        self._done_at: dict[str, float] = {}
        self._committed: set[str] = set()

    def called(self, asked: Message, at: float, receipt: cf.Receipt | None) -> None:
        if receipt and asked["tool"] != "read":
            tx = self._checks.mirror.tx_of(receipt.operation_id)
            could_add = tx.plan_hash is not None or (tx.forward and not tx.sealed)
            self._calls.append(Call(asked, at, receipt.operation_id, could_add))

    def waited(self, receipt: cf.Receipt, ran_out: bool, stop_at_gate: bool) -> None:
        unsent = receipt.current_state is State.PREPARED and not (stop_at_gate and receipt.gate)
        self._checks.require(ran_out or not unsent, "P7", f"the call of {receipt.step} stopped waiting early")

    def submitted(self, plan: Message, transaction: str) -> None:
        self._plans.append((plan, transaction))

    def committing(self, workflow: str, despite: list[str] | None) -> None:
        named = self._accepted.get(workflow, set())
        self._accepted[workflow] = None if despite is None or named is None else named | {*despite}

    def stored(self, stored: Stored) -> None:
        for op in stored.ops:
            if op.state is State.COMMITTED and op.id not in self._done:
                self._done[op.id], self._done_at[op.id] = op, self._checks.world.now()
        if stored.tx.status is Status.COMMITTED and stored.tx.id not in self._committed:
            self._committed.add(stored.tx.id)
            self._check_failures(stored.tx)

    def audit(self) -> None:
        require = self._checks.require
        for asked, at, name, could_add in self._calls:
            if op := self._done.get(name):
                require(self._grants(op, asked), "P7", f"{asked} was answered with another effect's receipt")
                window = op.contract.identity_for
                # One that is still unsettled doesn't lapse.
                could_add = could_add and at > self._done_at[name]
                stale = could_add and window is not None and at >= (op.outcome.confirmed_at or at) + window
                require(
                    not stale, "P7", f"{asked} was answered with a receipt from before its identity lapsed"
                )
        for plan, tx in self._plans:
            ops = [op for op in self._done.values() if self._checks.mirror.owners[op.id] == tx]
            for step in plan["steps"] if tx in self._committed else ():
                ways = [step, *step.get("otherwise", ())]
                done = any(way["tool"] == "read" or any(self._grants(op, way) for op in ops) for way in ways)
                require(done, "P7", f"a plan was committed, and its step {step} never happened")

    def _grants(self, op: Op, asked: Message) -> bool:
        wanted = (asked["tool"], asked["args"]["item"].lower(), asked["args"]["inCents"])
        effects = [each for each in self._checks.providers.under(op.binding.key) if each.happened]
        made = [(each.handler.key, each.op.args.item.lower(), each.op.args.cents) for each in effects]
        return wanted in made or not self._checks.is_honest(op)

    def _check_failures(self, tx: Tx) -> None:
        if (named := self._accepted.get(tx.workflow)) is None or tx.plan_hash:
            return
        steps = [op for op in self._checks.mirror.ops_of(tx) if op.role == "step"]
        for op in (each for each in steps if each.state in GONE and each.step not in named):
            again = any(each.seq > op.seq and each.tool == op.tool for each in steps)
            self._checks.require(
                again, "P7", f"{tx.intent} committed past {op.step}, which its agent didn't name"
            )
