"""Calls to Slack's Web API, for the worker's notifier and for the service."""

import asyncio
import logging
import re
import time

import httpx

from counterfoil.model.errors import SetupError
from counterfoil.model.values import Message, clean
from counterfoil.notify._addresses import address

TIMEOUT = 10.0
MOST_RETRY_AFTER = 3600


class SlackRefused(ConnectionError):
    """Slack answered with `ok: false`."""

    def __init__(self, method: str, code: str) -> None:
        super().__init__(f"Slack refused {method}: {code}")
        self.code = code


class SlackApi:
    """Every failure is a `ConnectionError`, whose text has neither the token nor a response URL."""

    def __init__(self, token: str, url: str) -> None:
        if not isinstance(token, str) or not re.fullmatch(r"[!-~]+", token.strip()):
            raise SetupError("The Slack app's token is empty or garbled. Copy its bot token: xoxb-...")
        self._token, self._url = token.strip(), address("The Slack app's api_url", url)
        self._base = str(self._url).rstrip("/") + "/"
        self._limited_until: dict[str, float] = {}
        logging.getLogger("httpx").addFilter(self._may_log)

    async def call(self, method: str, body: Message, *, patience: float = 0) -> Message:
        """It waits up to `patience` seconds for a rate limit to pass, and never calls while one holds."""
        give_up_at = time.monotonic() + patience
        while True:
            until = self._limited_until.get(method, 0.0)
            await asyncio.sleep(max(min(until, give_up_at) - time.monotonic(), 0))
            if until > give_up_at:
                raise ConnectionError(f"Slack's rate limit holds {method} back")
            response = await _post(self._base + method, body, {"authorization": f"Bearer {self._token}"})
            if response.status_code != 429:
                return _answer(method, response)
            self._limited_until[method] = time.monotonic() + _retry_after(response)

    async def respond(self, response_url: str, body: Message) -> None:
        if not self.is_slacks(response_url):
            raise ConnectionError("the response_url is not Slack's")
        if not (response := await _post(response_url, body, {})).is_success:
            raise ConnectionError(f"Slack answered {response.status_code} at the response_url")

    def is_slacks(self, given: str) -> bool:
        """Slack's response URLs are on the host `hooks`, in the domain of its API."""
        try:
            url, api = httpx.URL(given), self._url
            is_at_host = url.host in (api.host, f"hooks.{api.host}")
        except (httpx.InvalidURL, ValueError):
            return False
        return is_at_host and (url.scheme, url.port, url.userinfo) == (api.scheme, api.port, b"")

    def _may_log(self, record: logging.LogRecord) -> bool:
        """Whoever has a response URL can post as the app, and httpx logs the address of each request."""
        urls = (str(each) for each in record.args or () if isinstance(each, httpx.URL))
        return not any(self.is_slacks(url) and not url.startswith(self._base) for url in urls)


async def _post(url: str, body: Message, headers: dict[str, str]) -> httpx.Response:
    headers = {"content-type": "application/json; charset=utf-8", **headers}
    try:
        async with httpx.AsyncClient(timeout=TIMEOUT) as http:
            return await http.post(url, json=body, headers=headers)
    except httpx.HTTPError as error:
        raise ConnectionError(f"Slack didn't answer ({type(error).__name__})") from None


def _answer(method: str, response: httpx.Response) -> Message:
    try:
        answer = response.json() if response.is_success else None
    except ValueError:
        answer = None
    if not isinstance(answer, dict):
        raise ConnectionError(f"{method} got a {response.status_code} that is no answer of Slack's API")
    if answer.get("ok") is not True:
        raise SlackRefused(method, clean(answer.get("error"), 100))
    return answer


def _retry_after(response: httpx.Response) -> int:
    given = response.headers.get("retry-after", "")
    return min(max(int(given), 1), MOST_RETRY_AFTER) if re.fullmatch("[0-9]{1,9}", given) else 1
