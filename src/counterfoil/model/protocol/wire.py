"""What passes through workflows: replies, instructions and actions.

These stay plain JSON, since a workflow must pass on whatever a newer worker put in them.
"""

import base64
import json
import zlib
from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

from counterfoil.model.values import Message

# Ends the verb of a request with a field that must not be ignored. A worker that is too old to know the
# field doesn't know the verb either, and so refuses.
BINDING = ".2"
VERSION = 1
ActionKind = Literal["prepare", "read", "send", "lookup", "verify", "recheck", "notify", "check"]


class Action(TypedDict):
    """An activity for a workflow to run, and that activity's input."""

    v: int
    id: str
    ledger: str
    tx: str
    kind: ActionKind
    subject: str
    number: int
    name: str
    timeout: float
    summary: str
    tool: NotRequired[str]
    queue: NotRequired[str | None]
    local: NotRequired[bool]
    urgent: NotRequired[bool]
    """Whether it goes ahead of new work."""
    takeover: NotRequired[float]
    """How long its worker may be silent."""
    run: NotRequired[str]
    """The run of the workflow that asked for it. The activity adds this."""
    for_recall: NotRequired[bool]
    """A recall's workflow runs it, and has no use for the transaction's instructions."""
    items: NotRequired[list[int]]
    """For a `check`, whose subject is a recall: the places of those to look up."""


class Wake(TypedDict):
    at: float
    why: str


class Progress(TypedDict, total=False):
    tx: str
    version: int
    status: str
    done: bool
    live: dict[str, Literal["gate", "case", "work"]]
    """What each unfinished operation waits for."""
    has_place: bool
    """Whether one more caller may wait in an Update. The workflow itself adds this."""


class Instructions(Progress, total=False):
    """What a transaction's workflow is to do now. Once it is `done`, it has a `report` and no `actions`."""

    v: int
    ledger: str
    now: float
    actions: list[Action]
    wake: Wake
    search: Message
    details: str
    report: Message | None
    receipts: dict[str, Message]
    """Those of the calls that have just finished, by operation, where they may be handed over."""


class Hold(TypedDict):
    """How long an Update waits for a step before it answers."""

    seconds: float
    stop_at_gate: bool
    to_the_end: bool
    """Whether it waits for the whole transaction, as the caller of a one-step plan does."""


class Held(TypedDict, total=False):
    arrived: bool
    """Whether what it waited for has come."""
    receipt: Message
    """The newest, unless the caller has to ask for that."""
    no_place: bool
    """It didn't wait, since too many others do."""


class Reply(TypedDict, total=False):
    """One of the first five fields answers a request. A transaction's workflow also gets `next`."""

    answer: Any
    packed: str
    refusal: Message
    unavailable: str
    retry_in: float
    met: str
    """With `retry_in`: the transaction that the request found under its intent."""
    v: int
    next: Instructions
    held: Held
    """In the reply to an Update that has a `hold`."""
    misdirected: bool
    """Nothing was done: the Update had been withdrawn, or it reached a run that a reset made."""
    report: Message | None
    """In a workflow's result."""
    receipt: Message
    """After a send, for whoever reads the history."""
    status: str
    """After a second look, likewise."""


def has_arrived(progress: Progress, hold: Hold, op: str, version: int) -> bool:
    """`version` is the transaction's, once it had the operation."""
    if progress.get("done"):
        return True
    if (progress.get("version") or 0) < max(version, 1):
        return False
    live = progress["live"]
    if hold["to_the_end"]:
        return hold["stop_at_gate"] and "gate" in live.values()
    return op not in live or (hold["stop_at_gate"] and live[op] == "gate")


def hold_seconds(request: Message) -> float:
    """How long it may wait for its step."""
    return float(request.get("hold", {}).get("seconds", 0))


def retried(request: Message, reply: Reply) -> Message:
    """The request to send after this reply. It must not land in a later transaction of the same intent."""
    return request | {"met": reply["met"]} if "met" in reply else request


def pack(answer: Any) -> str:
    """For an answer that is too large for Temporal as it stands. Those repeat themselves a great deal."""
    return base64.b64encode(zlib.compress(json.dumps(answer).encode())).decode()


def unpack(packed: str) -> Any:
    return json.loads(zlib.decompress(base64.b64decode(packed)))
