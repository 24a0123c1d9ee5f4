"""`python -m tests.released.record VERSION`: keep this code's interface, its ledgers and its histories."""

import asyncio
import json
import os
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from unittest import mock

import temporalio.client
from temporalio.converter import DataConverter

import counterfoil as cf
from counterfoil import codec
from counterfoil.model import keyring
from counterfoil.model.protocol import names
from counterfoil.temporal import search, sweeper
from tests.released import histories, machine, office_ledger, readings
from tests.released.folders import store, stored
from tests.released.interface import interface
from tests.released.office import LEDGER_KEY, Office
from tests.released.office_paths import Paths
from tests.released.shop import Shop
from tests.released.shop_paths import take_every_path
from tests.support.serving import Deployment
from tests.support.temporal import TemporalServer
from tests.support.waiting import eventually


def with_the_key():
    return mock.patch.dict(os.environ, {keyring.VARIABLE: LEDGER_KEY})


async def connect(address, converter=DataConverter.default):
    # Temporal's default identity has the machine's name in it.
    return await temporalio.client.Client.connect(address, identity="recorder", data_converter=converter)


async def serve(runtime, address, queue, work, converter=DataConverter.default):
    """The client has a connection of its own, so its workflows aren't started eagerly."""
    deployment = Deployment(address, await connect(address, converter), queue, work / queue)
    await deployment.serve(runtime)
    return deployment, await cf.connect(temporal=await connect(address, converter), task_queue=queue)


async def sweep_by_schedule(deployment):
    temporal, queue = deployment.temporal, deployment.queue
    await temporal.get_schedule_handle(sweeper.schedule_id(queue)).trigger()

    async def has_swept():
        ended = f"{sweeper.of_queue(queue, names.SWEEP)} AND ExecutionStatus = 'Completed'"
        return (await temporal.count_workflows(ended)).count

    await eventually(has_swept, interval=0.2)


def keep_ledger(deployment, into):
    with closing(sqlite3.connect(deployment.folder / "ledger.db")) as db:
        db.execute("VACUUM INTO ?", [str(into / "ledger.sqlite")])


async def record_shop(address, work, into):
    deployment, client = await serve(Shop().runtime(), address, "counterfoil", work)
    await (await deployment.client()).call("note", {"text": "started eagerly"}, intent="eager")
    await take_every_path(client, deployment.temporal)
    await sweep_by_schedule(deployment)
    store(into, "reports", await readings.reports(client))
    store(into, "histories", await histories.fetch(deployment.temporal, deployment.queue))
    await deployment.stop()
    keep_ledger(deployment, into)


async def record_office(address, work, into):
    office = Office()
    deployment, client = await serve(office.runtime(), address, "office", work)
    await office_ledger.fill_in_clear(client)
    await deployment.stop()

    with with_the_key():
        deployment, client = await serve(office.runtime(), address, "office", work, codec.converter())
    await office_ledger.fill_encrypted(client)
    store(into, "reports", await readings.reports(client, office_ledger.UNLISTED))
    store(into, "overviews", await readings.overviews(client))
    kept = await histories.fetch(deployment.temporal, deployment.queue)
    await deployment.stop()
    store(into, "views", {each: readings.view_rows(deployment.ledger, each) for each in readings.VIEWS})
    store(into, "sent", office.sent)
    keep_ledger(deployment, into)

    deployment, client = await serve((office := Office()).runtime(), address, "paths", work)
    await Paths(deployment, client, office).take_all()
    store(into, "histories", kept | await histories.fetch(deployment.temporal, deployment.queue))
    await deployment.stop()


async def texts_in(folder):
    with with_the_key():
        converter = codec.converter()
    for file in folder.rglob("ledger.sqlite"):
        with closing(sqlite3.connect(f"{file.as_uri()}?immutable=1", uri=True)) as db:
            yield "\n".join(db.iterdump())
    for file in folder.rglob("*.json.gz"):
        value = stored(file.parent, name := file.name.removesuffix(".json.gz"))
        if name == "histories":
            for each in value.values():
                yield await histories.in_words(each, converter)
        else:
            yield json.dumps(value)


async def record(into):
    """The folder appears only once it is whole."""
    os.environ.pop(keyring.VARIABLE, None)
    with TemporalServer(persistent=False) as server, tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        (made := work / "release").mkdir()
        (made / "office").mkdir()
        store(made, "interface", interface())
        await search.register(await connect(server.address))
        await record_shop(server.address, work, made)
        await record_office(server.address, work, made / "office")
        if traces := [each async for text in texts_in(made) for each in machine.traces_in(text)]:
            return f"Nothing was kept, since the recording tells of this machine: {traces[:5]}"
        shutil.copytree(made, into)
    print(f"Kept {into}. Run `pytest tests/released`, and commit it.")


if __name__ == "__main__":
    if len(sys.argv) != 2 or (into := Path(__file__).with_name(sys.argv[1])).exists():
        sys.exit("Give a version that has no folder here yet. What a release stored is never recorded again.")
    sys.exit(asyncio.run(record(into)))
