"""Looking through Temporal's histories, and deleting those that an erasure or a prune wants gone.

Temporal can't be asked which histories have a text, so each is read. It lists them with a lag, so the
newest are listed twice. It deletes one some time after it is asked to, so a scan waits to see each gone.
"""

import asyncio
import base64
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from google.protobuf.message import Message as Proto
from temporalio.api.common.v1 import Payload, WorkflowExecution
from temporalio.api.workflowservice import v1 as api
from temporalio.client import Client
from temporalio.converter import ActivitySerializationContext, DataConverter, WorkflowSerializationContext
from temporalio.service import RPCError, RPCStatusCode

from counterfoil.model import limits
from counterfoil.model.erasure_records import Execution, HistoryScan
from counterfoil.model.errors import Unavailable
from counterfoil.model.histories import History, Judge
from counterfoil.model.protocol import names
from counterfoil.model.protocol.wire import unpack
from counterfoil.model.values import moment
from counterfoil.temporal import ids
from counterfoil.temporal.sweeper import quoted

T = TypeVar("T")

PAGE = 40
CALLS_AT_ONCE = 8
MOST_PENDING = 1000
LOOK_SECONDS = 0.25
# How long the list may take to show a workflow, and how far clocks may differ.
LAG_SECONDS = 60.0
# How long one that has to go may keep running, before it is left.
CLOSING_SECONDS = 120.0

_KINDS = (names.TRANSACTION, names.REQUEST, names.RECALL, names.RECHECK)
# What a server says that has no standalone activities.
_NO_ACTIVITIES = (RPCStatusCode.UNIMPLEMENTED, RPCStatusCode.FAILED_PRECONDITION)


class TemporalHistories:
    def __init__(self, client: Client, queues: Sequence[str]) -> None:
        self._client = client
        self._service = client.workflow_service
        self._queues = f"TaskQueue IN ({', '.join(map(quoted, queues))})"

    async def scan(self, scan: HistoryScan, judge: Judge) -> HistoryScan:
        try:
            return await self._scan(scan, judge)
        except RPCError as error:
            remedy = "A worker must be allowed to list, read and delete workflows and activities."
            raise Unavailable(f"Temporal answered {error.status.name}. {remedy}") from None

    async def _scan(self, scan: HistoryScan, judge: Judge) -> HistoryScan:
        if scan.awaited:
            query = f"WorkflowId = {quoted(scan.awaited)} AND ExecutionStatus != 'Running'"
            is_listed = (await self._client.count_workflows(query)).count
            await asyncio.sleep(LOOK_SECONDS)
            return scan.but(awaited=None) if is_listed or time.time() > scan.began_at + LAG_SECONDS else scan
        listings = self._listings(scan)
        if scan.listing == len(listings) or len(scan.pending) >= MOST_PENDING:
            scan = await self._see_to_pending(scan)
            await asyncio.sleep(LOOK_SECONDS if scan.pending else 0)
            return scan.but(is_done=scan.listing == len(listings) and not scan.pending)

        found, page = await self._list(*listings[scan.listing], base64.b64decode(scan.page))
        known = {each.run for each in scan.pending} | {*scan.running}
        found = [each for each in found if each.run not in known]
        read = [(each, *got) for each, got in zip(found, await _each(self._read, found), strict=True) if got]
        due, running, unreadable = [], [*scan.running], scan.unreadable
        for (each, history, is_whole), fate in zip(read, await judge([one[1] for one in read]), strict=True):
            if fate == "delete unless running" and history.closed_at is None:
                running.append(each.run)
            elif fate != "keep":
                due.append(each.but(found_at=time.time()))
            else:
                # The later listings only repeat the first two.
                unreadable += not is_whole and scan.listing < 2 and scan.closed_by is None
        pending = (*scan.pending, *filter(None, await _each(self._delete_if_closed, due)))
        scan = scan.but(pending=pending, running=tuple(running[: limits.LEFT_LISTED]), unreadable=unreadable)
        return scan.but(listing=scan.listing + (not page), page=base64.b64encode(page).decode())

    def _listings(self, scan: HistoryScan) -> list[tuple[bool, str]]:
        """Each with whether it is of activities."""
        kinds = [
            (False, f"{self._queues} AND WorkflowType IN ({', '.join(map(quoted, _KINDS))})"),
            (True, f"{self._queues} AND ActivityType = {quoted(names.ASK)}"),
        ]
        if scan.closed_by is not None:
            times = [f" AND CloseTime <= '{moment(scan.closed_by).isoformat()}'"]
        else:
            times = ["", f" AND CloseTime >= '{moment(scan.began_at - LAG_SECONDS).isoformat()}'"]
        return [(is_activity, query + when) for when in times for is_activity, query in kinds]

    async def _list(self, is_activity: bool, query: str, page: bytes) -> tuple[list[Execution], bytes]:
        asked: Any = {
            "namespace": self._client.namespace,
            "query": query,
            "page_size": PAGE,
            "next_page_token": page,
        }
        if not is_activity:
            runs = await self._service.list_workflow_executions(
                api.ListWorkflowExecutionsRequest(**asked), retry=True
            )
            found = [each.execution for each in runs.executions]
            return [Execution(id=each.workflow_id, run=each.run_id) for each in found], runs.next_page_token
        try:
            calls = await self._service.list_activity_executions(
                api.ListActivityExecutionsRequest(**asked), retry=True
            )
        except RPCError as error:
            if error.status in _NO_ACTIVITIES:
                return [], b""
            raise
        made = [
            Execution(id=each.activity_id, run=each.run_id, is_activity=True) for each in calls.executions
        ]
        return made, calls.next_page_token

    async def _read(self, execution: Execution) -> tuple[History, bool] | None:
        """With whether every payload could be decoded. None if it is gone."""
        if (described := await self._describe(execution, whole=True)) is None:
            return None
        (raw, closed_at), workflow = described, None
        parts: list[Proto] = [raw]
        converter, inputs = self._converter(execution), raw.input if execution.is_activity else None
        if not execution.is_activity:
            handle = self._client.get_workflow_handle(execution.id, run_id=execution.run)
            try:
                events = [each async for each in handle.fetch_history_events()]
            except RPCError as error:
                if error.status is RPCStatusCode.NOT_FOUND:
                    return None
                raise
            started = events[0].workflow_execution_started_event_attributes
            parts, inputs = [raw, *events], started.input
            workflow = execution.id if started.workflow_type.name == names.TRANSACTION else None
        pieces = [each for part in parts for each in _pieces(part)]
        contents = [each if isinstance(each, str) else await _decoded(converter, each) for each in pieces]
        first = await _decoded(converter, inputs.payloads[0]) if inputs and inputs.payloads else None
        request = first[0] if first and isinstance(first[0], dict) else {}
        history = History(workflow and ids.full_name(request, workflow), request, contents, closed_at)
        return history, None not in contents

    def _converter(self, execution: Execution) -> DataConverter:
        """A codec may choose its key by what a payload belongs to."""
        namespace, converter = self._client.namespace, self._client.data_converter
        if not execution.is_activity:
            return converter.with_context(WorkflowSerializationContext(namespace, execution.id))
        about = {"activity_id": execution.id, "activity_type": names.ASK, "activity_task_queue": None}
        return converter.with_context(
            ActivitySerializationContext(
                namespace, **about, workflow_id=None, workflow_type=None, is_local=False
            )
        )

    async def _describe(
        self, execution: Execution, *, whole: bool = False
    ) -> tuple[Any, float | None] | None:
        """With when it closed. None if it is gone."""
        try:
            if execution.is_activity:
                asked: Any = self._of_activity(execution) | {"include_input": whole, "include_outcome": whole}
                found: Any = await self._service.describe_activity_execution(
                    api.DescribeActivityExecutionRequest(**asked), retry=True
                )
                info = found.info
            else:
                found = await self._service.describe_workflow_execution(
                    api.DescribeWorkflowExecutionRequest(
                        namespace=self._client.namespace, execution=_run(execution)
                    ),
                    retry=True,
                )
                info = found.workflow_execution_info
        except RPCError as error:
            if error.status is RPCStatusCode.NOT_FOUND:
                return None
            raise
        return found, info.close_time.ToMilliseconds() / 1000 or None

    async def _see_to_pending(self, scan: HistoryScan) -> HistoryScan:
        """The oldest first, which are the first to go."""
        some, rest = scan.pending[:PAGE], scan.pending[PAGE:]
        still = [*filter(None, await _each(self._delete_if_closed, some))]
        stuck = [
            each for each in still if not each.is_deleted and time.time() > each.found_at + CLOSING_SECONDS
        ]
        return scan.but(
            pending=(*rest, *(each for each in still if each not in stuck)),
            deleted=scan.deleted + len(some) - len(still),
            running=(*scan.running, *(each.run for each in stuck))[: limits.LEFT_LISTED],
        )

    async def _delete_if_closed(self, execution: Execution) -> Execution | None:
        """None once it is gone. To delete one that is running would end it, with its caller waiting."""
        if (described := await self._describe(execution)) is None:
            return None
        if execution.is_deleted or described[1] is None:
            return execution
        try:
            if execution.is_activity:
                activity = api.DeleteActivityExecutionRequest(**self._of_activity(execution))
                await self._service.delete_activity_execution(activity, retry=True)
            else:
                run = api.DeleteWorkflowExecutionRequest(
                    namespace=self._client.namespace, workflow_execution=_run(execution)
                )
                await self._service.delete_workflow_execution(run, retry=True)
        except RPCError as error:
            if error.status is not RPCStatusCode.NOT_FOUND:
                raise
        return execution.but(is_deleted=True)

    def _of_activity(self, execution: Execution) -> dict[str, Any]:
        return {"namespace": self._client.namespace, "activity_id": execution.id, "run_id": execution.run}


def _run(execution: Execution) -> WorkflowExecution:
    return WorkflowExecution(workflow_id=execution.id, run_id=execution.run)


async def _each(work: Callable[[Execution], Awaitable[T]], executions: Sequence[Execution]) -> list[T]:
    done: list[T] = []
    for start in range(0, len(executions), CALLS_AT_ONCE):
        done += await asyncio.gather(*map(work, executions[start : start + CALLS_AT_ONCE]))
    return done


def _pieces(value: Any) -> Iterator[str | Payload]:
    """Every text and every payload in a message of Temporal's."""
    if isinstance(value, str | Payload):
        yield value
    elif isinstance(value, Proto):
        for _, each in value.ListFields():
            yield from _pieces(each)
    elif isinstance(value, Iterable) and not isinstance(value, bytes):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _pieces(each)


async def _decoded(converter: DataConverter, payload: Payload) -> list[Any] | None:
    """Its value, and the answer that is packed in that, if any. None if the codec can't read it."""
    try:
        (value,) = await converter.decode([payload])
    except Exception:
        # What a person signals needn't be JSON.
        return (
            [payload.data.decode(errors="replace")]
            if payload.metadata.get("encoding", b"").startswith(b"json/")
            else None
        )
    with suppress(Exception):
        return [value, unpack(value["packed"])]
    return [value.decode(errors="replace") if isinstance(value, bytes) else value]
