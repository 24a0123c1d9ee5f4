"""What Counterfoil is compared with on Temporal.

The saga is what a team would write by hand: a list of compensations, and no ledger.
"""

from datetime import timedelta

from temporalio import activity, workflow

TIMEOUT = timedelta(seconds=30)


@activity.defn
async def plain_step(name: str) -> dict:
    return {"id": name}


@activity.defn
async def plain_undo(name: str) -> None:
    pass


async def saga(name, steps, execute):
    done = []
    try:
        for number in range(steps):
            done.append(f"{name}-{number}")
            await execute(plain_step, done[-1], start_to_close_timeout=TIMEOUT)
    except Exception:
        for each in reversed(done):
            await execute(plain_undo, each, start_to_close_timeout=TIMEOUT)
        raise


@workflow.defn
class PlainSaga:
    @workflow.run
    async def run(self, name: str, steps: int) -> None:
        await saga(name, steps, workflow.execute_activity)


@workflow.defn(sandboxed=False)
class LocalSaga:
    @workflow.run
    async def run(self, name: str, steps: int) -> None:
        await saga(name, steps, workflow.execute_local_activity)


@workflow.defn(sandboxed=False)
class PlainUpdates:
    """The least that one call can cost: an Update that runs one activity."""

    @workflow.run
    async def run(self) -> None:
        await workflow.wait_condition(lambda: False)

    @workflow.update
    async def call(self, name: str, local: bool) -> dict:
        execute = workflow.execute_local_activity if local else workflow.execute_activity
        return await execute(plain_step, name, start_to_close_timeout=TIMEOUT)
