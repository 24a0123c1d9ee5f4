"""A transaction's page, undoing it, and halting and recalling its agent."""

import asyncio

from playwright.async_api import expect

from tests.support.waiting import eventually
from tests.support.world import DECLINED, result_of, step
from tests.web.office import is_accessible, only_on_a_phone, payment, press, says


async def labels_fit_their_boxes(page):
    cut_off = await page.locator(".step").evaluate_all(
        """all => all.flatMap(step => [...step.querySelectorAll("text")]
            .filter(text => text.getBBox().x + text.getBBox().width > text.parentNode.width.baseVal.value)
            .map(text => text.textContent))"""
    )
    assert cut_off == []


async def test_large_wide_and_alternate_plans_are_drawn_with_their_names(office):
    batch = [step("charge", f"INV-{n}", id=f"bill{n}", after=[], cents=9000) for n in range(20)]
    batch += [step("book", str(n), id=f"book{n}", after=[], link=result_of(f"bill{n}.id")) for n in range(20)]
    large, gate = await office.gated(*batch)
    page = await office.page("dana", f"/gates/{gate.id}")
    await says(page, "#overview", "20 of charge (1,800.00 USD)")
    await expect(page.locator(".step .tool")).to_have_text(["20 of charge", "20 of book"])
    await expect(page.locator(".arrow.partial")).to_have_count(1)
    await says(page, "#plan", "A stack stands for several steps")
    await is_accessible(page)
    await press(page, large.intent, "link")
    await expect(page.locator(".step .name")).to_have_text(["bill0 to bill19", "book0 to book19"])

    office.next("lease", DECLINED)
    abreast = [step(tool, "w", after=[]) for tool in ("book", "charge", "hold", "reserve")]
    room = step("lease", "w", id="room", after=[], otherwise=[step("book", "spare")])
    wide = await office.done(*abreast, room, step("book", "last", id="last", after=["book", "room"]))
    await page.goto(f"/transaction?intent={wide.intent}")
    await says(
        page, "#plan", "charge", "hold", "reserve", "A dashed outline marks a step that has alternates"
    )
    await says(page, ".has-alternates", "alternate 1 · room")
    await labels_fit_their_boxes(page)
    await says(page, "#operations", "step room, alternate 1")
    await expect(page.locator("#timeline li", has_text="Alternate taken")).to_contain_text("step room")
    await expect(page.locator("#timeline li", has_text="Sent").filter(has_not_text="step ")).to_have_count(0)
    await is_accessible(page)


async def test_undo_shows_amounts_and_references_and_then_how_far_it_got(office):
    steps = (
        step("charge", "INV-1", cents=4900),
        step("book", "1"),
        step("charge", "INV-2", id="fee", cents=250),
    )
    tx = await office.done(*steps)
    page = await office.page("femi", f"/transaction?intent={tx.intent}")
    await page.locator(".operation", has_text="INV-2").locator("summary").click()
    await press(page, "Undo only this step", "link")
    await says(page, "#undoes", "INV-2", "2.50 USD", "reference charge-2")
    await press(page, "Undo 1 step")
    await says(
        page, "#result", "femi asked for an undo", "Partly undone: 1 of 3 steps", "INV-1. It still stands"
    )
    assert office.undone == ["charge-2"]

    await press(page, "Undo…", "link")
    await expect(page.locator(".undos code + code")).to_have_text(["book-1", "charge-1"])
    await says(page, "#undoes", "49.00 USD")
    await is_accessible(page)
    office.next("undo_charge", DECLINED)
    await press(page, "Undo 2 steps")
    await says(page, "#result.bad", "Undoing needs a person: 2 of 3 steps undone")
    await expect(page.locator("main")).not_to_contain_text("Undone by")
    await is_accessible(page)
    assert office.live == ["charge-1"]
    await press(page, "Review the case", "link")
    await says(page, "h1", "Undo failed")


@only_on_a_phone
async def test_agent_is_halted_recalled_and_released(office, monkeypatch):
    old, new = (office.client.acting_as("bot", labels={"prompt": each}) for each in ("v41", "v42"))
    for number, by in enumerate((old, new, new, new), 1):
        await office.done(step("charge", f"INV-{number}", cents=1000 * number), by=by)
    _, gate = await office.gated(payment("AP-5"), by=old)
    page = await office.page("dana", "/incidents")
    await page.get_by_label("Agent").fill("bot")
    await press(page, "Halt…")
    await page.get_by_label("Note").fill("v42 charges twice")
    await press(page, "Halt it")
    await says(page, "main", "bot is halted in every tenant", "v42 charges twice", "1 operation held")
    await is_accessible(page, "light", "dark")
    await page.goto(f"/gates/{gate.id}")
    await press(page, "Approve")
    await says(page, "#result", "It is held, since dana has halted its agent")

    async def recall(undoing):
        await page.goto("/search?agent=bot&label=prompt%3Dv42")
        await press(page, "Preview a recall")
        await expect(page.locator("#affected code")).to_have_text(undoing)
        await says(page, "main", "Nothing has been sent", "Both stay on the statement")

    may_answer, send = asyncio.Event(), office.send

    async def held_up(*args, **fields):
        sent = await send(*args, **fields)
        await may_answer.wait()
        return sent

    monkeypatch.setattr(office, "send", held_up)
    await recall(["charge-4", "charge-3", "charge-2"])
    await says(page, "#heading", "90.00 USD")
    await is_accessible(page, "light", "dark")
    await press(page, "Undo 3 operations")
    await eventually(lambda: office.undone)
    await press(page, "Cancel the recall")
    await says(page, "#result", "Being cancelled")
    may_answer.set()
    await says(page, "#result", "Cancelled: 2 not finished, 1 undone")
    await expect(page.locator("#affected .badge")).to_have_text(["Still stands"] * 2)
    await is_accessible(page, "light", "dark")
    assert office.undone == ["charge-4"]

    await recall(["charge-3", "charge-2"])
    await press(page, "Undo 2 operations")
    await says(page, "#result", "Completed: 2 undone")
    assert office.live == ["charge-1"]

    await page.goto("/incidents")
    await expect(page.locator("#recalls .badge")).to_have_text(["Completed", "Cancelled"])
    await is_accessible(page, "light", "dark")
    await press(page, "bot, in every tenant", "link")
    await says(page, "#held", "AP-5", "2,400.00 USD")
    assert office.asked("pay") == []
    await press(page, "Release it")
    await says(page, "h1", "bot is not halted")
    await eventually(lambda: office.refs("pay") == ["AP-5"])
