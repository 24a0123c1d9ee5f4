"""What an MCP client is shown: the tools, and the results of calling them."""

import json
from urllib.parse import quote

from mcp import types

from counterfoil.client import paging, toolbox
from counterfoil.client.toolbox import description, explained
from counterfoil.model.errors import Refused, Unavailable
from counterfoil.model.excerpts import fits_brief
from counterfoil.model.plan import Plan
from counterfoil.model.reports import BRIEF_STEPS, Envelope, Receipt, Report, ToolInfo
from counterfoil.model.states import GONE, Status
from counterfoil.model.values import Message

PREFIX = "counterfoil/"
RECEIPTS = "counterfoil_receipts"
SUBMIT = "counterfoil_submit_plan"
COMMIT = "counterfoil_commit"
ABORT = "counterfoil_abort"

INSTRUCTIONS = (
    "These tools act on the real world, and each answers with a receipt. If a receipt says UNKNOWN, or a "
    "call times out, it may have happened: never try it another way. Repeating the same call is safe, and "
    f"{RECEIPTS} says where things stand. Only a person can approve a step, and not from here."
)
MAY_ASK_AGAIN = "Once its cause is put right, the same call asks a person again, ten times an hour at most."
WAS_AWAITED = "It was done for your earlier call, which was waiting when you last made it."
_HELD = (
    "HELD. Its agent has been halted, so what is unsent stays so, approved or not. "
    "Stop, and don't try another way. Only a person can release it."
)


def offered(tool: ToolInfo) -> types.Tool:
    reads = tool.effect == "read_only"
    lasting = tool.effect == "irreversible" or (not tool.can_undo and bool(tool.residue))
    contract = tool.model_dump(mode="json", exclude={"name", "description", "args_schema", "warnings"})
    return types.Tool(
        name=tool.name,
        description=description(tool),
        input_schema=paging.schema_of(tool),
        annotations=_hints(reads=reads, destroys=lasting),
        _meta={f"{PREFIX}contract": contract},
    )


def built_in_tools() -> list[types.Tool]:
    plan = Plan.model_json_schema()
    del plan["properties"]["intent"]
    intent = {"intent": {"type": "string", "description": "The transaction, as an earlier answer named it."}}
    despite = {
        "type": "array",
        "items": {"type": "string"},
        "description": "Failed steps that the work can do without. Any other failure undoes it all.",
    }
    return [
        types.Tool(
            name=RECEIPTS,
            description="Read what is confirmed, what is unknown, and what is permitted next. With no "
            "intent, it reads the open transaction, or lists the latest ones. It changes nothing.",
            input_schema=_object(intent | paging.ARGUMENT),
            annotations=_hints(reads=True, outside=False),
        ),
        types.Tool(
            name=SUBMIT,
            description="Run several steps that take effect together or are undone together, as a "
            "transaction of their own. Each step calls one of the other tools. The same plan runs only once.",
            input_schema=plan,
            annotations=_hints(destroys=True),
        ),
        types.Tool(
            name=COMMIT,
            description="Finish the open transaction, and keep what it did. It takes no calls afterwards.",
            input_schema=_object({"despite": despite}),
            annotations=_hints(destroys=True),
        ),
        types.Tool(
            name=ABORT,
            description="Give up the open transaction, or the unfinished one with this intent. What it did "
            "is undone, where that is possible.",
            input_schema=_object(intent),
            annotations=_hints(destroys=True),
        ),
    ]


def undo_tool() -> types.Tool:
    return types.Tool(
        name=toolbox.UNDO,
        description=toolbox.UNDO_DESCRIPTION,
        input_schema=toolbox.UNDO_SCHEMA,
        annotations=_hints(destroys=True),
    )


def of_receipt(
    receipt: Receipt, envelope: Envelope | None, review_url: str | None, *notes: str, undoing: bool = False
) -> types.CallToolResult:
    gates = [receipt.gate] if receipt.gate and not receipt.halted_by else []
    lines, data = _links(review_url, gates, [receipt.case] if receipt.case else [])
    data |= {"receipt": receipt.model_dump(mode="json")}
    if envelope:
        # It comes from a separate check, so its forecast says nothing of this call.
        terms = envelope.model_dump(mode="json", exclude={"forecast", "reason", "result"})
        data["envelope"] = terms | {"step": receipt.step}
    # A client may refuse an argument that the tool doesn't list.
    text = paging.told(receipt, None if receipt.effect == "read_only" else RECEIPTS)
    if receipt.replayed and receipt.confirmed_at and "another" in receipt.permitted:
        text += f"\nThat was at {receipt.confirmed_at:%Y-%m-%d %H:%M:%S} UTC. Things may have changed since."
    if gates:
        lines.append("Once it is decided, the very same call gets its outcome. That sends nothing.")
    failed = receipt.current_state in GONE and not undoing
    return result("\n".join([text, *notes, *lines, f"Intent: {receipt.intent}"]), data, failed=failed)


def earlier_failure(receipt: Receipt) -> str:
    return f"An earlier try of this call failed: {json.dumps(receipt.reason, ensure_ascii=False)}"


def of_report(
    report: Report, review_url: str | None, *advice: str, expects_commit: bool = False
) -> types.CallToolResult:
    failed = expects_commit and report.status in (Status.COMPENSATED, Status.REJECTED)
    cut = [each for each in report.receipts if not fits_brief(each.result)][-BRIEF_STEPS:]
    hints = [
        f"For all that {each.step} returned, call {RECEIPTS} with {paging.argument_for(each, 1)}."
        for each in cut
    ]
    notes = dict.fromkeys(gate.earlier_denials[-1] for gate in report.gates if gate.earlier_denials)
    said = [f"Earlier: {json.dumps(note, ensure_ascii=False)}" for note in notes]
    is_held = any(each.halted_by for each in report.receipts)
    gates, cases = [each.id for each in report.gates], [each.id for each in report.cases]
    lines, data = ([_HELD], {}) if is_held else _links(review_url, gates, cases)
    text = "\n".join([str(report), *advice, *said[:BRIEF_STEPS], *lines[:BRIEF_STEPS], *hints])
    return result(text, data | {"report": report.model_dump(mode="json")}, failed=failed)


def how_to_ask_again(plan: Report) -> list[str]:
    """A scope won't run a plan again if that would repeat a step that has no business key."""
    sent_back = [each.step for each in plan.receipts if each.sent_back_by][:BRIEF_STEPS]
    if not (plan.ended and sent_back and plan.done):
        return []
    return [
        f"To ask again, ask for just what was sent back ({', '.join(sent_back)}), in a call or a plan of its "
        "own. Leave out the steps that are done: with them, it may not ask again, or may do them twice."
    ]


def of_page(text: str) -> types.CallToolResult:
    return result(text, {"page": text})


def of_error(error: Refused | Unavailable) -> types.CallToolResult:
    if isinstance(error, Unavailable):
        return result(explained(error), {"unavailable": str(error)})
    return result(explained(error), {"refusal": error.refusal.model_dump()}, failed=error.code != "busy")


def result(text: str, data: Message, *, failed: bool = False) -> types.CallToolResult:
    """Clients take an error as proof that nothing happened, so an open outcome is never an error."""
    return types.CallToolResult(
        content=[types.TextContent(type="text", text=text)],
        structured_content=data,
        is_error=failed,
        _meta={f"{PREFIX}{name}": value for name, value in data.items()},
    )


def _links(review_url: str | None, gates: list[str], cases: list[str]) -> tuple[list[str], Message]:
    """For the model to pass on, and for the host. Whoever opens one still has to sign in."""
    paths = dict.fromkeys(gates, "gates") | dict.fromkeys(cases, "cases")
    links = {name: f"{review_url}/{path}/{quote(name)}" for name, path in paths.items() if review_url}
    lines = [f"A person can decide it at {link} (give them this link)." for link in links.values()]
    return lines, {"links": links} if links else {}


def _hints(*, reads: bool = False, destroys: bool = False, outside: bool = True) -> types.ToolAnnotations:
    return types.ToolAnnotations(
        read_only_hint=reads, destructive_hint=destroys, idempotent_hint=True, open_world_hint=outside
    )


def _object(properties: Message) -> Message:
    return {"type": "object", "properties": properties, "additionalProperties": False}
