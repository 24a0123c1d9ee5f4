"""Each release's interface is kept in this one, and its shop's histories and ledger open whole."""

import pytest

import counterfoil as cf
from counterfoil.engine.driver import Driver
from counterfoil.model.protocol.names import TRANSACTION
from tests.released.folders import RELEASES, stored
from tests.released.histories import replay_failures, workflow_type
from tests.released.interface import interface
from tests.released.ledgers import copy_into_postgres as copy_into_postgres, restore
from tests.released.readings import losses
from tests.released.shop import Shop, plan

pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


def test_every_public_name_argument_flag_and_route_is_still_there(release):
    assert set(stored(release, "interface")) - set(interface()) == set()


async def test_every_history_replays(release):
    histories = stored(release, "histories").values()
    assert await replay_failures(histories) == {}
    assert len({*map(workflow_type, histories)}) == 4
    events = [each for kept in histories for each in kept["history"]["events"]]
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
    transactions = [
        each for each in stored(release, "histories").values() if workflow_type(each) == TRANSACTION
    ]
    assert await replay_failures(transactions[:2])


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
async def test_the_ledger_opens_whole_and_its_transactions_carry_on(
    release, database, deployment, request, monkeypatch
):
    restore(release, database, deployment, request, monkeypatch)
    shop = Shop()
    client = await deployment.serve(shop.runtime())
    reports = stored(release, "reports")
    for intent, old in reports.items():
        new = (await (await client.get(intent)).report()).model_dump(mode="json")
        assert [*losses(new, old, intent)] == []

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
