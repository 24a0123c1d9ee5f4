"""What a gate says, each way to decide it, and what the page then says came of that."""

from playwright.async_api import expect

from tests.support.waiting import eventually
from tests.support.world import DECLINED, step
from tests.web.office import is_accessible, only_on_a_desktop, payment, press, result_is, says


async def tab_to(page, target):
    for _ in range(40):
        await page.keyboard.press("Tab")
        if await target.evaluate("each => each.matches(':focus-visible')"):
            return await expect(target).to_be_in_viewport()
    raise AssertionError(f"The keyboard doesn't reach {target}")


async def enter(page, target):
    await tab_to(page, target)
    async with page.expect_navigation():
        await page.keyboard.press("Enter")


async def test_gate_says_what_it_sends_and_each_decision_says_what_came_of_it(office):
    _, large = await office.gated(payment("AP-1", 2_400_000))
    _, both = await office.gated(
        step("charge", "INV-2", cents=90_000), step("charge", "INV-3", id="more", cents=60_000)
    )
    page = await office.page("femi")
    said = 'Pay 24,000.00 USD to vendor-481 (asked for as "Acme Corp") for invoice AP-1'
    await says(page, f"#{large.id}", said, "Can't be undone", "Needs 2 people with the role finance")
    await says(page, f"#{both.id}", "Charge 900.00 USD for INV-2 and 1 more step", "1,500.00 USD")
    await press(page, "Charge 900.00 USD", "link")
    await says(page, "#steps", "Charge 600.00 USD for INV-3", "Both stay on the statement", "1,000")
    await says(page, ".total-line", "1,500.00 USD")
    await expect(page.locator("main")).not_to_contain_text("leaves residue")
    await is_accessible(page)
    await page.get_by_label("Note").fill("Which month?")
    await press(page, "Send back")
    await result_is(page, "back", "Sent back by femi", "It was not sent", "Which month?")
    await expect(page.locator("main")).not_to_contain_text("sent back before")

    await press(page, "Next", "link")
    await says(page, "h1", said)
    await says(page, ".args", "2400000 (24,000.00 USD)", "vendor-481 (asked for as “Acme Corp”)")
    await press(page, "Amend step pay", "link")
    await press(page, "Preview the change")
    await expect(page.get_by_role("alert")).to_contain_text("Nothing was changed")
    await is_accessible(page)
    await page.get_by_label("Cents").fill("1.000")
    await press(page, "Preview the change")
    await says(page, "#amended", "The amount goes from 24,000.00 USD to 0.01 USD")
    await is_accessible(page)
    await page.get_by_label("Cents").fill("1500000")
    await page.get_by_label("Vendor").fill("Globex")
    await page.get_by_label("Urgent").select_option("Yes")
    await page.get_by_label("Cents").press("Enter")
    await says(page, "#amended", "Pay 15,000.00 USD to vendor-7")
    await page.get_by_label("Note").fill("Less the deposit")
    await press(page, "Amend and approve")
    await result_is(page, "wait", "Your approval counts", "It still needs 1 person with the role finance")
    await says(page, "h1", "Pay 15,000.00 USD to vendor-7")
    await says(page, "#steps", "amended by femi", "2400000 -> 1500000")
    await expect(page.get_by_role("button", name="Approve")).to_have_count(0)
    await page.goto("/")
    await says(page, "#queue", "Nothing is waiting for you", "1 is waiting for others")
    assert office.requests == []

    await page.goto(office.door.site.login_link("dana"))
    await says(page, ".ticket", "1 approval so far")
    await press(page, "Pay 15,000.00 USD", "link")
    await says(page, "#so-far", "femi", "Less the deposit")
    await press(page, "Approve")
    await result_is(page, "good", "Approved by femi, dana", "The provider's reference is pay-1")
    await is_accessible(page)
    assert [(each["vendor"], each["cents"], each["urgent"]) for each in office.made("pay")] == [
        ("vendor-7", 1_500_000, True)
    ]

    office.next("order", DECLINED)
    office.next("undo_book", DECLINED)
    _, gate = await office.gated(step("book", "4"), step("order", "PO-4"))
    await eventually(lambda: office.made("book"))
    await page.goto(f"/gates/{gate.id}")
    await press(page, "Approve")
    await result_is(page, "bad", "Approved by dana", "It was not done: declined")
    await press(page, "Waiting now: undo failed", "link")
    await says(page, "h1", "Undo failed")
    assert office.live == ["pay-1", "book-1"]

    _, gate = await office.gated(step("charge", "INV-5", cents=4900), step("order", "PO-5"))
    await page.goto(f"/gates/{gate.id}")
    await press(page, "Deny…")
    await says(page, "#undoes", "INV-5", "49.00 USD", "reference charge-1", "Both stay on the statement")
    await is_accessible(page)
    assert office.undone == []
    await press(page, "Deny and undo 1 step")
    await result_is(page, "back", "Denied by dana", "It was not sent", "All that it had done is undone")
    await expect(page.locator("main")).not_to_contain_text("back before")
    assert (office.undone, office.made("order")) == (["charge-1"], [])


@only_on_a_desktop
async def test_keyboard_alone_decides_a_gate_a_case_and_several_at_once(office):
    gates = [(await office.gated(payment(f"AP-{n}")))[1] for n in range(3)]
    case = await office.unknown("room-7")
    page = await office.page("femi")
    await tab_to(page, page.get_by_role("link", name="Skip to the content"))
    await page.keyboard.press("Enter")
    await enter(page, page.locator(f"#{case.id} a"))
    await tab_to(page, page.get_by_role("radio", name="It happened"))
    await page.keyboard.press("Space")
    await tab_to(page, page.get_by_label("The id that the provider shows"))
    await page.keyboard.type("reserve-1")
    await enter(page, page.get_by_role("button", name="Resolve"))
    await result_is(page, "good", "The provider's reference is reserve-1")

    await enter(page, page.get_by_role("link", name="Next"))
    await tab_to(page, page.get_by_label("Note"))
    await page.keyboard.type("Checked")
    await enter(page, page.get_by_role("button", name="Approve"))
    await result_is(page, "good", "Approved by femi", "Checked")
    assert office.refs("pay") == ["AP-0"]

    await enter(page, page.get_by_label("Main").get_by_role("link", name="Inbox"))
    await tab_to(page, page.get_by_label("Select every approval"))
    await page.keyboard.press("Space")
    await enter(page, page.get_by_role("button", name="Review 2"))
    await enter(page, page.get_by_role("button", name="Approve 2"))
    for each in gates[1:]:
        await says(page, f"#{each.id}", "It is done")
    await says(page, ".onward", "Nothing else is yours to decide")
    assert sorted(office.refs("pay")) == ["AP-0", "AP-1", "AP-2"]
