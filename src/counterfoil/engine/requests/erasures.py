"""The requests of erasing and pruning: previews, decisions, and how far each has got."""

import asyncio
from functools import partial

from counterfoil.core.erasing import decisions, removal
from counterfoil.engine.engine import logger
from counterfoil.engine.erasing import searching, stages, tidying
from counterfoil.engine.paging import NEVER, cursor_after, fitting, position
from counterfoil.engine.requests.context import Context, handles
from counterfoil.ledger import erasures, recalls, transactions
from counterfoil.ledger.unit import Unit
from counterfoil.model import limits
from counterfoil.model.erasure_reports import Erasure, ErasurePage
from counterfoil.model.errors import Refused
from counterfoil.model.mentions import Sought
from counterfoil.model.protocol import names, verbs
from counterfoil.model.protocol.answers import ErasePreviewPage, PrunePreviewPage
from counterfoil.model.values import moment
from counterfoil.views import erasures as views

PAGE_SECONDS = 3.0
PRUNABLE_AT_ONCE = 200
# Begins a cursor that has passed every transaction.
_IN_EVIDENCE = "evidence:"


@handles(verbs.PreviewErase)
async def preview_erase(c: Context, r: verbs.PreviewErase) -> ErasePreviewPage:
    """It stores nothing. A page covers as much of the ledger as it has time for."""
    engine, sought, until = c.engine, Sought.checked(r.text), c.engine.clock() + PAGE_SECONDS

    def further(page: ErasePreviewPage, unit: Unit) -> ErasePreviewPage:
        after = page.next or ""
        if after.startswith(_IN_EVIDENCE):
            pieces, following = tidying.unmatched_with(
                unit, c.tenant, sought, after.removeprefix(_IN_EVIDENCE)
            )
            more = {"evidence": page.evidence + len(pieces), "next": following and _IN_EVIDENCE + following}
            return page.model_copy(update=more)
        matches, following = searching.matches(engine, unit, sought, c.tenant, None, after)
        mentions = page.mentions + sum(each.counts for each in matches)
        decisions.check_share(engine.rules.policy, mentions, searching.total(unit, c.tenant))
        shown = [(found, views.holding(f, found.excerpt, why)) for f, found, why in matches if found.excerpt]
        return ErasePreviewPage(
            transactions=page.transactions
            + [each for found, each in shown if found.is_whole and not each.reason],
            left=page.left + [each for _, each in shown if each.reason],
            similar=(page.similar + [each for found, each in shown if not found.is_whole])[
                : limits.LEFT_LISTED
            ],
            stays=[*dict.fromkeys([*page.stays, *(kind for each in matches for kind in each.found.stays)])],
            mentions=mentions,
            next=following or _IN_EVIDENCE,
        )

    page = ErasePreviewPage(mentions=r.mentions, next=r.after)
    while True:
        page = await engine.ledger.read(partial(further, page), slow=True)
        if page.next is None or engine.clock() > until or len(page.model_dump_json()) > limits.PAGE_BYTES / 2:
            return page
        await asyncio.sleep(0)


@handles(verbs.PreviewPrune)
async def preview_prune(c: Context, r: verbs.PreviewPrune) -> PrunePreviewPage:
    ledger = c.engine.ledger
    now = await (
        ledger.write(stages.now_for_exports) if r.to_export and not r.after else ledger.read(Unit.now)
    )
    before = decisions.date_to_prune(r.before, now)

    def work(unit: Unit) -> PrunePreviewPage:
        page = searching.ended_before(unit, c.tenant, before, r.after, PRUNABLE_AT_ONCE)
        ended, being_recalled = [tx for _, tx in page if tx], recalls.being_recalled(unit)
        counts, left = [], []
        for f in (c.engine.by_id(tx.id)(unit) for tx in ended):
            if why := searching.obstacle_to_pruning(f, None, being_recalled):
                left.append(views.holding(f, reason=why))
            else:
                counts.append((len(f.ops), len(removal.undoable(f))))
        return PrunePreviewPage(
            before=moment(before),
            read_at=now,
            transactions=len(counts),
            operations=sum(ops for ops, _ in counts),
            undoable=sum(undoable for _, undoable in counts),
            left=left[: limits.LEFT_LISTED],
            left_count=len(left),
            ended=[tx.id for tx in ended] if r.to_export else [],
            next=page[-1][0] if len(page) == PRUNABLE_AT_ONCE else None,
        )

    return await ledger.read(work, slow=True)


@handles(verbs.MayPrune)
async def may_prune(c: Context, r: verbs.MayPrune) -> None:
    decisions.check_may_prune(c.engine.rules.policy, r, c.tenant, await c.engine.ledger.read(Unit.now), c.id)


@handles(verbs.Erase, verbs.Prune)
async def begin(c: Context, r: verbs.Erase | verbs.Prune) -> Erasure:
    policy, now = c.engine.rules.policy, await c.engine.ledger.read(Unit.now)
    if isinstance(r, verbs.Erase):
        asked = decisions.to_erase(policy, r, c.tenant, now, c.id)
    else:
        asked = decisions.to_prune(policy, r, c.tenant, now, c.id)
    asked = asked.but(asked_in=names.OWN_IDS.format(kind=r.verb, name=c.id))
    await c.take(partial(stages.begin, erasure=asked))
    logger.warning("%s was decided by %r", asked.id, asked.decision.by)
    return await progress(c, verbs.GetErasure(erasure=asked.id))


@handles(verbs.GetErasure)
async def progress(c: Context, r: verbs.GetErasure) -> Erasure:
    def work(unit: Unit) -> tuple[Erasure, bool]:
        if (found := erasures.get(unit, r.erasure)) is None or c.tenant not in (None, found.tenant):
            remedy = "Take its id from the list of erasures."
            raise Refused("not_found", f"There is no erasure {r.erasure!r} here.", remedy, field="erasure")
        shown = views.erasure(found, partial(transactions.record, unit, "id"))
        return shown, erasures.running(unit).get(found.id, False)

    shown, has_lapsed = await c.engine.ledger.read(work)
    if has_lapsed:
        c.engine.spawn(stages.carry_on(c.engine, shown.id))
    return shown


@handles(verbs.ListErasures)
async def listing(c: Context, r: verbs.ListErasures) -> ErasurePage:
    """None of them has its `left`."""
    before = position(r.after, NEVER)
    found = await c.engine.ledger.read(lambda unit: erasures.newest(unit, c.tenant, before, r.limit + 1))
    page = fitting(map(views.erasure, found[: r.limit]))
    return ErasurePage(
        erasures=page, next=cursor_after([(each.decision.at, each.id) for each in found], len(page))
    )
