"""Calling a tool and its hooks with no worker, and waiting for a provider."""

import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any

import counterfoil as cf
from counterfoil.authoring.catalog import Handler
from counterfoil.connectors._shared import quoted

SHORTEST_POLL, LONGEST_POLL = 0.05, 2.0


async def call(handler: Handler, hook: str, op: cf.Operation) -> Any:
    timeout = handler.contract.timeout
    op = replace(op, deadline=datetime.now(UTC) + timedelta(seconds=timeout))
    return await asyncio.wait_for(run(handler.calls[hook], op), timeout)


async def run(function: Callable[..., Any], /, *args: Any) -> Any:
    result = await asyncio.to_thread(function, *args)
    return await result if inspect.isawaitable(result) else result


async def poll(done: Callable[[], Awaitable[bool]], until: float) -> bool:
    """False only once a try that began after `until` has failed."""
    wait = SHORTEST_POLL
    while True:
        last = time.monotonic() >= until
        if (result := await done()) or last:
            return result
        await asyncio.sleep(wait)
        wait = min(wait * 1.5, LONGEST_POLL)


def described(error: Exception) -> str:
    return f"{type(error).__name__}({quoted(error)})"
