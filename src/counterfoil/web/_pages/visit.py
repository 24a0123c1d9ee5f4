"""One reviewer's request for a page."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress
from functools import partial
from typing import Annotated, Any, TypeVar

from fastapi import Depends
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from counterfoil.client.transaction import Transaction
from counterfoil.model.errors import Refused, Unavailable
from counterfoil.model.protocol.answers import GateOrCase
from counterfoil.model.reports import Report
from counterfoil.web import _bodies
from counterfoil.web._auth import Session, constant_time_equal
from counterfoil.web._context import context
from counterfoil.web._pages.rendering import templates
from counterfoil.web._problems import Problem
from counterfoil.web._reviewing import Kind, ReviewerClient

T = TypeVar("T")
Form = dict[str, str]

POLL = "x-counterfoil-poll"
FIGURES_SECONDS = 10.0
FIGURES_PATIENCE = 1.5
SIGN_OUT_PATIENCE = 2.0


class Visit:
    def __init__(self, request: Request, session: Session) -> None:
        self.request = request
        self.context = context(request)
        self.session = session
        self.name = session.reviewer.name
        self.reviewing = ReviewerClient(self.context.client, session.reviewer)
        self.is_poll = POLL in request.headers
        self._absent: str | None = None

    async def read(self, key: Hashable, read: Callable[[], Awaitable[T]], *, is_personal: bool = False) -> T:
        """A poll may get a cached answer: that of any reviewer of its tenant, unless it is personal."""
        await self._check_workers()
        whose = (self.session.reviewer.tenant, self.name if is_personal else None)
        return await self.context.reads.get((whose, key), read, fresh=not self.is_poll)

    async def figures(self, key: Hashable, read: Callable[[], Awaitable[T]]) -> T | None:
        """What a page can do without, and so doesn't wait for."""
        await self._check_workers()
        key = (self.session.reviewer.tenant, key)
        return await self.context.reads.latest(key, read, at_least=FIGURES_SECONDS, patience=FIGURES_PATIENCE)

    async def gate_or_case(self, kind: Kind, name: str) -> GateOrCase:
        return await self.read(
            (kind, name), partial(self.reviewing.gate_or_case, kind, name), is_personal=True
        )

    def transaction(self, intent: str, tenant: str | None) -> Transaction:
        return Transaction(self.reviewing.within(tenant)._sender, intent)

    async def report(self, intent: str, tenant: str | None) -> Report:
        return await self.read(("report", tenant, intent), self.transaction(intent, tenant).report)

    async def form(self) -> Form:
        """It may be of another session. Whatever acts on it calls `check` first."""
        fields = await same_origin_form(self.request)
        # One that was kept while its reviewer signed in comes back with that form's own field.
        fields.pop("token", None)
        return fields

    def owns(self, form: Form) -> bool:
        return constant_time_equal(form.get("csrf", ""), self.session.csrf)

    async def check(self, form: Form) -> None:
        """Raises unless the form is from a page of this session, and the session is known to be live."""
        if not self.owns(form):
            shown = form.get("shown_as", self.name)
            why = f"That page was {shown}'s, and you are now signed in as {self.name}."
            why = why if shown != self.name else "That page was from an earlier session."
            raise Refused("not_allowed", why, "Read it again. If you still mean it, send it again.")
        try:
            if not self.session.by_proxy and await self.context.sign_outs.has(self.session):
                raise Refused("not_allowed", "You have signed out.", "Sign in, and send it again.")
        except Unavailable as error:
            raise Unavailable(str(error), not_taken=True) from None

    def page(self, name: str, problem: Problem | None = None, **values: Any) -> Response:
        return render(self.request, name, problem, absent=self._absent, **values)

    async def _check_workers(self) -> None:
        """With no worker, a page can be made only from the ledger, and must say what is missing."""
        reads, direct = self.context.reads, self.context.direct
        has_worker = self.context.client._sender.transport.has_worker
        if self._absent:
            return
        try:
            if await reads.get("worker", has_worker, fresh=not self.is_poll):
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


async def session_of(request: Request) -> Session | None:
    """While Temporal can't say whether it was ended at another replica, it can read, and decide nothing."""
    shared = context(request)
    if (session := shared.auth.session(request)) is None or session.by_proxy:
        return session
    with suppress(Unavailable, TimeoutError):
        look, fresh = partial(shared.sign_outs.has, session), POLL not in request.headers
        await asyncio.wait_for(
            shared.reads.get(("signed out", session.id), look, fresh=fresh), SIGN_OUT_PATIENCE
        )
    return None if shared.sign_outs.is_known(session) else session


async def visit(request: Request) -> Visit:
    if (session := await session_of(request)) is None:
        raise Refused("unauthenticated", "Your session has ended.", "Sign in again.")
    request.state.session = session
    return Visit(request, session)


Here = Annotated[Visit, Depends(visit)]


async def same_origin_form(request: Request) -> Form:
    if request.headers.get("sec-fetch-site", "same-origin") != "same-origin":
        raise Refused("not_allowed", "That form was sent from another site.", "Use this site's own page.")
    # So that an error's page can give back what was typed.
    request.state.form = form = await _bodies.form(request)
    return form


def render(request: Request, name: str, problem: Problem | None = None, **values: Any) -> Response:
    session: Session | None = getattr(request.state, "session", None)
    # Temporal's own pages know nothing of tenants.
    sees_all = session is not None and session.reviewer.tenant is None
    workflows_url = context(request).workflows_url if sees_all else None
    given: dict[str, Any] = {"form": {}, "absent": None, "token_file": context(request).token_file} | values
    page = templates.get_template(f"{name}.html").render(
        given, session=session, workflows_url=workflows_url, problem=problem
    )
    return HTMLResponse(page, problem.status if problem else 200)
