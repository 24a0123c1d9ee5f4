"""Notifiers for Slack's incoming webhooks and for signed webhooks."""

import json
import logging
import time
from collections.abc import Awaitable, Callable

import httpx

from counterfoil.model.reports import Case, Gate
from counterfoil.notify._addresses import address, link
from counterfoil.notify._signature import key_of, signature
from counterfoil.notify._slack_messages import for_webhook

Notifier = Callable[[Gate | Case], Awaitable[None]]

TIMEOUT = 10.0


def slack(url: str, *, review_url: str) -> Notifier:
    """Post to a Slack incoming webhook. `review_url` is where people reach `counterfoil serve`."""
    post, page = _poster(url), address("A notifier's review_url", review_url)

    async def notify_slack(item: Gate | Case) -> None:
        await post(json.dumps(for_webhook(page, item) | {"unfurl_links": False}).encode(), {})

    return notify_slack


def webhook(url: str, *, secret: str, review_url: str | None = None) -> Notifier:
    """Post the gate or case as JSON, signed as Standard Webhooks says."""
    post, key = _poster(url), key_of(secret)
    page = None if review_url is None else address("A notifier's review_url", review_url)

    async def notify_webhook(item: Gate | Case) -> None:
        raised = item.raised if isinstance(item, Case) else 1
        case_event = "case.raised" if raised > 1 else "case.opened"
        event = {
            "type": "gate.opened" if isinstance(item, Gate) else case_event,
            "timestamp": item.opened_at.isoformat(),
            "link": page and link(page, item),
            "data": item.model_dump(mode="json"),
        }
        # The same id for each retry, so that the receiver can drop repeats.
        body, name, now = json.dumps(event).encode(), f"{item.id}_{raised}", str(int(time.time()))
        signed = signature(key, name, now, body)
        await post(body, {"webhook-id": name, "webhook-timestamp": now, "webhook-signature": signed})

    return notify_webhook


def _poster(given: str) -> Callable[[bytes, dict[str, str]], Awaitable[None]]:
    url = address("A notifier's url", given)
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
