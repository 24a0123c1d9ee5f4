"""Every error as a problem, in the sense of RFC 9457."""

from http import HTTPStatus

from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.responses import Response

from counterfoil.model.errors import Refused, Unavailable
from counterfoil.model.values import clean

MEDIA_TYPE = "application/problem+json"

_STATUS = {
    "malformed": 400,
    "unauthenticated": 401,
    "bad_signature": 401,
    "not_allowed": 403,
    "not_found": 404,
    "conflict": 409,
    "busy": 409,
    "prohibited": 409,
    "too_large": 413,
    "not_json": 415,
    "internal": 500,
}


class Problem(BaseModel):
    """Why a request was refused, or got no answer. Programs should go by `code`."""

    title: str
    status: int
    code: str
    detail: str
    remedy: str = ""
    step: str | None = None
    field: str | None = None
    operation_id: str | None = Field(default=None, description="What to cite as `another`, for one more.")
    queued: bool = Field(default=False, description="Temporal holds the request for the next worker.")
    not_taken: bool | None = Field(
        default=None, description="With `unavailable`: it is certain that the request changed nothing."
    )

    def response(self) -> Response:
        headers = {401: {"www-authenticate": "Bearer"}, 503: {"retry-after": "5"}}.get(self.status)
        return Response(self.model_dump_json(exclude_none=True), self.status, headers, MEDIA_TYPE)


def problem_of(error: Exception) -> Problem:
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        name = clean(".".join(map(str, first["loc"][1:] or first["loc"])), 120)
        error = Refused("invalid_args", f"{name!r}: {first['msg']}.", "See /openapi.json.", field=name)
    if isinstance(error, Refused):
        more = error.refusal.model_dump(exclude={"code", "message"})
        return _problem(_STATUS.get(error.code, 422), error.code, error.message, **more)
    if isinstance(error, Unavailable):
        return _problem(503, "unavailable", str(error), queued=error.queued, not_taken=error.not_taken)
    if isinstance(error, HTTPException):
        code = HTTPStatus(error.status_code).name.lower()
        return _problem(error.status_code, code, f"{error.detail}.", remedy="Check the address.")
    return _problem(500, "internal", "The service failed.", remedy="See its log.")


def _problem(status: int, code: str, detail: str, **more: object) -> Problem:
    return Problem.model_validate(
        {"title": HTTPStatus(status).phrase, "status": status, "code": code, "detail": clean(detail), **more}
    )
