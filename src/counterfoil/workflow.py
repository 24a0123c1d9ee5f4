"""Run a plan or a call from a Temporal workflow of your own, as its child. See docs/agents.md.

Users' histories replay this, so the order in which it starts children and timers is a stored format.
"""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, cast

from temporalio import workflow
from temporalio.exceptions import ApplicationError, ChildWorkflowError, WorkflowAlreadyStartedError

from counterfoil.model.protocol import names

# Otherwise the sandbox would build every model anew for each run.
with workflow.unsafe.imports_passed_through():
    from counterfoil.client.client import Client, Written
    from counterfoil.client.sender import Refused as RefusedOutside, answer_of  # type: ignore[attr-defined]
    from counterfoil.client.transport import Transport
    from counterfoil.model.errors import Refused
    from counterfoil.model.identifiers import temporal_id
    from counterfoil.model.plan import Plan  # noqa: F401 (so that the user's `cf.Plan` is the host's too)
    from counterfoil.model.protocol.wire import Reply
    from counterfoil.model.reports import Receipt, Report
    from counterfoil.model.values import Message
    from counterfoil.temporal import ids

__all__ = ["run_call", "run_plan"]

# A transaction that isn't our child has to be polled, and each poll is a few events of the user's history.
_FIRST_PAUSE = 0.5
_LONGEST_PAUSE = 900.0


async def run_plan(
    plan: Written,
    *,
    intent: str | None = None,
    agent: str = "agent",
    tenant: str | None = None,
    task_queue: str = "counterfoil",
    again: bool = False,
    detach: bool = False,
    labels: Mapping[str, str | int] | None = None,
) -> Report:
    """Run a plan to its end, or wait for the transaction that has its intent. Raises `Refused`.

    If this workflow is cancelled or closes first, a transaction that it started turns back; with `detach`,
    it carries on. A plan commits even if optional steps fail: the report counts them as `failed`.
    """
    with _failing_the_workflow():
        client = _client(agent, tenant, task_queue, detach, labels)
        return await (await client.submit(plan, intent=intent, again=again)).report()


async def run_call(
    tool: str,
    args: Mapping[str, Any] | None = None,
    *,
    intent: str,
    agent: str = "agent",
    tenant: str | None = None,
    task_queue: str = "counterfoil",
    again: bool = False,
    detach: bool = False,
    another: str | None = None,
    labels: Mapping[str, str | int] | None = None,
) -> Receipt:
    """`run_plan` for one step. The receipt is final."""
    with _failing_the_workflow():
        client = _client(agent, tenant, task_queue, detach, labels)
        return await client.call(tool, args, intent=intent, again=again, another=another)


def _client(
    agent: str, tenant: str | None, queue: str, detach: bool, labels: Mapping[str, str | int] | None
) -> Client:
    return Client(cast(Transport, _Children(queue, detach)), agent, tenant, labels)


class _Children:
    """The part of a transport that a client needs when every transaction that it starts has ended."""

    def __init__(self, queue: str, detach: bool) -> None:
        self._queue = queue
        self._detach = detach
        self._report: Message | None = None

    async def start(self, workflow_id: str, request: Message, summary: str) -> Reply:
        request = request | {"id": workflow.uuid4().hex}
        reply: Reply = {}
        # If it is running already, or somebody terminates it, the ledger has the answer.
        with suppress(WorkflowAlreadyStartedError, ChildWorkflowError):
            reply = await self._child(workflow_id, request, summary)
        self._report = reply.get("report") if "answer" in reply else None
        if "answer" not in reply and "refusal" not in reply:
            reply = await self._patiently(request)
        started = answer_of(reply)
        if not (started["ended"] or self._report):
            await self._await_ending({name: request[name] for name in ("v", "agent", "tenant", "intent")})
        return {"answer": started | {"ended": True}}

    async def ask(self, request: Message) -> Reply:
        if self._report and request["verb"] == "report" and "after" not in request:
            return {"answer": self._report}
        return await self._patiently(request | {"id": workflow.uuid4().hex})

    async def _child(self, workflow_id: str, request: Message, summary: str) -> Reply:
        if (short := temporal_id(workflow_id)) != workflow_id and workflow.patched("counterfoil-short-ids"):
            request, workflow_id = ids.with_full_name(request, workflow_id), short
        closing = workflow.ParentClosePolicy
        child = asyncio.ensure_future(
            workflow.execute_child_workflow(
                names.TRANSACTION,
                request,
                id=workflow_id,
                task_queue=self._queue,
                task_timeout=names.TASK_TIMEOUT,
                static_summary=summary or None,
                # Temporal's default would terminate it halfway.
                parent_close_policy=closing.ABANDON if self._detach else closing.REQUEST_CANCEL,
            )
        )
        try:
            return cast(Reply, await asyncio.shield(child))
        except asyncio.CancelledError:
            # A child that turns back ends with a report, which would swallow the cancellation.
            if not self._detach:
                child.cancel()
                await asyncio.gather(child, return_exceptions=True)
            raise

    async def _await_ending(self, about: Message) -> None:
        for pause in _pauses():
            await workflow.sleep(pause, summary="Wait for the transaction that has this intent")
            if answer_of(await self.ask(about | {"verb": "summary"}))["ended_at"]:
                return

    async def _patiently(self, request: Message) -> Reply:
        pauses = _pauses()
        while "unavailable" in (reply := await self._request(request)):
            await workflow.sleep(next(pauses), summary="Wait for the ledger")
        return reply

    async def _request(self, request: Message) -> Reply:
        reply: Reply = await workflow.execute_child_workflow(
            names.REQUEST,
            request,
            id=names.OWN_IDS.format(kind=request["verb"], name=request["id"]),
            task_queue=self._queue,
            task_timeout=names.TASK_TIMEOUT,
            # One that is cut short could admit a plan and leave it for the sweeper to start.
            parent_close_policy=workflow.ParentClosePolicy.ABANDON,
            cancellation_type=workflow.ChildWorkflowCancellationType.ABANDON,
        )
        return reply


def _pauses() -> Iterator[float]:
    pause = _FIRST_PAUSE
    while True:
        yield pause
        pause = min(pause * 1.25, _LONGEST_PAUSE)


class _Refused(Refused, ApplicationError):
    """Uncaught, it fails the workflow. Any other exception fails only its task, again and again."""

    message = ""

    def __init__(self, refused: Refused) -> None:
        details = refused.refusal.model_dump()
        ApplicationError.__init__(self, str(refused), details, type="Refused", non_retryable=True)
        vars(self).update(details)


@contextmanager
def _failing_the_workflow() -> Iterator[None]:
    try:
        yield
    # If the user's file imported `Refused` first, the sandbox has its own copy, which no client raises.
    except RefusedOutside as refused:
        raise _Refused(refused) from None
