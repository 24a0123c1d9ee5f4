"""Whether today's tools fit what the ledger holds, and taking on a new identity, new rules or a backup."""

from collections.abc import Collection
from contextlib import suppress
from functools import partial

from counterfoil.authoring.arguments import values_of
from counterfoil.authoring.catalog import Handler
from counterfoil.authoring.policy_mistakes import covered_by
from counterfoil.authoring.sums import Who
from counterfoil.authoring.terms import identify
from counterfoil.core.admission import series
from counterfoil.core.facts import Facts
from counterfoil.engine.engine import Engine, logger
from counterfoil.ledger import operations, overview, registry
from counterfoil.ledger.unit import Unit
from counterfoil.model import limits
from counterfoil.model.contract import UNDER_RULES
from counterfoil.model.errors import Refused, SetupError
from counterfoil.model.op_record import Binding, Op
from counterfoil.model.values import span

PAGE = 500
MIGRATING = "migrating"


async def check_tools(engine: Engine, migrate: Collection[str] = ()) -> None:
    catalog, ledger = engine.rules.catalog, engine.ledger
    if unknown := [name for name in migrate if name not in catalog]:
        raise SetupError(f"--migrate-identity names {unknown[0]}, which is not one of this worker's tools.")
    if gone := [tool for tool in await ledger.read(operations.tools_in_use) if tool not in catalog]:
        raise SetupError(
            f"The ledger has unresolved operations of {', '.join(gone)}, which this worker doesn't have. "
            "Put it back, with retired=True to keep new plans off it, until they have ended."
        )
    stored = await ledger.read(registry.identities)
    known = {tool: identity.removesuffix(UNDER_RULES) for tool, identity in stored.items()}
    changed = [each for each in catalog.tools if known.get(each.key) != each.contract.identity_spec]
    moving, named = [], {catalog[name].contract.identity_name for name in migrate}
    for handler in changed:
        first = partial(operations.of_tool, tool=handler.key, after="", most=1)
        used = await ledger.read(first) if handler.key in known else []
        if known.get(handler.key) == MIGRATING and handler.contract.identity_name not in named:
            raise SetupError(
                f"The move of {handler.key} to another identity is under way, or was cut short. "
                f"To finish it, start one worker with --migrate-identity {handler.key}."
            )
        if used and handler.contract.identity_name not in named:
            raise SetupError(
                f"The identity of {handler.key} was {known[handler.key]} and is now "
                f"{handler.contract.identity_spec}, so a repeat of an earlier request would look new. "
                "Change it back, or stop the other workers and start one with "
                f"--migrate-identity {handler.key}."
            )
        if used:
            moving.append(handler)
    # A group's operations take their order together.
    groups = {each.contract.identity_name for each in moving}
    moving = [each for each in catalog.tools if each.contract.identity_name in groups]
    await _migrate(engine, moving)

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


async def _migrate(engine: Engine, handlers: list[Handler]) -> None:
    """Operations keep their keys. If this is cut short, running it again finishes it."""
    found = []
    for handler in handlers:
        # Until it is finished this fits no worker, so none binds an operation that would be missed.
        await engine.ledger.write(partial(registry.set_identity, tool=handler.key, identity=MIGRATING))
        after = ""
        while rows := await engine.ledger.read(
            partial(operations.of_tool, tool=handler.key, after=after, most=PAGE)
        ):
            after = rows[-1][0]
            ops = ((Op.from_row(body), tx) for _, tx, body in rows)
            found += [
                (op.binding.bound_at or op.created_at, series.generation(op), op.id, tx, op.tool)
                for op, tx in ops
            ]
    # Oldest first, so that where two now share an identity, the newer has the higher generation.
    for *_, op, tx, tool in sorted(found):
        work = partial(_reidentify, engine.rules.catalog[tool], op)
        await engine.change(engine.by_id(tx), work, needs_next=lambda _: False)
    if handlers:
        names = ", ".join(each.key for each in handlers)
        logger.info("Moved %d operations of %s to their new identity", len(found), names)


def _reidentify(handler: Handler, op_id: str, f: Facts) -> None:
    op = f.ops[op_id]
    try:
        model = handler.signature.read(op.terms.args)
    except Refused as refused:
        raise SetupError(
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
