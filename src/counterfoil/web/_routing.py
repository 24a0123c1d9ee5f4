"""What every route under /v1 shares. The token says who is asking. No request body can."""

from collections.abc import Callable, Coroutine
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from pydantic import BaseModel, ConfigDict, SkipValidation

from counterfoil.client.client import Client
from counterfoil.model import limits
from counterfoil.model.errors import Refused
from counterfoil.web import _bodies
from counterfoil.web._callers import Agent, Reviewer
from counterfoil.web._context import context
from counterfoil.web._problems import MEDIA_TYPE
from counterfoil.web._reviewing import ReviewerClient

LONGEST_WAIT = 60
_PROBLEM = {"content": {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}}

Rows = Annotated[int, Query(ge=1, le=limits.PAGE_ROWS)]
After = Annotated[str | None, Query(description="The `next` of the page before.")]
WaitForEnding = Annotated[float, Query(ge=0, le=LONGEST_WAIT, description="Seconds to wait for its ending.")]
# The client checks them, and its refusal says what is wrong.
Labels = SkipValidation[dict[str, str | int] | None]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Note(Body):
    note: str = ""


class _ReadRequest(Request):
    """A request whose body has been read already."""

    raw: bytes
    value: Any

    async def body(self) -> bytes:
        return self.raw

    async def json(self) -> Any:
        return self.value


class _Route(APIRoute):
    """FastAPI would read a body of any size, and do so before it asked who sent it."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def guarded(request: Request) -> Response:
            request.state.caller = context(request).auth.bearer(request)
            read = _ReadRequest(request.scope, request.receive)
            read.raw = await _bodies.read(request)
            if read.raw:
                if not request.headers.get("content-type", "").lower().startswith("application/json"):
                    message = "The body isn't marked as JSON."
                    raise Refused("not_json", message, "Send it as application/json.")
                read.value = _bodies.parsed(read.raw)
            return await handle(read)

        return guarded


def new_router(*checks: Callable[[Request], Coroutine[Any, Any, None]]) -> APIRouter:
    """Each of `checks` comes before each of its routes."""
    token = HTTPBearer(scheme_name="token", auto_error=False)
    return APIRouter(
        prefix="/v1",
        route_class=_Route,
        dependencies=[Depends(token), *(Depends(each) for each in checks)],
        responses={
            "4XX": {"description": "Refused: nothing changed.", **_PROBLEM},
            "503": {"description": "Temporal or a worker didn't answer. Asking again is safe.", **_PROBLEM},
        },
        generate_unique_id_function=lambda route: route.name,
    )


async def as_agent(request: Request) -> Client:
    if not isinstance(caller := request.state.caller, Agent):
        raise Refused("not_allowed", "A reviewer's token can't act as an agent.", "Use an agent's token.")
    return context(request).client.acting_as(caller.name, caller.tenant, labels=caller.labels)


async def as_reviewer(request: Request) -> ReviewerClient:
    if not isinstance(caller := request.state.caller, Reviewer):
        raise Refused("not_allowed", "An agent's token can't review or decide.", "Leave this to a person.")
    return ReviewerClient(context(request).client, caller)


AsAgent = Annotated[Client, Depends(as_agent)]
AsReviewer = Annotated[ReviewerClient, Depends(as_reviewer)]
