import asyncio
import html
import json
import logging
import runpy
import subprocess
import sys

import pytest

import counterfoil as cf
from tests.support.slack import text_of
from tests.support.waiting import eventually
from tests.web.desk import Desk
from tests.web.rig import MARKUP, SECRET, at_gate, documented, unique


class Receiver:
    """Answers with each of `statuses`, and then with 200. None never answers."""

    def __init__(self):
        self.statuses, self.requests = [], []

    async def answer(self, reader, writer):
        try:
            lines = (await reader.readuntil(b"\r\n\r\n")).decode().splitlines()[1:-1]
            headers = {name.lower(): value for name, value in (each.split(": ", 1) for each in lines)}
            self.requests.append((headers, await reader.readexactly(int(headers["content-length"]))))
            if status := self.statuses.pop(0) if self.statuses else 200:
                writer.write(f"HTTP/1.1 {status} X\r\ncontent-length: 0\r\n\r\n".encode())
            await reader.read()
        finally:
            writer.close()


@pytest.fixture
async def receiver():
    made = Receiver()
    server = await asyncio.start_server(made.answer, "127.0.0.1", 0)
    made.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/hooks/the-secret-part"
    yield made
    server.close()


@pytest.fixture
def notifiers(receiver, tmp_path, monkeypatch):
    """Those of docs/serve.md."""
    for name, value in {
        "SLACK_WEBHOOK_URL": receiver.url,
        "PAGER_URL": receiver.url,
        "PAGER_SECRET": SECRET,
    }.items():
        monkeypatch.setenv(name, value)
    return runpy.run_path(str(documented("notifiers.py", tmp_path)))


def wiring(notify, sent, fails=False):
    @cf.tool(effect="irreversible", identity=["memo"], resolve_within=1)
    async def wire(op: cf.Operation, memo: str) -> None:
        sent.append(memo)
        if fails:
            raise OSError(MARKUP)

    return cf.Runtime([wire], notify=notify)


async def gated(deployment, notify, memo="", fails=False):
    sent = []
    client = await deployment.serve(wiring(notify, sent, fails))
    step = {"id": "a", "tool": "wire", "args": {"memo": memo}}
    return client, *await at_gate(client, {"intent": unique("<!here> wire"), "steps": [step]}), sent


async def test_slack_gets_outside_text_only_as_plain_text(deployment, receiver, notifiers, caplog):
    caplog.set_level(logging.INFO)
    receiver.statuses = [500]
    client, _, gate, _ = await gated(deployment, notifiers["to_slack"], MARKUP + "&" * 9000, fails=True)
    await eventually(lambda: len(receiver.requests) == 2)
    await client.approve(gate.id, by="dana")
    await eventually(lambda: len(receiver.requests) > 2)

    for (_, body), path in zip(receiver.requests[1:], (f"gates/{gate.id}|", "cases/case_"), strict=False):
        message = json.loads(body)
        *texts, link = (block["text"] for block in message["blocks"])
        assert link["text"].startswith(f"<https://review.example.com/{path}")
        assert {each["type"] for each in texts} == {"plain_text"}
        written = [message["text"], *(each["text"] for each in texts)]
        assert all(0 < len(each) <= 3000 and "<" not in each for each in written)
        assert "<!channel> &amp; *bold*" in html.unescape("".join(written))
    assert "answered 500" in caplog.text
    assert "the-secret-part" not in caplog.text


async def test_slack_spells_out_what_would_hide_or_reorder_text(deployment, receiver, notifiers):
    memo = "Zoë \u202e001\u2066\u200b\u3164\x7f\U000e0041"
    await gated(deployment, notifiers["to_slack"], memo)
    [(_, body)] = await eventually(lambda: receiver.requests)
    call = json.loads(body)["blocks"][2]["text"]["text"]
    assert call == r'wire: {"memo": "Zoë \u202e001\u2066\u200b\u3164\u007f\udb40\udc41"}'


async def test_slack_says_why_a_gate_stopped_and_who_it_needs(deployment, receiver, notifiers):
    _, gate = await (await Desk().open(deployment, notifiers["to_slack"])).asks(200_000)
    [(_, body)] = await eventually(lambda: receiver.requests)
    shown = text_of(json.loads(body))
    assert len(gate.reasons) == 2 and all(each in shown for each in gate.reasons)
    assert "It needs 2 people with the role finance and 1 person with the role support." in shown


async def test_signed_notification_survives_a_change_of_worker(deployment, receiver, notifiers):
    from standardwebhooks import Webhook

    receiver.statuses = [302] * 1000
    _, _, gate, _ = await gated(deployment, notifiers["to_pager"])
    await eventually(lambda: receiver.requests)
    await deployment.stop()
    failed, receiver.statuses = len(receiver.requests), []
    await deployment.serve(wiring(notifiers["to_pager"], []))
    await eventually(lambda: len(receiver.requests) > failed, 120)

    headers, body = receiver.requests[-1]
    event = Webhook(SECRET).verify(body, headers)
    assert (event["type"], event["link"]) == ("gate.opened", f"https://review.example.com/gates/{gate.id}")
    assert cf.Gate.model_validate(event["data"]) == gate
    assert len({headers["webhook-id"] for headers, _ in receiver.requests}) == 1


@pytest.mark.parametrize("fault", ["hangs", "raises"])
async def test_broken_notifier_never_holds_a_transaction_up(deployment, fault, monkeypatch):
    for module in ("actions.notify", "instructions"):
        monkeypatch.setattr(f"counterfoil.engine.{module}.NOTIFY_SECONDS", 3600.0)
    calls, returned, release = [], [], asyncio.Event()

    async def broken(item):
        calls.append(item.id)
        if fault == "raises":
            raise RuntimeError("broken")
        try:
            await release.wait()
        finally:
            returned.append(item.id)

    client, tx, gate, sent = await gated(deployment, broken, "rent")
    await eventually(lambda: calls)
    await client.approve(gate.id, by="dana")
    assert (await tx.result(120)).status == "committed"
    assert sent == ["rent"]
    assert returned == []
    release.set()


def test_notifiers_need_no_web_framework():
    code = "import sys; from counterfoil import notify; sys.exit('fastapi' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
