"""A provider's webhook, and the proof that a request came from it."""

import hmac
import re
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

from counterfoil.model.errors import Refused, SetupError
from counterfoil.notify._signature import key_of, signature

TOLERANCE_SECONDS = 300


@dataclass
class Webhook:
    """`read` turns the parsed body into evidence: a dict, a list of them, or None. It may be async.

    Give several secrets while one replaces another. With a `tenant`, it speaks only for that tenant.
    """

    read: Callable[[Any], Any]
    _: KW_ONLY
    secret: str | Sequence[str] = field(repr=False)
    scheme: Literal["standard", "stripe"] = "standard"
    tenant: str | None = None

    def __post_init__(self) -> None:
        if self.scheme not in ("standard", "stripe"):
            raise SetupError(f"A webhook's scheme is 'standard' or 'stripe', not {self.scheme!r}.")
        if not callable(self.read):
            raise SetupError("A webhook's first argument is a function from the parsed body to evidence.")
        given = [self.secret] if isinstance(self.secret, str) else [*(self.secret or ())]
        if not given or not all(isinstance(each, str) and each.strip() for each in given):
            raise SetupError("A webhook's secret is empty. Copy it from the provider.")
        self._keys = [each.strip().encode() if self.scheme == "stripe" else key_of(each) for each in given]

    def _verify(self, headers: Mapping[str, str], body: bytes) -> None:
        if self.scheme == "stripe":
            parts = [each.strip().partition("=") for each in headers.get("stripe-signature", "").split(",")]
            sent_at = next((value for name, _, value in parts if name == "t"), "")
            given = [value for name, _, value in parts if name == "v1"]
            expected = [hmac.digest(key, f"{sent_at}.".encode() + body, "sha256").hex() for key in self._keys]
        else:
            sent_at = headers.get("webhook-timestamp", "")
            given = headers.get("webhook-signature", "").split()
            expected = [signature(key, headers.get("webhook-id", ""), sent_at, body) for key in self._keys]
        if not any(hmac.compare_digest(one.encode(), other.encode()) for one in given for other in expected):
            remedy = f"Check the secret, and that the provider signs by the scheme {self.scheme!r}."
            raise Refused("bad_signature", "The signature is missing or doesn't fit the body.", remedy)
        check_recent(sent_at)


def check_recent(sent_at: str) -> None:
    if not re.fullmatch("[0-9]{1,12}", sent_at) or abs(time.time() - int(sent_at)) > TOLERANCE_SECONDS:
        message = f"The timestamp is more than {TOLERANCE_SECONDS} seconds from this server's clock."
        raise Refused("bad_signature", message, "Check both clocks, and send it again.")
