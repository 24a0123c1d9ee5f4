"""Signing in, with a token or a one-time link, and out."""

import re
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response
from starlette.responses import RedirectResponse

from counterfoil.model.errors import Refused
from counterfoil.web._auth import COOKIE, SESSION_SECONDS
from counterfoil.web._context import context
from counterfoil.web._people import Reviewer
from counterfoil.web._problems import problem_of
from counterfoil.web._visit import Visit, own_form, render, visit

router = APIRouter(include_in_schema=False)

Onward = Annotated[str, Query(alias="next")]


@router.get("/login")
async def login_page(request: Request, code: str = "", onward: Onward = "/") -> Response:
    doorkeeper = context(request).doorkeeper
    if reviewer := doorkeeper.redeem(code):
        return _signed_in(request, reviewer, onward)
    if doorkeeper.session(request):
        return _go(onward)
    return _ask(request, "That link has been used, or has expired.") if code else render(request, "login")


@router.post("/login")
async def login(request: Request, onward: Onward = "/") -> Response:
    holder = context(request).doorkeeper.holder((await own_form(request)).get("token", ""))
    if not isinstance(holder, Reviewer):
        return _ask(request, "That is not a reviewer's token.")
    return _signed_in(request, holder, onward)


@router.post("/logout")
async def logout(visit: Annotated[Visit, Depends(visit)]) -> Response:
    await visit.form()
    response = _go("/login")
    response.delete_cookie(COOKIE)
    return response


def _ask(request: Request, why: str) -> Response:
    return render(request, "login", problem_of(Refused("not_allowed", why, "Sign in with your token.")))


def _signed_in(request: Request, reviewer: Reviewer, onward: str) -> Response:
    response, within = _go(onward), context(request)
    # Lax, not Strict, so that a link in a notification opens signed in.
    response.set_cookie(
        COOKIE, within.doorkeeper.cookie(reviewer), SESSION_SECONDS, secure=within.https, httponly=True
    )
    return response


def _go(onward: str) -> Response:
    return RedirectResponse(onward if re.fullmatch(r"/[a-z][!-~]*", onward) else "/", 303)
