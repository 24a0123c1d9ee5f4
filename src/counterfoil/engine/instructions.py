"""The message that tells a workflow what to do next. Histories hold it, so it is a stored format."""

from counterfoil.authoring.catalog import Handler
from counterfoil.core.agenda import Action, Agenda
from counterfoil.core.facts import Facts
from counterfoil.model.op_record import Op
from counterfoil.model.states import UNSENT, State
from counterfoil.model.values import Message
from counterfoil.views import receipts
from counterfoil.views.temporal_ui import details

VERSION = 1
NOTIFY = "counterfoil.notify"
NOTIFY_SECONDS = 30.0
# Room for the ledger's work around a call.
MARGIN_SECONDS = 45.0
LONGEST_CALL_SECONDS = 30 * 86400.0
FINAL_REPORT_BYTES = 48 * 1024
ACTIONS_AT_ONCE = 200

HOOKS = {"prepare": "normalize", "lookup": "lookup", "recheck": "lookup", "verify": "postcondition"}
_SUMMARIES = {
    "prepare": "work out its terms",
    "lookup": "did it happen?",
    "recheck": "second look",
    "verify": "check it",
}


def next_message(f: Facts, agenda: Agenda, searchable: bool) -> Message:
    tx = f.tx
    message: Message = {
        "v": VERSION,
        "ledger": f.shared.ledger_id,
        "tx": tx.id,
        "version": f.version,
        "now": f.now,
    }
    message["status"] = tx.status.value
    if searchable:
        person = bool(f.open_gates or f.open_cases)
        message["search"] = {
            "status": tx.status.value,
            "agent": tx.agent,
            "tenant": tx.tenant,
            "person": person,
        }
    if not tx.active:
        return message | {"done": True, "report": receipts.report_page(f, None, FINAL_REPORT_BYTES)}
    message["actions"] = [_action(f, each) for each in agenda.actions[:ACTIONS_AT_ONCE]]
    if agenda.wake_at is not None:
        message["wake"] = {"at": agenda.wake_at, "why": agenda.why}
    message["live"] = {op.id: _waits_for(f, op) for op in f.live_ops()}
    message["details"] = details(f)
    return message


def no_transaction() -> Message:
    return {"v": VERSION, "done": True}


def activity_name(handler: Handler, kind: str) -> str:
    return handler.name_of(HOOKS[kind]) if kind in HOOKS else handler.contract.name


def op_action(action: Action, ledger: str, tx: str, op: Op, handler: Handler | None) -> Message:
    kind = action.kind
    timeout = (handler.contract if handler else op.contract).timeout
    # A send may follow a precondition; terms may take a hook for each budget.
    calls = {"send": 1 + op.contract.precondition, "prepare": 4}.get(kind, 1)
    doing = {"undo": "undo", "confirm": "confirm", "fix": "correct"}.get(op.role)
    subject = f"{doing} {op.step}" if doing else op.step
    return _common(action, ledger, tx) | {
        "name": activity_name(handler, kind) if handler else op.name,
        "tool": op.tool,
        "queue": handler.queue if handler else None,
        "local": bool(handler and handler.options["local"]) and kind != "recheck",
        "timeout": min(calls * timeout, LONGEST_CALL_SECONDS) + MARGIN_SECONDS,
        "summary": f"{subject}: {_SUMMARIES.get(kind) or f'attempt {action.number}'}",
    }


def _action(f: Facts, action: Action) -> Message:
    if action.kind == "notify":
        own = {"name": NOTIFY, "timeout": NOTIFY_SECONDS + MARGIN_SECONDS, "summary": action.subject}
        return _common(action, f.shared.ledger_id, f.tx.id) | own
    op = f.ops[action.subject]
    return op_action(action, f.shared.ledger_id, f.tx.id, op, f.rules.catalog.get(op.tool))


def _common(action: Action, ledger: str, tx: str) -> Message:
    return {"v": VERSION, "id": ":".join(map(str, action)), "ledger": ledger, "tx": tx, **action._asdict()}


def _waits_for(f: Facts, op: Op) -> str:
    if op.state in UNSENT and not f.open_gates.keys().isdisjoint((op.approval.gate, f.tx.plan_gate)):
        return "gate"
    return "case" if op.state is State.MANUAL_REVIEW else "work"
