"""From the core's agenda to what a transaction's workflow is told."""

from collections.abc import Iterable
from itertools import islice
from typing import Literal

from counterfoil.authoring.catalog import Catalog, Handler
from counterfoil.core.agenda import Agenda, Todo
from counterfoil.core.facts import Facts
from counterfoil.model.op_record import Op
from counterfoil.model.protocol import names
from counterfoil.model.protocol.answers import as_json
from counterfoil.model.protocol.wire import VERSION, Action, Instructions
from counterfoil.model.states import UNSENT, State
from counterfoil.views import receipts
from counterfoil.views.temporal_ui import details

NOTIFY = "counterfoil.notify"
NOTIFY_SECONDS = 30.0
# Room for the ledger's work around a call.
MARGIN_SECONDS = 45.0
LONGEST_CALL_SECONDS = 30 * 86400.0
FINAL_REPORT_BYTES = 48 * 1024
ACTIONS_AT_ONCE = 200
RECEIPTS_AT_ONCE = 2

HOOKS = {
    "prepare": "normalize",
    "read": "current",
    "lookup": "lookup",
    "recheck": "lookup",
    "verify": "postcondition",
}
_SUMMARIES = {
    "prepare": "work out its terms",
    "read": "is it still so?",
    "lookup": "did it happen?",
    "recheck": "second look",
    "verify": "check it",
}


def instructions_for(
    f: Facts, agenda: Agenda, changed: Iterable[str], *, searchable: bool, takeover: float
) -> Instructions:
    """`changed` names the operations that this change has touched."""
    tx, ledger, status = f.tx, f.shared.ledger_id, f.tx.status.value
    made = Instructions(v=VERSION, ledger=ledger, tx=tx.id, version=f.version, now=f.now, status=status)
    if searchable:
        person = bool(f.open_gates or f.open_cases)
        made["search"] = {"status": status, "agent": tx.agent, "tenant": tx.tenant, "person": person}
    if not tx.active:
        made["done"], made["report"] = True, as_json(receipts.report_page(f, None, FINAL_REPORT_BYTES))
        return made
    made["actions"] = [
        action_for(each, ledger, tx.id, f.ops.get(each.subject), f.rules.catalog, takeover)
        for each in agenda.actions[:ACTIONS_AT_ONCE]
    ]
    finished = (op for op in map(f.ops.__getitem__, changed) if op.place.request and not op.live)
    handed = ((op.id, receipts.to_hand_over(f, op)) for op in islice(finished, RECEIPTS_AT_ONCE))
    if found := {name: as_json(receipt) for name, receipt in handed if receipt}:
        made["receipts"] = found
    if agenda.wake_at is not None:
        made["wake"] = {"at": agenda.wake_at, "why": agenda.why}
    made["live"], made["details"] = {op.id: _waits_for(f, op) for op in f.live_ops()}, details(f)
    return made


def no_transaction() -> Instructions:
    return {"v": VERSION, "done": True}


def activity_name(handler: Handler, kind: str) -> str:
    return handler.name_of(handler.hook_for(HOOKS[kind])) if kind in HOOKS else handler.contract.name


def action_for(
    todo: Todo,
    ledger: str,
    tx: str,
    op: Op | None,
    catalog: Catalog,
    takeover: float = names.TAKEOVER_SECONDS,
) -> Action:
    """Only a notice has no operation."""
    kind, subject, number = todo
    timeout = NOTIFY_SECONDS + MARGIN_SECONDS
    action: Action = {
        "v": VERSION,
        "id": f"{kind}:{subject}:{number}",
        "ledger": ledger,
        "tx": tx,
        "kind": kind,
        "subject": subject,
        "number": number,
        "name": NOTIFY,
        "timeout": timeout,
        "summary": subject,
    }
    if takeover != names.TAKEOVER_SECONDS:
        action["takeover"] = takeover
    if op is None or op.role != "step" or kind in ("lookup", "verify"):
        action["urgent"] = True
    if op is None:
        return action
    handler = catalog.get(op.tool)
    timeout = (handler.contract if handler else op.contract).timeout
    # A send may follow a precondition and a reading; terms may take a hook for each budget.
    calls = {"send": 1 + op.contract.precondition + op.contract.reads_before, "prepare": 4}.get(kind, 1)
    doing = {"undo": "undo ", "confirm": "confirm ", "fix": "correct "}.get(op.role, "")
    action["name"], action["tool"] = activity_name(handler, kind) if handler else op.name, op.tool
    action["queue"] = handler.queue if handler else None
    action["local"] = bool(handler and handler.options["local"]) and kind != "recheck"
    action["timeout"] = min(calls * timeout, LONGEST_CALL_SECONDS) + MARGIN_SECONDS
    action["summary"] = f"{doing}{op.step}: {_SUMMARIES.get(kind) or f'attempt {number}'}"
    return action


def check_action(handler: Handler, ledger: str, recall: str, items: list[int], takeover: float) -> Action:
    """Lookups for some items of a recall. It runs where that handler's own lookup does."""
    action = action_for(Todo("check", recall, items[0]), ledger, "", None, Catalog(()), takeover)
    action["name"], action["queue"] = activity_name(handler, "lookup"), handler.queue
    action["timeout"] = min(2 * len(items) * handler.contract.timeout, LONGEST_CALL_SECONDS) + MARGIN_SECONDS
    action["tool"], action["items"], action["summary"] = (
        handler.key,
        items,
        f"check {len(items)} at the provider",
    )
    return action


def _waits_for(f: Facts, op: Op) -> Literal["gate", "case", "work"]:
    at_gate = not f.open_gates.keys().isdisjoint((op.approval.gate, f.tx.plan_gate))
    # To a caller, a halt is one more wait for a person.
    if op.state in UNSENT and (at_gate or op.stop.halted_by):
        return "gate"
    return "case" if op.state is State.MANUAL_REVIEW else "work"
