"""Takes the shop down each path that 0.1.0 had. Tests in other folders count on just this ledger."""

import asyncio
from contextlib import suppress

import counterfoil as cf
from counterfoil.model.protocol import names
from tests.released.shop import plan
from tests.support.serving import until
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
