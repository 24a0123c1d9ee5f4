"""Signed decisions. What is signed is a stored format: a prefix, then the message as canonical JSON."""

import base64
from collections.abc import Mapping
from typing import Any

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from counterfoil.model.errors import Refused, SetupError
from counterfoil.model.values import Message, spelled

PUBLIC = "ed25519:"
PRIVATE = "ed25519-private:"


def new_key() -> str:
    return PRIVATE + _text(Ed25519PrivateKey.generate().private_bytes_raw())


def public_key(private: str) -> str:
    return PUBLIC + _text(_private(private).public_key().public_bytes_raw())


def sign(private: str, verb: str, message: Mapping[Any, Any]) -> Message:
    return {**message} | {"signature": _text(_private(private).sign(_signed_bytes(verb, message)))}


def is_signed(keys: tuple[str, ...], verb: str, message: Mapping[Any, Any]) -> bool:
    for key in keys:
        try:
            read_public(key).verify(_bytes(message["signature"]), _signed_bytes(verb, message))
        except (InvalidSignature, KeyError, ValueError, TypeError):
            continue
        return True
    return False


def read_public(key: str) -> Ed25519PublicKey:
    try:
        return Ed25519PublicKey.from_public_bytes(_bytes(key.strip().removeprefix(PUBLIC)))
    except ValueError:
        raise SetupError(
            f"An approver's key must be a public one, starting {PUBLIC!r}: see `counterfoil keygen`."
        ) from None


def _private(key: str) -> Ed25519PrivateKey:
    try:
        if not key.strip().startswith(PRIVATE):
            raise ValueError
        return Ed25519PrivateKey.from_private_bytes(_bytes(key.strip().removeprefix(PRIVATE)))
    except ValueError:
        message = f"The signing key is not a private key, which starts {PRIVATE!r}."
        remedy = "Make one with `counterfoil keygen`."
        raise Refused("invalid_args", message, remedy, field="signing_key") from None


def _signed_bytes(verb: str, message: Mapping[Any, Any]) -> bytes:
    fields = {name: value for name, value in message.items() if name != "signature" and value is not None}
    return f"counterfoil.v1.{verb}.{spelled(fields)}".encode()


def _text(raw: bytes) -> str:
    return base64.b64encode(raw).decode()


def _bytes(text: str) -> bytes:
    return base64.b64decode(text, validate=True)
