"""Fills the office's ledger with one of each thing that it can store. What is unfinished waits for good."""

from unittest import mock

from counterfoil.client.toolbox import Toolbox
from counterfoil.engine.requests import agents
from tests.released.office import AGES, SECRET, signed_by
from tests.released.shop import plan
from tests.support.serving import until
from tests.support.waiting import eventually

DANA, FAY, SAM = map(signed_by, ("dana", "fay", "sam"))
FORGOTTEN = "ann@example.com"
UNLISTED = ("pruned", "pruned-credit", "pruned-credit-2", "pruned-letter", "erased")


def pay(invoice, customer, cents=1050):
    return "pay", {"invoice": invoice, "customer": customer, "cents": cents}


def book(room):
    return "book", {"room": room}


def post(letter):
    return "post", {"letter": letter}


def set_plan(account, name):
    return "set_plan", {"account": account, "plan": name}


CREDIT = "credit", {"order": "7"}
OLD_CREDIT = "credit", {"order": "1"}


async def call(client, intent, step, **options):
    receipt = await client.call(*step, intent=intent, wait=60, **options)
    assert receipt.current_state == "COMMITTED", str(receipt)
    return receipt


async def at_gate(client, intent, *steps):
    tx = await client.submit(plan(intent, *steps))
    return tx, (await until(tx, "awaiting_approval")).gates[0].id


async def greet_in_scope(client, name):
    """As an agent framework or the MCP server does for a model."""
    box = Toolbox(client, await client.tools(), "ticket-1", None, 60)
    return await box.call(box.tools["greet"], {"name": name})


async def fill_in_clear(client):
    # First, since a prune takes all that has ended.
    await _forget(client)
    for part in (_shapes, _approvals, _batch, _open_transaction, _halt, _recalls):
        await part(client)
    await call(client.acting_as("agent", "north", labels={"prompt": "v1"}), "labelled", pay("l1", "lee"))
    await greet_in_scope(client, "Bo")


async def fill_encrypted(client):
    await at_gate(client, "secret", ("enrol", {"member": "M1", "token": SECRET}))
    await call(client, "encrypted", pay("S1", "sue"))


async def _forget(client):
    await call(client, "pruned", pay("P1", "pat"))
    first = await call(client, "pruned-credit", OLD_CREDIT)
    await call(client, "pruned-credit-2", OLD_CREDIT, another=first.operation_id)
    tx, gate = await at_gate(client, "pruned-letter", post("P2"))
    await client.approve(gate, **SAM)
    await tx.result()
    assert (await client.prune(before=0, **DANA)).transactions == 4
    await call(client, "erased", pay("E1", FORGOTTEN))
    assert (await client.erase(FORGOTTEN, note="request 114", **DANA)).transactions == 1


async def _shapes(client):
    for number, name in enumerate(("pro", "basic", "pro"), 1):
        await call(client, f"setter-{number}", set_plan("acme", name))
    first = await call(client, "credit-1", CREDIT)
    await call(client, "credit-2", CREDIT, another=first.operation_id)
    await call(client, "grouped", ("to_card", {"order": "8"}))


async def _approvals(client):
    tx, gate = await at_gate(client, "amended", post("A1"))
    await client.approve(gate, args={"text": "Goodbye"}, note="Kinder", **SAM)
    await tx.result()
    tx, gate = await at_gate(client, "sent-back", post("A2"))
    await client.send_back(gate, note="To whom?", **SAM)
    await tx.result()
    _, gate = await at_gate(client, "half-approved", pay("A3", "hal", 20000))
    assert (await client.approve(gate, **DANA)).needs
    await call(client, "summed", pay("A4", "sid", 6000))


async def _batch(client):
    batch = plan("batch", book("B1"), book("full"), ("greet", {"name": {"$from": "s1.id"}}), parallel=True)
    batch["steps"] = [each | {"optional": True} for each in batch["steps"]]
    report = await (await client.submit(batch)).result()
    assert (report.done, report.failed, report.skipped) == (1, 1, 1)


async def _open_transaction(client):
    # No caller may keep one open for over a year, and this one must still be open when a test comes to it.
    with mock.patch.object(agents, "LONGEST_OPEN", AGES.total_seconds()):
        tx = await client.begin("still-open", expires=AGES)
    await tx.undo(await tx.call(*book("O1"), wait=60), wait=60)
    await tx.call(*book("O2"), wait=60, call_id="second")


async def _halt(client):
    _, gate = await at_gate(client.acting_as("rogue"), "held", post("H1"))
    await client.halt("rogue", note="It writes to everyone", **DANA)
    await client.approve(gate, **SAM)


async def _recalls(client):
    careless = client.acting_as("careless")
    await call(careless, "recalled", pay("R1", "rae"))
    await call(careless, "beyond-recall", ("greet", {"name": "Rae"}))
    await at_gate(careless, "withdrawn", post("R2"))
    finished = await client.recall(await client.preview_recall(agent="careless"), note="A mistake", **DANA)
    assert (await finished.result()).status == "completed"

    hasty = client.acting_as("hasty")
    await call(hasty, "to-be-recalled", book("R3"))
    await call(hasty, "recalled-so-far", pay("R4", "rae"))
    await client.pause("unbook", by="dana")
    in_flight = await client.recall(await client.preview_recall(agent="hasty"), **DANA)

    async def only_the_paused_one_is_left():
        report = await in_flight.report()
        return report.undone and ["is paused" in each.reason for each in report.pending] == [True]

    await eventually(only_the_paused_one_is_left, interval=0.2)
