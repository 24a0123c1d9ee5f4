"""The runbook's backup and restore."""

import re
import shlex
import sqlite3
import subprocess
from contextlib import closing

import pytest

from tests.docs.pages import page
from tests.production import shop as script
from tests.production.shop import plan, shop
from tests.support.postgres import postgres_programs
from tests.support.serving import until
from tests.support.waiting import eventually


def documented(program):
    """The runbook's arguments for this program."""
    return shlex.split(re.search(rf"(?:^|`){program} ([^`\n]*)", page("runbook"), re.MULTILINE)[1])


@pytest.fixture(params=["sqlite", "postgresql"])
def copy(request, deployment, tmp_path):
    """Backs the ledger up while it is in use, and gives the URL of the restored copy."""

    def of_sqlite():
        with closing(sqlite3.connect(tmp_path / "ledger.db")) as live:
            live.execute(documented("sqlite3")[1].replace("backup.db", str(tmp_path / "backup.db")))
        return f"sqlite:///{tmp_path / 'backup.db'}"

    def of_postgresql():
        restored, programs = request.getfixturevalue("postgres_server").create_database(), postgres_programs()
        urls = {"$COUNTERFOIL_LEDGER": deployment.ledger, "URL": restored}
        for program in ("pg_dump", "pg_restore"):
            words = [urls.get(each, each) for each in documented(program)]
            subprocess.run([programs / program, *words], cwd=tmp_path, check=True)
        return restored

    if request.param == "sqlite":
        return of_sqlite
    deployment.ledger = request.getfixturevalue("postgres_url")
    return of_postgresql


async def test_a_restored_ledger_repeats_nothing_that_happened_after_its_backup(deployment, provider, copy):
    client = await deployment.serve(shop(provider))
    waiting, shipped = await client.submit(plan("pay", "ship")), await client.submit(plan("pay", "ship"))
    [untouched], [gate] = [(await until(tx, "awaiting_approval")).gates for tx in (waiting, shipped)]
    restored, before = copy(), provider.records()
    await client.approve(gate.id, by="dana")
    written = plan("pay", "book")
    written["steps"][1]["args"]["item"] = {"$from": "pay.id"}
    for tx in (shipped, await client.submit(written)):
        assert (await tx.result(120)).status == "committed"
    await deployment.stop()
    effects = provider.records()

    deployment.ledger = restored
    await deployment.spawn(script.__file__, "--restored")
    for effect in effects[len(before) :]:
        await client.evidence(effect["key"], outcome="executed", result={"id": effect["id"]})
    lost = await client.submit(written)
    for each in (gate, untouched):
        await client.approve(each.id, by="dana")
    assert [(await tx.result(180)).status for tx in (shipped, lost)] == ["committed"] * 2
    assert (await client.unmatched()).evidence == []
    assert provider.records() == effects

    await client.resume("ship", by="dana")
    assert (await waiting.result(120)).status == "committed"
    assert [each["item"] for each in provider.records()[len(effects) :]] == [waiting.intent]


async def test_on_a_ledger_that_was_never_restored_evidence_cannot_stand_in_for_a_send(deployment, provider):
    client = await deployment.serve(shop(provider))
    tx = await client.submit(plan("ship"))
    report = await until(tx, "awaiting_approval")
    assert (await client.evidence(report.receipts[0].key, outcome="executed")).matched
    await client.approve(report.gates[0].id, by="dana")
    await eventually(lambda: provider.records("ship"))
