"""The HTTP API for transactions: an agent's requests, and a reviewer's decisions."""

import re
from typing import Annotated, Any

from fastapi import Depends, Query, Request
from pydantic import Field, SkipValidation, StrictBool

from counterfoil.client.client import Client
from counterfoil.client.transaction import Transaction
from counterfoil.model import reports
from counterfoil.model.errors import Refused
from counterfoil.model.identifiers import checked_labels, checked_name, name_key
from counterfoil.model.plan import Plan, Step
from counterfoil.model.states import Status
from counterfoil.web._callers import Reviewer
from counterfoil.web._routing import (
    LONGEST_WAIT,
    After,
    AsAgent,
    AsReviewer,
    Body,
    Labels,
    Note,
    Rows,
    WaitForEnding,
    as_agent,
    as_reviewer,
    new_router,
)

_BODY_FIELD = re.compile(r"(args?|step|preview|note)(?=$|[.\[])", re.IGNORECASE)

Wait = Annotated[
    float,
    Field(ge=0, le=LONGEST_WAIT, description="Seconds to wait. After that, the answer is the state so far."),
]
Again = Annotated[bool, Field(description="Run an intent again that ended compensated or rejected.")]
AddedLabels = Annotated[Labels, Field(description="Kept on its operations, beside the agent's own labels.")]


class Check(Body):
    # The worker checks it, and its refusal names the step.
    plan: SkipValidation[Plan]
    again: Again = False


class Submit(Check):
    wait: Wait = 0
    labels: AddedLabels = None


class AddStep(Body):
    intent: str
    tool: str
    args: dict[str, Any] = Field(default_factory=dict)
    wait: Wait = 20
    stop_at_gate: bool = Field(default=False, description="Answer as soon as the step waits for approval.")
    another: str | None = Field(default=None, description=Step.model_fields["another"].description)
    labels: AddedLabels = None


class Call(AddStep):
    again: Again = False


class Begin(Body):
    intent: str
    goal: str = ""
    expires: float = Field(default=3600, gt=0, description="Seconds until it is aborted.")
    tools: list[str] | None = None
    again: Again = False


class End(Body):
    intent: str
    wait: Wait = 20


class Commit(End):
    despite: list[str] | None = Field(default=None, description="The only steps whose failure is accepted.")


class UndoCall(End):
    step: str = Field(description="The `step` or the `operation_id` of the call's receipt.")


class Approve(Note):
    # Null or empty is refused: an amendment that has lost its arguments must not approve the old ones.
    args: dict[str, Any] = Field(
        default_factory=dict, min_length=1, description="To amend a step: the arguments to change."
    )
    step: str | None = Field(default=None, description="The step to amend, if the gate has several.")


class TurnDown(Note):
    preview: str | None = Field(default=None, description="The gate's `preview`: undo just that, or refuse.")


class Resolve(Note):
    choice: str
    result: Any = None


class Undo(Note):
    intent: str
    transaction: str = Field(description="The `transaction` of the preview.")
    preview: str | None = Field(default=None, description="The `id` of the preview: do just that, or refuse.")
    tenant: str | None = None
    step: str | None = None
    only: StrictBool = Field(default=False, description="Undo `step`, and none after it.")


async def _no_fields_in_query(request: Request) -> None:
    """If these were ignored, the decision wouldn't be the one meant. Released programs send other queries."""
    for name in request.query_params:
        if found := _BODY_FIELD.match(name):
            message = f"A decision doesn't take {found[0]!r} in its query."
            raise Refused("invalid_args", message, "Put its fields in the JSON body.")


async def _no_only_in_query(request: Request) -> None:
    """The preview takes it there. If it were ignored here, later steps would be undone too."""
    if "only" in map(str.lower, request.query_params):
        message = "An undo doesn't take 'only' in its query."
        raise Refused("invalid_args", message, "Put it in the JSON body.", field="only")


def _with_labels(client: Client, given: object) -> Client:
    """A request adds to the labels that the operator gave its agent. A recall must be able to trust those."""
    fixed = {name_key(name): value for name, value in client.labels.items()}
    added = {}
    for name, value in checked_labels({} if given is None else given).items():
        if name_key(name) not in fixed:
            added[name] = value
        elif value != fixed[name_key(name)]:
            message = f"The label {name!r} is set by the service, and a request can't change it."
            raise Refused("not_allowed", message, "Leave it out, or use another name.", field="labels")
    return client.acting_as(client.agent, client.tenant, labels=added)


router = new_router()


@router.get("/tools", tags=["agents"])
async def tools(client: AsAgent) -> list[reports.ToolInfo]:
    """The tools that this agent may use, each with the JSON Schema of its arguments."""
    return await client.tools()


@router.post("/check", tags=["agents"])
async def check(client: AsAgent, body: Check) -> reports.Preview:
    """What a plan would do, and which gates it would meet. Nothing is sent."""
    return await client.check(body.plan, again=body.again)


@router.post("/submit", tags=["agents"])
async def submit(client: AsAgent, body: Submit) -> reports.Report:
    """Start a plan, or join the transaction that has its intent."""
    tx = await _with_labels(client, body.labels).submit(body.plan, again=body.again)
    return await tx.result(body.wait)


@router.post("/call", tags=["agents"])
async def call(client: AsAgent, body: Call) -> reports.Receipt:
    """Run one step, as a transaction of its own."""
    fields = {name: value for name, value in body if name != "labels"}
    return await _with_labels(client, body.labels).call(**fields)


@router.post("/transaction/begin", tags=["agents"])
async def begin(client: AsAgent, body: Begin) -> reports.Report:
    """Open a transaction, to add steps to it one at a time."""
    return await (await client.begin(**dict(body))).report()


@router.post("/transaction/call", tags=["agents"])
async def add_step(client: AsAgent, body: AddStep) -> reports.Receipt:
    """Add a step to an open transaction."""
    tx = Transaction(_with_labels(client, body.labels)._sender, checked_name("intent", body.intent))
    return await tx.call(**{name: value for name, value in body if name not in ("intent", "labels")})


@router.post("/transaction/undo", tags=["agents"])
async def undo_call(client: AsAgent, body: UndoCall) -> reports.Receipt:
    """Take back one call of an open transaction, which stays open."""
    tx = Transaction(client._sender, checked_name("intent", body.intent))
    return await tx.undo(body.step, wait=body.wait)


@router.post("/transaction/commit", tags=["agents"])
async def commit(client: AsAgent, body: Commit) -> reports.Report:
    """Take no more steps, and commit once those under way succeed."""
    return await (await client.get(body.intent)).commit(body.wait, despite=body.despite)


@router.post("/transaction/abort", tags=["agents"])
async def abort(client: AsAgent, body: End) -> reports.Report:
    """Undo what took effect."""
    return await (await client.get(body.intent)).abort(body.wait)


@router.get("/report", tags=["agents", "reviewers"])
async def report(
    request: Request,
    intent: str,
    tenant: Annotated[str | None, Query(description="For a reviewer of every tenant.")] = None,
    wait: WaitForEnding = 0,
) -> reports.Report:
    """Where a transaction stands."""
    if isinstance(request.state.caller, Reviewer):
        client = (await as_reviewer(request)).within(tenant)
    else:
        client = await as_agent(request)
        if tenant and tenant != client.tenant:
            raise Refused("not_allowed", "An agent can't read another tenant.", "Leave `tenant` out.")
    return await (await client.get(intent)).result(wait)


@router.get("/inbox", tags=["reviewers"])
async def inbox(reviewer: AsReviewer, limit: Rows = 100, after: After = None) -> reports.Inbox:
    """Open gates and cases, the earliest deadline first."""
    return await reviewer.client.inbox(limit=limit, after=after)


@router.get("/transactions", tags=["reviewers"])
async def transactions(
    reviewer: AsReviewer,
    status: Status | None = None,
    agent: str | None = None,
    limit: Rows = 100,
    after: After = None,
) -> reports.TransactionPage:
    """Transactions, the newest first."""
    return await reviewer.client.list(status=status, agent=agent, limit=limit, after=after)


@router.get("/unmatched", tags=["reviewers"])
async def unmatched(reviewer: AsReviewer, limit: Rows = 100, after: After = None) -> reports.Unmatched:
    """Evidence that matches no operation yet, the oldest first."""
    return await reviewer.client.unmatched(limit=limit, after=after)


@router.get("/reach", tags=["reviewers"])
async def reach(reviewer: AsReviewer, tenant: str | None = None) -> list[reports.Reach]:
    """The most that each agent can move in a day with no person. Only for a reviewer of every tenant."""
    return await reviewer.reach(tenant)


@router.post("/gates/{gate}/approve", tags=["reviewers"], dependencies=[Depends(_no_fields_in_query)])
async def approve(reviewer: AsReviewer, gate: str, body: Approve | None = None) -> reports.Decided:
    """Approve exactly what the gate shows, or amend a step. If the answer has a `gate`, it needs more."""
    body = body or Approve()
    if body.step is not None and not body.args:
        remedy = "Give the arguments to change, or leave 'step' out to approve the whole gate as it is."
        raise Refused("invalid_args", "'step' is for an amendment, which needs 'args'.", remedy, field="args")
    return await reviewer.approve(gate, body.note, body.args or None, body.step)


@router.post("/gates/{gate}/send-back", tags=["reviewers"], dependencies=[Depends(_no_fields_in_query)])
async def send_back(reviewer: AsReviewer, gate: str, body: TurnDown | None = None) -> reports.Decided:
    """Fail just the gate's steps, with the note as their reason. The agent may ask again."""
    body = body or TurnDown()
    return await reviewer.send_back(gate, body.note, body.preview)


@router.post("/gates/{gate}/deny", tags=["reviewers"], dependencies=[Depends(_no_fields_in_query)])
async def deny(reviewer: AsReviewer, gate: str, body: TurnDown | None = None) -> reports.Decided:
    """Refuse what the gate shows, and turn the transaction back."""
    body = body or TurnDown()
    return await reviewer.deny(gate, body.note, body.preview)


@router.post("/cases/{case}/resolve", tags=["reviewers"])
async def resolve(reviewer: AsReviewer, case: str, body: Resolve) -> reports.Decided:
    """Settle a case, with one of its `choices`."""
    return await reviewer.resolve(case, body.choice, body.note, body.result)


@router.get("/undo", tags=["reviewers"])
async def preview_undo(
    reviewer: AsReviewer, intent: str, tenant: str | None = None, step: str | None = None, only: bool = False
) -> reports.UndoPreview:
    """What undoing a finished transaction would do, and what it would leave."""
    return await reviewer.within(tenant).preview_undo(intent, step=step, only=only)


@router.post("/undo", tags=["reviewers"], dependencies=[Depends(_no_only_in_query)])
async def undo(reviewer: AsReviewer, body: Undo) -> reports.Report:
    """Compensate a finished transaction, or one step and those after it; or `only` that step."""
    shown = body.transaction, body.preview
    return await reviewer.undo(body.intent, body.tenant, body.step, body.note, *shown, only=body.only)
