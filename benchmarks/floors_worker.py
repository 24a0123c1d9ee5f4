"""The worker of floors.py, with the SDK's defaults."""

import asyncio
import gc
import os

from temporalio.client import Client
from temporalio.worker import Worker

from benchmarks import floors


def queue_of(ours):
    return f"{ours}-plain"


async def main():
    async with Worker(
        await Client.connect(os.environ["TEMPORAL_ADDRESS"]),
        task_queue=queue_of(os.environ["COUNTERFOIL_TASK_QUEUE"]),
        workflows=[floors.PlainSaga, floors.LocalSaga, floors.PlainUpdates],
        activities=[floors.plain_step, floors.plain_undo],
    ):
        gc.freeze()
        print("The worker is ready", flush=True)
        await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main())
