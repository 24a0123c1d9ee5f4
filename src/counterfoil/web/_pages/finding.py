"""The inbox, the search, and the figures."""

import asyncio
import re
from collections.abc import Awaitable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, cast

from fastapi import APIRouter, Response

from counterfoil.model.errors import Refused, Unavailable
from counterfoil.model.review_reports import Queue, Ticket
from counterfoil.web._pages.filters import OF_INBOX, OF_SEARCH, Filters
from counterfoil.web._pages.rendering import link
from counterfoil.web._pages.visit import Here, Visit
from counterfoil.web._problems import Problem, problem_of
from counterfoil.web._reviewing import Kind

router = APIRouter()

ROWS = 25
FIRST_FEW = 5


class Next(NamedTuple):
    ticket: Ticket | None
    left: int


@router.get("/")
async def inbox(here: Here) -> Response:
    filters = Filters.among(here.request.query_params, OF_INBOX)
    try:
        return here.page("inbox", filters=filters, queue=await _queue(here, filters, ROWS))
    except Refused as refused:
        return here.page("inbox", problem_of(refused), filters=filters, queue=None)


@router.get("/search")
async def search(here: Here, after: str | None = None) -> Response:
    return await search_page(here, Filters.among(here.request.query_params, OF_SEARCH), after, None)


@router.get("/figures")
async def figures(here: Here) -> Response:
    client = here.reviewing.client
    exposure, stats, queue = await asyncio.gather(
        here.figures("exposure", client.exposure),
        here.figures("stats", client.stats),
        here.figures("awaiting", partial(here.reviewing.queue, everyones=True, limit=1)),
    )
    return here.page("figures", exposure=exposure, stats=stats, queue=queue)


async def search_page(here: Visit, filters: Filters, after: str | None, problem: Problem | None) -> Response:
    """If one part can't be had, the others are still shown, beside the reason."""

    async def operations() -> Any:
        find = partial(here.reviewing.find, filters.for_find(), ROWS, after)
        return await here.read(("find", filters.query, after), find)

    parts: dict[str, Awaitable[Any]] = {"found": operations()}
    if filters and not (after or filters.keys() & {"state", "label"}):
        parts["waiting"] = _queue(here, filters.but(whose="all"), FIRST_FEW)
    if (text := filters.get("text")) and not after:
        parts["named"] = _named(here, text)
        parts["unmatched"] = here.read(
            ("unmatched", text), partial(here.reviewing.unmatched_under, text, FIRST_FEW)
        )
    shown: dict[str, Any] = dict.fromkeys(("found", "waiting", "named", "unmatched"))
    for name, answer in zip(
        parts, await asyncio.gather(*parts.values(), return_exceptions=True), strict=True
    ):
        if isinstance(answer, Refused | Unavailable):
            problem = problem or problem_of(answer)
        elif isinstance(answer, BaseException):
            raise answer
        else:
            shown[name] = answer
    return here.page("search", problem, filters=filters, after=after, **shown)


async def next_after(here: Visit, listed: Filters, cursor: str) -> Next | None:
    """The next that they can decide in the list that they came from, or else its first. None if unknown."""
    own = listed.but(whose=None)
    with suppress(Refused, Unavailable):
        queue = await _queue(here, own.but(after=cursor), 1)
        if queue.own and not queue.tickets:
            queue = await _queue(here, own, 1)
        return Next(next(iter(queue.tickets), None), queue.own)
    return None


async def _queue(here: Visit, filters: Filters, rows: int) -> Queue:
    read = partial(here.reviewing.queue, **filters.for_queue(), limit=rows)
    return await here.read(("queue", filters.query, rows), read, is_personal=True)


async def _named(here: Visit, text: str) -> str | None:
    """The address of the gate or the case that has this id, or of the transaction that has this intent."""
    with suppress(Refused):
        if found := re.fullmatch("(gate|case)_[0-9a-f]+", text):
            await here.gate_or_case(cast(Kind, found[1]), text)
            return link(f"{found[1]}s", text)
        tx = await here.read(("intent", text), partial(here.reviewing.client.get, text))
        return link("transaction", intent=tx.intent)
    return None
