"""Two workers with different ledgers that both got onto one task queue."""

import time

import pytest

import counterfoil as cf
from counterfoil.engine.actions.perform import perform
from counterfoil.engine.engine import WrongLedger
from counterfoil.engine.requests.dispatch import ask
from counterfoil.ledger.ledger import Ledger


async def test_a_worker_does_nothing_for_another_ledgers_transaction_and_says_so(caplog):
    sent = []

    @cf.tool(effect="idempotent", identity=["name"], dedupes_for=60, residue=None)
    async def put(op, name: str):
        sent.append(name)

    ours, theirs = (cf.Runtime([put])._engine(Ledger.in_memory(time.time, name)) for name in ("one", "two"))
    plan = {"intent": "it", "steps": [{"id": "s", "tool": "put", "args": {"name": "a"}}]}
    reply = await ask(ours, {"verb": "submit", "id": "1", "agent": "bot", "within": "it", "plan": plan})
    [action] = reply["next"]["actions"]
    with pytest.raises(WrongLedger):
        await perform(theirs, action)
    with pytest.raises(WrongLedger):
        await ask(theirs, {"verb": "advance", "signal": True, "within": "it", "ledger": "one"})
    assert (sent, "same COUNTERFOIL_LEDGER" in caplog.text) == ([], True)
    assert (await perform(ours, action))["next"]["status"] == "committed"
