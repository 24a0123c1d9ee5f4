"""Running workflow activations on the event loop's own thread, in a worker that is ours alone.

The SDK gives each a thread, so that it can stop a workflow that blocks. Ours never block, and handing the
GIL to and fro costs more than they do.
"""

import asyncio
import contextvars
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")


class InlineExecutor(ThreadPoolExecutor):
    def submit(self, work: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        loop, future = asyncio.get_running_loop(), Future[T]()

        def run() -> None:
            if not future.set_running_or_notify_cancel():
                return
            try:
                try:
                    value = work(*args, **kwargs)
                finally:
                    # A workflow makes itself the running loop, and leaves none.
                    asyncio._set_running_loop(loop)
            except BaseException as error:
                future.set_exception(error)
            else:
                future.set_result(value)

        # Not at once, since one task can't step another. The context is empty, as a thread's would be.
        loop.call_soon(run, context=contextvars.Context())
        return future
