"""The ASGI app: its routes, error handlers and security headers."""

from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, PlainTextResponse
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from counterfoil.model.errors import Refused, Unavailable
from counterfoil.web import _api, _incident_api, _pages, _slack, _webhooks
from counterfoil.web._context import Context
from counterfoil.web._pages.signing_in import error_page
from counterfoil.web._pages.visit import session_of
from counterfoil.web._problems import Problem, problem_of

HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
    ),
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cross-origin-opener-policy": "same-origin",
}
_API_PATHS = ("/v1/", "/webhooks/", "/openapi.json")


def build(context: Context) -> ASGIApp:
    app = FastAPI(
        title="Counterfoil", version=version("counterfoil"), openapi_url=None, redirect_slashes=False
    )
    app.state.context = context
    for module in (_api, _incident_api, _webhooks, _slack, _pages):
        app.include_router(module.router)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    for kind in (Refused, Unavailable, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, _error_response)

    @app.get("/openapi.json", include_in_schema=False)
    async def description(request: Request) -> Response:
        if await session_of(request) is None:
            context.auth.bearer(request)
        described = app.openapi()
        described["components"]["schemas"]["Problem"] = Problem.model_json_schema()
        return JSONResponse(described)

    @app.get("/healthz", include_in_schema=False)
    async def health() -> Response:
        return PlainTextResponse("ok")

    @app.get("/readyz", include_in_schema=False)
    async def readiness() -> Response:
        status, text = await context.readiness.verdict()
        return PlainTextResponse(text, status)

    return _with_headers(app)


async def _error_response(request: Request, error: Exception) -> Response:
    problem = problem_of(error)
    is_api = request.scope["path"].startswith(_API_PATHS)
    response = problem.response() if is_api else await error_page(request, problem)
    if isinstance(error, HTTPException):
        response.headers.update(error.headers or {})
    return response


def _with_headers(app: ASGIApp) -> ASGIApp:
    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(HEADERS)
                headers["cache-control"] = "no-cache" if "etag" in headers else "no-store"
            await send(message)

        await app(scope, receive, send_with_headers)

    return guarded
