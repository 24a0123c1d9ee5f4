"""Every kind of case, settled on the page. What a choice says it will undo is what the provider then sees."""

from typing import get_args

from playwright.async_api import expect

from counterfoil.model.records import CaseKind
from tests.support.provider import LOST_REQUEST
from tests.support.serving import until
from tests.support.waiting import eventually
from tests.support.world import DECLINED, result_of, step
from tests.web.office import case_of, is_accessible, only_on_a_phone, press, result_is, says


class Reviewer:
    def __init__(self, office, page):
        self.office, self.page, self.kinds = office, page, set()

    async def open(self, case, heading):
        await self.page.goto(f"/cases/{case.id}")
        await says(self.page, "h1", heading)
        await expect(self.page.locator("#to-check")).not_to_be_empty()
        self.kinds.add(case.kind)

    async def choose(self, title, *, undoes=()):
        """`undoes` has the provider's ids of what the choice must list, and then take back."""
        choice = self.page.locator(".choice").filter(has=self.page.get_by_role("radio", name=title))
        await choice.get_by_role("radio").check()
        await expect(choice.locator(".undos code + code")).to_have_text([*undoes])
        before = self.office.undone
        await press(self.page, "Resolve")
        await says(self.page, "#result", f"dana chose “{title}”")
        await eventually(lambda: len(self.office.undone) >= len(before) + len(undoes))
        await expect(self.page.locator("#result")).not_to_contain_class("busy")
        await expect(self.page.locator("#plan .badge")).not_to_have_text("Compensating")
        assert self.office.undone == [*before, *undoes]

    async def follow(self, link, kind):
        await press(self.page, link, "link")
        await expect(self.page.locator("#to-check")).not_to_be_empty()
        self.kinds.add(kind)


def ids(office, ref, *kinds):
    return [office.record(kind, ref)["id"] for kind in kinds]


async def lands_again(office, kind):
    """The provider acts on its last request of this kind once more, and says so."""
    asked = office.asked(kind)[-1]
    landed = office.land(kind, asked["key"], ref=asked["ref"])["id"]
    await office.client.evidence(asked["key"], outcome="executed", reference=landed, source="bank")
    return landed


async def approved(office, *steps):
    tx, gate = await office.gated(*steps)
    await office.client.approve(gate.id, by="femi")
    return tx


async def unknown(office, dana):
    case = await office.unknown("u", step("book", "u", link=result_of("reserve.id")))
    page, [made] = dana.page, ids(office, "u", "reserve")
    await dana.open(case, "Outcome unknown")
    await says(page, "#about", "provider's own records", office.record("reserve", "u")["key"])
    await page.get_by_role("radio", name="It happened").check()
    await page.get_by_label("Note").fill("Seen in their portal")
    await press(page, "Resolve")
    await expect(page.get_by_role("alert")).to_contain_text("Later steps need 'id'")
    await is_accessible(page)
    await page.get_by_label("The id that the provider shows").fill(made)
    await dana.choose("It happened")
    await result_is(page, "good", f"The provider's reference is {made}", "Seen in their portal")
    await expect(page.locator("h1")).not_to_contain_text("Outcome unknown")
    await is_accessible(page)
    await eventually(lambda: "u" in office.refs("book"))
    assert (office.record("book", "u")["link"], office.refs("reserve")) == (made, ["u"])


async def duplicate(office, dana):
    tx = await office.done(step("book", "d"), step("charge", "d", cents=4900), step("lease", "d"))
    twin = await lands_again(office, "charge")
    await dana.open(await case_of(tx), "Done twice")
    await says(dana.page, "[data-choice=compensate]", "49.00 USD")
    await dana.choose("Undo the extra one", undoes=[twin])
    await result_is(dana.page, "good", twin)
    assert {*ids(office, "d", "book", "charge", "lease")} <= {*office.live}


async def late_effect(office, dana):
    office.next("charge", DECLINED)
    await until(tx := await office.start(step("charge", "l")), "compensated")
    late = await lands_again(office, "charge")
    await dana.open(await case_of(tx), "Landed late")
    await dana.choose("Undo it", undoes=[late])


async def chargeback(office, dana):
    tx, page = await office.done(step("charge", "r", cents=4900), step("book", "r")), dana.page
    await office.client.evidence(office.record("charge", "r")["key"], outcome="reversed", source="bank")
    case = await case_of(tx)
    await page.goto("/transactions")
    await press(page, "Needs review", "link")
    await expect(page.locator("#list .badge.bad")).to_contain_text("open case")
    await press(page, tx.intent, "link")
    await expect(page.locator("h1 .badge.bad")).to_have_text("Committed, with an open case")
    await dana.follow("Review the case", case.kind)
    await dana.choose("It was taken back")
    await result_is(page, "back", "undone")


async def unverified(office, dana):
    tx = await office.start(step("book", "v"), step("ship", "v"))
    await dana.open(await case_of(tx), "Couldn't be checked")
    await dana.choose("Undo it", undoes=ids(office, "v", "ship", "book"))


async def partial_and_a_correction_that_fails(office, dana):
    page = dana.page
    await dana.open(await case_of(await approved(office, step("print", "p"))), "Partly done")
    await says(page, "[data-choice=credited]", "It sends credit_note")
    await page.get_by_role("radio", name="Credited").check()
    await page.get_by_label("Percent").fill("half")
    await page.get_by_label("Reason").fill("007")
    await press(page, "Resolve")
    await expect(page.get_by_role("alert")).to_contain_text("percent")
    await page.get_by_label("Percent").fill("50")
    office.next("credit_note", DECLINED)
    await dana.choose("Credited")
    await result_is(page, "bad", "It was not done: declined")
    await dana.follow("Waiting now: correction failed", "fix_failed")
    await dana.choose("Try again")
    await eventually(lambda: office.made("credit_note"))
    assert [(each["ref"], each["percent"], each["reason"]) for each in office.made("credit_note")] == [
        ("p", 50, "007")
    ]


async def undo_that_fails_twice(office, dana):
    page = dana.page
    office.next("lease", DECLINED)
    office.next("undo_charge", DECLINED, DECLINED)
    tx = await office.start(step("charge", "f"), step("lease", "f"))
    await dana.open(await case_of(tx), "Undo failed")
    await page.get_by_role("radio", name="Try the undo again").check()
    await press(page, "Resolve")
    await result_is(page, "bad", "It needs a person", "undo_charge failed")
    await dana.follow("Waiting now: undo failed", "undo_failed")
    await dana.choose("Try the undo again", undoes=ids(office, "f", "charge"))
    await result_is(page, "back", "undone")


async def undo_authority(office, dana):
    office.next("charge", DECLINED)
    case = await case_of(await office.start(step("book", "a"), step("lease", "a"), step("charge", "a")))
    await office.door.sign_in("ivan")
    theirs = (await office.door.http.get(f"/cases/{case.id}")).text
    assert "Only someone with the role finance" in theirs and 'name="choice"' not in theirs
    await dana.open(case, "Undo needs approval")
    await dana.choose("Undo it", undoes=ids(office, "a", "lease", "book"))


async def no_return(office, dana):
    office.next("lease", DECLINED)
    tx = await approved(office, step("book", "n"), step("sign", "n"), step("lease", "n"))
    await dana.open(await case_of(tx), "Too late to undo")
    await dana.choose("Undo all that can be undone", undoes=ids(office, "n", "book"))
    await result_is(dana.page, "doubt", "Not all is undone", "Sign: ")


async def hold_lapsed(office, dana):
    tx = await office.start(step("brief_hold", "h"), step("order", "h"))
    await dana.open(await case_of(tx), "Hold lapsed")
    await dana.choose("Undo all that can be undone", undoes=ids(office, "h", "brief_hold"))
    assert office.asked("order") == []


async def confirm_failed(office, dana):
    office.next("capture_hold", None, DECLINED)
    tx = await office.start(step("hold", "c1", id="first"), step("hold", "c2", id="second"))
    await dana.open(await case_of(tx), "Confirm failed")
    [captured] = office.made("capture_hold")
    await dana.choose("Undo all that can be undone", undoes=[*ids(office, "c2", "hold"), captured["id"]])


async def accepted_and_settled_later(office, dana):
    page = dana.page
    office.next("post", LOST_REQUEST)
    tx = await office.start(step("post", "s"))
    await dana.open(await case_of(tx), "Outcome unknown")
    await says(page, "[data-choice=accept]", "It stays unsettled")
    await dana.choose("Accept it as it stands")
    await result_is(page, "doubt", "still unsettled")
    await press(page, tx.intent, "link")
    await dana.follow("Settle the case", "unknown")
    await dana.choose("It didn't happen")
    await result_is(page, "bad", "It was not done")
    assert office.made("post") == []


async def unmatched_evidence(office, dana):
    other = await office.unknown("room-11")
    case = await office.unknown("room-12", step("book", "12", link=result_of("reserve.id")), cents=31_000)
    made = office.record("reserve", "room-12")["id"]
    said = {"id": made, "room": "room-12", "nights": 3}
    await office.client.evidence(reference=made, outcome="executed", result=said, source="hotel")

    page = dana.page
    await page.goto(f"/search?text={made}")
    await says(page, "#unmatched", made, "From hotel")
    await press(page, "Evidence", "link")
    await is_accessible(page)
    await press(page, made, "link")
    await says(page, "#said", "Nights", "room-12")
    await expect(page.locator("#candidates .ticket")).to_contain_text(["room-12", "room-11"])
    await is_accessible(page)

    await page.goto(f"/cases/{case.id}")
    await press(page, "Attach evidence", "link")
    await press(page, made, "link")
    await says(page, "#decision", "room-12", "310.00 USD", "This undoes nothing")
    await is_accessible(page)
    assert "12" not in office.refs("book")
    await page.get_by_label("Note").fill("Same room, same night")
    await press(page, "Attach it")
    await result_is(page, "good", f"The provider's reference is {made}")
    await says(page, "#evidence", "person:dana", "Same room, same night")
    await eventually(lambda: "12" in office.refs("book"))
    assert (office.record("book", "12")["link"], office.refs("reserve").count("room-12")) == (made, 1)
    assert [each.id for each in (await office.client.inbox()).cases] == [other.id]
    assert (await office.client.unmatched()).evidence == []


async def test_unknown_outcomes_a_duplicate_and_a_chargeback_are_settled_as_their_choices_say(office):
    dana = Reviewer(office, await office.page("dana"))
    for story in (unknown, duplicate, chargeback, unmatched_evidence):
        await story(office, dana)


@only_on_a_phone
async def test_every_other_kind_of_case_is_settled_and_undoes_just_what_its_choice_listed(office):
    dana = Reviewer(office, await office.page("dana"))
    for story in (
        late_effect,
        unverified,
        partial_and_a_correction_that_fails,
        undo_that_fails_twice,
        undo_authority,
        no_return,
        hold_lapsed,
        confirm_failed,
        accepted_and_settled_later,
    ):
        await story(office, dana)
    assert dana.kinds == {*get_args(CaseKind)} - {"duplicate", "reversed"}
    await says(dana.page, ".onward", "Nothing else is yours to decide")
