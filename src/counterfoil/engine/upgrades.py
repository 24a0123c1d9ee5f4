"""Whether today's tools fit what the ledger holds, and taking on a new identity, new rules or a backup."""

import math
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from counterfoil.authoring.arguments import values_of
from counterfoil.authoring.catalog import Handler
from counterfoil.authoring.policy_mistakes import covered_by
from counterfoil.authoring.sums import Who
from counterfoil.authoring.terms import identify
from counterfoil.core.admission import series
from counterfoil.core.admission.identity import window_of
from counterfoil.core.facts import Facts
from counterfoil.engine.engine import Engine, logger
from counterfoil.ledger import content, operations, overview, registry
from counterfoil.ledger.unit import Unit
from counterfoil.model import limits
from counterfoil.model.contract import UNDER_RULES
from counterfoil.model.errors import Refused, SetupError
from counterfoil.model.op_record import Binding, Op
from counterfoil.model.values import span

Pages = Callable[..., list[tuple[str, Op]]]

PAGE = 500
MIGRATING = "migrating"


class ToolsDontFit(SetupError):
    """The ledger holds work that today's tools would misread."""


class Migration(NamedTuple):
    """What `check_tools` may move to a new identity, and what it may leave behind to be done again."""

    tools: Collection[str] = ()
    without_erased: bool = False
    without_unfit: bool = False
    """Those whose arguments the tool no longer takes."""


async def check_tools(engine: Engine, migration: Migration | None = None) -> None:
    catalog, ledger, migration = engine.rules.catalog, engine.ledger, migration or Migration()
    if unknown := [name for name in migration.tools if name not in catalog]:
        raise SetupError(f"--migrate-identity names {unknown[0]}, which is not one of this worker's tools.")
    if gone := [tool for tool in await ledger.read(operations.tools_in_use) if tool not in catalog]:
        raise ToolsDontFit(
            f"The ledger has unresolved operations of {', '.join(gone)}, which this worker doesn't have. "
            "Put it back, with retired=True to keep new plans off it, until they have ended."
        )
    stored = await ledger.read(registry.identities)
    known = {tool: identity.removesuffix(UNDER_RULES) for tool, identity in stored.items()}
    changed = [each for each in catalog.tools if known.get(each.key) != each.contract.identity_spec]
    moving, named = [], {catalog[name].contract.identity_name for name in migration.tools}
    for handler in changed:
        used = handler.key in known and await ledger.read(partial(_has_been_used, handler.key), slow=True)
        if known.get(handler.key) == MIGRATING and handler.contract.identity_name not in named:
            raise ToolsDontFit(
                f"The move of {handler.key} to another identity is under way, or was cut short. "
                f"To finish it, start one worker with --migrate-identity {handler.key}."
            )
        if used and handler.contract.identity_name not in named:
            raise ToolsDontFit(
                f"The identity of {handler.key} was {known[handler.key]} and is now "
                f"{handler.contract.identity_spec}, so a repeat of an earlier request would look new. "
                "Change it back, or stop the other workers and start one with "
                f"`counterfoil worker --migrate-identity {handler.key}`."
            )
        if used:
            moving.append(handler)
    # A group's operations take their order together.
    groups = {each.contract.identity_name for each in moving}
    moving = [each for each in catalog.tools if each.contract.identity_name in groups]
    for handler in () if migration.without_erased else moving:
        await _check_none_is_erased(engine, handler)
    await _migrate(engine, moving, migration.without_unfit)

    def remember(unit: Unit) -> None:
        for handler in [*changed, *moving]:
            registry.set_identity(unit, handler.key, handler.contract.identity_spec)

    if changed:
        await ledger.write(remember)


async def adopt_rules(engine: Engine) -> None:
    """Keep workers that know no rules off their tools, and bring the gates that are open under them."""
    catalog, policy, ledger = engine.rules.catalog, engine.rules.policy, engine.ledger
    ruled = {each.key for rule in policy.rules for each in covered_by(rule, catalog)}

    def mark(unit: Unit) -> str:
        for tool, identity in registry.identities(unit).items():
            if tool in ruled and identity == catalog[tool].contract.identity_spec:
                registry.set_identity(unit, tool, identity + UNDER_RULES)
        return registry.setting(unit, registry.RULEBOOK) or ""

    if await (ledger.write if ruled else ledger.read)(mark) == policy._rulebook:
        return
    for workflow in await ledger.read(overview.active, slow=True):
        with suppress(Refused):
            change = await engine.change(engine.by_workflow(workflow), lambda f: f.version)
            if change.next["version"] != change.value:
                await engine.tell_workflow(change)
    await ledger.write(lambda unit: registry.set_setting(unit, registry.RULEBOOK, policy._rulebook))


async def hold_after_restore(engine: Engine) -> None:
    """A backup doesn't know what was sent after it was made, so nothing is sent until a person has looked."""

    def pause(unit: Unit) -> None:
        names = {handler.contract.name for handler in engine.rules.catalog.values()}
        for name in sorted(names - registry.paused(unit).keys()):
            registry.set_paused(unit, name, "a restore")
        registry.set_setting(unit, registry.RESTORED, str(unit.now()))

    await engine.ledger.write(pause)
    # A workflow may be waiting for something that the ledger no longer has.
    for workflow in await engine.ledger.read(overview.active, slow=True):
        await engine.wake(workflow)
    logger.warning(
        "Every tool is paused. File evidence of what happened since the backup, then resume each. "
        "Evidence stands in for a send if it is filed before `counterfoil end-restore`, and within %s.",
        span(limits.RESTORE_SECONDS),
    )


def _has_been_used(tool: str, unit: Unit) -> bool:
    return bool(operations.of_tool(unit, tool, "", 1) or content.pruned_of_tool(unit, tool, "", 1))


async def _operations_of(engine: Engine, tool: str, pages: Pages) -> AsyncIterator[tuple[str, Op]]:
    after = ""
    while page := await engine.ledger.read(partial(pages, tool=tool, after=after, most=PAGE), slow=True):
        after = page[-1][1].id
        for each in page:
            yield each


async def _check_none_is_erased(engine: Engine, handler: Handler) -> None:
    """An identity is made from arguments, so one whose arguments are gone can't be moved."""
    now, contract = await engine.ledger.read(Unit.now), handler.contract
    for pages in () if contract.shape == "setter" else (operations.of_tool, content.pruned_of_tool):
        async for _, op in _operations_of(engine, handler.key, pages):
            window = window_of(op, contract) or math.inf
            if op.is_erased and op.stands and now < (op.outcome.confirmed_at or now) + window:
                raise ToolsDontFit(
                    f"{handler.key} has operations that were erased or pruned, such as {op.id}. "
                    "They can't be moved to a new identity, so a repeat of one would be done again. "
                    "Change the identity back, or accept that by adding --without-erased."
                )


async def _migrate(engine: Engine, handlers: list[Handler], without_unfit: bool) -> None:
    """Operations keep their keys. If this is cut short, running it again finishes it."""
    found = []
    for handler in handlers:
        # Until it is finished this fits no worker, so none binds an operation that would be missed.
        await engine.ledger.write(partial(registry.set_identity, tool=handler.key, identity=MIGRATING))
        found += [
            (op.binding.bound_at or op.created_at, series.generation(op), op.id, tx, op.tool)
            async for tx, op in _operations_of(engine, handler.key, operations.of_tool)
            if not op.is_erased
        ]
    # Oldest first, so that where two now share an identity, the newer has the higher generation.
    for *_, op, tx, tool in sorted(found):
        work = partial(_reidentify, engine.rules.catalog[tool], op, without_unfit)
        await engine.change(engine.by_id(tx), work, needs_next=lambda _: False)
    if handlers:
        names = ", ".join(each.key for each in handlers)
        logger.info("Moved %d operations of %s to their new identity", len(found), names)


def _reidentify(handler: Handler, op_id: str, without_unfit: bool, f: Facts) -> None:
    if (op := f.ops[op_id]).is_erased:
        return
    try:
        model = handler.signature.read(op.terms.args)
    except Refused as refused:
        if without_unfit:
            return
        raise ToolsDontFit(
            f"{op.id} of {f.tx.intent!r} has no value for the new identity: {refused.message} "
            "Give new arguments a default that fits the older operations."
        ) from None
    terms = op.terms.but(shown=model.model_dump(mode="json") | op.terms.shown)
    identity, business = identify(handler, values_of(model), terms, Who(op.agent, f.tx.tenant, f.tx.intent))
    if identity == op.terms.identity and not handler.contract.group:
        return
    generation = None
    if identity and op.binding.key and not op.binding.replays:
        f.shared.guard([identity])
        holders = f.shared.holders(identity)
        generation = 1 + max((each.op.binding.generation or 0 for each in holders), default=0)
    f.put(op, Binding(generation=generation), terms=op.terms.but(identity=identity, business=business))
    f.note("identity_migrated", business, op)
