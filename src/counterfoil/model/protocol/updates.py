"""The requests that go straight to a transaction's running workflow, as Updates."""

from typing import Literal, NotRequired

from pydantic import TypeAdapter
from typing_extensions import TypedDict

from counterfoil.model.protocol.wire import Hold


class _Write(TypedDict):
    verb: Literal["call", "call.2", "undo_call", "commit", "commit.2", "abort"]
    id: str
    hold: NotRequired[Hold]


class _Wait(TypedDict):
    verb: Literal["hand_over"]
    id: str
    hold: Hold
    op: str
    repeated: bool
    version: int


_MAY_WAIT = ("call", "call.2", "undo_call", "hand_over")
_SHAPES: TypeAdapter[_Write | _Wait] = TypeAdapter(_Write | _Wait)


def check_update(request: object) -> None:
    """Raises ValueError unless it has what the workflow itself reads. A worker checks the rest."""
    given = _SHAPES.validate_python(request, strict=True)
    if "hold" in given and (given["verb"] not in _MAY_WAIT or not given["hold"]["seconds"] >= 0):
        raise ValueError("Only a call can wait for its step, and for no less than 0 seconds.")
