"""The Slack app whose buttons the service answers, and the proof that a request came from Slack."""

import hmac
from collections.abc import Mapping
from dataclasses import dataclass, field

from counterfoil.model.errors import Refused, SetupError
from counterfoil.notify._slack_api import SlackApi
from counterfoil.web._signatures import check_recent


@dataclass(kw_only=True)
class SlackApp:
    """The app that `notify.slack_app` posts as: its bot token, its signing secret, and Slack's Web API."""

    token: str = field(repr=False)
    signing_secret: str = field(repr=False)
    api_url: str

    def __post_init__(self) -> None:
        if not isinstance(self.signing_secret, str) or not self.signing_secret.strip():
            raise SetupError("The Slack app's signing secret is empty. Copy it from the app's settings.")
        self._api = SlackApi(self.token, self.api_url)

    def _verify(self, headers: Mapping[str, str], body: bytes) -> None:
        sent_at, key = headers.get("x-slack-request-timestamp", ""), self.signing_secret.strip().encode()
        expected = "v0=" + hmac.digest(key, f"v0:{sent_at}:".encode() + body, "sha256").hex()
        if not hmac.compare_digest(headers.get("x-slack-signature", "").encode(), expected.encode()):
            remedy = "Check the app's signing secret."
            raise Refused("bad_signature", "The signature is missing or doesn't fit the body.", remedy)
        check_recent(sent_at)
