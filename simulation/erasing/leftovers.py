"""What an erasure or a prune leaves once it has ended."""

import asyncio
import json
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from counterfoil.model.erasure_reports import Erasure
from counterfoil.model.values import Message
from simulation.erasing.losses import Asked
from simulation.erasing.rows import Row, has

if TYPE_CHECKING:
    from simulation.erasing.checks import Checks

# These have a text, and no excuse for storing it.
_HARMLESS = ("erase", "preview_erase", "advance")


@dataclass
class Attempt:
    request: str
    ended_at: float = math.inf


class Leftovers:
    def __init__(self, checks: "Checks") -> None:
        self._checks, self._world, self._mirror = checks, checks.world, checks.mirror
        self._attempts: list[Attempt] = []
        self._completed: list[Asked] = []

    def running(self, message: Message, task: asyncio.Task[Any]) -> None:
        """Temporal may run a request again long after its client has gone."""
        if message.get("verb", "advance") not in _HARMLESS:
            self._attempts.append(attempt := Attempt(json.dumps(message).lower()))
            task.add_done_callback(lambda _: setattr(attempt, "ended_at", self._world.now()))

    def erased(self, asked: Asked, report: Erasure) -> None:
        if report.status == "completed":
            self._completed.append(asked)
        self._is_gone(asked, report)

    def pruned(self, asked: Asked, report: Erasure) -> None:
        date = report.before.timestamp() if report.before else 0
        done = self._checks.rows.stubs() | {each.id for each in report.left}
        for tx in (each for each in self._mirror.txs.values() if asked.tenant in (None, each.tenant)):
            is_due = (tx.ended_at or math.inf) < date - 1e-5 and self._checks.changed_at[tx.id] < asked.at
            self._checks.require(
                tx.id in done or not is_due,
                "gone",
                f"a prune has passed over {tx.intent}, and doesn't say so",
            )

    def audit(self) -> None:
        for asked in self._completed:
            self._is_gone(asked, None)

    def _is_gone(self, asked: Asked, report: Erasure | None) -> None:
        """One that is incomplete answers for the transactions that it doesn't name."""
        text = asked.text or ""
        if any(each.ended_at >= asked.at and has(text, each.request) for each in self._attempts):
            self._world.reached["a later request has the text"] += 1
            return
        named: set[str | None] = set()
        if report and report.status != "completed":
            named = {None, *(each.id for each in report.left)}
            # A receipt of one that is left can still be given out, with all that it has.
            owners, replays = (
                self._mirror.owners,
                (op for op in self._mirror.ops.values() if op.binding.replays),
            )
            named |= {owners[op.id] for op in replays if owners[op.binding.replays or ""] in named}
            if any(has(text, each.intent) for each in report.left):
                # A step that has come to wait for it since the search says whom it waits for.
                waiting = (op for op in self._mirror.ops.values() if op.created_at >= asked.at)
                named |= {owners[op.id] for op in waiting if has(text, op.outcome.reason)}
        for row in self._checks.rows.every():
            if has(text, row.text) and row.tx not in named and not self._may_have_it(asked, row):
                where = self._mirror.txs[row.tx].intent if row.tx else "no transaction"
                self._world.breach("gone", f"{text} has been erased, and is in the {row.table} of {where}")
        self._world.reached["no row has the text"] += not named

    def _may_have_it(self, asked: Asked, row: Row) -> bool:
        tx = self._mirror.txs.get(row.tx or "")
        if asked.tenant not in (None, tx.tenant if tx else row.tenant):
            return True
        if row.table == "erasures":
            return any(each in row.text for each in self._checks.rows.running())
        # A provider may give a reference again, as in a list of what it has.
        is_reference = any(asked.text in op.outcome.seen for op in self._mirror.ops.values())
        return bool(is_reference and tx and not tx.erased and self._checks.changed_at[tx.id] >= asked.at)
