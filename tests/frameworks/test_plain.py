"""The tools for a loop of the user's own."""

import re
from itertools import starmap

import counterfoil as cf
from counterfoil.frameworks.plain import tools, tools_sync
from tests.support.backend import Desk, of
from tests.support.world import tool


def test_a_model_retries_cites_and_errs_and_is_told_in_text():
    with Desk() as d:
        box = tools_sync(d.client, scope="chat", only=["refund"])
        [schema] = box.schemas
        assert (schema["name"], "another" in schema["parameters"]["properties"]) == ("refund", True)
        first = box.call("refund", of(1000))
        cited = re.search(r'another="(\w+)"', first.text)[1]
        assert cited == first.receipt.operation_id and box.call("refund", of(1000)).receipt.replayed
        box.call("refund", of(1000) | {"another": cited})
        wrong = [("credit", of(5)), ("refund", "{"), ("refund", None), ("refund", [1])]
        assert [(str(told)[:7], told.receipt) for told in starmap(box.call, wrong)] == [("REFUSED", None)] * 4
        assert d.backend.refunded == [1000, 1000]


def test_a_gate_pauses_nothing_and_a_call_can_be_taken_back(world):
    w = world(tool("pay"), tool("wire", "irreversible"))

    async def run(client: cf.Client):
        box = await tools(await client.begin("it"), undo=True)
        await box.call("pay", '{"ref": "1"}')
        return await box.call("undo_step", {"step": "pay-1"}), await box.call("wire", {"ref": "2"})

    undone, waiting = w.wait(run(w.async_client))
    assert ("UNDONE" in undone.text, "NOT SENT YET" in waiting.text, w.provider.live) == (True, True, [])
