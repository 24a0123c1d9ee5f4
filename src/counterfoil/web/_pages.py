"""The review page. Each form posts to the address that shows it."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Annotated, cast

from fastapi import APIRouter, Depends, Response
from starlette.responses import RedirectResponse

from counterfoil.client.transaction import Transaction
from counterfoil.model.errors import Refused, Unavailable
from counterfoil.model.reports import Gate, Report
from counterfoil.web import _bodies, _gates
from counterfoil.web._problems import Problem, problem_of
from counterfoil.web._rendering import link
from counterfoil.web._reviewing import Kind
from counterfoil.web._visit import Visit, visit

router = APIRouter(include_in_schema=False)

Here = Annotated[Visit, Depends(visit)]
Form = dict[str, str]

INBOX_ROWS = 300
LIST_ROWS = 50


@router.get("/")
async def inbox(here: Here, after: str | None = None) -> Response:
    client = here.reviewing.client
    waiting = await here.read(("inbox", after), partial(client.inbox, limit=INBOX_ROWS, after=after))
    exposure, stats = await asyncio.gather(
        here.figures("exposure", client.exposure), here.figures("stats", client.stats)
    )
    return here.page("inbox", inbox=waiting, after=after, exposure=exposure, stats=stats)


@router.get("/transactions")
async def transactions(here: Here, status: str | None = None, after: str | None = None) -> Response:
    read = partial(here.reviewing.client.list, status=status, limit=LIST_ROWS, after=after)
    return here.page("listing", listing=await here.read(("list", status, after), read), status=status)


@router.get("/evidence")
async def evidence(here: Here, after: str | None = None) -> Response:
    read = partial(here.reviewing.client.unmatched, limit=LIST_ROWS, after=after)
    return here.page("evidence", unmatched=await here.read(("unmatched", after), read))


@router.get("/transaction")
async def transaction(here: Here, intent: str, tenant: str | None = None) -> Response:
    tx = Transaction(here.reviewing.within(tenant)._sender, intent)
    report, journal = await asyncio.gather(
        _report(here, intent, tenant), here.read(("journal", tenant, intent), tx.journal)
    )
    return here.page("transaction", report=report, journal=journal)


@router.get("/gates/{name}")
async def gate(here: Here, name: str, steps: str = "") -> Response:
    return await _decision_page(here, "gate", name, None, {}, all_steps=steps == "all")


@router.post("/gates/{name}")
async def decide(here: Here, name: str) -> Response:
    async def act(form: Form) -> None:
        verb, note = form.get("verb"), form.get("note", "")
        if verb == "approve":
            await here.reviewing.approve(name, note)
        elif verb == "send_back":
            await here.reviewing.send_back(name, note, form.get("preview"))
        elif verb == "deny":
            await here.reviewing.deny(name, note, form.get("preview"))
        else:
            raise Refused("invalid_args", "Nothing was chosen.", "Approve, send back or deny.")

    form = await here.form()
    if form.get("confirm") in ("send_back", "deny"):
        return await _decision_page(here, "gate", name, None, form, "turn_back")
    return await _post(here, form, act, link("gates", name), partial(_decision_page, here, "gate", name))


@router.get("/gates/{name}/amend")
async def amendment(here: Here, name: str, step: str) -> Response:
    return await _amendment(here, name, step, None, {})


@router.post("/gates/{name}/amend")
async def amend(here: Here, name: str, step: str) -> Response:
    form = await here.form()
    shown = _gates.step_named(await _gate(here, name), step)

    async def act(form: Form) -> None:
        args = _gates.edited_arguments(shown, form.get("args", ""))
        await here.reviewing.approve(name, form.get("note", ""), args, step)

    target = link("gates", name, "successor")
    return await _post(here, form, act, target, partial(_amendment, here, name, step))


@router.get("/gates/{name}/successor")
async def successor(here: Here, name: str) -> Response:
    """An amendment that changed nothing is an approval, and leaves the gate in its place."""
    return RedirectResponse(link("gates", (await _gate(here, name)).replaced_by or name), 303)


@router.get("/cases/{name}")
async def case(here: Here, name: str) -> Response:
    return await _decision_page(here, "case", name, None, {})


@router.post("/cases/{name}")
async def resolve(here: Here, name: str) -> Response:
    async def act(form: Form) -> None:
        result = _bodies.parsed(form["result"], "result") if form.get("result", "").strip() else None
        await here.reviewing.resolve(name, form.get("choice", ""), form.get("note", ""), result)

    show = partial(_decision_page, here, "case", name)
    return await _post(here, await here.form(), act, link("cases", name), show)


@router.get("/undo")
async def preview(here: Here, intent: str, tenant: str | None = None, step: str | None = None) -> Response:
    return await _preview(here, intent, tenant, step, None, {})


@router.post("/undo")
async def undo(here: Here, intent: str, tenant: str | None = None, step: str | None = None) -> Response:
    async def act(form: Form) -> None:
        shown = form.get("transaction", ""), form.get("preview")
        await here.reviewing.undo(intent, tenant, step or None, form.get("note", ""), *shown)

    target = link("transaction", intent=intent, tenant=tenant)
    return await _post(here, await here.form(), act, target, partial(_preview, here, intent, tenant, step))


async def _post(
    here: Visit,
    form: Form,
    act: Callable[[Form], Awaitable[None]],
    target: str,
    show: Callable[[Problem, Form], Awaitable[Response]],
) -> Response:
    """A refusal comes back on the same page, with what the reviewer had typed."""
    try:
        await act(form)
    except Refused as refused:
        return await show(problem_of(refused), form)
    except Unavailable as error:
        return here.page("error", problem_of(error), decided=True, form=form)
    return RedirectResponse(target, 303)


async def _decision_page(
    here: Visit, kind: Kind, name: str, problem: Problem | None, form: Form, page: str = "", **more: object
) -> Response:
    """`page` is one that leads on from the gate's own, which is shown instead once the gate is closed."""
    found = await here.read((kind, name), partial(here.reviewing.gate_or_case, kind, name))
    item, decision = found.item, found.decision
    report = await _report(here, item.intent, item.tenant)
    page = page if page and not decision else kind
    return here.page(page, problem, item=item, decision=decision, report=report, form=form, **more)


async def _amendment(here: Visit, name: str, step: str, problem: Problem | None, form: Form) -> Response:
    return await _decision_page(here, "gate", name, problem, form, "amend", step_name=step)


async def _gate(here: Visit, name: str) -> Gate:
    found = await here.read(("gate", name), partial(here.reviewing.gate_or_case, "gate", name))
    return cast(Gate, found.item)


async def _preview(
    here: Visit, intent: str, tenant: str | None, step: str | None, problem: Problem | None, form: Form
) -> Response:
    found, report = await asyncio.gather(
        here.reviewing.within(tenant).preview_undo(intent, step=step), _report(here, intent, tenant)
    )
    return here.page("undo", problem, preview=found, report=report, form=form)


async def _report(here: Visit, intent: str, tenant: str | None) -> Report:
    tx = Transaction(here.reviewing.within(tenant)._sender, intent)
    return await here.read(("report", tenant, intent), tx.report)
