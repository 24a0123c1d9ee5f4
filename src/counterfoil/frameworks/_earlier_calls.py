"""Whether a call has been made, found out without making it."""

import asyncio

from counterfoil.client import paging
from counterfoil.client.toolbox import Toolbox
from counterfoil.client.transaction import WATCH_SECONDS
from counterfoil.core.scopes import cited_in, is_fresh
from counterfoil.model.errors import Refused
from counterfoil.model.plan import ANOTHER
from counterfoil.model.reports import Receipt, ToolInfo
from counterfoil.model.states import AT_REST
from counterfoil.model.values import Message

OBSERVER = "counterfoil-onlooker"


async def find(box: Toolbox, tool: ToolInfo, args: Message, call_id: str | None) -> Receipt | None:
    """The latest receipt for these arguments. It waits for the outcome as the call itself would."""
    if is_fresh(tool):
        return None
    try:
        wanted = _compared(tool, args, (await box.envelope(tool, args)).args)
    except Refused as refused:
        if refused.code in ("invalid_args", "limit"):
            return None
        raise

    # Reading a report under the agent's own name would mark the failures of its other calls as seen.
    observer = box.client.acting_as(OBSERVER, box.client.tenant)
    found: list[Receipt] = []
    cited = cited_in(tool, args)
    for intent in await box.intents_for(tool, args, call_id):
        try:
            report = await (await observer.get(intent)).report()
        except Refused as refused:
            if refused.code == "not_found":
                continue
            raise
        ours = (each for each in report.receipts if (each.tool, each.another) == (tool.name, cited))
        found += [each for each in ours if wanted.items() <= each.args.items()]
    return await _outcome(box, found[-1]) if found else None


async def is_receipt_of(receipt: Receipt, box: Toolbox, tool: ToolInfo, args: Message) -> bool:
    """The arguments must match both as given and as normalized, since all masked secrets look alike."""
    own = {name: value for name, value in args.items() if (tool.shape, name) != ("repeatable", ANOTHER)}
    is_same_call = (receipt.tool, receipt.another) == (tool.name, cited_in(tool, args))
    if not (is_same_call and own.items() <= receipt.args.items()):
        return False
    return (await box.envelope(tool, args)).args == receipt.args


async def _outcome(box: Toolbox, receipt: Receipt) -> Receipt:
    clock = asyncio.get_running_loop().time
    deadline = clock() + box.wait
    while True:
        receipt = await paging.stored(box.client, receipt.intent, receipt.operation_id)
        if receipt.gate or receipt.current_state in AT_REST or clock() >= deadline:
            return receipt
        await asyncio.sleep(WATCH_SECONDS)


def _compared(tool: ToolInfo, given: Message, normalized: Message) -> Message:
    """The arguments to compare: not cosmetic ones, nor defaults that are generated for each call."""
    fields = tool.args_schema.get("properties", {})
    generated = {name for name, field in fields.items() if name not in given and "default" not in field}
    return {name: value for name, value in normalized.items() if name not in {*tool.cosmetic, *generated}}
