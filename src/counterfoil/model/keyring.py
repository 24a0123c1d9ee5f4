"""Encryption with the keys in COUNTERFOIL_LEDGER_KEY. How a key is derived and named is a stored format."""

import os
from collections.abc import Iterable

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from counterfoil.model.errors import SetupError

VARIABLE = "COUNTERFOIL_LEDGER_KEY"
SHORTEST = 32
HOW_TO_MAKE_ONE = "Make one with `openssl rand -base64 32`."

_NONCE_BYTES = 12


class Keyring:
    """AES-256-GCM. The ledger and Temporal each get a key of their own from each of those given."""

    def __init__(self, keys: Iterable[str] = (), purpose: str = "ledger") -> None:
        self._ciphers: dict[str, AESGCM] = {}
        for key in keys:
            if len(key) < SHORTEST:
                raise SetupError(f"A key in {VARIABLE} has under {SHORTEST} characters. {HOW_TO_MAKE_ONE}")
            self._ciphers[_derived(key, "name")[:4].hex()] = AESGCM(_derived(key, purpose))
        self.names = [*self._ciphers]
        """In the order given. A name says nothing of its key, so it may be stored and shown."""

    @classmethod
    def from_environment(cls, purpose: str = "ledger") -> "Keyring":
        return cls(os.environ.get(VARIABLE, "").replace(",", " ").split(), purpose)

    def encrypt(self, name: str, data: bytes) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._ciphers[name].encrypt(nonce, data, None)

    def decrypt(self, name: str, data: bytes) -> bytes:
        try:
            return self._ciphers[name].decrypt(data[:_NONCE_BYTES], data[_NONCE_BYTES:], None)
        except InvalidTag:
            raise ValueError(f"What was encrypted under the key {name} has been changed since.") from None

    def lack(self, what: str, name: str) -> str:
        has = f"has only {', '.join(self.names)}" if self.names else "isn't set"
        return f"{what} is encrypted under the key named {name}, and {VARIABLE} {has}. Add that key to it."


def _derived(key: str, purpose: str) -> bytes:
    return HKDF(SHA256(), 32, salt=None, info=f"counterfoil.v1.{purpose}".encode()).derive(os.fsencode(key))
