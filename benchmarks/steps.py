"""Counterfoil's side: steps that do nothing, under full contracts. As a script, it is their worker."""

import asyncio
import os
import uuid
from pathlib import Path

from temporalio.client import Client

import counterfoil as cf


def step_tool(name, **options):
    @cf.tool(effect="compensatable", identity=["name"], name=name, **options)
    async def step(op: cf.Operation, name: str, hang_in: str = "", takes: float = 0) -> dict:
        if hang_in:
            Path(hang_in, "sent").write_text(str(os.getpid()))
            await asyncio.sleep(3600)
        if takes:
            await asyncio.sleep(takes)
        return {"id": name}

    @step.lookup(visible_within=1)
    async def find(op: cf.Operation) -> list[dict]:
        Path(op.args.hang_in, "looked").touch()
        return [{"id": op.args.name}]

    @step.compensation(residue=None)
    async def undo(op: cf.Operation) -> None:
        pass

    return step


def runtime():
    tools = [step_tool("step"), step_tool("local", local=True), step_tool("gated", gate="step")]
    return cf.Runtime(tools, takeover=float(os.environ.get("TAKEOVER", 2)))


def plan(tool, steps, **args):
    name = uuid.uuid4().hex
    listed = [{"id": f"s{n}", "tool": tool, "args": {"name": f"{name}-{n}", **args}} for n in range(steps)]
    return {"intent": name, "steps": listed}


async def client_apart(deployment):
    """On a connection of its own, as in another process, a client gets no eager start."""
    return await cf.connect(temporal=await Client.connect(deployment.address), task_queue=deployment.queue)


async def run(client, tool, steps, **args):
    report = await (await client.submit(plan(tool, steps, **args))).result()
    assert report.status == "committed", str(report)
    return report.intent


if __name__ == "__main__":
    runtime().main()
