"""Which calls are the same call. Every framework shares this, so one of them stands for all."""

import itertools

import pytest

import counterfoil as cf
from tests.frameworks.hosts import PydanticAI


@pytest.fixture
def sent():
    return []


@pytest.fixture
async def client(deployment, sent):
    harmless = {"effect": "idempotent", "dedupes_for": cf.FOREVER, "residue": None}
    ticks = itertools.count(1)

    @cf.tool(**harmless, identity="transaction", cosmetic=["memo"])
    async def tip(op: cf.Operation, vendor: str, cents: int, memo: str = "") -> None:
        sent.append((vendor, cents))

    @tip.normalize
    async def payee(op: cf.Operation) -> dict[str, str]:
        return {"vendor": op.args.vendor.replace("ABC", "vendor-481")}

    @cf.tool(**harmless, identity=["invoice"])
    async def settle(op: cf.Operation, invoice: str, cents: int) -> None:
        sent.append((invoice, cents))
        if cents > 100:
            raise cf.Rejected("too much")

    @cf.tool(effect="read_only")
    async def clock(op: cf.Operation) -> int:
        return next(ticks)

    @cf.tool(effect="read_only", gate="step")
    async def salary(op: cf.Operation) -> int:
        sent.append("salary")
        return 4711

    return await deployment.serve(cf.Runtime([tip, settle, clock, salary]))


@pytest.fixture(params=["transaction", "scope"])
async def tools(request, client, intent):
    if request.param == "scope":
        return await PydanticAI.tools(client, scope=intent, wait=60)
    return await PydanticAI.tools(await client.begin(intent), wait=60)


async def test_tool_with_no_business_key_runs_once_for_each_meaning(tools, sent):
    first = {"vendor": "ABC", "cents": 5}
    calls = [first, {"cents": "5", "vendor": "vendor-481", "memo": "again"}, first | {"cents": 6}]
    await PydanticAI(tools, [[("tip", each)] for each in calls]).run()
    assert sent == [("vendor-481", 5), ("vendor-481", 6)]


async def test_call_that_failed_can_be_corrected(tools, sent):
    agent = PydanticAI(tools, [[("settle", {"invoice": "1", "cents": each})] for each in (500, 50, 50)])
    await agent.run()
    assert sent == [("1", 500), ("1", 50)]
    assert "ALREADY DONE" in agent.told["call-2-0"]


async def test_read_runs_again_unless_it_is_resumed_from_its_gate(tools, client, sent):
    agent = PydanticAI(tools, [[("clock", {})], [("clock", {})], [("salary", {})]])
    assert await agent.run() == 1
    await client.approve(agent.pauses[0]["gate"], by="dana")
    assert await agent.resume() == 0
    assert [text.splitlines()[1] for text in agent.told.values()] == [
        "Result: 1",
        "Result: 2",
        "Result: 4711",
    ]
    assert sent == ["salary"]


async def test_model_is_told_to_ask_the_same_again_when_no_worker_answers(
    client, deployment, intent, monkeypatch
):
    tools = await PydanticAI.tools(await client.begin(intent))
    await deployment.stop()
    monkeypatch.setattr("counterfoil.client.attending.WORKER_SECONDS", 0.5)
    agent = PydanticAI(tools, [[("settle", {"invoice": "1", "cents": 5})]])
    await agent.run()
    assert agent.told["call-0-0"].startswith("NO ANSWER")
    assert "exactly the same arguments" in agent.told["call-0-0"]
