"""The workflows. They hold no rules and no state of their own, so a fix to the core can't break replay.

They do nothing that isn't deterministic, so they run outside the SDK's sandbox, which saves its cost.
"""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Any, TypeVar

from temporalio import workflow
from temporalio.common import Priority, RawValue, RetryPolicy
from temporalio.exceptions import ActivityError

from counterfoil.engine.driver import ADVANCE, Driver, ask_patiently
from counterfoil.engine.recall_driver import RecallDriver
from counterfoil.model import limits
from counterfoil.model.protocol import names
from counterfoil.model.protocol.updates import check_update
from counterfoil.model.protocol.wire import VERSION, Action, Instructions, Reply
from counterfoil.model.values import Flaw, Message, TooBig, clean, flaw, size
from counterfoil.temporal import ids
from counterfoil.temporal.search import SEARCH_PERSON, SEARCH_TEXT

T = TypeVar("T")

QUEUED_TIMEOUT = timedelta(minutes=5)
ASK_TIMEOUT = timedelta(minutes=10)
TASK_BYTES = 2048 * limits.KIB

_UNTIL_IT_WORKS = RetryPolicy(initial_interval=timedelta(seconds=0.2), maximum_interval=timedelta(seconds=10))
# A longer wait between tries takes a timer, which ends the workflow's task. While that task is open, its
# worker can't stop, and no other can take the workflow over.
_LONGEST_WAIT_IN_A_TASK = timedelta(seconds=1)
# Then the ledger is asked again, in case this is no longer the thing to do, or no worker's to do.
_A_FEW_TIMES = RetryPolicy(initial_interval=timedelta(seconds=0.1), maximum_attempts=5)
_ABANDON = workflow.ActivityCancellationType.ABANDON


class _LocalActivities:
    """One workflow task carries all of their results to Temporal, in a message of at most 4 MB."""

    def __init__(self) -> None:
        self._turn = asyncio.Lock()
        self._running = 0
        self._carried = 0
        self._latest = 0

    async def run(self, name: str, given: Message | Action, **options: Any) -> Reply:
        async with self._turn:
            while self._carried + self._running * self._latest > TASK_BYTES and workflow.patched(
                "task-bytes"
            ):
                # A timer can't fire until this task has ended.
                sent = self._carried
                await workflow.sleep(0.001, summary="Store the results so far")
                self._carried -= sent
        self._running += 1
        try:
            reply: Reply = await workflow.execute_local_activity(name, given, **options)
        finally:
            self._running -= 1
        self._latest = size(reply)
        self._carried += self._latest
        return reply


class _Host:
    def __init__(self) -> None:
        self._indexed: Message | None = None
        self._local = _LocalActivities()

    async def ask(self, request: Message) -> Reply:
        return await self._local.run(
            names.ASK,
            request,
            start_to_close_timeout=ASK_TIMEOUT,
            retry_policy=_UNTIL_IT_WORKS,
            local_retry_threshold=_LONGEST_WAIT_IN_A_TASK,
            summary=clean(request.get("verb"), 64),
        )

    async def perform(self, action: Action) -> Reply:
        options: dict[str, Any] = {
            "start_to_close_timeout": timedelta(seconds=action["timeout"]),
            "retry_policy": _A_FEW_TIMES,
            "cancellation_type": _ABANDON,
            "summary": action["summary"],
        }
        if action.get("queue"):
            options |= {"task_queue": action["queue"], "schedule_to_start_timeout": QUEUED_TIMEOUT}
        if action.get("local"):
            return await self._local.run(action["name"], action, **options)
        options["heartbeat_timeout"] = timedelta(seconds=action.get("takeover", names.TAKEOVER_SECONDS))
        options["priority"] = Priority(names.URGENT if action.get("urgent") else None)
        reply: Reply = await workflow.execute_activity(action["name"], action, **options)
        return reply

    async def sleep(self, seconds: float, why: str) -> None:
        await workflow.sleep(seconds, summary=why)

    def clock(self) -> float:
        return workflow.time()

    def show(self, current: Instructions) -> None:
        workflow.set_current_details(current.get("details") or f"**{current.get('status', 'refused')}**")
        search = current.get("search")
        # Each upsert is an event, and a running workflow is plain to see without one.
        if search and search != self._indexed and (self._indexed or search["status"] != "running"):
            self._indexed = search
            texts = [key.value_set(search[name]) for name, key in SEARCH_TEXT.items() if search[name]]
            workflow.upsert_search_attributes([*texts, SEARCH_PERSON.value_set(search["person"])])

    def is_crowded(self) -> bool:
        return workflow.info().is_continue_as_new_suggested()


@workflow.defn(name=names.TRANSACTION, sandboxed=False)
class TransactionWorkflow:
    @workflow.init
    def __init__(self, request: Any) -> None:
        self._name = ids.full_name(request, workflow.info().workflow_id)
        self._driver = Driver(_Host(), self._name)
        self._signals = 0
        self._withdrawn: list[str] = []

    @workflow.run
    async def run(self, request: Any) -> Any:
        as_signal = {"v": VERSION, "verb": "cancel", "id": f"{workflow.info().run_id}-cancel", "signal": True}
        cancel = partial(self._driver.tell, as_signal)
        result = await _outlasting_cancels(self._driver.run(_identified(request)), cancel)
        # No waiting from here on: a signal that came during it would be lost.
        if result is None:
            workflow.continue_as_new(ids.with_full_name(self._driver.resumption(), self._name))
        return result

    @workflow.update(name=names.ADMITTED, unfinished_policy=workflow.HandlerUnfinishedPolicy.ABANDON)
    async def admitted(self) -> Any:
        await self._driver.answered.wait()
        return self._driver.first_reply

    @workflow.update(name=names.UPDATE)
    async def request(self, request: Any) -> Any:
        if request["id"] in self._withdrawn:
            return Reply(v=VERSION, misdirected=True)
        meant_for = workflow.info().original_execution_run_id
        return await self._driver.answer(request | {"signal": False, "meant_for": meant_for})

    @request.validator
    def _check_request(self, request: Any) -> None:
        """One of the wrong shape would fail the workflow's task for ever."""
        check_update(request)

    @workflow.query(name=names.PROGRESS)
    def progress(self) -> Any:
        return self._driver.progress()

    # A typed handler would drop a payload of the wrong shape unseen, or fail the workflow's task for ever.
    @workflow.signal(dynamic=True)
    def signal(self, name: str, inputs: Sequence[RawValue]) -> None:
        if name == names.WAKE:
            # An Update can't be taken back, so its caller says here that it is to be ignored.
            if inputs:
                self._withdrawn.append(_read(inputs).get("input", ""))
            self._driver.tell(ADVANCE)
            return
        self._signals += 1
        request = {"verb": clean(name, 64), "id": f"{workflow.info().run_id}-{self._signals}"}
        self._driver.tell({"v": VERSION, "signal": True} | request | _read(inputs))


@workflow.defn(name=names.REQUEST, sandboxed=False)
class RequestWorkflow:
    @workflow.run
    async def run(self, request: Any) -> Any:
        return await ask_patiently(_Host(), _identified(request) | {"within": None, "signal": False})


@workflow.defn(name=names.SWEEP, sandboxed=False)
class SweepWorkflow:
    @workflow.run
    async def run(self, about: Any) -> Any:
        return await workflow.execute_local_activity(
            names.SWEEP, about, start_to_close_timeout=timedelta(minutes=2), retry_policy=_A_FEW_TIMES
        )


@workflow.defn(name=names.RECHECK, sandboxed=False)
class RecheckWorkflow:
    """Apart from the sweep, so that a slow provider can't hold up the next one."""

    @workflow.run
    async def run(self, actions: Any) -> None:
        async def look(action: Action) -> None:
            # It stays due, so a later sweep tries again.
            with suppress(ActivityError):
                await _Host().perform(action)

        await asyncio.gather(*map(look, actions))


@workflow.defn(name=names.RECALL, sandboxed=False)
class RecallWorkflow:
    @workflow.init
    def __init__(self, about: Any) -> None:
        self._driver = RecallDriver(_Host(), workflow.info().workflow_id, about["ledger"])

    @workflow.run
    async def run(self, about: Any) -> Any:
        if (summary := await _outlasting_cancels(self._driver.run(), self._driver.cancel)) is None:
            workflow.continue_as_new(about)
        return summary

    @workflow.signal(name=names.WAKE)
    def wake(self) -> None:
        self._driver.wake()


async def _outlasting_cancels(work: Coroutine[Any, Any, T], on_cancel: Callable[[], None]) -> T:
    """A cancel changes what a workflow is to do, and the workflow stays to see that through."""
    task = asyncio.create_task(work)
    while not task.done():
        try:
            await asyncio.shield(task)
        except asyncio.CancelledError:
            on_cancel()
    return task.result()


def _identified(request: Any) -> Message:
    given = request if isinstance(request, dict) else {}
    return {"verb": None, "id": workflow.info().first_execution_run_id} | given


def _read(inputs: Sequence[RawValue]) -> Message:
    value, problem = None, None
    if len(inputs) != 1:
        problem = Flaw(f"is {len(inputs)} values, not one")
    elif len(inputs[0].payload.data) > limits.SIGNAL_BYTES:
        problem = TooBig.over(limits.SIGNAL_BYTES)
    else:
        try:
            value = workflow.payload_converter().from_payload(inputs[0].payload)
        except Exception:
            problem = Flaw("is not JSON")
    problem = problem or flaw(value, limits.SIGNAL_BYTES)
    return {"problem": str(problem), "too_big": isinstance(problem, TooBig)} if problem else {"input": value}


WORKFLOWS = [TransactionWorkflow, RequestWorkflow, SweepWorkflow, RecheckWorkflow, RecallWorkflow]
