"""A service that is given the ledger: it shows what a worker would, and only reads."""

import asyncio
import sqlite3
import uuid
from contextlib import closing
from dataclasses import replace
from urllib.parse import urlsplit

import psycopg
import pytest

import counterfoil as cf
from counterfoil.client.transport import TemporalTransport
from counterfoil.engine import indexing, outline
from counterfoil.temporal import sweeper
from tests.stories.plans import charge, plan_of, story
from tests.support.provider import Provider
from tests.support.serving import Deployment, until
from tests.support.temporal import TemporalServer
from tests.support.waiting import eventually
from tests.support.world import tool, usd
from tests.web.rig import at_gate, bearer, refusal, refused_refund, serving, unique


@pytest.fixture
def asked(monkeypatch):
    """The verbs that are sent to Temporal from now on."""
    verbs, ask = [], TemporalTransport.ask

    async def noted(self, request):
        verbs.append(request["verb"])
        return await ask(self, request)

    monkeypatch.setattr(TemporalTransport, "ask", noted)
    return verbs


@pytest.fixture
def read_only_url(deployment, postgres_url):
    """The deployment's ledger is in PostgreSQL, and this role may only select from it."""
    deployment.ledger, role = postgres_url, f"reader_{uuid.uuid4().hex}"
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        connection.execute(f"CREATE ROLE {role} LOGIN PASSWORD 'only-for-reading'")
        connection.execute(f"ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO {role}")
    return f"postgresql://{role}:only-for-reading@{postgres_url.partition('@')[2]}"


def change(deployment, statement):
    with closing(sqlite3.connect(deployment.folder / "ledger.db", timeout=60)) as connection, connection:
        assert connection.execute(statement).rowcount == 1


async def ready(door):
    answer = await door.http.get("/readyz")
    return answer.status_code, answer.text.splitlines()


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
async def test_every_read_is_a_workers_answer_and_none_reaches_temporal(
    deployment, reference, sandbox, asked, request, database
):
    url = deployment.ledger if database == "sqlite" else request.getfixturevalue("read_only_url")
    client = await deployment.serve(reference)
    done = await client.submit(charge(invoice="INV-done"))
    await until(done, "committed")
    stuck, case = await refused_refund(client, sandbox)
    waiting, gate = await at_gate(client, story("transfer.json"))
    await client.evidence("no-such-key", outcome="executed")
    paths = ["/v1/inbox", "/v1/transactions", "/v1/unmatched", "/v1/inbox?after=x", "/v1/report?intent=x"]
    paths += [
        f"/v1/{what}?intent={tx.intent}" for what in ("report", "undo") for tx in (done, stuck, waiting)
    ]
    pages = [f"/gates/{gate.id}", f"/cases/{case.id}", f"/undo?intent={done.intent}", "/transactions"]
    pages += [f"/transaction?intent={stuck.intent}", "/evidence", "/gates/none"]
    pages += ["/", "/figures", f"/gates?id={gate.id}"]

    async def shown(door):
        csrf = await door.sign_in("dana")
        await eventually(lambda: has_figures(door))
        answers = [await door.http.get(each) for each in pages]
        answers += [await door.http.get(each, headers=bearer("dana")) for each in paths]
        return [(each.status_code, each.text.replace(csrf, "")) for each in answers]

    async def has_figures(door):
        page = (await door.http.get("/figures")).text
        return "tools have a full contract" in page and "available yet" not in page

    async with serving(client) as through_workers, serving(client, ledger=url) as direct:
        expected = await shown(through_workers)
        assert {status for status, _ in expected} == {200, 404, 409, 422} and {"inbox", "queue"} < {*asked}
        asked.clear()
        for (status, text), wanted in zip(await shown(direct), expected, strict=True):
            assert (status, text.splitlines()) == (wanted[0], wanted[1].splitlines())
        assert await ready(direct) == (200, ["temporal: ok", "ledger: ok"])
        assert asked == []


async def test_an_incident_is_read_from_the_ledger_and_only_indexing_takes_a_worker(
    deployment, read_only_url, asked, monkeypatch
):
    monkeypatch.setattr(indexing, "EVERY_SECONDS", 3600)
    tools = [tool("pay", amount=usd), tool("fax", gate="step")]
    client = await deployment.serve(cf.Runtime(tools, deps=Provider()))
    bot = client.acting_as("bot", labels={"prompt": "v42"})
    await bot.call("pay", {"ref": "INV-1"}, intent=unique("pay"), wait=120)
    kept = await bot.call("pay", {"ref": "2"}, intent=unique("pay"), wait=120)
    await bot.call("fax", {"ref": "3"}, intent=unique("fax"), wait=120, stop_at_gate=True)
    await client.halt("bot", by="dana")
    recall = await client.recall(await client.preview_recall("INV-1"), by="dana")
    assert (await recall.result(120)).status == "completed"
    paths = [
        "/v1/operations?label=prompt=v42",
        "/v1/halts",
        "/v1/recalls",
        f"/v1/recall-previews/{recall.id}",
    ]
    paths += [f"/v1/recalls/{recall.id}", f"/v1/recalls/{recall.id}/report"]
    paths += [f"/v1/undo?intent={kept.intent}&step=call&only=true"]

    async def shown(door):
        return [
            (await door.http.get(each, headers=bearer("dana"))).raise_for_status().json() for each in paths
        ]

    async with serving(client) as through_workers, serving(client, ledger=read_only_url) as direct:
        asked.clear()
        behind = await shown(direct)
        assert asked == ["find"]
        assert (len(behind[0]["operations"]), behind[1][0]["count"]) == (4, 1)
        assert await shown(direct) == behind and asked == ["find"]
        assert await shown(through_workers) == behind


async def test_tenants_are_kept_apart(client, deployment, asked):
    tx, gate = await at_gate(client.acting_as("acme-bot", "acme"), story("transfer.json"))
    asked.clear()
    async with serving(client, ledger=deployment.ledger) as door:
        assert [each["id"] for each in (await door.get("dana", "/v1/inbox")).json()["gates"]] == [gate.id]
        assert (await door.get("acme-bot", "/v1/report", intent=tx.intent)).status_code == 200
        assert (await door.get("zoe", "/v1/inbox")).json()["gates"] == []
        assert (await door.get("zoe", "/v1/transactions")).json()["transactions"] == []
        for name in ("zoe", "zeta-bot", "bot"):
            assert refusal(await door.get(name, "/v1/report", intent=tx.intent)) == (404, "not_found")
        await door.sign_in("zoe")
        assert (await door.http.get(f"/gates/{gate.id}")).status_code == 404
    assert asked == []


async def test_with_no_worker_a_gate_is_shown_and_its_approval_waits(
    client, deployment, reference, sandbox, browse
):
    from playwright.async_api import expect

    tx, _ = await at_gate(client, story("order.yaml"))
    await deployment.stop()
    async with serving(client, ledger=deployment.ledger) as door:
        page = await browse(door, "dana")
        await expect(page.locator("#workers")).to_contain_text("No worker is running")
        await expect(page.locator("#workers")).to_contain_text("A decision on a gate or a case is queued")
        assert (await ready(door))[0] == 200
        await page.locator("#queue").get_by_text(tx.intent).click()
        await expect(page.locator("main")).to_contain_text("2,400.00 USD")
        await page.get_by_role("button", name="Approve").click()
        await expect(page.get_by_role("heading")).to_have_text("Your decision is queued")
        await page.get_by_role("link", name="Inbox").click()
        await expect(page.locator("#workers")).to_contain_text("No worker is running")
        assert sandbox.requests("purchase_orders") == []

        await deployment.serve(reference)
        await page.get_by_role("button", name="Update the list").click()
        await expect(page.locator("#queue")).to_contain_text("Nothing is waiting")
        await expect(page.locator("#workers")).to_be_empty()
    assert (await tx.result(120)).status == "committed"
    assert len(sandbox.live("purchase_orders")) == 1


async def test_with_temporal_down_pages_say_so_and_the_service_is_not_ready(task_queue, tmp_path, reference):
    with TemporalServer(persistent=False) as server:
        deployment = await Deployment.on(server.address, task_queue, tmp_path)
        tx, _ = await at_gate(client := await deployment.serve(reference), story("transfer.json"))
        await deployment.stop()
        async with serving(client, ledger=deployment.ledger) as door:
            await door.sign_in("dana")
            server.kill()
            page = (await door.http.get("/")).text
            assert "Temporal isn't answering" in page and tx.intent in page
            status, lines = await ready(door)
            assert (status, lines[0]) == (503, "temporal: not answering")


async def test_a_failure_counts_as_seen_once_its_agent_reads_it_and_that_takes_a_worker(deployment, asked):
    provider, declined = Provider(), asyncio.Event()

    @cf.tool(effect="idempotent", identity=["ref"], dedupes_for=cf.FOREVER, residue=None)
    async def tag(op, ref: str):
        await declined.wait()
        raise cf.Rejected("declined")

    client = await deployment.serve(cf.Runtime([tool("pay"), tag], deps=provider))
    tx = await client.acting_as("bot").begin(unique("open"))
    await tx.call("pay", {"ref": "1"}, wait=120)
    await tx.call("tag", {"ref": "1"}, wait=0)
    declined.set()
    async with serving(client, ledger=deployment.ledger) as door:

        async def is_rejected(reader):
            report = (await door.get(reader, "/v1/report", intent=tx.intent)).json()
            return report["receipts"][1]["current_state"] == "REJECTED"

        asked.clear()
        await eventually(lambda: is_rejected("dana"))
        assert asked == []
        assert await is_rejected("bot") and await is_rejected("bot")
        assert asked == ["report"]
    assert (await tx.commit(120)).status == "committed"
    assert [each["kind"] for each in provider.records] == ["pay"]


async def test_the_rules_are_those_of_a_worker_that_still_runs(deployment, monkeypatch):
    client = await deployment.serve(cf.Runtime([tool("pay"), tool("tag")], deps=Provider()))
    await until(tx := await client.submit(plan_of(("tag", {"ref": "1"}))), "committed")
    async with serving(client, ledger=deployment.ledger) as door:

        async def undoes():
            return (await door.get("dana", "/v1/undo", intent=tx.intent)).json()["compensations"]

        assert await undoes()
        await deployment.stop()
        withdrawn = cf.Runtime([tool("pay", queue=unique("apart"))])
        await deployment.serve(withdrawn)
        assert await undoes() == []
        await deployment.stop()

        await deployment.serve(cf.Runtime([tool("pay"), tool("tag")]))
        await deployment.serve(withdrawn, queue=withdrawn._rules.catalog["pay"].queue)
        assert await undoes()
        await deployment.stop()

        monkeypatch.setattr(outline, "REPUBLISH_SECONDS", 0.05)
        await deployment.serve(cf.Runtime([tool("pay"), tool("tag")]))
        await outline.publish(replace(deployment.engine, rules=withdrawn._rules))
        assert await eventually(undoes)


@pytest.mark.parametrize(
    "statement",
    [
        "DELETE FROM counterfoil_settings WHERE name = 'outline'",
        "UPDATE counterfoil_settings SET value = json_set(value, '$.version', '99') WHERE name = 'outline'",
        "UPDATE counterfoil_version SET version_num = '0000'",
        "UPDATE counterfoil_version SET version_num = '9999'",
    ],
)
async def test_a_ledger_of_another_version_is_left_to_its_workers(
    deployment, reference, asked, statement, caplog, monkeypatch
):
    monkeypatch.setattr(outline, "REPUBLISH_SECONDS", 3600)
    _, gate = await at_gate(client := await deployment.serve(reference), story("transfer.json"))
    async with serving(client, ledger=deployment.ledger) as door:
        change(deployment, statement)
        asked.clear()
        for _ in range(2):
            assert (await door.get("dana", "/v1/inbox")).json()["gates"][0]["id"] == gate.id
        assert (asked, (await ready(door))[0]) == (["inbox"] * 2, 200)
        assert caplog.text.count("not last used by a worker of this version") == 1
        await deployment.stop()
        await door.sign_in("dana")
        page = await door.http.get("/")
        assert (page.status_code, gate.id in page.text) == (503, False)


@pytest.mark.parametrize("same_queue_name", [False, True])
@pytest.mark.parametrize("has_schedule", [True, False])
async def test_another_queues_ledger_is_never_shown(deployment, reference, same_queue_name, has_schedule):
    other = await Deployment.on(deployment.address, unique("other"), deployment.folder / "other")
    try:
        await at_gate(await other.serve(reference), story("transfer.json"))
    finally:
        await other.close()
    if same_queue_name:
        change(
            other, f"UPDATE counterfoil_settings SET value = '{deployment.queue}' WHERE name = 'task_queue'"
        )
    client = await deployment.serve(reference)
    if not has_schedule:
        await deployment.temporal.get_schedule_handle(sweeper.schedule_id(deployment.queue)).delete()
    async with serving(client, ledger=other.ledger) as door:
        assert (await door.get("dana", "/v1/inbox")).json()["gates"] == []
        assert await ready(door) == (503, ["temporal: ok", "ledger: is not this task queue's"])


async def test_with_no_schedule_a_worker_is_asked_once_whose_the_ledger_is(client, deployment, asked):
    await deployment.temporal.get_schedule_handle(sweeper.schedule_id(deployment.queue)).delete()
    async with serving(client, ledger=deployment.ledger) as door:
        assert ((await ready(door))[0], asked) == (200, [])
        for _ in range(2):
            assert (await door.get("dana", "/v1/inbox")).status_code == 200
    assert asked == ["hello"]


async def test_a_ledger_is_never_made_and_is_read_once_a_worker_has_made_it(
    deployment, reference, asked, caplog
):
    file = deployment.folder / "ledger.db"
    async with serving(await deployment.client(), ledger=deployment.ledger) as door:
        assert await ready(door) == (503, ["temporal: ok", "ledger: can't be read"])
        assert "there is no such file" in caplog.text and not file.exists()
        file.touch()
        assert ((await ready(door))[0], file.stat().st_size) == (503, 0)
        file.unlink()
        await deployment.serve(reference)

        async def is_read():
            asked.clear()
            return (await door.get("dana", "/v1/inbox")).status_code == 200 and not asked

        await eventually(is_read)


async def test_a_role_that_lacks_a_table_is_reported_without_its_password(
    deployment, reference, read_only_url, caplog
):
    client = await deployment.serve(reference)
    with psycopg.connect(deployment.ledger, autocommit=True) as connection:
        connection.execute(f"REVOKE SELECT ON counterfoil_gates FROM {urlsplit(read_only_url).username}")
    async with serving(client, ledger=read_only_url) as door:
        assert (await door.get("dana", "/v1/inbox")).status_code == 200
        assert await ready(door) == (503, ["temporal: ok", "ledger: can't be read"])
    assert "permission denied for table counterfoil_gates" in caplog.text
    assert "only-for-reading" not in caplog.text


async def test_with_no_ledger_the_service_is_ready_while_a_worker_runs(
    no_worker, deployment, reference, asked
):
    absent = (503, ["temporal: ok", "ledger: is read through workers, and none is running"])
    assert await ready(no_worker) == absent
    await deployment.serve(reference)

    async def is_ready():
        return await ready(no_worker) == (200, ["temporal: ok", "ledger: ok"])

    await eventually(is_ready)
    assert asked == []


async def test_no_page_waits_for_figures_that_are_slow_or_fail(client, door, browse, monkeypatch):
    from playwright.async_api import expect

    exposure, added_up = cf.Client.exposure, asyncio.Event()

    async def slow(self):
        await added_up.wait()
        return await exposure(self)

    async def failing(self):
        raise cf.Unavailable("The ledger can't be used.")

    monkeypatch.setattr(cf.Client, "exposure", slow)
    monkeypatch.setattr(cf.Client, "stats", failing)
    tx, _ = await at_gate(client, story("transfer.json"))
    page = await browse(door, "dana")
    await expect(page.locator("#queue")).to_contain_text(tx.intent)
    await page.get_by_role("link", name="Figures").click()
    await expect(page.get_by_label("Awaiting approval")).to_contain_text("1 approval")
    await expect(page.get_by_label("In transit")).to_contain_text("aren't available yet")
    added_up.set()
    await expect(page.get_by_label("In transit")).to_contain_text("Nothing")
    await expect(page.get_by_label("Recovery")).to_contain_text("aren't available yet")


async def test_a_call_over_http_asks_nothing_first(door, asked):
    step = {"tool": "book_flight", "args": {"trip": "a", "flight": "TP1"}}
    assert refusal(await door.post("bot", "/v1/transaction/call", intent="none", **step)) == (
        404,
        "not_found",
    )
    assert "summary" not in asked
