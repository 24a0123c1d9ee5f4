"""Two conventions of requests and replies, which clients and workers share. Both are a stored format."""

import base64
import json
import zlib
from typing import Any

# Ends the verb of a request with a field that must not be ignored. A worker that is too old to know the
# field doesn't know the verb either, and so refuses.
BINDING = ".2"


def pack(answer: Any) -> str:
    """For an answer that is too large for Temporal as it stands. Those repeat themselves a great deal."""
    return base64.b64encode(zlib.compress(json.dumps(answer).encode())).decode()


def unpack(packed: str) -> Any:
    return json.loads(zlib.decompress(base64.b64decode(packed)))
