"""Decisions that get no answer, in Chromium. This module stops and starts a Temporal server of its own."""

import asyncio
import re
from contextlib import asynccontextmanager
from functools import partial

import pytest
import temporalio.client
from playwright.async_api import expect
from temporalio.service import RetryConfig

import counterfoil as cf
from counterfoil.client import attending
from counterfoil.client.transport import TemporalTransport
from counterfoil.engine.requests import dispatch
from counterfoil.web import _sign_outs
from tests.stories.plans import story
from tests.support.temporal import TemporalServer
from tests.support.waiting import eventually
from tests.support.world import step
from tests.web.office import is_accessible, only_on_a_desktop, only_on_a_phone, payment, press, says
from tests.web.rig import at_gate, serving
from tests.web.sessions import NOTE, approvals, copy_of, is_paid_once, write_note


@pytest.fixture(scope="module")
def temporal_server():
    with TemporalServer() as started:
        yield started


class Outage:
    """While it lasts, clients give up at the first error."""

    def __init__(self, server, monkeypatch):
        self._server, self._monkeypatch = server, monkeypatch
        self._has_begun = False

    def begin(self):
        self._has_begun = True
        self._monkeypatch.setattr(attending, "OUTAGE_SECONDS", 0)
        self._server.kill()

    async def end(self):
        if self._has_begun:
            self._has_begun = False
            await asyncio.to_thread(self._server.start)
            self._monkeypatch.setattr(attending, "OUTAGE_SECONDS", 200)


@pytest.fixture
async def outage(office, temporal_server, monkeypatch):
    yield (made := Outage(temporal_server, monkeypatch))
    await made.end()


@asynccontextmanager
async def impatient(office, deployment, **settings):
    """Give the office another service. Left to itself, the SDK hides the first ten seconds of an outage."""
    once = RetryConfig(max_retries=1, initial_interval_millis=1)
    temporal = await temporalio.client.Client.connect(deployment.address, retry_config=once)
    client = await cf.connect(temporal=temporal, task_queue=deployment.queue)
    async with serving(client, **settings) as office.door:
        yield office.door


def heading(page):
    return expect(page.get_by_role("heading", level=1))


@only_on_a_phone
async def test_an_approval_whose_answer_died_with_temporal_is_shown_once_temporal_is_back(
    office, deployment, outage, monkeypatch
):
    tx, gate = await office.gated(payment("INV-1"))
    approve = dispatch.HANDLERS["approve"]

    async def approve_then_kill(*request):
        monkeypatch.setitem(dispatch.HANDLERS, "approve", approve)
        answer = await approve(*request)
        outage.begin()
        return answer

    monkeypatch.setitem(dispatch.HANDLERS, "approve", approve_then_kill)
    async with impatient(office, deployment):
        page = await office.page("femi", f"/gates/{gate.id}")
        await write_note(page)
        await press(page, "Approve")
        await heading(page).to_have_text(re.compile("Your decision (is queued|may have been recorded)"))
        await says(page, "main", NOTE, "it counts once")
        await is_accessible(page)

        await outage.end()
        await says(page, "#result", "Approved by femi", NOTE)
        await is_paid_once(office, tx, by="femi")


@only_on_a_desktop
async def test_an_approval_that_temporal_never_got_counts_once_when_it_is_sent_again(
    office, deployment, outage, monkeypatch
):
    tx, gate = await office.gated(payment("INV-1"))
    ask = TemporalTransport.ask

    async def kill_then_ask(transport, request):
        if request["verb"].startswith("approve"):
            monkeypatch.setattr(TemporalTransport, "ask", ask)
            outage.begin()
        return await ask(transport, request)

    monkeypatch.setattr(TemporalTransport, "ask", kill_then_ask)
    async with impatient(office, deployment, ledger=deployment.ledger):
        page = await office.page("femi", f"/gates/{gate.id}")
        await write_note(page)
        for button in ("Approve", "Send it again"):
            async with page.expect_navigation() as answer:
                await page.get_by_role("button", name=button).click()
            # The second is known not to have been sent, which says nothing of the first.
            assert "<h1>Your decision may have been recorded</h1>" in await (await answer.value).text()
            await heading(page).to_have_text("Your decision is not recorded so far")
            await says(page, "main", NOTE, "may still take effect", "Temporal still isn't answering")

        await outage.end()
        await says(page, "main", "Temporal and a worker are answering now")
        assert (await approvals(tx), office.requests) == ([], [])
        await press(page, "Send it again")
        await says(page, "#result", "Approved by femi", NOTE)
        await is_paid_once(office, tx, by="femi")


@only_on_a_phone
async def test_while_temporal_is_down_nothing_is_decided_and_no_note_is_lost(office, deployment, outage):
    tx, gate = await office.gated(step("book"), payment("INV-1"))
    async with impatient(office, deployment):
        approver, denier = [await office.page(name, f"/gates/{gate.id}") for name in ("femi", "dana")]
        await write_note(approver)
        await write_note(denier, "It is a duplicate")
        outage.begin()
        await says(approver, "#warning", "may be out of date")
        await press(approver, "Approve")
        await heading(approver).to_have_text("Your decision was not recorded")
        await says(approver, "main", NOTE, "Nothing has changed")
        await press(denier, "Deny…")
        await says(denier, "main", "Nobody is answering", "Nothing was decided")
        await is_accessible(denier)

        await outage.end()
        await expect(denier.get_by_role("button", name="Deny…")).to_be_visible()
        await expect(denier.get_by_label("Note")).to_have_value("It is a duplicate")
        await says(approver, "main", "was not recorded", "Temporal and a worker are answering now")
        assert (await approvals(tx), office.history) == ([], ["book"])
        await press(approver, "Send it again")
        await says(approver, "#result", "Approved by femi", NOTE)
        await is_paid_once(office, tx, by="femi")


@only_on_a_desktop
async def test_signing_out_while_temporal_is_down_holds_here_at_once_and_elsewhere_afterwards(
    office, deployment, outage, monkeypatch
):
    tx, gate = await office.gated(payment("INV-1"))
    monkeypatch.setattr(_sign_outs, "RETRY_SECONDS", 0.1)
    async with (
        impatient(office, deployment, ledger=deployment.ledger) as replica,
        impatient(office, deployment, ledger=deployment.ledger) as door,
    ):
        page = await office.page("femi", f"/gates/{gate.id}")
        old = await copy_of(page)
        outage.begin()
        with monkeypatch.context() as patch:
            patch.setattr(_sign_outs, "PATIENCE", 0.1)
            await press(page, "Sign out")
        await says(page, "main", "You are signed out here, but Temporal isn't answering")
        assert await old.is_refused_by(door)
        assert "Your decision was not recorded" in (await old.approve(replica)).text

        await outage.end()
        await eventually(lambda: old.is_sent_to_sign_in_by(replica), interval=0.2)
        assert await old.is_refused_by(replica)
    assert (await approvals(tx), office.requests) == ([], [])


@only_on_a_phone
async def test_with_no_worker_an_approval_is_queued_and_counts_once_however_often_it_is_sent(
    office, deployment, monkeypatch
):
    tx, gate = await office.gated(payment("INV-1"))
    page = await office.page("femi", f"/gates/{gate.id}")
    await write_note(page)
    await deployment.stop()
    with monkeypatch.context() as patch:
        patch.setattr(attending, "WORKER_SECONDS", 0.3)
        await says(page, "#workers", "No worker is running")
        for button in ("Approve", "Send it again"):
            await press(page, button)
            await says(page, "main", "Your decision is queued", NOTE, "may refuse it")
    assert office.requests == []

    await deployment.serve(office.runtime)
    await says(page, "#result", "Approved by femi", NOTE)
    await is_paid_once(office, tx, by="femi")


@pytest.mark.parametrize(
    ("known", "fate"),
    [
        ({}, "may have been recorded"),
        ({"queued": True}, "is queued"),
        ({"not_taken": True}, "was not recorded"),
    ],
)
async def test_a_decision_with_no_answer_is_headed_with_no_more_than_is_known(
    no_worker, monkeypatch, known, fate
):
    async def unanswered(*_):
        raise cf.Unavailable("Temporal is down.", **known)

    form = {"csrf": await no_worker.sign_in("dana"), "shown_as": "dana", "verb": "approve", "note": NOTE}
    monkeypatch.setattr(TemporalTransport, "ask", unanswered)
    page = await no_worker.http.post("/gates/gate_1", data=form)
    assert (page.status_code, f"<h1>Your decision {fate}</h1>" in page.text) == (503, True)
    assert NOTE in page.text
    problem = (await no_worker.get("dana", "/v1/inbox")).json()
    assert {name for name in ("queued", "not_taken") if problem[name]} == known.keys()


@pytest.mark.parametrize("field", ["earlier", "only_look"])
async def test_a_session_that_ends_after_a_try_with_no_answer_does_not_deny_that_try(no_worker, field):
    form = {"shown_as": "dana", "verb": "approve", "note": NOTE, field: "maybe"}
    page = (await no_worker.http.post("/gates/gate_1", data=form)).text
    assert "your earlier try may have been recorded" in page and NOTE in page
    assert "was not recorded" not in page


async def test_a_look_at_a_queued_decision_sends_nothing_and_tells_when_it_has_lost(client, door, sandbox):
    _, gate = await at_gate(client, story("transfer.json"))
    form = {"csrf": await door.sign_in("dana"), "shown_as": "dana", "verb": "approve", "note": NOTE}
    look = partial(door.http.post, f"/gates/{gate.id}", data=form | {"only_look": "queued"})
    assert "<h1>Your decision is not recorded so far</h1>" in (await look()).text
    await client.deny(gate.id, by="femi")
    page = (await look()).text
    assert "Your decision was not recorded. femi decided it first." in page and NOTE in page
    assert sandbox.requests("transfers") == []
