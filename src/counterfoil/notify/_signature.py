"""The Standard Webhooks signature, for webhooks in both directions."""

import base64
import hmac

from counterfoil.model.errors import SetupError

LEAST_KEY_BYTES = 16


def key_of(secret: str) -> bytes:
    try:
        text = secret.strip().removeprefix("whsec_").rstrip("=")
        key = base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
    except (AttributeError, ValueError):
        key = b""
    if len(key) < LEAST_KEY_BYTES:
        raise SetupError(
            f"A Standard Webhooks secret is 'whsec_' and then at least {LEAST_KEY_BYTES} bytes in base64. "
            "Copy the provider's, or make one: echo whsec_$(openssl rand -base64 32)"
        )
    return key


def signature(key: bytes, message_id: str, timestamp: str, body: bytes) -> str:
    signed = f"{message_id}.{timestamp}.".encode() + body
    return "v1," + base64.b64encode(hmac.digest(key, signed, "sha256")).decode()
