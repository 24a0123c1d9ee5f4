"""How a model gets the rest of a long result: from the ledger, so that no tool runs again."""

import json
import re
from collections.abc import Callable

from counterfoil.client.client import Client
from counterfoil.model.errors import Refused
from counterfoil.model.excerpts import Pages, brief
from counterfoil.model.protocol import verbs
from counterfoil.model.reports import Receipt, ToolInfo
from counterfoil.model.values import Message

MORE = "counterfoil_more"
ARGUMENT = {
    MORE: {
        "type": "string",
        "description": "Leave this out, unless an answer was incomplete and gave you a value for it.",
    }
}

_CURSOR = re.compile(r"([1-9][0-9]{0,5})/(\w+)/(.+)")
_REMEDY = f"Copy {MORE} from the answer that was incomplete, or leave it out to make a new call."


def schema_of(tool: ToolInfo) -> Message:
    """Any tool takes the argument. Only reads list it, since a write's result is seldom long."""
    if tool.effect != "read_only":
        return tool.args_schema
    return tool.args_schema | {"properties": tool.args_schema.get("properties", {}) | ARGUMENT}


def split(args: Message) -> tuple[Message, object]:
    """The tool's own arguments, and the cursor if there is one."""
    cursor = args.get(MORE)
    own = {name: value for name, value in args.items() if name != MORE}
    return own, None if cursor in ("", "null") else cursor


def told(receipt: Receipt, through: str | None = None) -> str:
    """A receipt for a model, with the way to the rest of its result: its own tool, or `through` another."""
    return f"{receipt}{_way_on(receipt, Pages(receipt.result), 1, through)}"


async def page(client: Client, cursor: object, tool: str | None, may_read: Callable[[str], bool]) -> str:
    """`tool` is the one that was called, if the result must be its own. `may_read` judges an intent."""
    found = _CURSOR.fullmatch(cursor.strip()) if isinstance(cursor, str) else None
    if not (found and may_read(found[3])):
        raise Refused("invalid_args", f"{MORE!r} names no result of these calls.", _REMEDY, field=MORE)
    receipt = await stored(client, found[3], found[2])
    number, pages = int(found[1]), Pages(receipt.result)
    if tool not in (None, receipt.tool):
        raise Refused("invalid_args", f"{MORE!r} names a result of {receipt.tool}.", _REMEDY, field=MORE)
    if number > len(pages):
        raise Refused("invalid_args", f"That result ends at page {len(pages)}.", _REMEDY, field=MORE)
    return (
        f"{receipt.tool} (step {receipt.step}): page {number} of {len(pages)} of the result that was stored "
        f"for {brief(receipt.args)}. NOTHING NEW WAS RUN.\n"
        f"{pages.text(number)}{_way_on(receipt, pages, number)}"
    )


async def stored(client: Client, intent: str, operation_id: str) -> Receipt:
    return await client._sender.ask(verbs.GetReceipt(intent=intent, op=operation_id))


def argument_for(receipt: Receipt, number: int) -> str:
    return f"{MORE}={json.dumps(f'{number}/{receipt.operation_id}/{receipt.intent}', ensure_ascii=False)}"


def _way_on(receipt: Receipt, pages: Pages, shown: int, through: str | None = None) -> str:
    if shown == len(pages):
        return ""
    call = f"call {through}" if through else "make the same call"
    return f"\nFor the next page, {call} with {argument_for(receipt, shown + 1)}."
