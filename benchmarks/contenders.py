"""All that is compared, each as `async (steps) -> workflow id`, with client and worker in this process."""

import uuid
from contextlib import asynccontextmanager
from functools import partial

from dbos import DBOS
from temporalio.worker import Worker

from benchmarks import plain_saga, steps

PLAIN, OURS, OURS_LOCAL, PEER = "Plain saga", "Counterfoil", "`local=True`", "DBOS"


@DBOS.step()
async def dbos_step(name):
    return {"id": name}


@DBOS.workflow()
async def dbos_saga(count):
    for number in range(count):
        await dbos_step(f"step-{number}")


@asynccontextmanager
async def contenders(deployment, dbos_url):
    temporal, queue = deployment.temporal, f"{deployment.queue}-plain"

    async def plain(saga, eager, count):
        name = uuid.uuid4().hex
        await temporal.execute_workflow(
            saga.run, args=[name, count], id=name, task_queue=queue, request_eager_start=eager
        )
        return name

    client = await deployment.serve(steps.runtime())
    apart = await steps.client_apart(deployment)
    DBOS(config={"name": "benchmark", "system_database_url": dbos_url, "log_level": "ERROR"})
    DBOS.launch()
    sagas = [plain_saga.PlainSaga, plain_saga.TunedSaga, plain_saga.LocalSaga]
    try:
        async with Worker(
            temporal,
            task_queue=queue,
            workflows=sagas,
            activities=[plain_saga.plain_step, plain_saga.plain_undo],
        ):
            yield {
                PLAIN: partial(plain, plain_saga.PlainSaga, False),
                "Plain, eager": partial(plain, plain_saga.TunedSaga, True),
                "Plain, local": partial(plain, plain_saga.LocalSaga, True),
                OURS: partial(steps.run, client, "step"),
                OURS_LOCAL: partial(steps.run, client, "local"),
                f"{OURS}, client apart": partial(steps.run, apart, "step"),
                f"{OURS_LOCAL}, client apart": partial(steps.run, apart, "local"),
                PEER: dbos_saga,
            }
    finally:
        DBOS.destroy()
