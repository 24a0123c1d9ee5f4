"""The guards of halts, recalls and searches, each as the patches that take it out."""

from typing import Any
from unittest.mock import patch

from counterfoil.core import search
from counterfoil.core.admission import halts
from counterfoil.core.facts import Facts
from counterfoil.core.lifecycle import direction, optional, readiness
from counterfoil.core.recall import checks, selection, turns
from counterfoil.core.review.roles import authorize_among
from counterfoil.engine import indexing, recalling
from counterfoil.engine.engine import Engine
from counterfoil.engine.requests import halts as halt_requests
from counterfoil.ledger import halts as stored
from counterfoil.ledger.unit import Unit
from counterfoil.model.incident_records import UNFINISHED, HaltRecord, Item, RecallRecord
from counterfoil.model.op_record import Op
from simulation.patches import Patches, calling_with


def _halt_claims() -> Patches:
    """A halt refuses requests, and what is unsent still leaves."""

    def unknown_to_the_trigger(unit: Unit, halt: HaltRecord) -> None:
        unit.run(stored._ADD, id=halt.id, agent="", tenant=halt.tenant, body=halt.model_dump_json())

    return {readiness._is_held: lambda *_: False, stored.add: unknown_to_the_trigger}


def _halt_requests() -> Patches:
    """A halt holds what is unsent, and its agent can add more."""
    return {halts.require_free: lambda *_: None}


def _release_wakes() -> Patches:
    """A release tells no workflow."""
    unfinished = halt_requests._unfinished

    async def only_while_halted(engine: Engine, halt: HaltRecord, tenant: str | None) -> Any:
        is_halted = await engine.ledger.read(lambda unit: stored.get(unit, halt.id))
        return await unfinished(engine, halt, tenant) if is_halted else []

    return {unfinished: only_while_halted}


def _only_listed() -> Patches:
    """A plan that loses a step to a recall is undone whole."""
    return {direction.stop_for_recall: lambda f, op: direction.turn_back(f, "A step was recalled.")}


def _unchanged() -> Patches:
    """A recall undoes an operation whatever has changed since its preview."""
    return {selection.seen_of: lambda *_: {}}


def _takers_first() -> Patches:
    """A step doesn't wait for one that took its result."""
    return {turns.is_in_the_way: lambda later: False}


def _known_first() -> Patches:
    """An operation whose outcome is unknown is taken not to have happened."""
    take_turn = turns.take_turn

    def hasty(f: Facts, recall: Any, item: Item, in_the_way: Item | None) -> Item:
        is_unknown = f.ops[item.op].is_unsettled
        return item.finished("skipped") if is_unknown else take_turn(f, recall, item, in_the_way)

    return {take_turn: hasty}


def _gives_up() -> Patches:
    """A recall takes every operation to have changed."""
    return {selection.seen_of: lambda f, op, shown: {"others": str(f.now)}}


def _provider_check() -> Patches:
    """What a compensation answers counts as checked."""

    def credulous(f: Facts, item: Item, op: Op) -> Item:
        return item.but(checked=True).finished("undone")

    return {checks.begin: credulous}


def _recall_roles() -> Patches:
    """Any approver may decide a recall."""

    def lenient(*args: Any) -> None:
        authorize_among(*args[:-1])

    return {turns.decided: calling_with(turns.decided, turns, "authorize_among", lenient)}


def _recall_cancel() -> Patches:
    """A recall that is cancelled goes on."""
    step = recalling._next

    def heedless(*args: Any) -> Any:
        with patch.object(RecallRecord, "stages_to_do", UNFINISHED):
            return step(*args)

    return {step: heedless}


def _own_tenant() -> Patches:
    """A search is of every tenant."""
    search_for = search.search_for
    return {search_for: lambda r, tenant, now, **more: search_for(r, None, now, **more)}


def _catch_up() -> Patches:
    """A search goes by what has been indexed so far."""

    async def nothing(engine: Engine) -> None:
        return None

    return {indexing.catch_up: nothing}


def _still_needed() -> Patches:
    """A step is sent while one that it needs is in question, or has been lost."""
    return {optional.waits_for_what_it_needs: lambda f, op: False, optional._is_lost: lambda op: False}


REMOVALS = {
    "halt-claims": _halt_claims,
    "halt-requests": _halt_requests,
    "release-wakes": _release_wakes,
    "only-listed": _only_listed,
    "unchanged": _unchanged,
    "takers-first": _takers_first,
    "known-first": _known_first,
    "gives-up": _gives_up,
    "provider-check": _provider_check,
    "recall-roles": _recall_roles,
    "recall-cancel": _recall_cancel,
    "own-tenant": _own_tenant,
    "catch-up": _catch_up,
    "still-needed": _still_needed,
}
