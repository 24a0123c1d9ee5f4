"""The Markdown that Temporal's Web UI shows for a running transaction."""

import json
import re
import shlex
from itertools import islice

from counterfoil.core.facts import Facts
from counterfoil.core.review.cases import choices, needs
from counterfoil.core.review.gates import released_at
from counterfoil.model.identifiers import temporal_id
from counterfoil.model.records import CaseRecord, GateRecord
from counterfoil.model.values import Message, clean, to_the_minute
from counterfoil.views import gates, phrases

STEPS_SHOWN = 12
AWAITED_SHOWN = 3

_MARKUP = re.compile(r"[\\`*_{}\[\]()<>#+!|~&:@.$]")


def details(f: Facts) -> str:
    lines = [f"**{f.tx.status}**" + (f": {as_text(f.tx.turn.reason)}" if f.tx.turn else ""), ""]
    for each in islice(f.open_gates, AWAITED_SHOWN):
        lines += _gate(f, f.gates[each])
    for each in islice(f.open_cases, AWAITED_SHOWN):
        lines += _case(f, f.cases[each])
    whole = len(f.steps) <= STEPS_SHOWN
    ops = [*map(f.current, f.steps)] if whole else []
    ops += [op for op in islice(f.live_ops(), STEPS_SHOWN) if op.parent or not whole]
    lines += [f"- `{op.step}` `{op.name}`: **{op.state}**" for op in ops]
    if not whole:
        lines.append(f"\n{len(f.steps) - len(f.unfinished)} of {len(f.steps)} steps are committed.")
    return "\n".join(lines)


def as_text(text: str, most: int = 400) -> str:
    """Outside text on one line, in which nothing is markup or a link."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(clean(text, most).split()))


def _gate(f: Facts, gate: GateRecord) -> list[str]:
    role = f" from `{clean(gate.role, 64).replace('`', '')}`" if gate.role else ""
    lines = [
        f"### Approval needed{role}",
        f"{as_text(gate.summary)}. It expires {to_the_minute(f.deadline(gate))}.",
    ]
    if gate.quorums:
        lines.append(f"It still needs {as_text(phrases.still_needs(gates.needs_of(f, gate)))}.")
    lines.append("```")
    ops = [*released_at(f, gate), *gates.holds_behind(f, gate)]
    for op in ops[:5]:
        args = json.dumps(op.terms.shown)
        args = args if len(args) <= 1000 else "(too long: see `counterfoil inbox`)"
        lines.append(f"{op.step}: {'confirm ' * op.is_hold}{op.name} {args}")
    if len(ops) > 5:
        lines.append(f"and {len(ops) - 5} more: see `counterfoil inbox`")
    known, varies = all(gates.is_priced(f, op) for op in ops), any(op.place.alternate for op in ops)
    if in_all := phrases.sums(gates.totals(ops), known=known, varies=varies):
        lines.append(f"In all: {' '.join(in_all.split())}")
    lines += [
        "```",
        *(f"Earlier: {as_text(text)}" for text in f.tx.denials[-1:]),
        "To approve (or send back, or `deny`):",
    ]
    return lines + _commands(f, f"approve {gate.id}", "approve", {"gate": gate.id})


def _case(f: Facts, case: CaseRecord) -> list[str]:
    offered = choices(f, case)
    lines = [f"### Case about `{case.step}`", as_text(case.summary), ""]
    lines.append("Replace CHOICE with one of: " + ", ".join(f"`{each}`" for each in offered))
    if missing := needs(f, case):
        lines += ["", f"`executed` needs a `result` that has: {as_text(', '.join(missing)) or 'anything'}"]
    message = {"case": case.id, "as": "CHOICE"}
    return lines + _commands(f, f"resolve {case.id} --as CHOICE", "resolve", message)


def _commands(f: Facts, verb: str, signal: str, message: Message) -> list[str]:
    if f.rules.policy._needs_signatures:
        return ["```", f"counterfoil {verb} --by YOUR_NAME --signing-key KEY_FILE", "```"]
    payload = json.dumps(message | {"by": "YOUR_NAME"})
    workflow = temporal_id(f.tx.workflow)
    raw = ["temporal", "workflow", "signal", "--workflow-id", workflow, "--name", signal, "--input", payload]
    return ["```", f"counterfoil {verb} --by YOUR_NAME", shlex.join(raw), "```"]
