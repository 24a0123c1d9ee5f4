"""Finding what waits and what was done, and working through a long inbox."""

import asyncio
import re
from datetime import UTC, datetime

from playwright.async_api import expect

from tests.support.waiting import eventually
from tests.support.world import step
from tests.web.office import fits, is_accessible, payment, press, result_is, says


async def search(page, text):
    await page.get_by_role("searchbox", name="Search").fill(text)
    async with page.expect_navigation():
        await page.keyboard.press("Enter")


async def narrow(page, fields):
    await page.get_by_text("Filters").click()
    for label, value in fields.items():
        await page.locator(".filters").get_by_label(label).fill(value)
    await press(page, "Apply")


async def source(page, path):
    """With the page's session, but not drawn, which costs far less."""
    return await (await page.request.get(path, fail_on_status_code=True)).text()


async def tickets(page):
    return await page.locator(".ticket").evaluate_all("all => all.map(each => each.id)")


async def places(page):
    return await page.locator(".ticket").evaluate_all(
        "all => all.map(each => [each.id, each.getBoundingClientRect().toJSON()])"
    )


async def test_search_filters_roles_and_figures_each_show_just_what_they_should(office):
    payables = office.client.acting_as("payables-bot")
    support = office.client.acting_as("support-bot", labels={"prompt": "v42"})
    _, acme = await office.gated(payment("AP-1"), by=payables)
    _, globex = await office.gated(payment("AP-2", 9000, "Globex"), by=payables)
    _, order = await office.gated(step("order", "PO-3", cents=50_000), by=support)
    _, zetas = await office.gated(
        payment("AP-4", 700, "Globex"), by=office.client.acting_as("zeta-bot", "zeta")
    )
    midway = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%f}Z"
    billed = await office.done(step("charge", "INV-5", cents=4900), by=support)
    await office.client.approve((await office.gated(payment("AP-6", 2000, "Initech")))[1].id, by="femi")
    case = await office.unknown("room-7")
    await eventually(lambda: office.made("pay"))

    page = await office.page("femi")
    assert await tickets(page) == [case.id, acme.id, globex.id, zetas.id]
    await expect(page.get_by_role("link", name="Mine to decide 4")).to_have_attribute("aria-current", "page")
    await expect(page).to_have_title("(4) Inbox · Counterfoil")
    await says(page, "#awaiting", "2,497.00 USD pay")
    await expect(page.locator("#awaiting")).not_to_contain_text("order")
    await press(page, "Everyone's 5", "link")
    await says(page, f"#{order.id}", "Not yours to approve", "purchasing")
    await expect(page.locator(f"#pick-{order.id}")).to_have_count(0)
    await is_accessible(page)

    for query, found in {
        "text=acme": [acme],
        "agent=payables-bot": [acme, globex],
        "tool=order": [order],
        "min_amount=500": [acme, order],
        "max_amount=90&kind=gate": [globex, zetas],
        f"since={midway}": [case],
        f"until={midway}": [acme, globex, order, zetas],
        "kind=case": [case],
    }.items():
        listed = re.findall(r'id="(\w+)" data-place', await source(page, f"/?whose=all&{query}"))
        assert listed == [each.id for each in found], query
    bounds = {"At least": "10", "At most": "100", "Since": "1h", "Before": "2999-01-01"}
    bounded = "min_amount=10&max_amount=100&since=1h&until=2999-01-01"
    await narrow(page, {"Text": "globex", "Agent": "payables-bot", "Tool": "pay", **bounds})
    assert page.url.endswith(f"/?whose=all&text=globex&agent=payables-bot&tool=pay&{bounded}")
    assert await tickets(page) == [globex.id]
    await narrow(page, {"At least": "lots"})
    await expect(page.get_by_role("alert")).to_contain_text("amount")
    await expect(page.get_by_label("At least")).to_have_value("lots")
    await is_accessible(page)
    await press(page, "Clear", "link")
    assert len(await tickets(page)) == 5

    operations = page.locator("#operations .what")
    await press(page, "Transactions", "link")
    await is_accessible(page)
    await search(page, office.record("charge", "INV-5")["id"])
    await expect(operations).to_have_text(["Charge 49.00 USD for INV-5"])
    await press(page, "Charge 49.00 USD", "link")
    await expect(page.locator(".operation[open]")).to_contain_text(office.record("charge", "INV-5")["id"])
    await expect(page.get_by_role("link", name="Temporal")).to_have_count(2)
    await search(page, "Acme Corp")
    assert await tickets(page) == [acme.id]
    await expect(operations).to_contain_text(["AP-1"])
    await is_accessible(page)
    await search(page, "inv-5")
    await page.locator("[name=state]").select_option("Done", force=True)
    await narrow(page, {"Agent": "support-bot", "Tool": "charge", "Label": "prompt=v42", **bounds})
    assert page.url.endswith(f"agent=support-bot&tool=charge&{bounded}&label=prompt%3Dv42&state=COMMITTED")
    await expect(operations).to_have_text(["Charge 49.00 USD for INV-5"])
    for query, found in {
        "text=vendor-481": ["AP-1"],
        f"text={billed.intent}": ["INV-5"],
        "text=INV-404": [],
        "agent=support-bot": ["INV-5", "PO-3"],
        "tool=charge": ["INV-5"],
        "min_amount=500": ["PO-3", "AP-1"],
        "max_amount=10": ["room-7", "AP-4"],
        f"since={midway}": ["room-7", "AP-6", "INV-5"],
        f"until={midway}": ["AP-4", "PO-3", "AP-2", "AP-1"],
        "label=prompt=v42": ["INV-5", "PO-3"],
        "state=committed": ["AP-6", "INV-5"],
    }.items():
        shown = (await source(page, f"/search?{query}")).partition('id="operations"')[2]
        assert re.findall(r" (\w+-\d)</strong>", shown) == found, query
        assert found or "No operation matches" in shown
    assert f'href="/gates/{order.id}">Open' in await source(page, f"/search?text={order.id}")

    await press(page, "Figures", "link")
    for card, rows in {
        "Awaiting approval": ["Pay 2,497.00 USD", "Order 500.00 USD"],
        "Settled": ["Charge 49.00 USD", "Pay 20.00 USD"],
    }.items():
        await expect(page.get_by_role("region", name=card).locator(".bar")).to_have_text(rows)
    await expect(page.get_by_role("region", name="Settled")).not_to_contain_text("69.00")
    await is_accessible(page)
    assert (await page.goto("/gates/gate_0")).status == 404
    await expect(page.get_by_role("searchbox")).to_be_visible()
    await is_accessible(page)

    await page.goto(office.door.site.login_link("zoe"))
    assert await tickets(page) == [zetas.id]
    await press(page, "Figures", "link")
    await expect(page.get_by_role("region", name="Awaiting approval").locator(".bar")).to_have_text(
        ["Pay 7.00 USD"]
    )
    for path in ("/?whose=all", "/search?tool=pay", f"/transaction?intent={zetas.intent}"):
        shown = await source(page, path)
        assert "7.00 USD" in shown and "AP-1" not in shown and "2,497" not in shown, path
        assert "Temporal" not in shown and "127.0.0.1:1/" not in shown, path


async def test_long_inbox_is_cleared_one_by_one_and_several_at_once(office):
    await asyncio.gather(*(office.gated(payment(f"AP-{n}", 1000 + n)) for n in range(26)))
    waiting = sorted((await office.client.inbox()).gates, key=lambda each: each.deadline)
    gates, invoices = [each.id for each in waiting], [each.steps[0].args["invoice"] for each in waiting]
    case = await office.unknown("room-7")
    page = await office.page("femi")
    assert await tickets(page) == [case.id, *gates[:24]]
    await expect(page.locator(f"#{case.id} .late")).to_be_in_viewport()

    await press(page, "Later deadlines", "link")
    later = page.url
    await page.get_by_label("Select every approval").check()
    await press(page, "Review 2")
    await press(page, "Send back 2")
    await expect(page.locator(".card .result")).to_contain_text(["Sent back by femi"] * 2)
    await page.goto(later)
    await says(page, "#queue", "25 are still waiting on earlier pages")
    await press(page, "First page", "link")
    await says(page, "#range", "1 to 25 of 25")

    await page.locator(f"#{gates[10]} a").click()
    for done, invoice in enumerate(invoices[10:13], 1):
        await expect(page.locator("h1")).to_have_text(re.compile(f"invoice {invoice}$"))
        await press(page, "Approve")
        await result_is(page, "good", "Approved by femi", "It is done")
        await says(page, ".onward", f"{25 - done} left for you")
        await expect(page.get_by_role("link", name="Next")).to_be_in_viewport(ratio=1)
        await press(page, "Next", "link")
    assert office.refs("pay") == invoices[10:13]
    await page.locator(".crumbs").get_by_role("link", name="Inbox").click()
    await expect(page.locator(f"#{gates[13]}")).to_be_in_viewport()

    for each in gates[1:6]:
        await page.locator(f"#pick-{each}").check()
    before = await places(page)
    for each in gates[:2]:
        await office.client.deny(each, by="dana")
    urgent = await office.unknown("room-8")
    await says(page, "#changed", "2 of these no longer wait here")
    await expect(page.locator(".gone")).to_have_count(2)
    await fits(page)
    assert await places(page) == before

    async def is_up_to_date():
        await page.get_by_role("button", name="Update the list").click()
        return (await tickets(page))[:3] == [case.id, urgent.id, gates[2]]

    await eventually(is_up_to_date)

    await press(page, "Review 4")
    total = sum(each.steps[0].amount for each in waiting[2:6])
    await says(page, "#decision", f"4 of pay ({total} USD)")
    await is_accessible(page)
    await office.client.deny(gates[2], by="dana")
    await office.client.approve(gates[3], by="dana", args={"cents": 2_000_000})
    await page.get_by_label("Note").fill("Friday's run")
    await press(page, "Approve 4")
    await expect(page.get_by_role("alert")).to_contain_text("not recorded for 2 of these")
    await result_is(page, "wait", "Replaced by a new gate: 1", "Not sent, or undone: 1", "Done: 2")
    await expect(page.locator("#kept")).to_be_hidden()
    await says(page, f"#{gates[2]}", "Denied by dana")
    await says(page, f"#{gates[3]}", "Amended by dana", "Go to the new gate")
    for each in gates[4:6]:
        await says(page, f"#{each}", "Approved by femi", "It is done", "Friday's run")
    await is_accessible(page)
    assert sorted(office.refs("pay")[3:]) == sorted(invoices[4:6])
