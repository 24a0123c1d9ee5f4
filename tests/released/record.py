"""`python -m tests.released.record VERSION`: keep this code's interface, its ledger and its histories."""

import asyncio
import gzip
import json
import sqlite3
import sys
import tempfile
from contextlib import closing, suppress
from pathlib import Path

import temporalio.client

import counterfoil as cf
from counterfoil.model.protocol import names
from counterfoil.temporal import search
from tests.released.interface import interface
from tests.released.shop import Shop, plan
from tests.support.serving import Deployment, until
from tests.support.temporal import TemporalServer
from tests.support.waiting import eventually


def pay(invoice, memo=""):
    return "charge", {"invoice": invoice, "memo": memo}


async def take_every_path(client, temporal):
    async def run(*steps, **options):
        return await (await client.submit(plan(*steps, **options))).result()

    async def at_gate(intent, *steps):
        tx = await client.submit(plan(intent, *steps))
        return tx, (await until(tx, "awaiting_approval")).gates[0].id, temporal.get_workflow_handle(intent)

    await run("committed", pay("A"), ("note", {"text": {"$from": "s0.id"}}))
    await run("replayed", pay("A", "in other words"))
    await run("parallel", pay("B", "slow"), pay("C"), ("note", {"text": "x"}), parallel=True)
    await run("reconciled", pay("D", "lose the request"))
    await run("compensated", pay("E"), pay("F", "decline"))
    await asyncio.gather(run("holder", pay("G", "slow")), run("waiter", pay("G", "slow")))
    with suppress(cf.Refused):
        await run("refused", ("nothing", {}))

    tx, gate, handle = await at_gate("signalled", ("ship", {"parcel": "P1", "lose": True}))
    await handle.signal("approve", args=["malformed", 2])
    await handle.signal("approve", {"gate": gate, "by": "dana"})
    [case] = (await until(tx, "needs_review")).cases
    await handle.signal("evidence", {"key": case.key, "outcome": "executed"})
    await tx.result()

    tx, _, handle = await at_gate("cancelled", pay("H"), ("ship", {"parcel": "P2"}))
    await handle.cancel()
    await tx.result()

    tx = await client.begin("open")
    await tx.call(*pay("I"))
    await tx.commit()
    await (await client.undo("open", by="dana")).result()

    # Wakes fill a run without filling the ledger.
    tx, gate, handle = await at_gate("continued", ("ship", {"parcel": "P3"}))
    first_run = (await handle.describe()).run_id
    while (await handle.describe()).run_id == first_run:
        await handle.signal(names.WAKE)
        await handle.query(names.PROGRESS)
    await client.deny(gate, by="dana")
    await tx.result()

    await at_gate("at-gate", pay("J"), ("ship", {"parcel": "P4"}))
    tx, gate, _ = await at_gate("in-review", pay("K"), ("ship", {"parcel": "P5", "lose": True}))
    await client.approve(gate, by="dana")
    await until(tx, "needs_review")
    await client.evidence(reference="ch_L", outcome="reversed", source="bank", event_id="1")

    async def looked_again():
        return any(event.kind == "second_look" for event in await (await client.get("reconciled")).journal())

    await eventually(looked_again, interval=0.5)


async def histories(temporal):
    """Each transaction's runs, and one run of each other kind."""
    kept = {}
    async for each in temporal.list_workflows():
        own = each.workflow_type == names.TRANSACTION
        name = f"{each.id}-{each.run_id[-4:]}" if own else each.id.split("::")[1]
        if own or (name not in kept and each.close_time):
            history = await temporal.get_workflow_handle(each.id, run_id=each.run_id).fetch_history()
            kept[name] = {"workflow": each.id, "history": history.to_json_dict()}
    return kept


async def record(into):
    with TemporalServer(persistent=False) as server, tempfile.TemporaryDirectory() as folder:
        temporal = await temporalio.client.Client.connect(server.address, identity="recorder")
        await search.register(temporal)
        deployment = Deployment(server.address, temporal, "counterfoil", Path(folder))
        nearby = await deployment.serve(Shop().runtime())
        await nearby.call("note", {"text": "started eagerly"}, intent="eager")
        apart = await temporalio.client.Client.connect(server.address, identity="recorder")
        client = await cf.connect(temporal=apart, task_queue=deployment.queue)
        await take_every_path(client, temporal)
        intents = [each.intent for each in (await client.list()).transactions]
        reports = {
            each: (await (await client.get(each)).report()).model_dump(mode="json") for each in intents
        }
        kept = await histories(temporal)
        await deployment.stop()

        into.mkdir()
        for name, value in (("reports", reports), ("histories", kept), ("interface", interface())):
            (into / f"{name}.json.gz").write_bytes(gzip.compress(json.dumps(value).encode(), mtime=0))
        with closing(sqlite3.connect(Path(folder, "ledger.db"))) as db:
            db.execute("VACUUM INTO ?", [str(into / "ledger.sqlite")])
        print(f"Kept {len(reports)} transactions and {len(kept)} histories in {into}")


if __name__ == "__main__":
    if len(sys.argv) != 2 or (into := Path(__file__).with_name(sys.argv[1])).exists():
        sys.exit("Give a version that has no folder here yet. What a release stored is never recorded again.")
    asyncio.run(record(into))
