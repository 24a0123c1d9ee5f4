"""Transactions: their list, one of them, and undoing it."""

import asyncio
from functools import partial

from fastapi import APIRouter, Response

from counterfoil.model.errors import Refused
from counterfoil.model.identifiers import erased_intent
from counterfoil.model.reports import Receipt, Report
from counterfoil.web._pages.deciding import Act, carry_out, is_theirs
from counterfoil.web._pages.filters import Filters
from counterfoil.web._pages.finding import ROWS
from counterfoil.web._pages.paging import Page, page_of
from counterfoil.web._pages.rendering import link
from counterfoil.web._pages.visit import Form, Here, Visit
from counterfoil.web._problems import Problem

router = APIRouter()

OPERATIONS = 50
EVENTS = 100
# Each is followed at once by another that says more.
_PASSING = ("PREPARED", "CONFIRMED", "COMMITTING", "RECONCILING", "notified")


@router.get("/transactions")
async def listing(here: Here, status: str | None = None, after: str | None = None) -> Response:
    read = partial(here.reviewing.client.list, status=status, limit=ROWS, after=after)
    found = await here.read(("list", status, after), read)
    return here.page("listing", listing=found, status=status, after=after, filters=Filters())


@router.get("/transaction")
async def transaction(
    here: Here, intent: str, tenant: str | None = None, op: str = "", page: int = 1, events: int = 1
) -> Response:
    """`op` is an operation to show opened, on whichever page has it."""
    tx = here.transaction(intent, tenant)
    try:
        report, journal, decisions = await asyncio.gather(
            here.report(intent, tenant),
            here.read(("journal", tenant, intent), tx.journal),
            here.read(("decisions", tenant, intent), partial(here.reviewing.decisions, intent, tenant)),
        )
    except Refused as refused:
        if refused.code != "not_found" or erased_intent(intent) != intent:
            raise
        remedy = "An erased run has no page once its intent has been run again. Search for the intent itself."
        raise Refused(refused.code, refused.message, remedy) from None
    latest = page_of([each for each in reversed(journal) if each.kind not in _PASSING], events, EVENTS)
    return here.page(
        "transaction",
        report=report,
        decisions=decisions,
        operations=_operations(report, op, page),
        events=latest,
        op=op,
        is_pruned=any(each.kind == "pruned" for each in journal),
    )


@router.get("/undo")
async def preview(
    here: Here, intent: str, tenant: str | None = None, step: str | None = None, only: bool = False
) -> Response:
    return await _preview(here, intent, tenant, step, only, {}, None)


@router.post("/undo")
async def undo(
    here: Here, intent: str, tenant: str | None = None, step: str | None = None, only: bool = False
) -> Response:
    form = await here.form()

    async def is_recorded() -> bool:
        read = partial(here.reviewing.decisions, intent, tenant)
        made = (await here.read(("decisions", tenant, intent), read)).last_undo
        return (
            made is not None
            and is_theirs(here, made, "undo", form)
            and made.at.isoformat() != form.get("last_undo")
        )

    shown = form.get("transaction", ""), form.get("preview")
    send = partial(here.reviewing.undo, intent, tenant, step or None, form.get("note", ""), *shown, only)
    show = partial(_preview, here, intent, tenant, step, only, form)
    target = link("transaction", intent=intent, tenant=tenant)
    return await carry_out(here, form, [Act(intent, send, is_recorded)], target, show)


def _operations(report: Report, wanted: str, number: int) -> Page[Receipt]:
    every = report.receipts
    if len(every) > OPERATIONS:
        every = sorted(
            every, key=lambda each: (not (each.case or each.failed), each.current_state == "COMMITTED")
        )
    place = next((at for at, each in enumerate(every) if each.operation_id == wanted), None)
    return page_of(every, number if place is None else place // OPERATIONS + 1, OPERATIONS)


async def _preview(
    here: Visit,
    intent: str,
    tenant: str | None,
    step: str | None,
    only: bool,
    form: Form,
    problem: Problem | None,
    _: object = None,
) -> Response:
    found, report, decisions = await asyncio.gather(
        here.reviewing.within(tenant).preview_undo(intent, step=step, only=only),
        here.report(intent, tenant),
        here.reviewing.decisions(intent, tenant),
    )
    return here.page("undo", problem, preview=found, report=report, last_undo=decisions.last_undo, form=form)
