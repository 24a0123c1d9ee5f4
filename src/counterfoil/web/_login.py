"""Signing in, with a token or a one-time link, and out."""

import re
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response
from starlette.responses import RedirectResponse

from counterfoil.model.errors import Refused
from counterfoil.web._auth import COOKIE, SESSION_SECONDS
from counterfoil.web._callers import Reviewer
from counterfoil.web._context import context
from counterfoil.web._problems import problem_of
from counterfoil.web._visit import Visit, render, same_origin_form, visit

router = APIRouter(include_in_schema=False)

Target = Annotated[str, Query(alias="next")]


@router.get("/login")
async def login_page(request: Request, code: str = "", target: Target = "/") -> Response:
    auth = context(request).auth
    if reviewer := auth.redeem(code):
        return _signed_in(request, reviewer, target)
    if auth.session(request):
        return _redirect(target)
    return _refuse(request, "That link has been used, or has expired.") if code else render(request, "login")


@router.post("/login")
async def login(request: Request, target: Target = "/") -> Response:
    owner = context(request).auth.token_owner((await same_origin_form(request)).get("token", ""))
    if not isinstance(owner, Reviewer):
        return _refuse(request, "That is not a reviewer's token.")
    return _signed_in(request, owner, target)


@router.post("/logout")
async def logout(visit: Annotated[Visit, Depends(visit)]) -> Response:
    await visit.form()
    response = _redirect("/login")
    response.delete_cookie(COOKIE)
    return response


def _refuse(request: Request, why: str) -> Response:
    return render(request, "login", problem_of(Refused("not_allowed", why, "Sign in with your token.")))


def _signed_in(request: Request, reviewer: Reviewer, target: str) -> Response:
    response, shared = _redirect(target), context(request)
    # Lax, not Strict, so that a link in a notification opens signed in.
    cookie = shared.auth.cookie(reviewer)
    response.set_cookie(COOKIE, cookie, SESSION_SECONDS, secure=shared.https, httponly=True)
    return response


def _redirect(target: str) -> Response:
    return RedirectResponse(target if re.fullmatch(r"/[a-z][!-~]*", target) else "/", 303)
