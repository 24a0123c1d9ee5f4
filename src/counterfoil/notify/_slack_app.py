"""A notifier for a Slack app: a gate's message has buttons, and follows the gate until it is closed."""

import httpx

from counterfoil.model.errors import SetupError
from counterfoil.model.reports import Case, Gate
from counterfoil.model.values import Message
from counterfoil.notify._addresses import address
from counterfoil.notify._slack_api import SlackApi, SlackRefused
from counterfoil.notify._slack_messages import for_app

# Each is within the time that the runtime gives such a call.
POST_PATIENCE = 15.0
UPDATE_PATIENCE = 4.0

_TOO_LARGE = ("msg_blocks_too_long", "msg_too_long", "invalid_blocks")


class SlackNotifier:
    def __init__(self, api: SlackApi, channel: str, page: httpx.URL) -> None:
        self._api, self._channel, self._page = api, channel, page

    async def __call__(self, item: Gate | Case) -> str:
        place = {"channel": self._channel, "unfurl_links": False, "unfurl_media": False}
        posted = await self._send("chat.postMessage", place, item, POST_PATIENCE)
        # An update needs the channel's id, and the channel may have been given by its name.
        return f"{posted['channel']} {posted['ts']}"

    async def update(self, gate: Gate, notice: str) -> None:
        channel, _, ts = notice.partition(" ")
        await self._send("chat.update", {"channel": channel, "ts": ts}, gate, UPDATE_PATIENCE)

    async def _send(self, method: str, place: Message, item: Gate | Case, patience: float) -> Message:
        try:
            return await self._api.call(method, place | for_app(self._page, item), patience=patience)
        except SlackRefused as refused:
            if refused.code not in _TOO_LARGE:
                raise
        # Not all of Slack's limits are published, and the same message would be refused for ever.
        return await self._api.call(method, place | for_app(self._page, item, title_only=True))


def slack_app(token: str, *, channel: str, api_url: str, review_url: str) -> SlackNotifier:
    """Post as a Slack app, with its bot token. `api_url` is Slack's Web API, and `review_url` the service.

    The buttons work once that service has the same app, as `Service(slack=SlackApp(...))`.
    """
    if not isinstance(channel, str) or not channel.strip():
        raise SetupError("The Slack app's channel is empty. Give its id, such as C0123456789.")
    page = address("A notifier's review_url", review_url)
    return SlackNotifier(SlackApi(token, api_url), channel.strip(), page)
