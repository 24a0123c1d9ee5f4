"""A stand-in for Slack, on localhost. It is written from Slack's documentation, and is not Slack.

It has the Web API methods that Counterfoil calls, with their limits, and sends signed interactions.
"""

import asyncio
import hashlib
import hmac
import html
import itertools
import json
import time
from collections import defaultdict
from contextlib import asynccontextmanager
from urllib.parse import urlencode

import httpx
import uvicorn
from starlette.applications import Starlette
from starlette.responses import JSONResponse, PlainTextResponse
from starlette.routing import Route

from counterfoil._serving import address_of, listen
from tests.support.waiting import eventually

TOKEN, SIGNING_SECRET = "xoxb-for-the-stand-in", "signing-secret-of-the-stand-in"
TEAM, CHANNEL = "T0123ABCD", "C0123456789"
ACK_SECONDS = TRIGGER_SECONDS = 3
RESPONSES_PER_URL = 5


class Refusal(Exception):
    """An answer of 200, with `ok: false`."""


class Slack:
    def __init__(self, url):
        self.url, self.api_url = url, f"{url}/api"
        self.request_url = None
        self.messages, self.views = {}, {}
        self.ephemeral = defaultdict(list)
        self.calls = []
        """Each method or response URL that was called, and when."""
        self.faults = defaultdict(list)
        """For a method's next calls: an error's name, or the seconds of a rate limit."""
        self.response_urls = {}
        self.most_chars = 13_000
        self._triggers, self._numbers = {}, itertools.count(1)

    async def message(self, gate):
        """The one whose buttons are this gate's, once it is posted. An update changes it in place."""
        found = await eventually(lambda: [m for m in self.messages.values() if gate in buttons(m).values()])
        return found[0]

    async def told(self, user, words):
        """The oldest unread ephemeral message of this user that has these words."""
        [first, *_] = await eventually(lambda: [m for m in self.ephemeral[user] if words in text_of(m)])
        self.ephemeral[user].remove(first)
        return text_of(first)

    async def modal(self, user, words):
        await eventually(lambda: user in self.views and words in text_of(self.views[user]))
        return self.views[user]

    def pressing(self, user, message, label, team=TEAM):
        [button] = [each for each in _elements(message) if each["text"]["text"] == label]
        trigger, response = (f"{kind}-{next(self._numbers)}" for kind in ("trigger", "response"))
        self._triggers[trigger] = user, time.monotonic() + TRIGGER_SECONDS
        self.response_urls[response] = [user, message, RESPONSES_PER_URL]
        return {
            "type": "block_actions",
            "user": {"id": user, "username": "dana", "team_id": team},
            "team": {"id": TEAM, "domain": "example"},
            "container": {"type": "message", "message_ts": message["ts"], "channel_id": CHANNEL},
            "channel": {"id": CHANNEL, "name": "approvals"},
            "message": message,
            "trigger_id": trigger,
            "response_url": f"{self.url}/actions/{response}",
            "actions": [button | {"block_id": "b1", "action_ts": f"{time.time():.6f}"}],
        }

    async def press(self, user, message, label, team=TEAM):
        assert (await self.send(self.pressing(user, message, label, team))).status_code == 200

    async def submit(self, user, text):
        """An empty 200 closes the modal."""
        view = self.views.pop(user)
        [block] = [each for each in view["blocks"] if each["type"] == "input"]
        typed = {block["element"]["action_id"]: {"type": "plain_text_input", "value": text}}
        view |= {"state": {"values": {block["block_id"]: typed}}}
        who = {"user": {"id": user, "team_id": TEAM}, "team": {"id": TEAM}}
        answer = await self.send({"type": "view_submission", "view": view, "response_urls": [], **who})
        assert (answer.status_code, answer.content) == (200, b"")

    async def send(self, payload, *, secret=SIGNING_SECRET, age=0, tamper=lambda body: body):
        body, at = urlencode({"payload": json.dumps(payload)}), str(int(time.time() - age))
        signature = hmac.new(secret.encode(), f"v0:{at}:{body}".encode(), hashlib.sha256).hexdigest()
        headers = {
            "Content-Type": "application/x-www-form-urlencoded",
            "X-Slack-Request-Timestamp": at,
            "X-Slack-Signature": f"v0={signature}",
        }
        async with httpx.AsyncClient(timeout=ACK_SECONDS, trust_env=False) as http:
            return await http.post(self.request_url, content=tamper(body), headers=headers)

    async def _api(self, request):
        method = request.path_params["method"]
        self.calls.append((method, time.monotonic()))
        fault = self.faults[method].pop(0) if self.faults[method] else None
        if isinstance(fault, int):
            return JSONResponse({"ok": False, "error": "ratelimited"}, 429, {"Retry-After": str(fault)})
        try:
            _need(not fault, fault)
            _need(request.headers.get("authorization") == f"Bearer {TOKEN}", "invalid_auth")
            _need(request.headers["content-type"].startswith("application/json"), "invalid_post_type")
            handle = getattr(self, "_" + method.replace(".", "_").lower())
            return JSONResponse({"ok": True, **handle(await request.json())})
        except Refusal as refusal:
            return JSONResponse({"ok": False, "error": str(refusal)})

    async def _respond(self, request):
        self.calls.append(("response_url", time.monotonic()))
        assert "authorization" not in request.headers
        found = self.response_urls.get(request.path_params["name"])
        if not found or not found[2]:
            return PlainTextResponse("used_url" if found else "expired_url", 404)
        found[2] -= 1
        (user, original, _), body = found, await request.json()
        self._check_message(body)
        if body.get("replace_original", True):
            original.update(body)
        else:
            assert body.get("response_type", "ephemeral") == "ephemeral"
            self.ephemeral[user].append(body)
        return PlainTextResponse("ok")

    def _chat_postmessage(self, body):
        _need(body["channel"] in (CHANNEL, "#approvals"), "channel_not_found")
        self._check_message(body)
        ts = f"1700000000.{next(self._numbers):06}"
        self.messages[ts] = {"ts": ts, "text": body["text"], "blocks": body["blocks"]}
        return {"channel": CHANNEL, "ts": ts}

    def _chat_update(self, body):
        _need(body["channel"] == CHANNEL, "channel_not_found")
        _need(body["ts"] in self.messages, "message_not_found")
        self._check_message(body)
        self.messages[body["ts"]].update(text=body["text"], blocks=body["blocks"])
        return {"channel": CHANNEL, "ts": body["ts"]}

    def _chat_postephemeral(self, body):
        _need(body["channel"] == CHANNEL, "channel_not_found")
        self._check_message(body)
        self.ephemeral[body["user"]].append(body)
        return {}

    def _views_open(self, body):
        _need(body["trigger_id"] in self._triggers, "invalid_trigger_id")
        user, until = self._triggers.pop(body["trigger_id"])
        _need(time.monotonic() < until, "expired_trigger_id")
        self.views[user] = _checked_view(body["view"]) | {"id": f"V{next(self._numbers)}"}
        return {"view": self.views[user]}

    def _views_update(self, body):
        user = next((user for user, view in self.views.items() if view["id"] == body["view_id"]), None)
        _need(user, "not_found")
        self.views[user] = _checked_view(body["view"]) | {"id": body["view_id"]}
        return {"view": self.views[user]}

    def _check_message(self, body):
        _need(len(body["text"]) <= 4000, "msg_too_long")
        _check_blocks(body["blocks"], 50, "invalid_blocks")
        _need(len(json.dumps(body["blocks"])) <= self.most_chars, "msg_blocks_too_long")


def text_of(surface):
    """What a person reads in a message or a modal."""
    return "\n".join(html.unescape(each["text"]["text"]) for each in surface["blocks"] if "text" in each)


def buttons(message):
    return {each["text"]["text"]: each["value"] for each in _elements(message)}


def _elements(message):
    return [element for block in message["blocks"] for element in block.get("elements", ())]


def _need(condition, error):
    if not condition:
        raise Refusal(error)


def _is_text(text, most, kinds=("plain_text",)):
    return text["type"] in kinds and 0 < len(text["text"]) <= most


def _check_blocks(blocks, most, error):
    _need(0 < len(blocks) <= most, error)
    for block in blocks:
        if block["type"] == "section":
            _need(_is_text(block["text"], 3000, ("plain_text", "mrkdwn")), error)
        elif block["type"] == "input":
            _need(_is_text(block["label"], 2000) and block["element"]["max_length"] <= 3000, error)
        else:
            elements = block["elements"]
            _need(block["type"] == "actions" and 0 < len(elements) <= 25, error)
            _need(len({each["action_id"] for each in elements}) == len(elements), error)
            _need(all(_is_text(each["text"], 75) and len(each["value"]) <= 2000 for each in elements), error)


def _checked_view(view):
    error = "invalid_arguments"
    _check_blocks(view["blocks"], 100, error)
    _need(view["type"] == "modal" and len(view.get("private_metadata", "")) <= 3000, error)
    _need(all(_is_text(view[name], 24) for name in {"title", *view.keys() & {"submit", "close"}}), error)
    _need("submit" in view or all(each["type"] != "input" for each in view["blocks"]), error)
    return view


@asynccontextmanager
async def running():
    with listen("127.0.0.1", 0) as listener:
        slack = Slack(f"http://{address_of(listener)}")
        routes = [
            Route("/api/{method}", slack._api, methods=["POST"]),
            Route("/actions/{name}", slack._respond, methods=["POST"]),
        ]
        config = uvicorn.Config(
            Starlette(routes=routes), log_config=None, access_log=False, lifespan="off", ws="none"
        )
        server = uvicorn.Server(config)
        serving = asyncio.create_task(server._serve([listener]))
        try:
            yield slack
        finally:
            server.should_exit = True
            await serving
