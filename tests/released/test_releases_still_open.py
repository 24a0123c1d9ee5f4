"""Each release's interface is kept in this one, and its workflow histories and its ledger open whole."""

import gzip
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy as sa
from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer

import counterfoil as cf
from counterfoil.engine.driver import Driver
from counterfoil.ledger import schema
from counterfoil.temporal.workflows import WORKFLOWS
from tests.released.interface import interface
from tests.released.shop import Shop, plan

RELEASES = sorted(each.parent for each in Path(__file__).parent.glob("*/ledger.sqlite"))
# What the passing of time changes.
AGEING = {"raised", "choices"}

pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


def stored(release, name):
    return json.loads(gzip.decompress((release / f"{name}.json.gz").read_bytes()))


def test_every_public_name_argument_flag_and_route_is_still_there(release):
    assert set(stored(release, "interface")) - set(interface()) == set()


async def replay_failures(release, most=None):
    async def each():
        for kept in [*stored(release, "histories").values()][:most]:
            yield WorkflowHistory.from_json(kept["workflow"], kept["history"])

    results = await Replayer(workflows=WORKFLOWS).replay_workflows(each(), raise_on_replay_failure=False)
    return results.replay_failures


async def test_every_history_replays(release):
    assert await replay_failures(release) == {}
    events = [each for kept in stored(release, "histories").values() for each in kept["history"]["events"]]
    started = [each.get("workflowExecutionStartedEventAttributes") for each in events]
    assert len({each["workflowType"]["name"] for each in started if each}) == 4
    assert {each["eventType"].removeprefix("EVENT_TYPE_") for each in events} >= {
        "WORKFLOW_EXECUTION_CONTINUED_AS_NEW",
        "WORKFLOW_EXECUTION_CANCEL_REQUESTED",
        "UPSERT_WORKFLOW_SEARCH_ATTRIBUTES",
        "WORKFLOW_EXECUTION_UPDATE_COMPLETED",
        "TIMER_FIRED",
        "TIMER_CANCELED",
    }


async def test_replay_notices_a_change_to_the_workflow(release, monkeypatch):
    ask = Driver._ask

    async def after_a_pause(self, request):
        await self._host.sleep(1, "new")
        await ask(self, request)

    monkeypatch.setattr(Driver, "_ask", after_a_pause)
    assert await replay_failures(release, 10)


def keeps(new, old):
    """Whether a report still says all that it said. It may have gained fields."""
    if isinstance(old, dict):
        return all(name in new and (name in AGEING or keeps(new[name], old[name])) for name in old)
    if isinstance(old, list):
        return len(new) == len(old) and all(map(keeps, new, old))
    return new == old


def copy_into_postgres(file, url, monkeypatch):
    engine = sa.create_engine(sa.make_url(url).set(drivername="postgresql+psycopg"))
    with closing(sqlite3.connect(file)) as db, monkeypatch.context() as then:
        db.row_factory = sqlite3.Row
        then.setattr(schema, "HEAD", db.execute(f"SELECT * FROM {schema.VERSION_TABLE}").fetchone()[0])
        schema.migrate(engine)
        (tables := sa.MetaData()).reflect(engine)
        with engine.begin() as connection:
            connection.execute(tables.tables["counterfoil_settings"].delete())
            for table in (each for name, each in tables.tables.items() if name != schema.VERSION_TABLE):
                rows = [dict(row) for row in db.execute(f"SELECT * FROM {table.name} ORDER BY rowid")]
                serial = table.autoincrement_column
                for row in rows:
                    connection.execute(
                        table.insert(), {k: v for k, v in row.items() if serial is None or k != serial.name}
                    )
    engine.dispose()


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
async def test_the_ledger_opens_whole_and_its_transactions_carry_on(
    release, database, deployment, request, monkeypatch
):
    file = shutil.copy(release / "ledger.sqlite", deployment.folder / "ledger.db")
    if database == "postgresql":
        deployment.ledger = request.getfixturevalue("postgres_url")
        copy_into_postgres(file, deployment.ledger, monkeypatch)
    shop = Shop()
    client = await deployment.serve(shop.runtime())
    reports = stored(release, "reports")
    for intent, old in reports.items():
        new = (await (await client.get(intent)).report()).model_dump(mode="json")
        assert keeps(new, old), (new, old)

    assert (await client.call("charge", {"invoice": "A"}, intent=deployment.queue, wait=60)).replayed
    with pytest.raises(cf.Refused, match="has 13 left"):
        await client.check(plan("too-much", ("charge", {"invoice": "Z", "cents": 1400})))
    assert [each.reference for each in (await client.unmatched()).evidence] == ["ch_L"]

    [gate], [case] = reports["at-gate"]["gates"], reports["in-review"]["cases"]
    await client.approve(gate["id"], by="dana")
    await client.resolve(case["id"], "executed", by="dana")
    for intent in ("at-gate", "in-review"):
        assert (await (await client.get(intent)).result(60)).status == "committed"
    assert (await (await client.undo("committed", by="dana")).result(60)).status == "compensated"
    assert [each[:2] for each in shop.sent] == [("ship", "P4"), ("refund", "ch_A")]
    assert shop.sent[0][2] == reports["at-gate"]["receipts"][1]["key"]
