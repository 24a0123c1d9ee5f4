"""Nothing of a halted agent's leaves, and once nothing holds it back, all work goes on."""

from typing import TYPE_CHECKING

from counterfoil.model.incident_reports import Halt
from counterfoil.model.op_record import Op
from counterfoil.model.records import Tx
from counterfoil.model.states import UNSENT

if TYPE_CHECKING:
    from simulation.incidents.checks import Checks

# Longer than any run of trouble here, and far shorter than a workflow's hourly look.
PROMPTLY = 900.0

Scope = tuple[str, str | None]
"""An agent, and a tenant or None for all."""


class Halts:
    def __init__(self, checks: "Checks") -> None:
        self._checks, self._world, self._mirror = checks, checks.world, checks.mirror
        self.in_force: set[Scope] = set()
        """From when `halt` returns until `release` is asked for."""
        self._holds = 0
        self._freed_at = 0.0

    def hold(self) -> None:
        """Someone is about to halt or to pause."""
        self._holds += 1

    def free(self) -> None:
        """That has been lifted."""
        self._holds -= 1
        self._freed_at = self._world.now()
        self.expect_progress()

    def expect_progress(self) -> None:
        self._world.loop.call_later(PROMPTLY + 1, self._nothing_has_stalled)

    def answered(self, scope: Scope, before: dict[str, Op], halt: Halt) -> None:
        """`before` has the operations as they were when it was asked for."""
        (agent, tenant), listed = scope, [each.operation_id for each in halt.unsent]
        self.in_force.add(scope)
        for op in self._mirror.ops.values():
            tx, was = self._mirror.tx_of(op.id), before.get(op.id)
            is_own = agent in (op.agent, tx.agent) and tenant in (None, tx.tenant)
            is_held = is_own and op.role in ("step", "confirm") and op.state in UNSENT
            if (
                is_held
                and was
                and was.is_shown
                and (was.state, was.attempts.count) == (op.state, op.attempts.count)
            ):
                self._checks.require(op.id in listed, "halted", f"a halt holds {op.id}, and doesn't say so")
            is_shown_rightly = op.id not in listed or tenant in (None, tx.tenant)
            self._checks.require(
                is_shown_rightly, "tenants", f"{tenant} was shown {op.id}, of another tenant"
            )

    def added(self, tx: Tx, op: Op) -> None:
        if op.role == "step" and op.place.request != "retry":
            is_free = not self._is_halted(op.agent, tx)
            self._checks.require(is_free, "halted", f"{op.agent} has added {op.name} while it is halted")

    def claimed(self, tx: Tx, op: Op) -> None:
        is_halted = self._is_halted(op.agent, tx) or self._is_halted(tx.agent, tx)
        is_doomed = op.stop.recall or (tx.turn and tx.turn.scope is None)
        if len(op.doubt.attempts) > 1 and op.undo and is_doomed:
            self._world.reached["resent to be undone"] += 1
        elif op.role in ("step", "confirm"):
            self._checks.require(not is_halted, "halted", f"{op.name} was claimed for a halted agent")
            self._world.reached["others work during a halt"] += bool(self.in_force)
        else:
            self._world.reached["undone during a halt"] += is_halted

    def stored(self, old: Op | None, op: Op) -> None:
        if op.stop.halted_by:
            kind = "confirm" if op.role == "confirm" else "retry" if op.attempts.count else "step"
            self._world.reached[f"{kind} held"] += 1
        elif old and old.stop.halted_by and op.state in UNSENT:
            self._world.reached["let go on release"] += 1

    def _is_halted(self, agent: str, tx: Tx) -> bool:
        return bool({(agent, None), (agent, tx.tenant)} & self.in_force)

    def _nothing_has_stalled(self) -> None:
        since = self._world.now() - PROMPTLY
        if self._holds or self._freed_at > since:
            return
        mirror = self._mirror
        waiting = {mirror.owners[each.id] for each in mirror.awaited.values() if not each.decision}
        waiting |= {mirror.owners[op.id] for op in mirror.ops.values() if op.in_doubt and op.live}
        for tx in mirror.txs.values():
            is_idle = tx.ended_at is None and self._checks.changed_at[tx.id] < since
            self._checks.require(
                not is_idle or tx.id in waiting,
                "promptly",
                f"{tx.intent} is {tx.status}, and waits for nothing",
            )
