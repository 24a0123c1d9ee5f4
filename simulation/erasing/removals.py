"""The rules of erasing and pruning that checks are there for, each as the patches that take it out."""

from typing import Any

from counterfoil.authoring import terms
from counterfoil.core import blanks
from counterfoil.core.erasing import decisions, removal
from counterfoil.core.lifecycle import outcomes, reconcile
from counterfoil.engine.erasing import searching, stages
from counterfoil.ledger import content, evidence, holders, postings, rotation, tables, totals
from counterfoil.model import identifiers
from counterfoil.model.op_record import Op, Outcome
from simulation.patches import Patches, calling_with


def _stub_identities() -> Patches:
    """An identity is looked for only among operations that haven't been pruned."""
    of_identity = holders.of_identity_later

    def unpruned(*args: Any) -> Any:
        found = of_identity(*args)
        return lambda: [each for each in found() if not each.op.erasure.is_pruned]

    return {of_identity: unpruned}


def _blank_identity() -> Patches:
    """An operation loses its identity with its arguments."""
    of_terms = blanks.of_terms
    return {of_terms: lambda given, **more: of_terms(given, **more).but(identity=None)}


def _erased_intent() -> Patches:
    """An intent no longer finds its transaction once that is erased."""
    return {identifiers.erased_workflow: lambda workflow: workflow}


def _fingerprint() -> Patches:
    """Any arguments fit those that were erased."""
    return {terms._fits: lambda kept, new: True}


def _unsettled() -> Patches:
    """A transaction loses its content however it stands."""
    return {removal.obstacle: lambda *_: None}


def _undo_window() -> Patches:
    """A transaction is pruned while it can still be undone."""
    return {removal.open_undo_window: lambda f: None}


def _prune_date() -> Patches:
    """A prune takes what had begun by its date."""
    return {searching.has_ended_by: lambda tx, before: tx.ended_at is not None}


def _whole_word() -> Patches:
    """A text is found within a longer word."""
    find = removal.find
    return {find: lambda *args: (found := find(*args))._replace(is_whole=bool(found.excerpt))}


def _erase_preview() -> Patches:
    """An erasure goes ahead whatever has changed since its preview."""
    return {decisions.check_selection: lambda erasure: None}


def _the_rest() -> Patches:
    """An erased transaction keeps its journal and its evidence."""
    return {content.remove_the_rest: lambda unit, erased: None}


def _unmatched() -> Patches:
    """Unmatched evidence is counted as removed, and stays."""
    return {evidence.remove_unmatched: lambda unit, piece: True}


def _as_kept() -> Patches:
    """Evidence is compared with an erased operation as it comes, and not as that would have kept it."""
    apply = reconcile.apply_evidence
    return {apply: calling_with(apply, Op, "as_kept", lambda op, finding: finding)}


def _erased_surplus() -> Patches:
    """A second effect of an erased operation is passed over."""
    add = outcomes.add_surplus
    return {add: lambda f, op, effect: op if op.is_erased else add(f, op, effect)}


def _posting_sums() -> Patches:
    """The postings of a pruned operation are removed, and added to no sum."""
    add_up = postings.add_up
    return {add_up: calling_with(add_up, postings, "_ADD_SUM", postings._REMOVE_SUM)}


def _counted_once() -> Patches:
    """A stub that changes is counted as one more transaction."""
    return {totals.discount: lambda *_: None}


def _reported() -> Patches:
    """A blank doesn't say that a compensation's step has been told of its ending."""
    of_op = blanks.of_op
    return {of_op: lambda *args: of_op(*args).but(Outcome(reported=None))}


def _carry_on() -> Patches:
    """No sweep takes up an erasure whose worker has died."""

    async def idle(engine: Any) -> None:
        pass

    return {stages.resume_all: idle}


def _every_table() -> Patches:
    """A key's rotation leaves out the table of evidence."""
    rewrite = rotation._rewrite
    return {rewrite: lambda table, *rest: (None, 0) if table is tables.evidence else rewrite(table, *rest)}


REMOVALS = {
    "stub-identities": _stub_identities,
    "blank-identity": _blank_identity,
    "erased-intent": _erased_intent,
    "fingerprint": _fingerprint,
    "unsettled": _unsettled,
    "undo-window": _undo_window,
    "prune-date": _prune_date,
    "whole-word": _whole_word,
    "erase-preview": _erase_preview,
    "the-rest": _the_rest,
    "unmatched": _unmatched,
    "as-kept": _as_kept,
    "erased-surplus": _erased_surplus,
    "posting-sums": _posting_sums,
    "counted-once": _counted_once,
    "reported": _reported,
    "carry-on": _carry_on,
    "every-table": _every_table,
}
