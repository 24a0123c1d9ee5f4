"""Whether a call has been made, found out without making it."""

import asyncio
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from counterfoil.client import paging
from counterfoil.client.toolbox import Toolbox
from counterfoil.client.transaction import WATCH_SECONDS
from counterfoil.core.scopes import cited_in, is_fresh
from counterfoil.model.errors import Refused
from counterfoil.model.plan import ANOTHER
from counterfoil.model.reports import Receipt, ToolInfo
from counterfoil.model.states import AT_REST, GONE
from counterfoil.model.values import Message

OBSERVER = "counterfoil-onlooker"


class CallVersion(NamedTuple):
    """A call as the model wrote it, or as the host edited it."""

    tool: str
    args: Message


class Past(NamedTuple):
    """What the framework has saved of a call."""

    versions: Sequence[CallVersion] = ()
    """What it was before the host edited it, the model's own first."""
    written_at: datetime | None = None
    """When the model wrote it, if nothing shows that it has been made since."""
    pause: Message | None = None
    """The pause that is being answered, where that may be another call's."""


class Made(NamedTuple):
    version: CallVersion
    receipt: Receipt


async def find(box: Toolbox, past: Past, call_id: str | None) -> Made | None:
    """The version that is live, or else one that failed. It waits for the outcome as a call would."""
    failed = None
    for name, args in past.versions:
        version = CallVersion(name, paging.split(args)[0])
        if name in box.tools and (receipt := await _latest(box, version, past, call_id)):
            made = Made(version, await outcome(box, receipt))
            if made.receipt.current_state not in GONE:
                return made
            failed = made
    return failed


async def is_receipt_of(receipt: Receipt, box: Toolbox, tool: ToolInfo, args: Message) -> bool:
    """The arguments must match both as given and as normalized, since all masked secrets look alike."""
    own = {name: value for name, value in args.items() if (tool.shape, name) != ("repeatable", ANOTHER)}
    is_same_call = (receipt.tool, receipt.another) == (tool.name, cited_in(tool, args))
    if not (is_same_call and own.items() <= receipt.args.items()):
        return False
    return (await box.envelope(tool, args)).args == receipt.args


async def was_amended_to(receipt: Receipt, box: Toolbox, version: CallVersion) -> bool:
    if not (receipt.amended_by and version.tool == receipt.tool and isinstance(version.args, dict)):
        return False
    wanted = await _compared(box, box.tools[receipt.tool], version.args)
    return wanted is not None and wanted.items() <= receipt.args.items()


async def outcome(box: Toolbox, receipt: Receipt) -> Receipt:
    """Its receipt once it is settled, at a gate or held, or when the wait runs out."""
    clock = asyncio.get_running_loop().time
    deadline = clock() + box.wait
    while True:
        receipt = await paging.stored(box.client, receipt.intent, receipt.operation_id)
        if receipt.gate or receipt.halted_by or receipt.current_state in AT_REST or clock() >= deadline:
            return receipt
        await asyncio.sleep(WATCH_SECONDS)


async def _latest(box: Toolbox, version: CallVersion, past: Past, call_id: str | None) -> Receipt | None:
    tool, args = box.tools[version.tool], version.args
    if is_fresh(tool) or (wanted := await _compared(box, tool, args)) is None:
        return None

    def matches(receipt: Receipt) -> bool:
        if (receipt.tool, receipt.another) != (tool.name, cited_in(tool, args)):
            return False
        if past.pause and receipt.step != past.pause["step"]:
            return False
        # A value may be set many times, so a write from before the model spoke is another call's.
        is_older = past.written_at is not None and receipt.requested_at < past.written_at
        if tool.shape == "setter" and is_older and receipt.current_state in AT_REST:
            return False
        return any(wanted.items() <= each.items() for each in (receipt.args, receipt.asked or receipt.args))

    # Reading a report under the agent's own name would mark the failures of its other calls as seen.
    observer = box.client.acting_as(OBSERVER, box.client.tenant)
    found: list[Receipt] = []
    for intent in [past.pause["intent"]] if past.pause else await box.intents_for(tool, args, call_id):
        try:
            if box.has(intent):
                found += filter(matches, (await (await observer.get(intent)).report()).receipts)
        except Refused as refused:
            if refused.code != "not_found":
                raise
    return found[-1] if found else None


async def _compared(box: Toolbox, tool: ToolInfo, given: Message) -> Message | None:
    """The normalized arguments, if they are valid: not cosmetic ones, nor defaults made for each call."""
    try:
        normalized = (await box.envelope(tool, given)).args
    except Refused as refused:
        if refused.code in ("invalid_args", "limit"):
            return None
        raise
    fields = tool.args_schema.get("properties", {})
    generated = {name for name, field in fields.items() if name not in given and "default" not in field}
    return {name: value for name, value in normalized.items() if name not in {*tool.cosmetic, *generated}}
