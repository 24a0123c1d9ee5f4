"""The page, in Chromium, judged by the providers' records."""

import pytest

import counterfoil as cf
from tests.stories.plans import plan_of, story
from tests.support.serving import until
from tests.web.rig import MARKUP, PHONE, at_gate, lost_fax, refused_refund, serving, token


@pytest.fixture
def expect():
    from playwright.async_api import expect

    return expect


async def fits(page):
    return await page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]


async def test_gate_appears_by_itself_and_is_approved_by_keyboard(client, door, browse, sandbox, expect):
    page = await browse(door, "dana")
    await expect(page.locator("#queue")).to_contain_text("Nothing is waiting for a person")
    tx, gate = await at_gate(client, story("order.yaml"))
    await expect(page.locator("#queue")).to_contain_text(tx.intent)

    while not await page.evaluate("id => document.activeElement.matches(`#${id} > a`)", gate.id):
        await page.keyboard.press("Tab")
    await page.keyboard.press("Enter")
    for text in ("place_purchase_order can't be undone", "vendor-481", "2,400.00 USD", "purchasing"):
        await expect(page.locator("main")).to_contain_text(text)
    await expect(page.locator(".step .state")).to_have_text([*["Done"] * 4, "Needs approval"])
    assert sandbox.requests("purchase_orders") == []

    await page.get_by_label("Note").focus()
    await page.keyboard.type("Stock is low")
    await page.keyboard.press("Tab")
    await page.keyboard.press("Enter")
    await expect(page.locator("#result")).to_contain_text("Approved by dana")
    await expect(page.locator("#plan .badge")).to_have_text("Committed")
    [order] = sandbox.live("purchase_orders")
    assert gate.steps[0].args.items() <= order.items()

    await page.get_by_role("link", name=tx.intent).click()
    await expect(page.locator("#timeline")).to_contain_text("approve by dana: Stock is low")
    workflows, [run] = "http://127.0.0.1:1/namespaces/default/workflows", (await tx.report()).runs
    await expect(page.get_by_role("link", name="Open in Temporal")).to_have_attribute(
        "href", f"{workflows}/{tx.intent}/{run}/history"
    )
    await expect(page.get_by_label("Main").get_by_role("link", name="Temporal")).to_have_attribute(
        "href", f"{workflows}?query=WorkflowType%3D%22counterfoil.transaction%22"
    )


async def test_denial_on_a_phone_wins_and_the_slower_reviewer_is_told(client, door, browse, sandbox, expect):
    tx, gate = await at_gate(client, story("transfer.json"))
    slower = await browse(door, "dana", java_script_enabled=False)
    await slower.goto(f"/gates/{gate.id}")

    phone = await browse(door, None, **PHONE)
    await phone.goto(f"/gates/{gate.id}")
    await phone.get_by_label("token").fill(token("femi"))
    await phone.get_by_role("button", name="Sign in").tap()
    await expect(phone.get_by_role("button", name="Deny")).to_be_visible()
    assert await fits(phone)
    await phone.get_by_role("button", name="Deny").tap()
    await expect(phone.locator("#result")).to_contain_text("Denied by femi")

    await slower.get_by_role("button", name="Approve").click()
    await expect(slower.get_by_role("alert")).to_contain_text("not recorded. femi decided it first")
    assert (await tx.result(120)).status == "rejected"
    assert sandbox.requests("transfers") == []


async def test_unknown_outcome_is_resolved_and_typing_survives_an_update(
    client, door, browse, sandbox, expect
):
    tx, _ = await lost_fax(client, sandbox)
    page = await browse(door, "ivan")
    await page.get_by_role("link", name="Figures").click()
    await expect(page.get_by_label("In transit")).to_contain_text("Send fax")
    await page.get_by_role("link", name="Inbox").click()
    await page.locator("#queue").get_by_text(tx.intent).click()
    await expect(page.locator("#evidence")).to_contain_text("Server disconnected")
    await expect(page.get_by_label("It didn't happen")).to_be_visible()
    offered = await page.get_by_role("radio").evaluate_all("all => all.map(each => each.value)")
    assert offered == (await tx.report()).cases[0].choices

    [fax] = sandbox.live("faxes")
    await page.get_by_label("It happened").check()
    await page.get_by_text("Paste the provider's whole record").click()
    await page.get_by_label("as JSON").fill("{oops")
    await page.get_by_label("Note").fill("The bank has it")
    await page.get_by_role("button", name="Resolve").click()
    await expect(page.get_by_role("alert")).to_contain_text("The provider's record is not JSON")

    # The next poll brings an empty form, where this page came with a filled one.
    await page.get_by_label("as JSON").fill(f'{{"id": "{fax["id"]}", "status": "live"}}')
    await page.locator("#decision").evaluate("region => region.dataset.old = ''")
    await expect(page.locator("[data-old]")).to_have_count(0)
    await expect(page.get_by_label("as JSON")).to_be_focused()
    await page.get_by_role("button", name="Resolve").click()
    await expect(page.locator("#result")).to_contain_text("ivan chose “It happened”")
    await expect(page.locator("#result")).to_contain_text("The bank has it")
    report = await tx.result(120)
    assert (report.status, report.receipts[0].provider_reference) == ("committed", fax["id"])
    assert len(sandbox.requests("faxes")) == 1


async def test_undo_sends_nothing_until_its_preview_is_confirmed(client, door, browse, sandbox, expect):
    plan = story("upgrade.yaml") | {"intent": f"../a/b?c#d&e {story('upgrade.yaml')['intent']}"}
    tx = await client.acting_as("acme-bot", "acme").submit(plan)
    assert (await tx.result(120)).status == "committed"
    page = await browse(door, "dana")
    await page.get_by_role("link", name="Transactions").click()
    await page.get_by_role("link", name=tx.intent).click()
    await page.get_by_role("link", name="Undo…").click()
    await expect(page.locator(".undos p > code:first-child")).to_have_text(
        ["deprovision", "reverse_entry", "refund"]
    )
    await expect(page.locator("main")).to_contain_text("both stay on the card statement")
    assert len(sandbox.live()) == 3

    await page.get_by_role("button", name="Undo 3 steps").click()
    await expect(page.locator("#plan .badge")).to_have_text("Compensated")
    await expect(page.locator(".step .state")).to_have_text(["Undone"] * 3)
    assert sandbox.live() == []
    assert len(sandbox.records("refunds")) == 1
    for name, run in zip(("Open in Temporal", "Run 2"), (await tx.report()).runs, strict=True):
        assert (await page.get_by_role("link", name=name).get_attribute("href")).endswith(f"/{run}/history")


async def test_markup_in_arguments_messages_and_notes_stays_text(client, door, browse, sandbox, expect):
    plan = story("upgrade.yaml")
    plan |= {"intent": f"{plan['intent']} {MARKUP}", "goal": MARKUP}
    plan["steps"][0]["args"]["memo"] = f"{MARKUP} \u202eevil {'x' * 300}"
    tx, case = await refused_refund(client, sandbox, reason=MARKUP, plan=plan)
    page = await browse(door, "femi", **PHONE)

    async def shows_as_text(selector):
        await expect(page.locator(selector)).to_contain_text(
            "<script>document.title=1</script><!channel> &amp;"
        )
        assert await page.locator("main img, main script").count() == 0
        assert await fits(page)

    await shows_as_text("#queue")
    await page.locator(f"#{case.id} a").tap()
    await shows_as_text("#evidence")
    await shows_as_text(".args")
    await expect(page.locator(".args")).to_contain_text("\\u202eevil")
    await page.get_by_label("Try the undo again").check()
    await page.get_by_label("Note").fill(f"</textarea>{MARKUP}")
    await page.get_by_role("button", name="Resolve").tap()
    await shows_as_text("#result")
    await until(tx, "compensated")
    assert sandbox.live("charges") == []
    await page.locator(".crumbs a").last.tap()
    await shows_as_text("#timeline")
    await page.goto("/transactions")
    await shows_as_text("#list")


async def test_page_warns_while_no_worker_runs(deployment, reference, browse, expect):
    async with serving(await deployment.client()) as door:
        page = await browse(door, "dana")
        await expect(page.get_by_role("alert")).to_contain_text("No worker is running")
        await deployment.serve(reference)
        await expect(page.get_by_role("heading", level=1)).to_have_text("Inbox")
        await deployment.stop()
        await expect(page.locator("#warning")).to_contain_text("No worker is running")
        await expect(page.locator("#queue")).to_be_visible()


async def test_case_page_says_why_it_does_not_offer_not_executed_yet(deployment):
    @cf.tool(effect="irreversible", identity=["name"], timeout=3600, resolve_within=0.1)
    async def send(op, name: str):
        raise ConnectionResetError

    client = await deployment.serve(cf.Runtime([send]))
    tx, gate = await at_gate(client, plan_of(("send", {"name": "a"})))
    await client.approve(gate.id, by="dana")
    [case] = (await until(tx, "needs_review")).cases
    async with serving(client) as door:
        await door.sign_in("dana")
        page = (await door.http.get(f"/cases/{case.id}")).text
    assert (
        'value="executed"' in page
        and 'value="not_executed"' not in page
        and "only once no attempt can still land" in page
    )
