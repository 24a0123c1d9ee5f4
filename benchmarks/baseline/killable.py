"""The saga's worker, with the traps of a crash test between its activities and the providers."""

import asyncio
import time
from datetime import timedelta

from temporalio import activity
from temporalio.client import Client
from temporalio.worker import ActivityInboundInterceptor, Interceptor, Worker

from activities.providers import TIMEOUT, VISIBLE_WITHIN, Providers
from benchmarks.baseline.saga import UNDO, Activities, Upgrade
from counterfoil.testing.crash.boundaries import BOUNDARIES

HEARTBEAT_SECONDS = 0.5


class Trapped(Providers):
    def __init__(self, link, config):
        super().__init__()
        self._link = link
        self._action, self._kills, self._held = config["action"], config["kills"], config["held"]
        self._boundary = None if config["reached"] else config["boundary"]
        self._armed = False

    async def send(self, action, key, **fields):
        if action == UNDO[self._action] and self._boundary == "compensation":
            await super().send(action, key, **fields)
            self._kill()
        if action != self._action:
            return await super().send(action, key, **fields)
        request = {"key": key, "fields": fields, "lands_by": time.time() + TIMEOUT + VISIBLE_WITHIN}
        match self._boundary:
            case "before_send":
                self._kill()
            case "recovery" if not self._kills:
                self._link.die(BOUNDARIES["before_send"])
            case "in_flight":
                self._kill(held=request)
            case "lose_request" | "delay_request":
                self._held = request if self._boundary == "delay_request" else None
                self._mark_reached()
                raise ConnectionResetError
        record = await self._call_then_deliver(super().send(action, key, **fields))
        match self._boundary:
            case "provider_done" | "answered" | "recovery":
                self._kill()
            case "compensation":
                await self._link.ask("cancel")
            case "reconciliation":
                self._armed = True
                raise ConnectionResetError
            case "lose_response" | "delay_response":
                await asyncio.sleep(TIMEOUT if self._boundary == "delay_response" else 0)
                self._mark_reached()
                raise ConnectionResetError
        return record

    async def find(self, action, key):
        found = super().find(action, key)
        return await (self._call_then_deliver(found) if action == self._action else found)

    def on_stored(self, action):
        if self._boundary == "handoff" and action == self._action:
            self._kill()

    async def _call_then_deliver(self, call):
        """A held request lands just after the first call about it, unless the contract's window is over."""
        if self._held and time.time() >= self._held["lands_by"]:
            await self._deliver()
        answer = await call
        if self._armed:
            self._kill()
        await self._deliver()
        return answer

    async def _deliver(self):
        if held := self._held:
            self._held = None
            await super().send(self._action, held["key"], **held["fields"])

    def _mark_reached(self):
        self._boundary = None
        self._link.send("note", reached=True)

    def _kill(self, **more):
        self._link.die(BOUNDARIES[self._boundary], reached=True, **more)


class Heartbeats(Interceptor):
    def intercept_activity(self, next):
        return _Beating(next)


class _Beating(ActivityInboundInterceptor):
    async def execute_activity(self, input):
        work = asyncio.ensure_future(super().execute_activity(input))
        while not (await asyncio.wait([work], timeout=HEARTBEAT_SECONDS))[0]:
            activity.heartbeat()
        return work.result()


def main(link, config):
    asyncio.run(_serve(link, config))


async def _serve(link, config):
    providers = Trapped(link, config)
    Upgrade.on_stored = staticmethod(providers.on_stored)
    activities = Activities(providers, config["look_first"])
    await Worker(
        await Client.connect(config["address"]),
        task_queue=config["run"],
        workflows=[Upgrade],
        activities=[activities.do, activities.undo],
        interceptors=[Heartbeats()],
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=1),
        max_heartbeat_throttle_interval=timedelta(seconds=HEARTBEAT_SECONDS),
    ).run()
