"""`python -m benchmarks.baseline`: how many of the upgrade's three steps are breached at each boundary."""

import asyncio
import os

import yaml

from benchmarks.baseline.trials import ROOT, SHARED, STEPS, breached, honour_keys, saga_supervisor
from counterfoil.sandbox import Sandbox
from counterfoil.testing import crashtest
from counterfoil.testing.crash.boundaries import BOUNDARIES
from counterfoil.testing.crash.matrix import JOBS

# Whether the provider honours keys, and whether a retry looks before it sends.
SAGAS = {
    "Saga, keys": (True, False),
    "Saga, no keys": (False, False),
    "Saga that looks first, no keys": (False, True),
}


async def saga(supervisor, look_first):
    slots = asyncio.Semaphore(JOBS)

    async def one(step, boundary):
        async with slots:
            return await breached(supervisor, step, boundary, look_first=look_first)

    found = await asyncio.gather(*(asyncio.gather(*(one(step, at) for step in STEPS)) for at in SHARED))
    return dict(zip(SHARED, map(sum, found), strict=True))


async def counterfoil():
    plan = yaml.safe_load((ROOT / "workflows" / "upgrade.yaml").read_bytes())
    matrix = await crashtest(plan, test_providers=True, worker=ROOT / "worker.py", steps=[*STEPS])
    assert matrix.cells and all(each.verdict in ("passed", "breach") for each in matrix.cells), matrix
    return {at: sum(each.boundary == at for each in matrix.breached) for at in BOUNDARIES}


async def main(sandbox):
    columns = {"Counterfoil, no keys": await counterfoil()}
    async with saga_supervisor() as supervisor:
        for name, (keys, look_first) in SAGAS.items():
            honour_keys(sandbox, keys)
            columns[name] = await saga(supervisor, look_first)
    rows = [["Boundary", *columns], ["---"] * (1 + len(columns))]
    rows += [[f"`{at}`", *(str(each.get(at, "-")) for each in columns.values())] for at in BOUNDARIES]
    print(*(f"| {' | '.join(row)} |" for row in rows), sep="\n")


if __name__ == "__main__":
    with Sandbox() as providers:
        os.environ["SANDBOX_URL"] = providers.url
        asyncio.run(main(providers))
