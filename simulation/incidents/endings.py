"""How a transaction ends, where a recall has taken something from it."""

from typing import TYPE_CHECKING

from counterfoil.model.op_record import Op
from counterfoil.model.records import Tx
from counterfoil.model.states import GONE, State as S, Status
from simulation.incidents.tools import is_shaped
from simulation.shapes.tools import NEVER_UNDONE

if TYPE_CHECKING:
    from simulation.incidents.checks import Checks


def check_ending(checks: "Checks", tx: Tx) -> None:
    steps = [op for op in checks.mirror.ops_of(tx) if op.role == "step"]
    if tx.status is Status.COMMITTED:
        _committed(checks, tx, steps)
    elif tx.status is Status.CLOSED:
        stays = [op for op in steps if op.state not in GONE and not op.is_read]
        is_recalled = tx.turn and tx.turn.scope == ()
        checks.require(
            stays or checks.mirror.cases_of(tx) or not is_recalled,
            "P4",
            f"{tx.intent} is closed, though nothing of it stands",
        )
    else:
        own = [op for op in steps if is_shaped(op) and not op.binding.replays and op.tool != NEVER_UNDONE]
        left = [op.step for op in own if op.state not in GONE]
        checks.require(not left, "P4", f"{tx.intent} is {tx.status}, but {left} stand")


def replays_a_lost_call(checks: "Checks", tx: Tx, op: Op) -> bool:
    """Its receipt then says that it is undone, and the transaction may do without it."""
    first = checks.mirror.ops.get(op.binding.replays or "")
    is_own = first and first.state in GONE and checks.mirror.owners[first.id] == tx.id
    return bool(is_own and (not tx.plan_hash or op.place.optional or op.place.needs))


def _committed(checks: "Checks", tx: Tx, steps: list[Op]) -> None:
    memory, reached = checks.memory, checks.world.reached
    done = {op.step for op in steps if op.state is S.COMMITTED}
    for op in (each for each in steps if each.state is S.COMMITTED and is_shaped(each)):
        source = checks.mirror.ops[op.binding.replays or op.id]
        is_undone = checks.providers.undoings(source) and not replays_a_lost_call(checks, tx, op)
        checks.require(not is_undone, "commit", f"{tx.intent} is committed, and its {op.name} is undone")
    for op in (each for each in steps if each.step not in done):
        if tx.plan_hash:
            is_optional = any(
                each.place.optional or each.place.needs for each in steps if each.step == op.step
            )
            checks.require(is_optional, "commit", f"{tx.intent} is committed without {op.step}")
            reached["batch goes on"] += bool(op.stop.recall)
        elif op.stop.recall and not (op.outcome.failed or op.place.excuse in ("taken_back", "retried")):
            is_known = op.id in memory.told or op.step in memory.despite[tx.workflow]
            is_known = is_known or memory.was_read_twice(tx.intent)
            checks.require(
                is_known, "commit", f"{tx.intent} is committed, and never heard of {op.step}'s recall"
            )
            reached["commit after a recall"] += 1
