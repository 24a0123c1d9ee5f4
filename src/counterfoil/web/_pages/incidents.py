"""Halting an agent, releasing it, and recalling what it did."""

import asyncio
from functools import partial

from fastapi import APIRouter, Response
from starlette.responses import RedirectResponse

from counterfoil.client.recall import Recall
from counterfoil.model.errors import Refused, Unavailable
from counterfoil.model.identifiers import same_name
from counterfoil.model.incident_reports import Halt, RecallPreview, RecallReport, RecallSummary
from counterfoil.model.values import digest
from counterfoil.web._pages.deciding import Act, carry_out
from counterfoil.web._pages.filters import OF_SEARCH, Filters
from counterfoil.web._pages.finding import ROWS, search_page
from counterfoil.web._pages.paging import page_of
from counterfoil.web._pages.rendering import link
from counterfoil.web._pages.visit import Form, Here, Visit
from counterfoil.web._problems import Problem, problem_of

router = APIRouter()

_PREVIEWED = ("undo", "unsent", "cannot")
_REPORTED = ("failed", "cannot", "pending", "undone", "withdrawn", "skipped")


@router.get("/incidents")
async def incidents(here: Here, after: str | None = None) -> Response:
    client = here.reviewing.client
    halts, recalls = await asyncio.gather(
        here.read("halts", client.halts),
        here.read(("recalls", after), partial(client.recalls, limit=ROWS, after=after)),
    )
    return here.page("incidents", halts=halts, recalls=recalls)


@router.get("/agent")
async def agent(here: Here, name: str, tenant: str = "") -> Response:
    return await _agent(here, name.strip(), tenant.strip() or None, {}, None)


@router.post("/agent")
async def halt_or_release(here: Here, name: str, tenant: str | None = None) -> Response:
    form, tenant = await here.form(), tenant or None
    verb, note = form.get("verb"), form.get("note", "")

    async def send() -> None:
        if verb == "halt":
            await here.reviewing.halt(name, tenant, note)
        elif verb != "release":
            raise Refused("invalid_args", "Nothing was chosen.", "Halt it, or release it.")
        elif _shown(await _halt(here, name, tenant)) != form.get("shown"):
            message = "The halt, or what it holds, has changed since it was shown."
            raise Refused("conflict", message, "Read it again, and decide then.")
        else:
            await here.reviewing.release(name, tenant, note)

    async def is_so() -> bool:
        return (await _halt(here, name, tenant) is None) == (verb == "release")

    show = partial(_agent, here, name, tenant, form)
    return await carry_out(
        here, form, [Act(name, send, is_so)], link("agent", name=name, tenant=tenant), show
    )


@router.post("/search")
async def preview_recall(here: Here) -> Response:
    """A preview is stored, so a GET can't make one."""
    form = await here.form()
    filters = Filters.among(here.request.query_params, OF_SEARCH)
    try:
        await here.check(form)
        preview = await here.reviewing.preview_recall(filters.for_find())
    except (Refused, Unavailable) as error:
        return await search_page(here, filters, None, problem_of(error))
    return RedirectResponse(link("recalls", preview), 303)


@router.get("/recalls/{name}")
async def recall(here: Here, name: str, part: str = "", page: int = 1) -> Response:
    return await _recall(here, name, part, page, {}, None)


@router.post("/recalls/{name}")
async def start_or_cancel(here: Here, name: str) -> Response:
    form = await here.form()
    verb = form.get("verb")

    async def send() -> None:
        if verb not in ("recall", "cancel"):
            raise Refused("invalid_args", "Nothing was chosen.", "Recall it, or leave it.")
        await (
            here.reviewing.recall(name, form.get("note", ""))
            if verb == "recall"
            else here.reviewing.cancel_recall(name)
        )

    async def is_so() -> bool:
        found = await _progress(here, name)
        if found and verb == "cancel" and found.ended and not found.cancelled_by:
            raise Refused("conflict", "The recall ended first.", "")
        return found is not None and (verb == "recall" or found.cancelled_by is not None)

    show = partial(_recall, here, name, "", 1, form)
    return await carry_out(here, form, [Act(name, send, is_so)], link("recalls", name), show)


async def _agent(
    here: Visit, name: str, tenant: str | None, form: Form, problem: Problem | None, _: object = None
) -> Response:
    every = await _halts(here, name, tenant)
    halt = next((each for each in every if each.tenant == (here.session.reviewer.tenant or tenant)), None)
    others = [each for each in every if each is not halt]
    first = partial(here.reviewing.within(tenant).list, limit=1)
    is_known = not tenant or bool((await here.read(("any", tenant), first)).transactions)
    shown = {"is_known_tenant": is_known, "halt": halt, "others": others, "shown": _shown(halt)}
    return here.page("agent", problem, agent=name, tenant=tenant, form=form, **shown)


async def _halts(here: Visit, name: str, tenant: str | None) -> list[Halt]:
    every = await here.read(("halts", tenant), here.reviewing.within(tenant).halts)
    return [each for each in every if same_name(each.agent, name)]


async def _halt(here: Visit, name: str, tenant: str | None) -> Halt | None:
    own = here.session.reviewer.tenant or tenant
    return next((each for each in await _halts(here, name, tenant) if each.tenant == own), None)


def _shown(halt: Halt | None) -> str:
    held = halt and [
        str(halt.at),
        halt.count,
        [(each.operation_id, each.args, each.gate) for each in halt.unsent],
    ]
    return digest(held)


async def _progress(here: Visit, name: str) -> RecallSummary | None:
    """None while it is only a preview."""
    try:
        return await here.read(("recall", name), Recall(here.reviewing.client._sender, name).progress)
    except Refused as refused:
        if refused.code != "not_found":
            raise
        return None


async def _recall(
    here: Visit, name: str, part: str, number: int, form: Form, problem: Problem | None, _: object = None
) -> Response:
    """While it runs, only its counts are read, since those are cheap."""
    client = here.reviewing.client
    whole: RecallPreview | RecallReport | None = None
    if (progress := await _progress(here, name)) is None:
        whole = await here.read(("preview", name), partial(client._stored_preview, name))
    elif progress.ended:
        whole = await here.read(("recalled", name), Recall(client._sender, name).report)
    names = () if whole is None else _REPORTED if progress else _PREVIEWED
    lists = {each: rows for each in names if (rows := getattr(whole, each))}
    part = part if part in lists else next(iter(lists), "")
    shown = {
        "whole": whole,
        "lists_shown": lists,
        "part": part,
        "page": page_of(lists.get(part, []), number, ROWS),
    }
    return here.page("recall", problem, id=name, progress=progress, form=form, **shown)
