"""`python -m benchmarks [PART...]`: the figures of docs/performance.md, on its own servers."""

import argparse
import asyncio
import logging
import tempfile
import uuid
from pathlib import Path

from benchmarks import burst, calls, costs, growth, speed
from tests.support.postgres import PostgresServer
from tests.support.serving import Deployment
from tests.support.temporal import TemporalServer


async def sqlite(deployment, options):
    def new_database():
        return f"sqlite:///{deployment.folder / uuid.uuid4().hex}.db"

    await speed.measure(deployment, new_database, options.steps, options.rounds)


async def postgresql(deployment, options):
    with PostgresServer(durable=True) as server:
        await speed.measure(deployment, server.create_database, options.steps, options.rounds)


PARTS = [
    calls.calls,
    calls.idle_page,
    burst.burst,
    sqlite,
    postgresql,
    costs.long_plans,
    costs.storage,
    costs.actions,
    costs.standing_costs,
    costs.takeover,
    costs.waiting,
    costs.start,
    growth.undoing,
    growth.memory,
]


async def run(part, options):
    with TemporalServer() as server, tempfile.TemporaryDirectory() as folder:
        deployment = await Deployment.on(server.address, uuid.uuid4().hex, Path(folder))
        options.metrics_url = server.metrics_url
        try:
            await part(deployment, options)
        finally:
            await deployment.stop()
            deployment.kill()


def main():
    names = [part.__name__ for part in PARTS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(names)}; all by default")
    parser.add_argument("--rounds", type=int, default=8)
    parser.add_argument("--steps", type=int, nargs="+", default=[1, 3, 10])
    parser.add_argument("--waiting", type=int, default=10_000)
    parser.add_argument("--burst", type=int, default=1500)
    parser.add_argument("--tools", nargs="+", choices=["step", "local"], default=["step", "local"])
    options = parser.parse_args()
    if unknown := set(options.parts) - set(names):
        parser.error(f"there is no part {unknown.pop()!r}")
    logging.getLogger("counterfoil").addHandler(logging.NullHandler())
    for part in PARTS:
        if part.__name__ in (options.parts or names):
            print(f"\n## {part.__name__}\n", flush=True)
            asyncio.run(run(part, options))


if __name__ == "__main__":
    main()
