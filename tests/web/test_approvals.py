"""Amending, sending back and gates for several people, over the API and on the page."""

import json
import re

import pytest

from tests.support.serving import until
from tests.support.waiting import eventually
from tests.support.world import DECLINED, plan, step
from tests.web.desk import Desk, reviewers
from tests.web.rig import MARKUP, at_gate, bearer, refusal, serving, unique


@pytest.fixture
async def desk(deployment):
    return await Desk().open(deployment)


@pytest.fixture
async def door(desk, deployment):
    async with serving(desk.client, reviewers=reviewers(), ledger=deployment.ledger) as running:
        yield running


async def test_mistyped_amendment_never_approves_the_old_arguments(desk, door):
    tx, gate = await desk.asks(50_000)
    approve, lower = f"/v1/gates/{gate.id}/approve", {"cents": 20_000}
    for body in [
        {"arg": lower},
        lower,
        {"args": None},
        {"args": {}},
        {"args": json.dumps(lower)},
        {"args": {"cent": 20_000}},
        {"args": {"args": lower}},
        {"args": {"cents": "less"}},
        {"args": lower, "step": "other"},
        {"step": gate.step},
    ]:
        assert refusal(await door.post("sam", approve, **body)) == (422, "invalid_args"), body
    assert refusal(await door.post("sam", f"{approve}?args={json.dumps(lower)}")) == (422, "invalid_args")
    for verb in ("deny", "send-back"):
        assert refusal(await door.post("sam", f"/v1/gates/{gate.id}/{verb}", args=lower))[0] == 422
    for verb, body in (("approve", {"args": lower}), ("send-back", {})):
        assert refusal(await door.post("dana", f"/v1/gates/{gate.id}/{verb}", **body)) == (403, "not_allowed")
    assert ((await tx.report()).gates, desk.refunded) == ([gate], [])

    assert (await door.post("sam", approve, args=lower, step=gate.step)).json()["gate"] is None
    await eventually(lambda: desk.refunded == [20_000])


async def test_decision_takes_the_queries_and_bodies_that_the_first_release_took(desk, door):
    _, gate = await desk.asks(50_000)
    for verb in ("approve", "deny", "send-back"):
        for query in ("arg=1", "args[cents]=1", "step=", "tenant=acme&preview=x", "note=No"):
            refused = await door.post("sam", f"/v1/gates/{gate.id}/{verb}?{query}")
            assert refusal(refused) == (422, "invalid_args"), query
    headers = bearer("sam") | {"content-type": "application/json"}
    for verb in ("approve", "deny"):
        for body in ("", "null", "{}", '{"note": ""}', '{"note": "Fine"}'):
            _, gate = await desk.asks(50_000)
            path = f"/v1/gates/{gate.id}/{verb}?tenant=acme&notes_id=1"
            assert (await door.http.post(path, content=body, headers=headers)).status_code == 200, body


async def test_form_amends_aliased_arguments_and_the_next_approver_learns_of_a_new_secret(desk, door):
    tx, gate = await desk.asks_to_wire()
    csrf = await door.sign_in("dana")

    async def amend(**changes):
        form = {
            "csrf": csrf,
            "verb": "amend",
            **{f"arg.{name}": value for name, value in (gate.steps[0].args | changes).items()},
        }
        return await door.http.post(f"/gates/{gate.id}/amend?step={gate.step}", data=form)

    for nothing in ("", "null"):
        assert (await amend(fee_cents=nothing)).status_code == 422
    assert (await amend(pay_to="007", fee_cents=5, card="5555-new")).status_code == 303
    assert (await amend(pay_to="007", fee_cents=5, card="6666-other")).status_code == 409
    [new] = (await tx.report()).gates
    await door.sign_in("fay")
    for path in (f"/gates/{new.id}", f"/transaction?intent={tx.intent}"):
        page = (await door.http.get(path)).text
        assert f"Step {gate.step} was amended by dana" in page and "card changed (hidden)" in page
        assert "5555-new" not in page and "4242-old" not in page
    await desk.decide("approve", new.id, "fay")
    [sent] = await eventually(lambda: desk.asked("wire"))
    assert (sent["to"], sent["fee"], sent["card"]) == ("007", 5, "5555-new")


async def test_only_the_gates_roles_are_offered_a_decision_after_an_approval(desk, door):
    _, gate = await desk.asks(200_000)
    await desk.decide("approve", gate.id, "sam")
    for name, may in (("ivan", False), ("sam", True), ("dana", True)):
        await door.sign_in(name)
        page, inbox = [(await door.http.get(each)).text for each in (f"/gates/{gate.id}", "/?whose=all")]
        assert [each in page for each in ('value="deny"', 'value="send_back"', "Amend…")] == [may] * 3
        assert ("support or finance" in page, "Not yours to approve" in inbox) == (not may, not may)


async def test_long_gate_leads_with_its_total_and_decision_and_abridges_its_steps(desk, door):
    items = [
        {"id": f"o{n}", "tool": "refund", "args": {"order": unique("order"), "cents": 1000 + n}}
        for n in range(25)
    ]
    _, old = await at_gate(desk.client, plan(*items, intent=unique("batch")))
    gate = (await desk.decide("approve", old.id, "sam", args={"cents": 90_013}, step="o3")).gate
    await door.sign_in("dana")

    async def shown(path):
        page = (await door.http.get(f"/gates/{gate}{path}")).text
        return page, re.findall(r"<span>step (o\d+)", page)

    page, steps = await shown("")
    assert steps == ["o3", *(f"o{n}" for n in range(24, 15, -1))]
    order = [
        "25 of",
        "Step o3 was amended",
        "In all, it moves",
        'value="approve"',
        'id="steps"',
        "?steps=all",
    ]
    assert sorted(order, key=page.index) == order and page.index("1,143.10 USD") < page.index(order[1])
    page, steps = await shown("?steps=all")
    assert len(steps) == 25 and page.index('value="approve"') < page.index('id="steps"')
    assert (await shown("/amend?step=o1"))[1] == ["o1"]


async def test_page_gives_the_amount_that_a_denial_would_undo(desk, door):
    tx, gate = await desk.asks(50_000)
    await desk.decide("approve", gate.id, "sam", args={"cents": 50_010})
    await eventually(lambda: desk.refunded)
    waiting = await tx.call("fax", {"ref": "a"}, stop_at_gate=True)
    form = {"csrf": await door.sign_in("sam"), "confirm": "deny"}
    page = (await door.http.post(f"/gates/{waiting.gate}", data=form)).text
    assert "500.10 USD" in page.partition('id="undoes"')[2]


async def test_turning_a_gate_down_over_http_undoes_only_what_was_shown(desk, door):
    tx, gate = await desk.asks(50_000, after=["a"])
    await tx.call("book", {"ref": "b"})
    for verb in ("deny", "send-back"):
        stale = await door.post("sam", f"/v1/gates/{gate.id}/{verb}", preview=gate.preview)
        assert refusal(stale) == (409, "conflict")
    [gate] = (await tx.report()).gates
    await door.post("sam", f"/v1/gates/{gate.id}/send-back", note="Which item?", preview=gate.preview)
    report = await until(tx, "open")
    assert (report.receipts[1].sent_back_by, report.receipts[1].reason) == ("sam", "Which item?")
    assert desk.live == ["book-1", "book-2"]


async def test_agent_takes_a_call_back_but_may_not_read_its_reach(desk, door):
    intent = unique("ticket")
    await door.post("bot", "/v1/transaction/begin", intent=intent)
    booked = await door.post("bot", "/v1/transaction/call", intent=intent, tool="book", args={"ref": "a"})
    undo = {"intent": intent, "step": booked.json()["step"], "wait": 60}
    assert refusal(await door.post("acme-bot", "/v1/transaction/undo", **undo)) == (404, "not_found")
    assert (await door.post("bot", "/v1/transaction/undo", **undo)).json()["current_state"] == "COMPENSATED"
    assert ((await door.get("bot", "/v1/report", intent=intent)).json()["status"], desk.live) == ("open", [])

    rows = [each.model_dump(mode="json") for each in await desk.client.reach()]
    assert (await door.get("ivan", "/v1/reach")).json() == rows != []
    for name in ("bot", "zoe"):
        assert refusal(await door.get(name, "/v1/reach")) == (403, "not_allowed")


async def test_page_follows_a_gate_through_an_amendment_and_three_people(desk, door, browse):
    from playwright.async_api import expect

    tx, gate = await desk.asks(200_000, memo=MARKUP)
    await desk.decide("approve", gate.id, "fay")
    page = await browse(door, "sam")
    for text in ("1 approval so far", "role finance", "role support"):
        await expect(page.locator(f"#{gate.id}")).to_contain_text(text)
    await page.locator(f"#{gate.id} a").click()
    for text in (*gate.reasons, "Refund an order to the customer's card.", "Approvals so far"):
        await expect(page.locator("main")).to_contain_text(text)

    await page.get_by_role("link", name="Amend step").click()
    box = page.get_by_label("Cents")
    await expect(page.get_by_label("Memo")).to_have_value(MARKUP)
    for wrong in ("", "less"):
        await box.fill(wrong)
        async with page.expect_navigation():
            await page.get_by_role("button", name="Preview the change").click()
        await expect(page.get_by_role("alert")).to_contain_text("cents")
        await expect(box).to_have_value(wrong)
    await box.fill("150000")
    await page.get_by_role("button", name="Preview the change").click()
    await page.get_by_label("Note").fill("Only the lamp")
    await page.get_by_role("button", name="Amend and approve").click()
    await expect(page.locator("#result")).to_contain_text("It still needs 2 people with the role finance")
    await expect(page.locator("#steps")).to_contain_text(f"Step {gate.step} was amended by sam")
    await expect(page.locator("#steps .amount")).to_contain_text("1,500")
    await expect(page.locator("#decision button")).to_have_text(["Send back", "Deny"])
    assert "Approved" not in await page.locator("main").inner_text()

    page = await browse(door, "dana")
    await page.goto(f"/gates/{gate.id}")
    await expect(page.locator("#result")).to_contain_text("Amended by sam")
    await expect(page.locator("main button, main [href*=amend]")).to_have_count(0)
    await expect(page.locator("#steps h2")).to_have_text("What it was about")
    await page.get_by_role("link", name="Go to the new gate").click()
    await page.get_by_role("button", name="Approve").click()
    await expect(page.locator("#result")).to_contain_text("It still needs 1 person with the role finance")
    assert "Approved" not in await page.locator("main").inner_text()
    assert desk.refunded == []

    await desk.decide("approve", (await tx.report()).gates[0].id, "fay")
    await page.reload()
    await expect(page.locator("#result")).to_contain_text("Approved by sam, dana, fay")
    await eventually(lambda: desk.refunded == [150_000])


async def test_page_sends_back_with_a_note_and_denies_only_what_it_listed(desk, door, browse):
    from playwright.async_api import expect

    tx, gate = await desk.asks(50_000, after=["a"])
    page = await browse(door, "sam")
    await page.goto(f"/gates/{gate.id}")
    await page.get_by_label("Note").fill("Which item?")
    await page.get_by_role("button", name="Send back", exact=True).click()
    await expect(page.locator("#result")).to_contain_text("Sent back by sam")

    again = await tx.call("refund", gate.steps[0].args, stop_at_gate=True)
    await page.goto(f"/gates/{again.gate}")
    await expect(page.locator("main")).to_contain_text("Which item?")
    await page.get_by_label("Note").fill("No")
    await page.get_by_role("button", name="Deny…").click()
    await expect(page.locator("#undoes li")).to_have_count(1)
    await tx.call("book", {"ref": "b"})
    await page.get_by_role("button", name="Deny and undo 1 step").click()
    await expect(page.get_by_role("alert")).to_contain_text("has changed since it was shown")
    assert desk.live == ["book-1", "book-2"]

    await page.get_by_role("button", name="Deny…").click()
    await expect(page.get_by_label("Note")).to_have_value("No")
    await page.get_by_role("button", name="Deny and undo 2 steps").click()
    await expect(page.locator("#result")).to_contain_text("Denied by sam")
    await eventually(lambda: desk.live == [])

    _, gate = await at_gate(desk.client, plan(step("book", "c"), "fax", intent=unique("plan")))
    await page.goto(f"/gates/{gate.id}")
    await page.get_by_role("button", name="Send back…").click()
    await expect(page.locator("#undoes li")).to_contain_text("undo_book undoes step book")
    await page.get_by_role("button", name="Send back and undo 1 step").click()
    await expect(page.locator("#result")).to_contain_text("Sent back by sam")
    await eventually(lambda: desk.live == [])


async def test_ledger_shows_these_gates_and_a_batch_as_a_worker_does(desk, door, monkeypatch):
    amended, old = await desk.asks(200_000, after=["a"])
    new = (await desk.decide("approve", old.id, "sam", args={"cents": 150_000})).gate
    await desk.decide("approve", new, "dana", note="Fine")
    asked_again, sent_back = await desk.asks(50_000)
    await desk.decide("send_back", sent_back.id, "sam", note="Which item?")
    again = (await asked_again.call("refund", sent_back.steps[0].args, stop_at_gate=True)).gate
    desk.next("book", None, DECLINED)
    items = [step("book", ref, id=f"item-{ref}") | {"optional": True} for ref in "xyz"]
    batch = await desk.client.submit(plan(*items, intent=unique("batch")))
    await until(batch, "committed")
    intents = [tx.intent for tx in (amended, asked_again, batch)]
    pages = [f"/gates/{each}" for each in (old.id, new, sent_back.id, again)]
    pages += [f"/gates/{new}/amend?step={old.step}", *(f"/transaction?intent={each}" for each in intents)]
    paths = ["/v1/inbox", *(f"/v1/report?intent={each}" for each in intents)]

    async def shown(door):
        csrf = await door.sign_in("fay")
        answers = [await door.http.get(each, headers=bearer("fay")) for each in (*pages, *paths)]
        return [each.raise_for_status().text.replace(csrf, "").splitlines() for each in answers]

    async with serving(desk.client, reviewers=reviewers()) as through_workers:
        expected = await shown(through_workers)
    monkeypatch.delattr("counterfoil.client.transport.TemporalTransport.ask")
    assert await shown(door) == expected

    top = "".join(expected[len(pages) - 1]).partition('id="plan"')[0]
    assert "2 of 3 steps done, 1 failed." in top and "step item-y: declined" in top
