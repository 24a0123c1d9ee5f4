"""What an HTTP answer, or the lack of one, says of a request's effect."""

from collections.abc import Collection
from typing import Any

import httpx

import counterfoil as cf
from counterfoil.connectors._shared import quoted, retry_after

_NEVER_CONNECTED = (
    httpx.ConnectError,
    httpx.ConnectTimeout,
    httpx.PoolTimeout,
    httpx.ProxyError,
    httpx.UnsupportedProtocol,
)
# 408 is missing on purpose: servers also send it when a handler that has begun takes too long.
_TRY_LATER = {421, 425, 429}
# 409 and 422 are missing on purpose: they are also how a server says that it has seen this key before.
# So is 406: some frameworks choose the answer's format only after the handler has done its work.
_REFUSALS = {400, 401, 402, 403, 404, 405, 410, 411, 412, 413, 414, 415, 416, 417, 428, 431, 451}


class UnknownOutcome(Exception):
    """The request may or may not have taken effect."""


def outcome(answer: httpx.Response | Exception, *, rejects: Collection[int] = ()) -> httpx.Response:
    """Return a response that proves the effect, and raise what any other response or httpx error means.

    `rejects` lists further statuses with which this API refuses for good, such as 422. The client must
    not retry or follow redirects: its last request says nothing about the ones before.
    """
    if isinstance(answer, _NEVER_CONNECTED):
        raise cf.NotExecuted(f"No connection was made: {quoted(repr(answer))}") from answer
    if isinstance(answer, httpx.HTTPStatusError):
        return outcome(answer.response, rejects=rejects)
    if isinstance(answer, Exception):
        raise UnknownOutcome(f"No answer came: {type(answer).__name__}") from answer
    status = answer.status_code
    summary = f"HTTP {status} {quoted(answer.content)}".rstrip()
    if answer.history:
        raise UnknownOutcome(f"The client followed a redirect, and then got {summary}")
    if status == 202:
        body = body_of(answer)
        reference = body.get("id") if isinstance(body, dict) else None
        raise cf.Pending(reference=None if reference is None else str(reference))
    if answer.is_success and status != 207:
        return answer
    if status in _TRY_LATER:
        raise cf.NotExecuted(summary, retry_after=retry_after(answer.headers.get("Retry-After")))
    if status in _REFUSALS or status in rejects:
        raise cf.Rejected(summary)
    raise UnknownOutcome(summary)


def body_of(response: httpx.Response) -> Any:
    try:
        return response.json()
    except (ValueError, RecursionError):
        return quoted(response.content) or None
