"""Requests that go straight to a transaction's running workflow, as Updates."""

import asyncio
import time
from contextlib import suppress

from temporalio.client import Client

from counterfoil.client import lanes
from counterfoil.client.attending import NO_REPLY, RPC_FAILED, Attendant, discard
from counterfoil.client.delivery import Delivery
from counterfoil.client.withdrawal import history
from counterfoil.model.errors import Unavailable
from counterfoil.model.protocol import names, verbs
from counterfoil.model.protocol.wire import BINDING, Held, Reply, hold_seconds, retried
from counterfoil.model.values import Message
from counterfoil.temporal import ids

# A request waits this long for its turn among a workflow's Updates, and then goes another way.
LANE_SECONDS = 1.0
# A hold's reply may come this long after its time.
LATE_SECONDS = 0.5
# The pauses between looks for the admission of a call that has no reply yet.
FIRST_LOOK_SECONDS = 1.0
LONGEST_LOOK_SECONDS = 10.0


async def send(attendant: Attendant, workflow: str, delivery: Delivery) -> Reply | None:
    """None if the request must go another way."""
    lane = lanes.for_holding(workflow)
    if hold_seconds(delivery.request) and lane.locked():
        # It is admitted now, and its caller then waits for a place to hold in.
        delivery.request = {name: value for name, value in delivery.request.items() if name != "hold"}
    if not hold_seconds(delivery.request):
        lane = lanes.for_passing(workflow)
    try:
        async with asyncio.timeout(LANE_SECONDS):
            await lane.acquire()
    except TimeoutError:
        return None
    try:
        with suppress(*NO_REPLY):
            reply = await _reply(attendant, workflow, delivery)
            # One that must wait for another transaction would keep its lane from those that needn't.
            if not (reply.get("misdirected") or "retry_in" in reply):
                return reply
            delivery.request = retried(delivery.request, reply)
    finally:
        lane.release()
    # It may have begun, even if there is no workflow now, or its worker is too old for Updates.
    delivery.doubtful = True
    return None


async def hold(temporal: Client, workflow: str, request: Message) -> Held | None:
    # A task of its own, since the SDK turns a cancellation into an error like any other.
    holding = asyncio.ensure_future(_hold(temporal, workflow, request))
    try:
        await asyncio.wait([holding])
    finally:
        holding.cancel()
    return holding.result()


async def _reply(attendant: Attendant, workflow: str, delivery: Delivery) -> Reply:
    """The Update's; or else the call's admission, once the caller's wait is over or the reply is lost."""
    temporal, request = attendant.temporal, delivery.request

    async def execute() -> Reply:
        delivery.workflow = await ids.current_id(temporal, workflow)
        handle = temporal.get_workflow_handle(delivery.workflow)
        reply: Reply = await handle.execute_update(names.UPDATE, request, id=request["id"])
        return reply

    delivery.sent_at = time.monotonic()
    if request["verb"].removesuffix(BINDING) != verbs.AddCall.verb:
        return await attendant.attended(delivery, execute)
    replying = asyncio.ensure_future(attendant.attended(delivery, execute))
    admitting = asyncio.ensure_future(_admission(temporal, delivery))
    try:
        await asyncio.wait([replying, admitting], return_when=asyncio.FIRST_COMPLETED)
        if not replying.done():
            left = delivery.sent_at + hold_seconds(request) + LATE_SECONDS - time.monotonic()
            await asyncio.wait([replying], timeout=max(left, 0))
        if admitting.done() and (not replying.done() or isinstance(replying.exception(), Unavailable)):
            return admitting.result()
        return replying.result()
    finally:
        discard(replying)
        discard(admitting)


async def _admission(temporal: Client, delivery: Delivery) -> Reply:
    """Finds it in the history, which needs no worker and isn't billed."""
    pause = FIRST_LOOK_SECONDS
    while True:
        await asyncio.sleep(pause)
        pause = min(1.25 * pause, LONGEST_LOOK_SECONDS)
        with suppress(*RPC_FAILED):
            for event in reversed(await history(temporal, delivery.workflow)):
                # Where the SDK keeps a local activity's result. Most aren't the answer to a call.
                if stored := event.marker_recorded_event_attributes.details.get("result"):
                    with suppress(Exception):
                        answer = (await temporal.data_converter.decode(stored.payloads))[0]["answer"]
                        if answer["request"] == delivery.request["id"]:
                            return Reply(answer=answer)


async def _hold(temporal: Client, workflow: str, request: Message) -> Held | None:
    loop, seconds = asyncio.get_running_loop(), hold_seconds(request)
    until = loop.time() + seconds
    with suppress(*NO_REPLY, *RPC_FAILED):
        async with asyncio.timeout(min(seconds, LANE_SECONDS)) as limit, lanes.for_holding(workflow):
            limit.reschedule(until + LATE_SECONDS)
            request = request | {"hold": request["hold"] | {"seconds": max(until - loop.time(), 0)}}
            handle = temporal.get_workflow_handle(await ids.current_id(temporal, workflow))
            reply: Reply = await handle.execute_update(names.UPDATE, request)
            return reply.get("held")
    return None
