"""Erasing or pruning a few transactions, in one unit that is short enough to hold nobody up."""

from collections.abc import Collection, Sequence

from counterfoil.core.erasing import removal
from counterfoil.core.facts import Facts
from counterfoil.engine.engine import Engine
from counterfoil.engine.erasing import searching
from counterfoil.ledger import content, holders, recalls, search, transactions
from counterfoil.ledger.unit import Unit
from counterfoil.model.erasure_records import ErasureRecord
from counterfoil.model.identifiers import erased_workflow, superseded_workflow
from counterfoil.model.mentions import Sought

TRANSACTIONS_AT_ONCE = 20
# A unit takes no further transaction once it has this many.
OPERATIONS_AT_ONCE = 50


def erase_some(engine: Engine, unit: Unit, erasure: ErasureRecord) -> ErasureRecord:
    if erasure.selected.replays:
        return _follow_replays(engine, unit, erasure)
    due, sought = {**erasure.selected.transactions}, Sought(erasure.text or "")
    loaded: list[Facts] = []
    for name in [*due][:TRANSACTIONS_AT_ONCE]:
        if not _is_enough(loaded):
            del due[name]
            loaded.append(engine.by_id(name)(unit))
    # From here on, nobody can be given one of their receipts before it is erased.
    unit.guard(op.terms.identity for f in loaded for op in f.ops.values() if op.terms.identity)
    erased, being_recalled = [], recalls.being_recalled(unit)
    for f in loaded:
        if why := removal.obstacle(f, erasure.decision.by, being_recalled):
            erasure = erasure.leaving(f.tx.id, why)
        else:
            erased.append(f)
    erasure = _counting(erasure, erased)
    for f in erased:
        _make_way(unit, f)
        removal.erase(f, sought, erasure.decision)
        engine.store(unit, f)
    content.remove_the_rest(unit, erased)
    replayers = {
        tx.id for f in erased for op in f.ops for tx in f.shared.replayers(op, f.tx.id) if not tx.erased
    }
    replays = sorted(replayers - {*due, *erasure.selected.left, *(f.tx.id for f in loaded)})
    return _with_the_rest(erasure, due, replays)


def _follow_replays(engine: Engine, unit: Unit, erasure: ErasureRecord) -> ErasureRecord:
    """A replay has a copy of its receipt, and may have come by the text that way since the search."""
    due, replays = {**erasure.selected.transactions}, erasure.selected.replays
    for f in (engine.by_id(name)(unit) for name in replays[:TRANSACTIONS_AT_ONCE]):
        if f.tx.erased:
            continue
        if removal.find(f, Sought(erasure.text or ""), ()).is_whole:
            due[f.tx.id] = ()
            continue
        firsts = (holders.one(unit, op.binding.replays) for op in f.ops.values() if op.binding.replays)
        copies = removal.erase_copies(
            f, {each.op.id: each.op for each in firsts if each and each.op.is_erased}
        )
        engine.store(unit, f)
        search.refresh(unit, copies)
    return _with_the_rest(erasure, due, replays[TRANSACTIONS_AT_ONCE:])


def _with_the_rest(
    erasure: ErasureRecord, due: dict[str, tuple[str, ...]], replays: Sequence[str]
) -> ErasureRecord:
    erasure = erasure.but(selected=erasure.selected.but(transactions=due, replays=tuple(replays)))
    return erasure if due or replays else erasure.at_stage("tidying")


def prune_some(
    engine: Engine, unit: Unit, erasure: ErasureRecord, only: Collection[str] | None
) -> ErasureRecord:
    """`only` has those that were just exported. Another prune may have moved the page on since."""
    before, being_recalled = erasure.before or 0, recalls.being_recalled(unit)
    page = searching.ended_before(unit, erasure.tenant, before, erasure.after, TRANSACTIONS_AT_ONCE)
    pruned: list[Facts] = []
    for cursor, tx in page:
        if _is_enough(pruned) or (tx and only is not None and tx.id not in only):
            break
        erasure = erasure.but(after=cursor)
        # Another prune may have taken it, or a person have begun to undo it, before its row was locked.
        if tx is None or (f := engine.by_id(tx.id)(unit)).is_stub or not searching.has_ended_by(f.tx, before):
            continue
        why = searching.obstacle_to_pruning(f, erasure.decision.by, being_recalled)
        if erasure.exported_at is not None and content.last_changed_at(unit, tx.id) > erasure.exported_at:
            why = why or "it has changed since the exports began; prune again"
        if why:
            erasure = erasure.leaving(tx.id, why)
        else:
            pruned.append(f)
    erasure = _counting(erasure, pruned)
    for f in pruned:
        _make_way(unit, f)
        removal.prune(f)
    content.replace_with_stubs(unit, pruned)
    return erasure if page else erasure.at_stage("tidying")


def _is_enough(transactions: list[Facts]) -> bool:
    return sum(len(f.ops) for f in transactions) >= OPERATIONS_AT_ONCE


def _counting(erasure: ErasureRecord, removed: list[Facts]) -> ErasureRecord:
    return erasure.but(
        transactions=erasure.transactions + len(removed),
        operations=erasure.operations + sum(len(f.ops) for f in removed),
        undos_ended=erasure.undos_ended + sum(len(removal.undoable(f)) for f in removed),
    )


def _make_way(unit: Unit, f: Facts) -> None:
    """A worker of 0.1.0 may have taken an erased intent for a new one. The first keeps the name."""
    name = erased_workflow(f.tx.workflow)
    if name != f.tx.workflow and transactions.exists(unit, name, "workflow"):
        f.update(workflow=superseded_workflow(f.tx.id))
