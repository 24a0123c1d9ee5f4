"""Signing in, with a token or a one-time link, and out."""

import re
from typing import Annotated
from urllib.parse import urlencode

from fastapi import APIRouter, Query, Request, Response
from starlette.responses import JSONResponse, RedirectResponse

from counterfoil.model.errors import Refused
from counterfoil.web._auth import SESSION_SECONDS, constant_time_equal
from counterfoil.web._callers import Reviewer
from counterfoil.web._context import context
from counterfoil.web._pages.visit import POLL, Form, Here, render, same_origin_form, session_of
from counterfoil.web._problems import Problem, problem_of

router = APIRouter()

Target = Annotated[str, Query(alias="next")]


@router.get("/login")
async def login_page(request: Request, code: str = "", target: Target = "/") -> Response:
    if reviewer := context(request).auth.redeem(code):
        return _signed_in(request, reviewer, _redirect(target))
    if await session_of(request):
        return _redirect(target)
    return _login(request, target, {}, "That link has been used, or has expired." if code else None)


@router.post("/login")
async def login(request: Request, target: Target = "/") -> Response:
    kept = await same_origin_form(request)
    owner = context(request).auth.token_owner(kept.pop("token", ""))
    if not isinstance(owner, Reviewer):
        return _login(request, target, kept, "That is not a reviewer's token.")
    # A 307 posts the kept form again. It has no CSRF token, so it is shown again, and decides nothing.
    return _signed_in(request, owner, _redirect(target, 307 if kept else 303))


@router.post("/logout")
async def logout(request: Request) -> Response:
    form, response = await same_origin_form(request), _redirect("/login")
    if (session := await session_of(request)) and not session.by_proxy:
        request.state.session = session
        if not constant_time_equal(form.get("csrf", ""), session.csrf):
            message = (
                f"That page is from an earlier session. You are still signed in, as {session.reviewer.name}."
            )
            raise Refused("not_allowed", message, "Sign out from this one.")
        if not await context(request).sign_outs.add(session):
            request.state.session = None
            response = render(request, "login", action="/login", is_ended_only_here=True)
    response.delete_cookie(context(request).auth.cookie_name)
    return response


@router.get("/session")
async def who(here: Here) -> Response:
    """A proxy would drop a form whose session has ended, so the script asks this first."""
    return JSONResponse({"name": here.name})


async def error_page(request: Request, problem: Problem) -> Response:
    if problem.status != 401 or POLL in request.headers:
        return render(request, "error", problem, form=getattr(request.state, "form", {}))
    target = (request.scope["raw_path"] + b"?" + request.scope["query_string"]).rstrip(b"?").decode("latin-1")
    if request.method != "POST":
        return RedirectResponse(_login_path(target), 303)
    try:
        kept = await same_origin_form(request)
    except Refused as refused:
        return render(request, "error", problem_of(refused))
    kept = {name: value for name, value in kept.items() if name not in ("csrf", "token")}
    return render(request, "login", problem, action=_login_path(target), form=kept)


def _login(request: Request, target: str, kept: Form, why: str | None) -> Response:
    problem = problem_of(Refused("not_allowed", why, "Sign in with your token.")) if why else None
    return render(request, "login", problem, action=_login_path(target), form=kept)


def _login_path(target: str) -> str:
    return f"/login?{urlencode({'next': target})}"


def _signed_in(request: Request, reviewer: Reviewer, response: Response) -> Response:
    shared = context(request)
    # Lax, not Strict, so that a link in a notification opens signed in.
    response.set_cookie(
        shared.auth.cookie_name,
        shared.auth.cookie(reviewer),
        SESSION_SECONDS,
        secure=shared.https,
        httponly=True,
    )
    return response


def _redirect(target: str, status: int = 303) -> Response:
    is_ours = re.fullmatch(r"/[a-z?][!-~]*", target)
    return RedirectResponse(target, status) if is_ours else RedirectResponse("/", 303)
