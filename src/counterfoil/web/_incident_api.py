"""The HTTP API for an incident: find, halt and recall. All of it is for reviewers.

A filter or a tenant that was ignored would make a request cover more than was meant. So these routes refuse
a parameter that they don't take, that is given twice, or that is an empty tenant.
"""

from typing import Annotated

from fastapi import Query, Request
from pydantic import Field, StrictInt

from counterfoil.client.recall import Recall
from counterfoil.model.errors import Refused
from counterfoil.model.incident_reports import (
    Halt,
    OperationPage,
    RecallPage,
    RecallPreview,
    RecallReport,
    RecallSummary,
)
from counterfoil.model.values import clean
from counterfoil.web._routing import (
    After,
    AsReviewer,
    Body,
    Labels,
    Note,
    Rows,
    WaitForEnding,
    as_reviewer,
    new_router,
)

_TENANT = "For a reviewer of every tenant: just this one."
_TEXT = "An argument's value, a reference, a key, an operation's id, or words of an intent."
_MOMENT = "How long ago, as in 1h; or a date, as in 2031-05-17T14:00Z."
_AMOUNT = "Such as 1500.10, in any currency. Signs are ignored."

AmountQuery = Annotated[str | None, Query(description=_AMOUNT)]
TenantQuery = Annotated[str | None, Query(min_length=1, description=_TENANT)]
TenantField = Annotated[str | None, Field(min_length=1, description=_TENANT)]
MomentQuery = Annotated[str | None, Query(description=_MOMENT)]


class HaltOrRelease(Note):
    agent: str
    tenant: TenantField = None


class Filters(Body):
    text: str | StrictInt | None = Field(default=None, description=_TEXT)
    agent: str | None = None
    tool: str | None = None
    labels: Labels = None
    state: str | None = None
    since: str | None = Field(default=None, description=_MOMENT)
    until: str | None = Field(default=None, description=_MOMENT)
    min_amount: str | StrictInt | None = Field(default=None, description=_AMOUNT)
    max_amount: str | StrictInt | None = Field(default=None, description=_AMOUNT)
    tenant: TenantField = None


class StartRecall(Note):
    preview: str = Field(description="The `id` of the preview.")


async def _check_query(request: Request) -> None:
    await as_reviewer(request)
    known = [each.alias for each in request.scope["route"].dependant.query_params]
    for name in request.query_params:
        if name not in known:
            remedy = f"Use: {', '.join(known)}." if known else "It takes none. See /openapi.json."
            message = f"There is no query parameter {clean(name, 64)!r} here."
            raise Refused("invalid_args", message, remedy, field=clean(name, 64))
        if name != "label" and len(request.query_params.getlist(name)) > 1:
            raise Refused("invalid_args", f"{name!r} is given twice.", "Give it once.", field=name)


def _labels_in(pairs: list[str]) -> dict[str, str]:
    labels: dict[str, str] = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not equals:
            message = f"The label {clean(pair, 64)!r} has no value."
            raise Refused("invalid_args", message, "Give it as label=NAME=VALUE.", field="label")
        if labels.setdefault(name, value) != value:
            message = f"The label {clean(name, 64)!r} is given two values."
            raise Refused("invalid_args", message, "Search for each in turn.", field="label")
    return labels


router = new_router(_check_query)


@router.get("/operations", tags=["reviewers"])
async def find(
    reviewer: AsReviewer,
    label: Annotated[list[str], Query(default_factory=list, description="NAME=VALUE. It can be repeated.")],
    text: Annotated[str | None, Query(description=_TEXT)] = None,
    agent: str | None = None,
    tool: str | None = None,
    state: str | None = None,
    since: MomentQuery = None,
    until: MomentQuery = None,
    min_amount: AmountQuery = None,
    max_amount: AmountQuery = None,
    tenant: TenantQuery = None,
    limit: Rows = 100,
    after: After = None,
) -> OperationPage:
    """The operations that match every filter, in any letter case, the newest first."""
    return await reviewer.within(tenant).find(
        text,
        agent=agent,
        tool=tool,
        labels=_labels_in(label) or None,
        state=state,
        since=since,
        until=until,
        min_amount=min_amount,
        max_amount=max_amount,
        limit=limit,
        after=after,
    )


@router.get("/halts", tags=["reviewers"])
async def halts(reviewer: AsReviewer, tenant: TenantQuery = None) -> list[Halt]:
    """The agents that are halted, each with what is held."""
    return await reviewer.within(tenant).halts()


@router.post("/halt", tags=["reviewers"])
async def halt(reviewer: AsReviewer, body: HaltOrRelease) -> Halt:
    """Refuse an agent's requests, and hold all of its own that is unsent."""
    return await reviewer.halt(body.agent, body.tenant, body.note)


@router.post("/release", tags=["reviewers"])
async def release(reviewer: AsReviewer, body: HaltOrRelease) -> Halt:
    """End a halt. All that it held is then sent."""
    return await reviewer.release(body.agent, body.tenant, body.note)


@router.post("/recall-previews", tags=["reviewers"])
async def preview_recall(reviewer: AsReviewer, body: Filters) -> RecallPreview:
    """What a recall of the operations that match would do. It needs a filter, and sends nothing."""
    filters = {name: value for name, value in body if name != "tenant"}
    return await reviewer.within(body.tenant).preview_recall(**filters)


@router.get("/recall-previews/{recall}", tags=["reviewers"])
async def stored_preview(reviewer: AsReviewer, recall: str) -> RecallPreview:
    """A preview that was made before, with each operation as it is now."""
    return await reviewer.client._stored_preview(recall)


@router.post("/recalls", tags=["reviewers"])
async def start_recall(reviewer: AsReviewer, body: StartRecall) -> RecallSummary:
    """Undo and withdraw just what a preview shows. Asking again is safe."""
    return await reviewer.recall(body.preview, body.note)


@router.get("/recalls", tags=["reviewers"])
async def recalls(
    reviewer: AsReviewer, tenant: TenantQuery = None, limit: Rows = 100, after: After = None
) -> RecallPage:
    """Recalls, the newest first."""
    return await reviewer.within(tenant).recalls(limit=limit, after=after)


@router.get("/recalls/{recall}", tags=["reviewers"])
async def recall_progress(reviewer: AsReviewer, recall: str) -> RecallSummary:
    """Its status and counts. This is cheap, however large it is."""
    return await Recall(reviewer.client._sender, recall).progress()


@router.get("/recalls/{recall}/report", tags=["reviewers"])
async def recall_report(reviewer: AsReviewer, recall: str, wait: WaitForEnding = 0) -> RecallReport:
    """Where each of its operations stands."""
    return await Recall(reviewer.client._sender, recall).result(wait)


@router.post("/recalls/{recall}/cancel", tags=["reviewers"])
async def cancel_recall(reviewer: AsReviewer, recall: str, body: Body | None = None) -> RecallSummary:
    """Begin to undo nothing more. A compensation that has begun is seen through."""
    return await reviewer.cancel_recall(recall)
