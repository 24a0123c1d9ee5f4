"""The loop that a recall's workflow runs. Like driver.py it knows no rules, and Temporal replays it."""

import asyncio
from contextlib import suppress
from typing import cast

from counterfoil.core.agenda import backoff
from counterfoil.engine.driver import SHORTEST_SLEEP, TURNS_PER_RUN, Host
from counterfoil.model.protocol import names
from counterfoil.model.protocol.verbs import AdvanceRecall
from counterfoil.model.protocol.wire import VERSION, Action
from counterfoil.model.values import Message


class RecallDriver:
    def __init__(self, host: Host, workflow: str, ledger: str) -> None:
        self._host = host
        self._request = {
            "v": VERSION,
            "verb": AdvanceRecall.verb,
            "ledger": ledger,
            "durable": True,
            "waited": 0.0,
        }
        self._request["recall"] = workflow.removeprefix(names.RECALL_IDS)
        self._woken = asyncio.Event()
        self._is_cancelled = False

    def wake(self) -> None:
        self._woken.set()

    def cancel(self) -> None:
        self._is_cancelled = True
        self._woken.set()

    async def run(self) -> Message | None:
        """Returns the recall's summary; or None if a new run should carry on."""
        performed: list[str] = []
        turns = refusals = 0
        while self._is_cancelled or not (turns >= TURNS_PER_RUN or self._host.is_crowded()):
            self._woken.clear()
            cancel, self._is_cancelled, turns = self._is_cancelled, False, turns + 1
            reply = await self._host.ask(self._request | {"performed": performed, "cancel": cancel})
            if refusal := reply.get("refusal"):
                if refusal["code"] == "not_found":
                    # A ledger that was restored may have forgotten it.
                    return {"refusal": refusal}
                refusals += 1
                await self._sleep(backoff(refusals), "Wait for a worker that can go on")
                continue
            told, refusals = reply["answer"], 0
            self._host.show({"details": told["details"]})
            if told["summary"]:
                return cast(Message, told["summary"])
            performed = [each["id"] for each in told["actions"]]
            await asyncio.gather(*map(self._perform, told["actions"]))
            if told["sleep"]:
                await self._sleep(told["sleep"], "Wait for an operation")
        return None

    async def _perform(self, action: Action) -> None:
        # The ledger says what came of it.
        with suppress(Exception):
            await self._host.perform(action)

    async def _sleep(self, seconds: float, why: str) -> None:
        timer = asyncio.create_task(self._host.sleep(max(seconds, SHORTEST_SLEEP), why))
        timer.add_done_callback(lambda done: None if done.cancelled() else self._woken.set())
        try:
            await self._woken.wait()
        finally:
            timer.cancel()
