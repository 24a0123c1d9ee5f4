"""One reviewer's request for a page."""

from collections.abc import Awaitable, Callable, Hashable
from typing import Any, TypeVar
from urllib.parse import urlencode

from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from counterfoil.model.errors import Refused, Unavailable
from counterfoil.web import _bodies
from counterfoil.web._auth import Session, constant_time_equal
from counterfoil.web._context import context
from counterfoil.web._problems import Problem
from counterfoil.web._rendering import templates
from counterfoil.web._reviewing import ReviewerClient

T = TypeVar("T")

POLL = "x-counterfoil-poll"
FIGURES_SECONDS = 10.0
FIGURES_PATIENCE = 0.25


class Visit:
    def __init__(self, request: Request, session: Session) -> None:
        self.request = request
        self.context = context(request)
        self.session = session
        self.reviewing = ReviewerClient(self.context.client, session.reviewer)
        self._fresh = POLL not in request.headers
        self._absent: str | None = None

    async def read(self, key: Hashable, read: Callable[[], Awaitable[T]]) -> T:
        """A poll may get a cached answer."""
        await self._check_workers()
        return await self.context.reads.get((self.session.reviewer.tenant, key), read, fresh=self._fresh)

    async def figures(self, key: Hashable, read: Callable[[], Awaitable[T]]) -> T | None:
        """What a page can do without, and so doesn't wait for."""
        key = (self.session.reviewer.tenant, key)
        return await self.context.reads.latest(key, read, at_least=FIGURES_SECONDS, patience=FIGURES_PATIENCE)

    async def _check_workers(self) -> None:
        """With no worker, a page can be made only from the ledger, and must say what is missing."""
        reads, direct = self.context.reads, self.context.direct
        try:
            if await reads.get("worker", self.context.client._sender.transport.has_worker, fresh=self._fresh):
                return
            absent, problem = (
                "worker",
                Unavailable("No worker is running. Start one with `counterfoil worker`."),
            )
        except Unavailable as error:
            absent, problem = "temporal", error
        if direct is None or await direct.obstacle():
            raise problem
        self._absent = absent

    async def form(self) -> dict[str, str]:
        fields = await same_origin_form(self.request)
        if not constant_time_equal(fields.get("csrf", ""), self.session.csrf):
            raise Refused("not_allowed", "That form is not from this session.", "Load the page again.")
        return fields

    def page(self, name: str, problem: Problem | None = None, **values: Any) -> Response:
        return render(self.request, name, problem, absent=self._absent, **values)


async def visit(request: Request) -> Visit:
    if (session := context(request).auth.session(request)) is None:
        raise Refused("unauthenticated", "You are not signed in.", "Sign in, and try again.")
    request.state.session = session
    return Visit(request, session)


async def same_origin_form(request: Request) -> dict[str, str]:
    if request.headers.get("sec-fetch-site", "same-origin") != "same-origin":
        raise Refused("not_allowed", "That form was sent from another site.", "Use this site's own page.")
    return await _bodies.form(request)


def render(request: Request, name: str, problem: Problem | None = None, **values: Any) -> Response:
    page = templates.get_template(f"{name}.html").render(
        session=getattr(request.state, "session", None),
        workflows_url=context(request).workflows_url,
        problem=problem,
        **values,
    )
    return HTMLResponse(page, problem.status if problem else 200)


def error_page(request: Request, problem: Problem) -> Response:
    if problem.status == 401 and POLL not in request.headers:
        here = request.scope["raw_path"] + b"?" + request.scope["query_string"]
        return RedirectResponse(f"/login?{urlencode({'next': here.rstrip(b'?')})}", 303)
    return render(request, "error", problem)
