"""Encrypts what Temporal stores, under COUNTERFOIL_LEDGER_KEY. See docs/encryption.md."""

from collections.abc import Sequence

from temporalio.api.common.v1 import Payload
from temporalio.converter import DataConverter, PayloadCodec

from counterfoil.model.errors import SetupError
from counterfoil.model.keyring import HOW_TO_MAKE_ONE, VARIABLE, Keyring

__all__ = ["converter"]

# A stored format.
_ENCODING = b"binary/counterfoil-encrypted"


def converter() -> DataConverter:
    """For `Client.connect(data_converter=...)`, or COUNTERFOIL_DATA_CONVERTER=counterfoil.codec:converter."""
    if not (keys := Keyring.from_environment("temporal")).names:
        raise SetupError(f"Counterfoil's codec needs a key in {VARIABLE}. {HOW_TO_MAKE_ONE}")
    return DataConverter(payload_codec=_Codec(keys))


class _Codec(PayloadCodec):
    def __init__(self, keys: Keyring) -> None:
        self._keys = keys

    async def encode(self, payloads: Sequence[Payload]) -> list[Payload]:
        name = self._keys.names[0]
        about = {"encoding": _ENCODING, "encryption-key-id": name.encode()}
        return [
            Payload(metadata=about, data=self._keys.encrypt(name, each.SerializeToString()))
            for each in payloads
        ]

    async def decode(self, payloads: Sequence[Payload]) -> list[Payload]:
        """What was stored before the codec came, or sent by the `temporal` command, passes as it is."""
        return [
            self._opened(each) if each.metadata.get("encoding") == _ENCODING else each for each in payloads
        ]

    def _opened(self, payload: Payload) -> Payload:
        if (name := payload.metadata["encryption-key-id"].decode()) not in self._keys.names:
            raise SetupError(self._keys.lack("A message in Temporal", name))
        return Payload.FromString(self._keys.decrypt(name, payload.data))
