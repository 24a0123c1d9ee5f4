"""All that is compared, each as `async (steps) -> workflow id`. Their client is this process."""

import uuid
from contextlib import asynccontextmanager
from functools import partial

from dbos import DBOS

from benchmarks import floors, floors_worker, steps
from tests.support.serving import Deployment

PLAIN, OURS, OURS_LOCAL, PEER = "Plain saga", "Counterfoil", "`local=True`", "DBOS"


@DBOS.step()
async def dbos_step(name):
    return {"id": name}


@DBOS.workflow()
async def dbos_saga(count):
    for number in range(count):
        await dbos_step(f"step-{number}")


@asynccontextmanager
async def contenders(deployment, new_database):
    """`new_database` gives the URL of an empty one."""
    deployment.ledger = new_database()
    await deployment.spawn(steps.__file__)
    await deployment.spawn("-m", floors_worker.__name__)
    apart, queue = await deployment.client(), floors_worker.queue_of(deployment.queue)
    here = await Deployment.on(deployment.address, f"{deployment.queue}-here", deployment.folder)
    here.ledger = new_database()

    async def plain(saga, count):
        name = uuid.uuid4().hex
        await deployment.temporal.execute_workflow(saga.run, args=[name, count], id=name, task_queue=queue)
        return name

    DBOS(config={"name": "benchmark", "system_database_url": new_database(), "log_level": "ERROR"})
    DBOS.launch()
    try:
        near = await here.serve(steps.runtime())
        yield {
            PLAIN: partial(plain, floors.PlainSaga),
            "Plain, local": partial(plain, floors.LocalSaga),
            OURS: partial(steps.run, apart, "step"),
            OURS_LOCAL: partial(steps.run, apart, "local"),
            f"{OURS}, one process": partial(steps.run, near, "step"),
            f"{OURS_LOCAL}, one process": partial(steps.run, near, "local"),
            PEER: dbos_saga,
        }
    finally:
        await here.stop()
        deployment.kill()
        DBOS.destroy()
