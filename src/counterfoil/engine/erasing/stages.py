"""Taking an erasure or a prune through its stages: searching, removing, tidying, and Temporal's histories."""

import asyncio
import logging
from collections.abc import Callable
from functools import partial

from counterfoil import _archive
from counterfoil.core.erasing import decisions, removal
from counterfoil.engine import exports
from counterfoil.engine.engine import Engine, logger
from counterfoil.engine.erasing import histories, removing, searching, tidying
from counterfoil.engine.matching import match_each
from counterfoil.ledger import content, erasures, evidence, registry, tables
from counterfoil.ledger.unit import Unit
from counterfoil.model.erasure_records import ErasureRecord, HistoryScan
from counterfoil.model.errors import Refused, Unavailable
from counterfoil.model.mentions import Sought
from counterfoil.model.values import Message, clean
from counterfoil.views.export import assembled, signed

# What is left to do inside the unit that stores a piece of work.
Piece = Callable[[Unit, ErasureRecord], ErasureRecord]

SHORTEST_REST = 0.005
SEARCH_SECONDS = 1.0
CACHE_SECONDS = 2.0
# A workflow closes a little after its transaction has ended.
CLOSING_SECONDS = 60.0


def begin(unit: Unit, erasure: ErasureRecord) -> ErasureRecord:
    """Asked again, it gives the first."""
    unit.guard([erasure.id])
    if first := erasures.get(unit, erasure.id):
        return first
    erasures.add(unit, erasure)
    return erasure


async def carry_on(engine: Engine, name: str) -> None:
    """Until it ends, or has to wait. Then a sweep, or a client that asks about it, calls this again."""
    erasure = await engine.ledger.write(lambda unit: erasures.lease(unit, name))
    while erasure and erasure.ended_at is None:
        began = engine.clock()
        try:
            piece = await _next_piece(engine, erasure)
            stored = await engine.ledger.write(partial(_store, erasure, piece))
        except Exception as error:
            return await _report(engine, erasure, error)
        # It rests as long as it works, so that sends aren't held up. A scan of histories paces itself.
        await asyncio.sleep(max(0 if erasure.scan else engine.clock() - began, SHORTEST_REST))
        erasure = stored


async def resume_all(engine: Engine) -> None:
    """For a sweep: those whose worker has died, and the prune that the retention setting asks for."""
    if engine.rules.policy.retention.keep:
        await _retain(engine)
    for name, has_lapsed in (await engine.ledger.read(erasures.running)).items():
        if has_lapsed:
            engine.spawn(carry_on(engine, name))


async def keep_cache_clean(engine: Engine) -> None:
    """Until cancelled. A stale copy is never used, but would stay in memory until it was pushed out."""
    last = None
    while True:
        await asyncio.sleep(CACHE_SECONDS)
        try:
            newest = await engine.ledger.read(partial(registry.setting, name=registry.ERASED))
        except Unavailable:
            continue
        if newest != last:
            engine.ledger.empty_cache()
        last = newest


def now_for_exports(unit: Unit) -> float:
    """Whatever changed by this time can be read from now on, and whatever changes later says so."""
    unit.outwait_readers_of(tables.settings)
    return unit.now()


def _store(done_for: ErasureRecord, piece: Piece, unit: Unit) -> ErasureRecord | None:
    """None if another worker has got further meanwhile."""
    if (erasure := erasures.get(unit, done_for.id)) is None or erasure.turn != done_for.turn:
        return None
    erasure = piece(unit, erasure.but(problem="")).but(turn=erasure.turn + 1)
    is_idle = erasure.decision.by is None and not (erasure.transactions or erasure.evidence)
    (erasures.remove if is_idle and erasure.ended_at is not None else erasures.put)(unit, erasure)
    return erasure


async def _next_piece(engine: Engine, erasure: ErasureRecord) -> Piece:
    if erasure.stage == "searching":
        return await _search(engine, erasure)
    if erasure.stage == "removing" and erasure.kind == "erase":
        return partial(removing.erase_some, engine)
    if erasure.stage == "removing":
        is_exporting = erasure.decision.by is None and erasure.exported_at is not None
        return partial(
            removing.prune_some, engine, only=await _export(engine, erasure) if is_exporting else None
        )
    if erasure.stage == "tidying":
        return tidying.tidy_some
    return await _delete_histories(engine, erasure)


async def _search(engine: Engine, erasure: ErasureRecord) -> Piece:
    sought, by, until = Sought(erasure.text or ""), erasure.decision.by, engine.clock() + SEARCH_SECONDS

    def page(found: ErasureRecord, unit: Unit) -> ErasureRecord:
        matches, following = searching.matches(engine, unit, sought, found.tenant, by, found.after)
        for each in matches:
            found = _with(found, each)
        decisions.check_share(
            engine.rules.policy, found.selected.mentions, searching.total(unit, found.tenant)
        )
        if following is None:
            decisions.check_selection(found)
        return found.at_stage("removing") if following is None else found.but(after=following)

    if not erasure.after:
        await _match_first(engine, erasure.tenant, sought)
    try:
        erasure = await engine.ledger.read(partial(page, erasure), slow=True)
        while erasure.stage == "searching" and engine.clock() < until:
            await asyncio.sleep(0)
            erasure = await engine.ledger.read(partial(page, erasure), slow=True)
    except Refused as refused:
        refusal = refused.refusal
        return lambda unit, stored: stored.ended(unit.now(), refusal)
    return lambda unit, stored: erasure.but(problem="")


async def _match_first(engine: Engine, tenant: str | None, sought: Sought) -> None:
    """Evidence that was matched after the search had passed would take the text where no stage looks."""
    after: str | None = ""
    while after is not None:
        read = partial(tidying.unmatched_with, tenant=tenant, sought=sought, after=after)
        pieces, after = await engine.ledger.read(read, slow=True)
        await match_each(engine, pieces)
        await asyncio.sleep(0)


def _with(erasure: ErasureRecord, match: searching.Match) -> ErasureRecord:
    f, selected = match.f, erasure.selected
    if f.tx.id in selected.transactions or f.tx.id in selected.left:
        return erasure
    selected = selected.but(
        mentions=selected.mentions + match.counts,
        stays=tuple(dict.fromkeys([*selected.stays, *match.found.stays])),
    )
    if match.obstacle:
        return erasure.but(selected=selected).leaving(f.tx.id, match.obstacle)
    due = {f.tx.id: removal.undoable(f)} if match.found.is_whole else {}
    return erasure.but(selected=selected.but(transactions=selected.transactions | due))


async def _export(engine: Engine, erasure: ErasureRecord) -> set[str]:
    """The next page of a prune by the retention setting. Gives their ids."""
    setting = engine.rules.policy.retention
    if setting.export_to is None or setting.signing_key is None:
        raise Unavailable("It is to export what it prunes, and this worker's Retention has no export_to.")
    key, most = setting.signing_key.get_secret_value(), removing.TRANSACTIONS_AT_ONCE

    def work(unit: Unit) -> list[Message]:
        page = searching.ended_before(unit, erasure.tenant, erasure.before or 0, erasure.after, most)
        loaded = (engine.by_id(tx.id)(unit) for _, tx in page if tx)
        return [signed(assembled(*exports.contents(unit, f)), key) for f in loaded]

    made = await engine.ledger.read(work, slow=True)
    try:
        if engine.threads:
            await asyncio.to_thread(_archive.keep, setting.export_to, made)
        else:
            _archive.keep(setting.export_to, made)
    except OSError as error:
        raise Unavailable(f"Nothing can be exported to {setting.export_to}: {error.strerror}.") from None
    return {each["record"]["transaction"]["id"] for each in made}


async def _delete_histories(engine: Engine, erasure: ErasureRecord) -> Piece:
    if erasure.scan is None:
        # The retention setting looks only at what is old, so that it can run often.
        closed_by = None if erasure.decision.by else (erasure.before or 0) + CLOSING_SECONDS
        scan = HistoryScan(began_at=erasure.decision.at, closed_by=closed_by, awaited=erasure.asked_in)
    elif not erasure.scan.is_done:
        judge = partial(histories.judge, engine, erasure)
        scan = (
            await engine.histories.scan(erasure.scan, judge)
            if engine.histories
            else erasure.scan.but(is_done=True)
        )
    else:
        # Only now, since the text was in this very record.
        await engine.ledger.database.clear_log()
        engine.ledger.empty_cache()
        return lambda unit, stored: stored.ended(unit.now())
    return lambda unit, stored: stored.but(scan=scan, text=None if scan.is_done else stored.text)


async def _retain(engine: Engine) -> None:
    policy, start = engine.rules.policy, (-1.0, "")

    def under_way(unit: Unit) -> list[ErasureRecord]:
        running = (erasures.get(unit, name) for name in erasures.running(unit) if name.startswith("prune"))
        return [each for each in running if each and each.decision.by is None]

    def due(unit: Unit) -> ErasureRecord | None:
        prune = decisions.by_retention(
            policy, float(registry.setting(unit, registry.RETAINED) or 0), unit.now()
        )
        # One that Temporal holds up mustn't keep the ledger from being pruned.
        if prune is None or not all(each.scan and each.problem for each in under_way(unit)):
            return None
        before = prune.before or 0
        has_evidence = any(each.received_at < before for each in evidence.unmatched(unit, None, start, 1))
        return prune if has_evidence or content.oldest(unit, None, before, start, 1) else None

    def begin_if_due(unit: Unit) -> None:
        exported_at = now_for_exports(unit) if policy.retention.export_to else None
        unit.guard([registry.RETAINED])
        if prune := due(unit):
            for earlier in under_way(unit):
                # The new one looks at every history that this would have.
                erasures.put(unit, earlier.ended(unit.now()).but(turn=earlier.turn + 1))
            registry.set_setting(unit, registry.RETAINED, str(prune.decision.at))
            begin(unit, prune.but(exported_at=exported_at))

    if await engine.ledger.read(due):
        await engine.ledger.write(begin_if_due)


async def _report(engine: Engine, erasure: ErasureRecord, error: Exception) -> None:
    """Only our own words are kept, since another error's may quote the text."""
    is_ours = isinstance(error, Unavailable)
    problem = clean(error) if is_ours else f"The worker failed with {type(error).__name__}. See its log."
    logger.log(
        logging.WARNING if is_ours else logging.ERROR,
        "%s has to wait. %s",
        erasure.id,
        problem,
        exc_info=not is_ours,
    )
    await engine.ledger.write(partial(_store, erasure, lambda unit, stored: stored.but(problem=problem)))
