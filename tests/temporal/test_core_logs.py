"""What becomes of the log of the SDK's core."""

import json
import logging
from types import SimpleNamespace

import pytest

from counterfoil.temporal import core_logs
from tests.support.waiting import eventually

WORKER = """
import asyncio, pathlib
import counterfoil as cf
from temporalio.runtime import Runtime, TelemetryConfig

@cf.tool(effect="idempotent", identity=["name"], dedupes_for=cf.FOREVER, residue=None, timeout=600)
async def wait(op, name: str):
    pathlib.Path("sent").touch()
    while not pathlib.Path("answered").exists():
        await asyncio.sleep(0.05)

{before}
cf.Runtime([wait]).main()
"""


async def log_of_a_lost_activity(deployment, before=""):
    """Its workflow is terminated while the tool runs, so Temporal no longer knows the activity."""
    (deployment.folder / "worker.py").write_text(WORKER.format(before=before))
    process = await deployment.spawn(
        "worker.py", "--log-level=debug", cwd=deployment.folder, COUNTERFOIL_LOG_FORMAT="json"
    )
    await (await deployment.client()).call("wait", {"name": "a"}, intent=deployment.queue, wait=0)
    await eventually((deployment.folder / "sent").exists)
    await deployment.temporal.get_workflow_handle(deployment.queue).terminate()
    (deployment.folder / "answered").touch()
    await eventually(lambda: "Activity not found" in process.log.read_text())
    process.end()
    return process.log.read_text().splitlines()


async def test_a_routine_warning_is_a_debug_line_in_the_workers_own_format(deployment):
    lines = [*map(json.loads, await log_of_a_lost_activity(deployment))]
    found = {(each["logger"], each["level"]) for each in lines if "Activity not found" in each["message"]}
    assert found == {("temporalio.core", "DEBUG")}


async def test_a_runtime_that_the_users_code_set_is_left_alone(deployment):
    lines = await log_of_a_lost_activity(
        deployment, "Runtime.set_default(Runtime(telemetry=TelemetryConfig()))"
    )
    assert all("WARN" in each and each[0] != "{" for each in lines if "Activity not found" in each)


@pytest.fixture
def say(caplog):
    logger = logging.getLogger("core-of-this-test")
    logger.filters = [core_logs._Quieter(logger)]

    def say(message, at):
        fields = {"name": logger.name, "msg": message, "levelno": logging.WARNING, "created": 1000 + at}
        logger.handle(logging.makeLogRecord(fields | {"temporal_log": SimpleNamespace(message=message)}))

    return say


def test_a_real_warning_is_kept_and_its_repeats_are_counted(say, caplog):
    for second in range(61):
        say("Task not found when completing", second)
        say(f"gRPC call poll retried {second} times", second)
    say("Failing workflow task", 61)
    assert caplog.messages == [
        "gRPC call poll retried 0 times",
        "gRPC call poll retried 60 times (59 more like this since it was last logged)",
        "Failing workflow task",
    ]
