"""A busy day on the reference deployment: `python -m tests.web.crowd FOLDER` saves a picture of each page."""

import asyncio
import os
import random
import runpy
import sys
import tempfile
from pathlib import Path

from counterfoil.sandbox import Sandbox
from tests.stories.plans import story
from tests.support.serving import ROOT, Deployment, until
from tests.support.temporal import TemporalServer
from tests.web.rig import PHONE, at_gate, launch, lost_fax, refused_refund, serving

NAMES = ("Acme Corp", "ABC Supplies Ltd", "1207", "3319", "5120", "8841")


def call(tool, name="pay", **args):
    return {"id": name, "tool": tool, "args": args}


async def fill(client, sandbox, approvals=120, transactions=200):
    """Gives the address of one page of each kind."""
    chance, pages = random.Random(1), {}
    payer, support = (
        client.acting_as(name, labels={"prompt": "v42"}) for name in ("payables-bot", "support-bot")
    )

    def bill(number, cents):
        return call("charge", invoice=f"INV-{number}", customer=chance.choice(NAMES), cents=cents)

    _, case = await lost_fax(payer, sandbox)
    pages["case-unknown"] = f"/cases/{case.id}"
    _, case = await refused_refund(support, sandbox)
    pages["case-undo"] = f"/cases/{case.id}"
    for number in range(transactions):
        tx = await support.submit(
            {"steps": [bill(7000 + number, chance.randrange(900, 90_000))]}, intent=f"bill-{number}"
        )
    [paid] = (await until(tx, "committed")).receipts
    await client.evidence(paid.key, outcome="reversed", source="stripe")
    await client.evidence(paid.key, outcome="executed", reference="ch_twin", source="stripe")
    pages["chargeback"] = f"/transaction?intent={tx.intent}"
    said = {"id": "fax_77", "document": "mandate-12.pdf", "pages": 3}
    filed = await client.evidence(reference="fax_77", outcome="executed", result=said, source="faxco")
    pages["piece"] = f"/evidence/{filed.id}"
    for number in range(approvals):
        cents = chance.randrange(100_100, 2_000_000)
        pay = call("transfer", invoice=f"AP-{number}", vendor=chance.choice(NAMES), cents=cents)
        agent, step = (payer, pay) if number % 3 else (support, bill(9000 + number, cents))
        await agent.submit({"steps": [step]}, intent=f"pay-{number}")
    pages["gate"] = f"/gates/{(await at_gate(payer, story('order.yaml')))[1].id}"

    batch = [bill(8000 + n, 9000 + n) | {"id": f"pay{n}", "after": [], "optional": True} for n in range(40)]
    batch += [
        call("post_entry", f"book{n}", charge={"$from": f"pay{n}.id"}) | {"after": []} for n in range(40)
    ]
    tx, gate = await at_gate(support, {"intent": "month-end", "goal": "Bill October's usage", "steps": batch})
    pages |= {"gate-batch": f"/gates/{gate.id}", "batch": "/transaction?intent=month-end"}
    flights = [
        call("book_flight", f"leg{n}", trip="t1", flight=f"TP{n}") | {"after": after}
        for n, after in enumerate([[], ["leg0"], ["leg0"], ["leg1"]])
    ]
    hotel = call("book_hotel", "hotel", trip="t1", hotel="Rex", nights=2)
    hotel |= {"after": [], "otherwise": [{"tool": "book_hotel", "args": hotel["args"] | {"hotel": "Ibis"}}]}
    hold = call("hold_card", trip="t1", cents=84_000) | {"after": ["hotel", "leg2", "leg3"]}
    await until(await support.submit({"steps": [*flights, hotel, hold]}, intent="trip-t1"), "committed")
    pages |= {"trip": "/transaction?intent=trip-t1", "undo": "/undo?intent=trip-t1"}
    gates = [each.id for each in (await client.inbox(limit=12)).gates]
    pages |= {
        "several": "/gates?" + "&".join(f"id={each}" for each in gates[:3]),
        "amend": f"/gates/{gates[3]}/amend?step=pay",
    }
    await client.approve(gates[4], by="femi", note="Checked against the order")
    await client.halt("payables-bot", by="dana", note="Prompt v42 pays twice")
    preview = await client.preview_recall(agent="support-bot", min_amount=800)
    pages |= {
        "approved": f"/gates/{gates[4]}",
        "recall": f"/recalls/{preview.id}",
        "agent": "/agent?name=payables-bot",
    }
    lists = {"inbox": "/", "search": "/search?text=acme+corp"}
    return lists | {name: f"/{name}" for name in ("transactions", "evidence", "incidents", "figures")} | pages


async def main(out, address, folder, sandbox):
    from playwright.async_api import async_playwright

    deployment = await Deployment.on(address, "crowd", folder)
    client = await deployment.serve(runpy.run_path(str(ROOT / "worker.py"))["runtime"])
    out.mkdir(parents=True, exist_ok=True)
    pages = await fill(client, sandbox)
    async with serving(client, ledger=deployment.ledger) as door, async_playwright() as playwright:
        browser = await launch(playwright)
        for size, options in {
            "desktop": {"viewport": {"width": 1280, "height": 860}},
            "phone": PHONE,
        }.items():
            page = await browser.new_page(base_url=door.site.url, **options)
            await page.goto(door.site.login_link("dana"))
            for name, path in pages.items():
                print(size, name, (await page.goto(path)).status, path)
                await page.screenshot(path=out / f"{size}-{name}.png")
    await deployment.close()


if __name__ == "__main__":
    with (
        TemporalServer(persistent=False) as server,
        Sandbox() as providers,
        tempfile.TemporaryDirectory() as home,
    ):
        os.environ["SANDBOX_URL"] = providers.url
        asyncio.run(main(Path(sys.argv[1]), server.address, Path(home), providers))
