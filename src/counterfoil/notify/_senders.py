"""Notifiers for Slack and for signed webhooks."""

import html
import json
import logging
import time
from collections.abc import Awaitable, Callable
from urllib.parse import quote

import httpx

from counterfoil._spelling import safe
from counterfoil.model.errors import SetupError
from counterfoil.model.reports import Case, Gate
from counterfoil.model.values import Message, clean
from counterfoil.notify._signature import key_of, signature
from counterfoil.views.phrases import money, total

Notifier = Callable[[Gate | Case], Awaitable[None]]

TIMEOUT = 10.0
SLACK_STEPS = 5
# Slack refuses a section of over 3,000 characters, and escaping can make one character five.
SLACK_CHARS = 590


def slack(url: str, *, review_url: str) -> Notifier:
    """Post to a Slack incoming webhook. `review_url` is where people reach `counterfoil serve`."""
    post, page = _poster(url), _address("review_url", review_url)

    async def notify_slack(item: Gate | Case) -> None:
        title, *lines = (html.escape(clean(safe(line), SLACK_CHARS), quote=False) for line in _lines(item))
        blocks: list[Message] = [
            {"type": "section", "text": {"type": "plain_text", "text": line, "emoji": False}}
            for line in (title, *lines)
        ]
        link = f"<{_link(page, item)}|Review it> by {item.deadline:%d %b %H:%M} UTC"
        blocks.append({"type": "section", "text": {"type": "mrkdwn", "text": link}})
        message = {"text": title, "mrkdwn": False, "unfurl_links": False, "blocks": blocks}
        await post(json.dumps(message).encode(), {})

    return notify_slack


def webhook(url: str, *, secret: str, review_url: str | None = None) -> Notifier:
    """Post the gate or case as JSON, signed as Standard Webhooks says."""
    post, key = _poster(url), key_of(secret)
    page = None if review_url is None else _address("review_url", review_url)

    async def notify_webhook(item: Gate | Case) -> None:
        raised = item.raised if isinstance(item, Case) else 1
        case_event = "case.raised" if raised > 1 else "case.opened"
        event = {
            "type": "gate.opened" if isinstance(item, Gate) else case_event,
            "timestamp": item.opened_at.isoformat(),
            "link": page and _link(page, item),
            "data": item.model_dump(mode="json"),
        }
        # The same id for each retry, so that the receiver can drop repeats.
        body, name, now = json.dumps(event).encode(), f"{item.id}_{raised}", str(int(time.time()))
        signed = signature(key, name, now, body)
        await post(body, {"webhook-id": name, "webhook-timestamp": now, "webhook-signature": signed})

    return notify_webhook


def _lines(item: Gate | Case) -> list[str]:
    name = f"{item.intent} ({item.tenant})" if item.tenant else item.intent
    asked = f"Asked by {item.agent}." + (f" It needs the role {item.role}." if item.role else "")
    if isinstance(item, Case):
        title = f"{'Still needs' if item.raised > 1 else 'Needs'} a person: {name}"
        return [title, item.summary or item.kind, _call(item.tool, item.args, money(item)), asked]
    released = [*item.steps, *item.confirms]
    steps = [_call(each.tool, each.args, money(each)) for each in released[:SLACK_STEPS]]
    if len(released) > SLACK_STEPS:
        steps.append(f"and {len(released) - SLACK_STEPS} more steps")
    if len(released) > 1 and (in_all := total(item)):
        steps.append(f"In all: {in_all}")
    return [f"Awaiting approval: {name}", f"{item.rule}.", *steps, asked]


def _call(tool: str, args: Message, amount: str | None) -> str:
    return f"{tool}{f', {amount}' if amount else ''}: {json.dumps(args, ensure_ascii=False)}"


def _link(page: httpx.URL, item: Gate | Case) -> str:
    return f"{str(page).rstrip('/')}/{'gates' if isinstance(item, Gate) else 'cases'}/{quote(item.id)}"


def _address(name: str, given: str) -> httpx.URL:
    try:
        url = httpx.URL(given.strip())
        if url.scheme in ("http", "https") and url.host:
            return url
    except (AttributeError, httpx.InvalidURL):
        pass
    raise SetupError(f"A notifier's {name} must be a whole address, starting with https:// or http://.")


def _poster(given: str) -> Callable[[bytes, dict[str, str]], Awaitable[None]]:
    url = _address("url", given)
    # A Slack webhook's address is its secret, and httpx logs the address of each request.
    logging.getLogger("httpx").addFilter(lambda record: str(url) not in map(str, record.args or ()))

    async def post(body: bytes, headers: dict[str, str]) -> None:
        headers = {"content-type": "application/json", **headers}
        try:
            async with (
                httpx.AsyncClient(timeout=TIMEOUT) as http,
                http.stream("POST", url, content=body, headers=headers) as response,
            ):
                if not response.is_success:
                    raise ConnectionError(f"{url.host} answered {response.status_code}")
        except httpx.HTTPError as error:
            raise ConnectionError(f"{url.host} didn't answer ({type(error).__name__})") from None

    return post
