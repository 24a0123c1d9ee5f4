"""Sessions that end or change under an open page, and reviewers who race, in Chromium."""

import asyncio

from playwright.async_api import expect

from tests.support.serving import until
from tests.support.world import step
from tests.web.office import is_accessible, only_on_a_desktop, only_on_a_phone, payment, press, says
from tests.web.rig import serving, token
from tests.web.sessions import NOTE, approvals, copy_of, is_paid_once, write_note


async def without_script(office, name, gate):
    page = await office.browse(office.door, name, java_script_enabled=False, **office.screen)
    await page.goto(f"/gates/{gate.id}")
    return page


async def sign_in_elsewhere(page, name):
    """As another tab of that browser would."""
    await page.request.post("/login", form={"token": token(name)}, max_redirects=0)


async def sign_in(page, text):
    await page.get_by_label("token").fill(text)
    await press(page, "Sign in")


@only_on_a_phone
async def test_a_decision_sent_after_the_session_ended_keeps_its_note_and_waits_to_be_sent_again(office):
    tx, gate = await office.gated(payment("INV-1"))
    page = await office.page("femi", f"/gates/{gate.id}")
    await write_note(page, note := f'{NOTE}:\n"2 at 1,200 €" <b>&amp;')
    await page.context.clear_cookies()
    await says(page, "#warning", "Your session has ended")
    await press(page, "Approve")
    await says(page, "main", "Your decision was not recorded. Your session has ended.", note)
    await is_accessible(page)

    await sign_in(page, "a slip of the finger")
    await says(page, "main", "not a reviewer's token", note)
    await sign_in(page, token("femi"))
    await says(page, "[role=alert]:visible", "Your decision was not recorded", "send it again")
    await expect(page.get_by_label("Note")).to_have_value(note)
    assert token("femi") not in await page.content()
    await page.reload()
    assert (await approvals(tx), office.requests) == ([], [])

    await press(page, "Approve")
    await says(page, "#result", "Approved by femi", note)
    await is_paid_once(office, tx, by="femi")


@only_on_a_phone
async def test_whoever_loses_a_race_is_shown_their_note(office):
    tx, gate = await office.gated(payment("INV-1"))
    posting = await without_script(office, "femi", gate)
    typing = await office.page("femi", f"/gates/{gate.id}")
    await write_note(posting)
    await write_note(typing, "Half a thou")
    await office.client.deny(gate.id, by="dana", note="It is a duplicate")

    await press(posting, "Approve")
    await says(posting, "[role=alert]:visible", "Your decision was not recorded. dana decided it first.")
    for page, note in ((posting, NOTE), (typing, "Half a thou")):
        await says(page, "#result", "Denied by dana", "It is a duplicate")
        await says(page, "#kept", note)
        for part in ("#result", "#kept"):
            await expect(page.locator(part)).to_be_in_viewport()
    await press(posting, tx.intent, "link")
    await says(posting, "#timeline", "approve by femi", f"Their note: {NOTE}")
    await until(tx, "rejected")
    assert office.requests == []


@only_on_a_desktop
async def test_a_form_that_is_sent_twice_counts_once_and_is_no_lost_race(office):
    tx, gate = await office.gated(payment("INV-1", cents=2_000_000))
    first, posts = await office.page("dana", f"/gates/{gate.id}"), []
    await write_note(first)
    copy = await copy_of(first)
    answers = await asyncio.gather(*(copy.approve(office.door) for _ in range(2)))
    assert [each.status_code for each in answers] == [303, 303]
    await says(first, "#result", "Your approval counts")
    assert (await approvals(tx), office.requests) == (["dana"], [])

    second = await office.page("femi", f"/gates/{gate.id}")
    second.on("request", lambda sent: sent.method == "POST" and posts.append(sent))
    approve = second.get_by_role("button", name="Approve")
    await approve.evaluate("button => { button.click(); setTimeout(() => button.click()) }")
    await says(second, "#result", "Approved by dana, femi")
    await until(tx, "committed")
    assert (len(posts), len(office.requests)) == (1, 1)


@only_on_a_phone
async def test_after_signing_out_the_old_cookie_neither_reads_nor_approves_anywhere(office, deployment):
    tx, gate = await office.gated(payment("INV-1"))
    page = await without_script(office, "femi", gate)
    kept = await copy_of(page)
    async with serving(await deployment.client(), ledger=deployment.ledger) as replica:

        async def ended_session():
            await sign_in_elsewhere(page, "femi")
            await page.goto(f"/gates/{gate.id}")
            old = await copy_of(page)
            assert (await old.read(replica)).status_code == 200
            await press(page, "Sign out")
            await expect(page.get_by_role("heading")).to_have_text("Sign in")
            assert await page.context.cookies() == []
            assert await old.is_refused_by(office.door) and await old.is_refused_by(replica)
            return old

        with_worker = await ended_session()
        await deployment.stop()
        with_none = await ended_session()
    async with serving(await deployment.client(), ledger=deployment.ledger) as restarted:
        assert await with_worker.is_refused_by(restarted) and await with_none.is_refused_by(restarted)
        await deployment.serve(office.runtime)
        assert (await approvals(tx), office.requests) == ([], [])
        assert (await kept.approve(restarted)).status_code == 303
    await is_paid_once(office, tx, by="femi")


@only_on_a_desktop
async def test_a_tab_that_updates_itself_never_takes_on_another_reviewers_session(office):
    tx, gate = await office.gated(payment("INV-1"))
    page = await office.page("femi", f"/gates/{gate.id}")
    await write_note(page)
    await sign_in_elsewhere(page, "dana")
    await says(page, "#warning", "You are now signed in as dana")
    await expect(page.locator("#who")).to_have_text("femi")
    await press(page, "Approve")
    await says(page, "[role=alert]:visible", "not recorded", "was femi's, and you are now signed in as dana")
    await expect(page.locator("#who")).to_have_text("dana")
    assert (await approvals(tx), office.requests) == ([], [])

    # A new session of the name that it shows is another matter.
    before = await page.locator("#decision [name=csrf]").input_value()
    await sign_in_elsewhere(page, "dana")
    await expect(page.locator("#decision [name=csrf]")).not_to_have_value(before)
    await press(page, "Approve")
    await says(page, "#result", "Approved by dana", NOTE)
    await is_paid_once(office, tx, by="dana")


@only_on_a_phone
async def test_a_tab_with_no_script_neither_decides_nor_signs_out_for_another_reviewer(office):
    tx, gate = await office.gated(step("book"), payment("INV-1"))
    page = await without_script(office, "femi", gate)
    await write_note(page)
    for shown, now, button in [
        ("femi", "dana", "Approve"),
        ("dana", "femi", "Deny…"),
        ("femi", "dana", "Deny and undo"),
    ]:
        await sign_in_elsewhere(page, now)
        await press(page, button)
        await says(page, "[role=alert]:visible", f"was {shown}'s, and you are now signed in as {now}")
        await says(page, "#who", now)
        await expect(page.get_by_label("Note")).to_have_value(NOTE)
    await sign_in_elsewhere(page, "femi")
    await press(page, "Sign out")
    await says(page, "main", "You are still signed in, as femi")
    assert (await approvals(tx), office.history) == ([], ["book"])
