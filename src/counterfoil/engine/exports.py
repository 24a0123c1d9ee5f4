"""All that the ledger holds of one transaction, with its secrets masked."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from pydantic_core import to_jsonable_python

from counterfoil.core.facts import Facts
from counterfoil.ledger import evidence, transactions
from counterfoil.ledger.unit import Unit
from counterfoil.model.records import Decision, GateRecord
from counterfoil.model.signing import is_signed
from counterfoil.model.values import Message, masked, moment
from counterfoil.views import receipts
from counterfoil.views.tickets import gate_or_case

_EVERY_ROW = 2**31 - 1
# What came from outside. Masking an id or a time for a short secret would only spoil it.
_OUTSIDE = {"args", "detail", "goal", "note", "reason", "reference", "result", "summary", "text"}


def contents(unit: Unit, f: Facts, start: int = 0) -> tuple[Message, Iterator[tuple[str, Message]]]:
    """Its head, and its items from `start` on, each with its section."""
    every = (terms for op in f.ops.values() for terms in op.every_terms)
    secrets = sorted({each for terms in every for each in terms.secrets}, key=len, reverse=True)
    head = {"ledger": f.shared.ledger_id, "version": f.version, "exported_at": moment(f.now)}
    head["transaction"] = receipts.summary_of(f).model_dump() | {"residue": receipts.residue(f)}
    items = islice(_items(unit, f, secrets), start, None)
    plain = ((section, _hidden(to_jsonable_python(item), secrets)) for section, item in items)
    return _hidden(to_jsonable_python(head), secrets), plain


def _items(unit: Unit, f: Facts, secrets: list[str]) -> Iterator[tuple[str, object]]:
    yield from (("receipts", receipts.receipt(f, op)) for op in f.ops.values() if op.is_shown)
    for name, _, _, _, at, op, finding in evidence.of_transaction(unit, f.tx.id):
        said = {"source": finding.source, "outcome": finding.outcome, **finding.effect.model_dump()}
        yield "evidence", {"id": name, "operation_id": op, "received_at": moment(at), **said}
    # Sorted, since the pages may come from different workers.
    awaited = sorted([*f.gates.values(), *f.cases.values()], key=lambda each: (each.opened_at, each.id))
    yield from (("gates" if each.id in f.gates else "cases", gate_or_case(f, each.id)) for each in awaited)
    decisions = [
        (gate.id, each) for gate in awaited if isinstance(gate, GateRecord) for each in gate.approvals
    ]
    decisions += [(each.id, each.decision) for each in awaited if each.decision]
    # An approval that came with an amendment is there once, under the gate that its signature names.
    decisions = [(subject, each) for subject, each in decisions if not each.made_at_gate]
    decisions += [((each.choice == "recall" and each.request) or f.tx.id, each) for each in f.tx.undos]
    for subject, decision in sorted(decisions, key=lambda pair: pair[1].at):
        yield "decisions", _decision(f, subject, decision, secrets)
    for _, at, kind, op, text in transactions.journal(unit, f.tx.id, 0, _EVERY_ROW):
        yield "journal", {"at": moment(at), "kind": kind, "operation_id": op, "text": text}


def _decision(f: Facts, subject: str, decision: Decision, secrets: list[str]) -> Message:
    verb = "resolve" if subject in f.cases else "approve" if decision.choice == "amend" else decision.choice
    message = _hidden(decision.signed, secrets)
    keys = (key for approver in f.rules.policy.approvers for key in approver.keys)
    return {
        "subject": subject,
        "choice": decision.choice,
        "by": decision.by,
        "at": moment(decision.at),
        "note": decision.note,
        "verb": verb,
        "message": message,
        "public_key": next((key for key in keys if message and is_signed((key,), verb, message)), None),
    }


def _hidden(value: Any, secrets: list[str]) -> Any:
    if isinstance(value, list):
        return [_hidden(each, secrets) for each in value]
    if not isinstance(value, dict):
        return value
    return {name: (masked if name in _OUTSIDE else _hidden)(each, secrets) for name, each in value.items()}
