"""An audit, judged against what the provider really holds."""

import asyncio
import time

import httpx
import pytest

import counterfoil as cf
from counterfoil.cli import main
from counterfoil.engine.requests import audit
from counterfoil.ledger import sqlite
from tests.support.serving import until
from tests.support.waiting import eventually

CHARGE = {"customer": "42", "cents": 500}


def behind_its_back(sandbox, key=None):
    headers = {"Idempotency-Key": key} if key else {}
    return httpx.post(f"{sandbox.url}/charges", json=CHARGE, headers=headers, trust_env=False).json()["id"]


class Bank:
    """A provider in this process, whose records a test can change."""

    def __init__(self):
        self.records, self.looked_up, self.answer = [], [], None

    def runtime(self, visible_within=0, **options):
        @cf.tool(effect="compensatable", identity=["n"], timeout=60, **options)
        async def pay(op, n: int) -> dict:
            self.records.append((op.key, {"id": f"pay_{n}"}))
            return self.records[-1][1]

        @pay.lookup(visible_within=visible_within)
        async def find(op):
            self.looked_up.append(op.key)
            if self.answer:
                raise self.answer
            return [record for key, record in op.deps.records if key == op.key]

        @pay.compensation(residue=None)
        async def unpay(op):
            self.records = [each for each in self.records if each[0] != op.undoes.key]

        pay.listing(lambda deps, since: deps.records)
        return cf.Runtime([pay], deps=self, pause_allowance=0)


def payments(intent, count):
    steps = [{"id": f"p{n}", "tool": "pay", "args": {"n": n}, "after": []} for n in range(count)]
    return {"intent": intent, "steps": steps}


def later(monkeypatch, seconds):
    monkeypatch.setattr(sqlite._Unit, "clock", lambda unit: lambda: time.time() + seconds)


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
async def test_audit_finds_a_second_charge_a_late_one_and_ones_never_admitted(
    deployment, reference, sandbox, cli, name, database, request
):
    if database == "postgresql":
        deployment.ledger = request.getfixturevalue("postgres_url")
    client = await deployment.serve(reference)
    paid = await client.call("charge", CHARGE | {"invoice": "A"}, intent=f"{name}-paid", wait=120)
    sandbox.fault("charges", "decline")
    declined = await client.call("charge", CHARGE | {"invoice": "B"}, intent=f"{name}-declined", wait=120)
    code, clean = await cli("audit", "--json")
    assert (code, clean["discrepancies"]) == (0, [])
    assert [(each["tool"], each["operations"], each["listed"]) for each in clean["coverage"]] == [
        ("charge", 2, 1)
    ]

    second, late = behind_its_back(sandbox, paid.key), behind_its_back(sandbox, declined.key)
    keyless, foreign = behind_its_back(sandbox), behind_its_back(sandbox, "red\x7fkey")
    code, found = await cli("audit", "--since", "all", "--json")
    assert code == 1
    assert sorted((each["kind"], *each["references"], each["intent"]) for each in found["discrepancies"]) == [
        ("duplicate", second, paid.intent),
        ("late_effect", late, declined.intent),
        ("unadmitted", keyless, None),
        ("unadmitted", foreign, None),
    ]
    cases = {each["case"]: each["kind"] for each in found["discrepancies"] if each["case"]}
    assert {each.id: each.kind for each in (await client.inbox()).cases} == cases and len(cases) == 2

    code, text = await cli("audit", "--tool", "charge")
    assert code == 1 and "Discrepancies: 4" in text and "red\\u007fkey" in text
    assert {each.id for each in (await client.inbox()).cases} == cases.keys()

    for case in cases:
        await client.resolve(case, "compensate", by="ada")
    await eventually(
        lambda: (
            {each["id"] for each in sandbox.live("charges")} == {paid.provider_reference, keyless, foreign}
        )
    )

    async def only_the_unadmitted_are_left():
        return {each.kind for each in (await client.audit()).discrepancies} == {"unadmitted"}

    await eventually(only_the_unadmitted_are_left, interval=0.5)


async def test_audit_pages_through_every_operation_once_and_finds_the_one_that_is_missing(
    deployment, name, monkeypatch
):
    bank = Bank()
    client = await deployment.serve(bank.runtime())
    await (await client.submit(payments(name, 7))).result()
    key, _ = bank.records.pop(3)
    assert (await client.audit()).discrepancies == [], "an effect may still be on its way into view"

    later(monkeypatch, 100)
    monkeypatch.setattr(audit, "PAGE", 3)
    bank.looked_up.clear()
    found = await client.audit()
    assert len(bank.looked_up) == len(set(bank.looked_up)) == 7
    assert [(each.kind, each.key) for each in found.discrepancies] == [("missing", key)]
    assert (found.coverage[0].compared, found.complete) == (7, True)
    assert (await client.audit(since=1)).coverage[0].operations == 0

    bank.answer = cf.Rejected("bounced")
    found = await client.audit()
    assert [each.kind for each in found.discrepancies] == ["contradicted"] * 7

    bank.answer = None
    await until(await client.undo(name, by="ada"), "compensated")
    assert (await client.audit()).discrepancies == []


async def test_absence_is_no_discrepancy_where_the_contract_says_it_proves_nothing(
    deployment, name, monkeypatch
):
    bank = Bank()
    client = await deployment.serve(bank.runtime(visible_within=cf.FOREVER))
    await client.call("pay", {"n": 1}, intent=name, wait=120)
    bank.records.clear()
    later(monkeypatch, 3600)
    found = await client.audit()
    assert (found.discrepancies, found.coverage[0].operations, found.coverage[0].compared) == ([], 1, 0)


async def test_a_provider_that_is_down_is_left_alone_and_the_audit_does_not_pass(deployment, cli, name):
    bank = Bank()
    client = await deployment.serve(bank.runtime())
    await (await client.submit(payments(name, 10))).result()
    bank.answer = ConnectionError("no route")
    code, text = await cli("audit")
    assert code == 3 and "The audit of pay is incomplete. A lookup failed: ConnectionError: no route" in text
    assert len(bank.looked_up) == audit.LOOKUPS_AT_ONCE

    bank.answer = None
    for unfit in (None, ["pay_1"]):
        bank.records = unfit
        with_it = await client.audit(since=0)
        assert "must return a list of (key, result) pairs" in with_it.coverage[0].problem


async def test_a_tool_on_its_own_queue_is_audited_by_the_worker_that_holds_its_credentials(deployment, name):
    without, holder, queue = Bank(), Bank(), f"vault-{name}"
    client = await deployment.serve(without.runtime(queue=queue))
    found = await client.audit()
    assert f"No worker is running on the task queue {queue!r}" in found.coverage[0].problem

    await deployment.serve(holder.runtime(queue=queue), queue=queue)
    receipt = await client.call("pay", {"n": 1}, intent=name, wait=120)
    holder.records += [(receipt.key, {"id": "again"}), (None, {"id": "by_hand"}), (None, {"id": "pay_1"})]
    found = await client.audit()
    assert [(each.kind, each.references) for each in found.discrepancies] == [
        ("duplicate", ["again"]),
        ("unadmitted", ["by_hand"]),
    ]
    assert (without.looked_up, holder.looked_up) == ([], [receipt.key])
    assert [each.id for each in (await client.inbox()).cases] == [found.discrepancies[0].case]
    assert (await deployment.temporal.get_workflow_handle(name).describe()).task_queue == deployment.queue

    out_of_step = await cf.connect(temporal=deployment.temporal, task_queue=queue)
    with pytest.raises(cf.Refused, match="for tools only"):
        await out_of_step.inbox()


async def test_a_tenants_audit_shows_nothing_of_other_tenants(deployment, name):
    bank = Bank()
    client = await deployment.serve(bank.runtime())
    ours, theirs = client.acting_as("agent", "ours"), client.acting_as("agent", "theirs")
    await asyncio.gather(*(each.call("pay", {"n": 1}, intent=name, wait=120) for each in (ours, theirs)))
    bank.records += [(key, {"id": "again"}) for key, _ in bank.records] + [(None, {"id": "by_hand"})]
    found = await ours.audit()
    assert [(each.kind, each.tenant) for each in found.discrepancies] == [("duplicate", "ours")]
    assert (found.coverage[0].operations, found.coverage[0].listed) == (1, None)

    with pytest.raises(cf.Refused, match="There is no tool 'pya'"):
        await client.audit(tools=["pya"])


def test_a_period_that_cannot_be_read_is_refused_with_examples(capsys):
    with pytest.raises(SystemExit) as left:
        main(["audit", "--since", "yesterday"])
    assert left.value.code == 2 and "24h, 7d or all" in capsys.readouterr().err
