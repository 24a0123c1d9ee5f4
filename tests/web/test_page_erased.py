"""What pages say of content that has been erased or pruned, and reading a ledger that is encrypted."""

import html
import re

import pytest

import counterfoil as cf
from counterfoil.model.identifiers import erased_intent
from counterfoil.model.keyring import VARIABLE
from tests.support.erasing import ANN, dump
from tests.support.provider import LOST_RESPONSE, Provider
from tests.support.world import plan, step, tool, usd
from tests.web.rig import serving, unique
from tests.web.test_incidents import run
from tests.web.test_ledger_reads import asked, ready  # noqa: F401
from tests.web.test_what_pages_say import text_of

TOOLS = tool("pay", amount=usd, gate="step"), tool("book", lookup=None)
GONE = "Its arguments and its result have been erased."


def texts(w, *paths):
    pages = []

    async def story(door):
        await door.sign_in("dana")
        pages.extend([(await door.http.get(each)).raise_for_status().text for each in paths])

    run(w, story, temporal_ui="http://127.0.0.1:1")
    assert ANN not in "".join(pages)
    return [" ".join(html.unescape(re.sub("<[^>]*>", " ", each)).split()) for each in pages]


@pytest.fixture
def w(world):
    """Its transaction has an amended step, and one that a person had to settle."""
    w = world(*TOOLS)
    w.provider.next("book", LOST_RESPONSE)
    w.gate_id = w.run(plan(step("pay", ANN), step("book", ANN))).gates[0].id
    w.case_id = w.approve(args={"cents": 40}, note=ANN).cases[0].id
    w.resolve("executed")
    return w


def notice(w, how="erased"):
    return f"content was {how} at {w.report().erased_at:%Y-%m-%d %H:%M:%S} UTC"


def forget(w, how):
    return w.client.erase(ANN, by="dana") if how == "erased" else w.client.prune(before=0, by="dana")


@pytest.mark.parametrize("how", ["erased", "pruned"])
def test_a_transaction_says_when_its_content_went_and_offers_no_undo(w, how):
    forget(w, how)
    page, undo = texts(w, "/transaction?intent=it", "/undo?intent=it")
    assert notice(w, how) in page and page.count(GONE) == 2 and "What was changed has been erased" in page
    assert [
        each for each in ("Undo…", "Undo only", "Open in Temporal", "Nothing that is") if each in page
    ] == []
    assert notice(w) in undo and "Nothing is left that can be undone" in undo

    w.client.call("book", {"ref": ANN}, intent="replay")
    w.client.evidence(w.key("pay"), outcome="reversed")
    replay, case, _ = texts(w, "/transaction?intent=replay", f"/cases/{w.case().id}", "/")
    assert GONE in replay and "content was" not in replay
    assert notice(w) in case and GONE in case and "It was taken back" in case and "Undo it" not in case
    assert "Provider's references pay-1" in case


def test_its_decided_gate_and_case_and_the_lists_that_have_it_say_so_too(w):
    recall = w.client.recall(w.client.preview_recall(tool="pay"), by="dana")
    recall.result()
    forget(w, "erased")
    gate, case, listing = texts(w, f"/gates/{w.gate_id}", f"/cases/{w.case_id}", "/transactions")
    assert all(notice(w) in each for each in (gate, case, listing))
    assert GONE in gate and "Amended by dana" in gate and "Nothing that is shown differs" not in gate
    assert GONE in case and "There is none" not in case
    lists = texts(w, "/search?tool=book", f"/recalls/{recall.id}")
    assert [each.count("Content erased") for each in lists] == [1, 1]

    forget(w, "pruned")
    found, recalled = texts(w, "/search?tool=book", f"/recalls/{recall.id}")
    assert "pruned only by its intent" in found and "Content erased" in recalled
    assert "may have been pruned" in text_of(w, f"/gates/{w.gate_id}")


def test_the_gate_of_an_erased_run_opens_though_a_later_run_is_whole(world):
    w = world(*TOOLS)
    gate = w.run(plan(step("pay", memo=ANN))).gates[0].id
    w.deny(note="Not now")
    w.run(plan(step("pay", "2")), again=True)
    forget(w, "erased")
    (page,) = texts(w, f"/gates/{gate}")
    assert "content was erased." in page and "Denied by dana" in page
    assert "has been run again" in text_of(w, f"/transaction?intent={erased_intent('it')}")


def test_an_intent_that_only_looks_erased_hides_nothing_from_an_approver(world):
    w = world(*TOOLS)
    gate = w.run(plan(step("pay", memo="read me"), intent=erased_intent("other"))).gates[0].id
    (page,) = texts(w, f"/gates/{gate}")
    assert "read me" in page and "been erased" not in page and "content was" not in page


async def test_a_service_reads_an_encrypted_ledger_with_the_key_and_asks_workers_without(
    deployment,
    asked,  # noqa: F811
    monkeypatch,
    caplog,
):
    monkeypatch.setenv(VARIABLE, "k" * 32)
    client, intent = await deployment.serve(cf.Runtime(TOOLS, deps=Provider())), unique("book")
    await client.call("book", {"ref": "1", "memo": "a window seat"}, intent=intent, wait=120)
    assert "window" not in dump(deployment.ledger)
    for key, is_direct in (("k" * 32, True), ("", False), ("w" * 32, False)):
        monkeypatch.setenv(VARIABLE, key)
        async with serving(client, ledger=deployment.ledger) as door:
            await door.sign_in("dana")
            asked.clear()
            assert "a window seat" in (await door.http.get(f"/transaction?intent={intent}")).text
            assert ((await ready(door))[0], asked == []) == (200, is_direct)
            assert ("under a key that the service lacks" in caplog.text) == (not is_direct)
            caplog.clear()
