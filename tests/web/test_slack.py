"""Deciding in Slack, against the stand-in of tests/support/slack.py."""

import asyncio
import json
import logging
import re
import runpy

import pytest
import yaml

import counterfoil as cf
from counterfoil import notify
from counterfoil.client.transport import TemporalTransport
from counterfoil.notify._slack_api import SlackApi
from tests.support import slack as stand_in
from tests.support.serving import until
from tests.support.slack import SIGNING_SECRET, TOKEN, buttons, text_of
from tests.support.waiting import eventually
from tests.support.world import plan, tool
from tests.web.desk import Desk, reviewers
from tests.web.rig import MANUAL, MARKUP, at_gate, documented, refusal, serving, token, unique

PAGE = "https://review.example.com"


@pytest.fixture
async def slack():
    async with stand_in.running() as running:
        yield running


@pytest.fixture
def notifier(slack):
    return notify.slack_app(TOKEN, channel="#approvals", api_url=slack.api_url, review_url=PAGE)


@pytest.fixture
async def desk(deployment, slack, notifier):
    from counterfoil.web import SlackApp

    desk = await Desk().open(deployment, notifier)
    app = SlackApp(token=TOKEN, signing_secret=SIGNING_SECRET, api_url=slack.api_url)
    async with serving(desk.client, reviewers=reviewers(), slack=app) as door:
        slack.request_url = f"{door.site.url}/webhooks/slack/interactions"
        yield desk


def gate_of(*steps, **fields):
    """A gate that no worker has, for the notifier alone."""
    listed = [{"step": f"s{n}", "tool": "wire", "args": {}} | each for n, each in enumerate(steps or [{}])]
    empty = {"step": None, "tenant": None, "role": None, "goal": "", "residue": [], "earlier_denials": []}
    named = {"id": unique("gate"), "intent": "it", "agent": "bot", "rule": "wire can't be undone"}
    return cf.Gate(**empty | named | {"steps": listed, "opened_at": 0, "deadline": 0} | fields)


async def test_documented_app_approves_a_gate(deployment, slack, tmp_path, monkeypatch):
    env = {"SLACK_BOT_TOKEN": TOKEN, "SLACK_SIGNING_SECRET": SIGNING_SECRET, "SLACK_API_URL": slack.api_url}
    for name, value in (env | {"REVIEWER_TOKEN": token("dana")}).items():
        monkeypatch.setenv(name, value)
    example = runpy.run_path(str(documented("with_slack.py", tmp_path)))
    manifest = yaml.safe_load(re.search(r"```yaml\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1])
    provider, fax = Desk(), tool("fax", "irreversible", authority="finance")
    client = await deployment.serve(cf.Runtime([fax], deps=provider, notify=example["to_slack"]))
    async with example["service"].running(client) as site:
        slack.request_url = manifest["settings"]["interactivity"]["request_url"].replace(PAGE, site.url)
        tx, gate = await at_gate(client, plan("fax", intent=unique("fax")))
        message = await slack.message(gate.id)
        assert "It can't be undone." in text_of(message)
        await slack.press("U0456EFGH", message, "Approve")
        [receipt] = (await until(tx, "committed")).receipts
    assert (receipt.approved_by, provider.history, buttons(message)) == ("dana", ["fax"], {})
    assert TOKEN not in repr(example["service"]) and SIGNING_SECRET not in repr(example["service"])


async def test_message_follows_its_gate_through_every_door_and_nobody_counts_twice(desk, slack):
    tx, old = await desk.asks(200_000)
    first = await slack.message(old.id)
    for words in (*old.reasons, old.steps[0].args["order"], "2 people with the role finance"):
        assert words in text_of(first)
    stale = slack.pressing("FAY", dict(first), "Approve")
    new = (await desk.decide("approve", old.id, "sam", args={"cents": 150_000})).gate
    await eventually(lambda: not buttons(first))
    assert "Amended by sam" in text_of(first) and f"{PAGE}/gates/{new}|" in text_of(first)
    await slack.send(stale)
    await slack.told("FAY", "was amended by sam")

    message = await slack.message(new)
    assert '"cents": 150000' in text_of(message) and "by sam: cents 200000 -> 150000" in text_of(message)
    await slack.press("DANA", message, "Approve")
    await slack.told("DANA", "still needs 1 person with the role finance")
    await eventually(lambda: "Approvals so far: sam, dana" in text_of(message))
    assert "It is for someone with the role support or finance to decide." in text_of(message)
    await slack.press("IVAN", message, "Send back")
    assert "submit" not in await slack.modal("IVAN", "Only someone with the role support or finance")
    for user, team, why in [
        ("DANA", stand_in.TEAM, "nobody counts twice"),
        ("IVAN", stand_in.TEAM, "lacks the role"),
        ("ZOE", stand_in.TEAM, "was not taken"),
        ("NOBODY", stand_in.TEAM, f'slack_user="{stand_in.TEAM}/NOBODY"'),
        ("FAY", "TOTHER", "not a reviewer"),
    ]:
        await slack.press(user, message, "Approve", team)
        await slack.told(user, why)
    assert desk.refunded == [] and "Approved" not in text_of(message)

    await slack.press("FAY", message, "Approve")
    await slack.told("FAY", f"You approved it: {tx.intent}")
    await eventually(lambda: desk.refunded == [150_000] and not buttons(message))
    assert text_of(message).startswith("Approved by sam, dana, fay")


async def test_send_back_asks_for_a_note_and_undoes_only_what_it_listed(desk, slack):
    tx, gate = await desk.asks(50_000, after=["a"])
    message = await slack.message(gate.id)
    await slack.press("ZOE", message, "Send back")
    assert tx.intent not in text_of(await slack.modal("ZOE", gate.id))
    await slack.press("SAM", message, "Send back")
    await slack.modal("SAM", "Nothing is undone")
    # Once it has been told to commit, it can't do without the refund.
    await tx.commit(0)
    slack.response_urls.clear()
    await slack.submit("SAM", "Which item?")
    assert "Your note: Which item?" in await slack.told("SAM", "has changed since it was shown")
    assert desk.live == ["book-1"]

    as_it_was = dict(message)
    await slack.press("SAM", message, "Send back")
    assert (await slack.modal("SAM", "undo_book undoes step"))["submit"]["text"] == "Send back and undo"
    await slack.submit("SAM", "Which item?")
    await slack.told("SAM", "You sent it back")
    await until(tx, "compensated")
    assert (desk.live, desk.refunded, buttons(message)) == ([], [], {})
    assert "Sent back by sam" in text_of(message) and "Which item?" in text_of(message)
    await slack.press("DANA", as_it_was, "Send back")
    assert "submit" not in await slack.modal("DANA", "closed already: sent back by sam")


async def test_only_slacks_own_requests_and_response_urls_are_heeded(desk, slack, caplog):
    caplog.set_level(logging.INFO)
    tx, gate = await desk.asks(50_000)
    message = await slack.message(gate.id)
    press = slack.pressing("SAM", message, "Approve")
    for wrong in ({"secret": "other"}, {"age": 310}, {"age": -310}, {"tamper": lambda body: body + "&a=1"}):
        assert refusal(await slack.send(press, **wrong)) == (401, "bad_signature")
    for payload in ([], {}, {"type": "block_actions"}, press | {"actions": []}, press | {"user": "SAM"}):
        assert refusal(await slack.send(payload)) == (400, "malformed")
    other = press | {"actions": [{"action_id": "other", "value": gate.id}]}
    for payload in (other, {"type": "shortcut"}, {"type": "view_submission", "view": {"callback_id": "x"}}):
        assert (await slack.send(payload)).status_code == 200

    async with stand_in.running() as elsewhere:
        foreign = {"response_url": f"{elsewhere.url}/actions/1"}
        await slack.send(slack.pressing("IVAN", message, "Approve") | foreign)
        await slack.told("IVAN", "lacks the role")
        assert elsewhere.calls == []
    await slack.press("IVAN", message, "Approve")
    await slack.told("IVAN", "lacks the role")
    assert ((await tx.report()).gates, desk.refunded) == ([gate], [])
    assert "/actions/" not in caplog.text and TOKEN not in caplog.text


def test_response_url_must_be_in_the_domain_of_the_api():
    api = SlackApi(TOKEN, "https://chat.example/api")
    assert api.is_slacks("https://hooks.chat.example/actions/1")
    hosts = ["hooks.chat.example.test", "hooks.chat.example@a.test", "xchat.example", "chat.example:8", "["]
    assert not any(map(api.is_slacks, ["", "http://hooks.chat.example/", *(f"https://{h}/" for h in hosts)]))


async def test_slow_workers_delay_no_answer_and_no_outcome_is_guessed(desk, slack, monkeypatch):
    _, gate = await desk.asks(50_000)
    message, release = await slack.message(gate.id), asyncio.Event()

    async def stuck(*_):
        await release.wait()
        raise cf.Unavailable("No worker answered.")

    monkeypatch.setattr(TemporalTransport, "ask", stuck)
    monkeypatch.setattr("counterfoil.web._slack.QUIET_SECONDS", 0.01)
    await slack.press("SAM", message, "Approve")
    await slack.told("SAM", "it isn't known")
    await slack.press("SAM", message, "Send back")
    await slack.modal("SAM", "Reading the gate")
    release.set()
    await slack.told("SAM", "Your decision may have been taken")
    assert "submit" not in await slack.modal("SAM", "can't be read now")

    slack.faults["views.open"] = ["expired_trigger_id"]
    await slack.press("SAM", message, "Send back")
    await slack.told("SAM", "nothing was decided: Slack refused views.open: expired_trigger_id")


@pytest.mark.parametrize(
    "gate",
    [
        gate_of({"args": {"memo": "x" * 3000}}),
        gate_of({"args": {"memo": "&" * 700}}),
        gate_of(*[{"args": {"memo": "&" * 500}}] * 9, reasons=["<" * 500] * 11),
        gate_of(*[{}] * 300),
        gate_of(residue=["x" * 3000]),
    ],
    ids=["long", "long once escaped", "long in all", "many steps", "long residue"],
)
async def test_gate_that_cannot_be_shown_whole_has_no_approve_button(slack, notifier, gate):
    await notifier(gate)
    message = await slack.message(gate.id)
    assert ([*buttons(message)], len(slack.calls)) == (["Send back"], 1)
    assert f"<{PAGE}/gates/{gate.id}|" in text_of(message)


@pytest.mark.parametrize("others", [0, 300], ids=["whole", "abridged"])
async def test_message_names_the_step_whose_secret_was_amended(slack, notifier, others):
    hidden = {"card": "**********"}
    amended = {"args": hidden, "asked": hidden, "amended_by": "sam", "changed": ["card"]}
    await notifier(gate := gate_of(*[{}] * others, amended))
    said = text_of(await slack.message(gate.id))
    assert f"Step s{others} was amended by sam: card changed (hidden)" in said


def test_form_gives_the_amount_that_sending_back_would_undo():
    from counterfoil.web._slack_modals import send_back_form
    from counterfoil.web._slack_payloads import Origin

    undo = {"step": "pay-1", "tool": "unpay", "undoes": "op", "amount": "1500.1", "currency": "USD"}
    gate = gate_of(denial_undoes=[undo], send_back_undoes=True)
    form = send_back_form(gate, Origin(channel="C1", response_url=None))
    assert "unpay undoes step pay-1 (1,500.10 USD)." in text_of(form)


async def test_message_that_slack_finds_too_long_is_sent_as_a_link(slack, notifier):
    slack.most_chars = 1500
    await notifier(gate := gate_of({"args": {"memo": "x" * 2000}}))
    assert [*buttons(await slack.message(gate.id))] == ["Send back"]


async def test_agents_text_is_shown_whole_and_stays_text(slack, notifier):
    text = f"{MARKUP} <https://a.test|b> :x:\nApproved \u202e"
    args = {"memo": text + "x" * 2000}
    gate = gate_of({"args": args, "step": text}, intent=text, goal=text, earlier_denials=[text])
    await notifier(gate)
    message = await slack.message(gate.id)
    *texts, link = (each["text"] for each in message["blocks"][:-1])
    assert {(each["type"], each["emoji"]) for each in texts} == {("plain_text", False)}
    assert not re.search("[<\n\u202e]", "".join(each["text"] for each in texts))
    assert (message["text"], link["text"].count("<")) == ("Awaiting approval", 1)
    assert json.dumps(args) in text_of(message) and "Approve" in buttons(message)


async def test_notifier_waits_out_a_rate_limit_and_raises_for_a_refusal(slack, notifier, monkeypatch):
    slack.faults["chat.postMessage"] = [1, None, "not_in_channel", 600]
    await notifier(gate_of())
    (_, limited), (_, taken) = slack.calls
    assert taken - limited >= 1
    monkeypatch.setattr("counterfoil.notify._slack_app.POST_PATIENCE", 0)
    for words in ("not_in_channel", "rate limit", "rate limit"):
        with pytest.raises(ConnectionError, match=words):
            await notifier(gate_of())
    assert (len(slack.calls), len(slack.messages)) == (4, 1)
