"""Why a recall may fail to undo an operation. With none of these causes, it must undo it."""

from typing import TYPE_CHECKING

from counterfoil.model.incident_records import Item
from counterfoil.model.op_record import Op
from counterfoil.model.states import GONE, State as S
from simulation.incidents.memory import Recalled
from simulation.shapes.checks import is_setter

if TYPE_CHECKING:
    from simulation.incidents.checks import Checks


def cause_of(checks: "Checks", recall: Recalled, item: Item, op: Op) -> str | None:
    """The cause that its reason gives, if that is true."""
    mirror, outside = checks.mirror, checks.providers
    tx, then = mirror.tx_of(op.id), recall.ops.get(op.id)
    own = [op, *(each for each in mirror.ops.values() if each.parent == op.id)]
    others = [each for each in mirror.ops.values() if mirror.owners[each.id] != tx.id]
    own_tx = [each for each in mirror.ops.values() if mirror.owners[each.id] == tx.id]
    cases = [each for each in mirror.cases_of(tx) if not each.decision]
    named = [each for each in mirror.ops.values() if each.id in item.reason and each.id != op.id]

    def is_given_out() -> bool:
        return any(recall.ops.get(each.id) != each for each in checks.replays_of(op))

    def is_contended() -> bool:
        unfinished = [each for each in others if mirror.tx_of(each.id).active]
        shared = [each for each in unfinished if {*each.terms.locks} & {*op.terms.locks}]
        return bool(shared) or any(
            each.terms.identity == op.terms.identity for each in (*unfinished, *own[1:])
        )

    def is_overwritten() -> bool:
        later = [each for each in mirror.ops.values() if each.terms.identity == op.terms.identity]
        later = [each for each in later if (each.binding.generation or 0) > (op.binding.generation or 0)]
        is_replaced = any(each.state not in GONE or recall.ops.get(each.id) != each for each in later)
        return is_setter(op) and bool(is_replaced or outside.writes_after(op) or outside.is_ambiguous(op))

    def is_in_trouble() -> bool:
        # Whoever decides a recall has every role that it needs.
        is_allowed = op.stop.recall == recall.id
        own_cases = [each for each in cases if each.op in [one.id for one in own]]
        true = [each for each in own_cases if not (each.kind == "undo_authority" and is_allowed)]
        return bool(true or op.state is S.CLOSED or op.outcome.resume_state)

    def is_irreversible_and_later(each: Op) -> bool:
        return each.contract.effect == "irreversible" and each.seq > op.seq

    was_sent = not recall.to_undo(op.id) and op.attempts.count
    was_confirmed = op.outcome.captured and not (then and then.outcome.captured)
    is_sealed = tx.sealed and not (tx.id in recall.txs and recall.txs[tx.id].sealed)
    # The first phrase that the reason has says which cause it gives.
    causes = {
        "have been erased": ("erased", lambda: op.is_erased),
        "nothing was written": ("overwritten", is_overwritten),
        "has taken its place": ("an alternate", lambda: any(each.step == op.step for each in named)),
        "it has been sent": ("sent", lambda: was_sent),
        "no compensation": ("sent", lambda: not op.undo and (was_sent or was_confirmed)),
        "its hold has been confirmed": ("confirmed or given out", lambda: was_confirmed),
        "has been given its receipt": ("confirmed or given out", is_given_out),
        "has been asked for after it": (
            "an irreversible call",
            lambda: any(map(is_irreversible_and_later, own_tx)),
        ),
        "was given its receipt": ("confirmed or given out", lambda: checks.replays_of(op)),
        "only replayed": ("replayed", lambda: op.binding.replays),
        "now committing": ("committing", lambda: is_sealed),
        "plan now needs it": ("a repeat needs it", lambda: any(each.binding.replays for each in own_tx)),
        "rests on it": (
            "another rests on it",
            lambda: any(recall.lists.get(each.id) == "failed" for each in named),
        ),
        "Recall it again": ("busy", is_contended),
        "reported as done": ("not shown by its lookup", lambda: not checks.can_judge(op)),
        "second effect": ("doubled", lambda: not checks.can_judge(op)),
        "its transaction waits": ("a case", lambda: cases),
        "a person closed": ("a case", lambda: any(each.state is S.CLOSED for each in own)),
        "had to run within": ("too late", lambda: op.undo_by and op.undo_by <= checks.world.now() + 0.01),
        "": ("a case", is_in_trouble),
    }
    name, is_true = next(cause for phrase, cause in causes.items() if phrase in item.reason)
    return name if is_true() else None
