"""What would happen: `check`, a dry run, and an undo before it is confirmed."""

import re
from collections.abc import Iterator

from counterfoil._spelling import safe
from counterfoil.cli.views.reports import compensation, refusal
from counterfoil.cli.views.screen import (
    Cell,
    Piece,
    exact,
    fields,
    heading,
    indented,
    line,
    listed,
    state,
    table,
    text,
)
from counterfoil.model.reports import Envelope, Preview, UndoPreview
from counterfoil.views.phrases import money

_ENVELOPE = (
    "intent",
    "operation_identity",
    "authority",
    "preconditions",
    "idempotency",
    "postconditions",
    "verification",
    "compensation",
    "resolution_deadline",
    "audit_evidence",
    "escalation",
)


def check(found: Preview) -> Iterator[Piece]:
    yield line(text(found.intent or "The plan", "bold"), "would be admitted. Nothing was sent.")
    for each in found.envelopes:
        yield from ("", line(text(f"{_step(each)}: {each.tool}", "bold"), state(each.effect), money(each)))
        yield fields(
            ("arguments", exact(each.args)),
            ("after", ", ".join(each.after)),
            *((name.replace("_", " "), getattr(each, name)) for name in _ENVELOPE),
            ("note", each.reason),
        )
    yield from _whole_plan(found)


def dry_run(found: Preview) -> Iterator[Piece]:
    yield line("Dry run of", text(f"{found.intent or 'the plan'}.", "bold"), "No effect was sent.")
    rows = (
        [
            _step(each),
            each.tool,
            state(each.forecast),
            each.gate,
            each.reason or _expected(each),
        ]
        for each in found.envelopes
    )
    yield from ("", indented(table(["step", "tool", "forecast", "gate", "result or reason"], rows)))
    yield from _whole_plan(found)


def _expected(of: Envelope) -> Cell:
    if of.result is None:
        return None if of.before is None else line("now", exact(of.before))
    return exact(of.result)


def _whole_plan(found: Preview) -> Iterator[Piece]:
    yield from heading("The whole plan")
    last = found.point_of_no_return
    yield fields(
        ("goal", found.goal),
        *listed("gates", found.approvals or ["none"]),
        *listed("residue if undone", found.residue or ["none"]),
        ("point of no return", text(f"step {last}", "red") if last else "none"),
        ("joins", found.joins and f"the transaction with this intent, which is {found.joins}"),
        *(refusal(found.refusal) if found.refusal else []),
    )


def undo(found: UndoPreview) -> Iterator[Piece]:
    yield line("To undo", found.step and f"step {found.step} of", text(f"{found.intent}:", "bold"))
    yield fields(
        *listed("will run, in order", [*map(compensation, found.compensations)] or ["nothing"]),
        *listed("residue", found.residue),
        *listed(
            "can't be undone",
            (text(f"{each.step}: {each.tool}: {each.reason}", "red") for each in found.cannot),
        ),
        *listed("relied on by", found.relied_on_by),
    )


def mermaid(found: Preview) -> str:
    """A flowchart. Nodes are numbered, since a step's id could be one of Mermaid's own words."""
    nodes = {(each.step, each.alternate): f"s{place}" for place, each in enumerate(found.envelopes)}
    lines = ["flowchart TD"]
    planned = any(each.gate == "plan" for each in found.envelopes)
    lines += ['plan{{"a person approves the plan"}}'] * planned
    for each in found.envelopes:
        entry = node = nodes[each.step, each.alternate]
        label = [f"{each.step}: {each.tool}", money(each), each.effect.replace("_", " ")]
        label.append("point of no return" if each.step == found.point_of_no_return else None)
        style = ":::irreversible" * (each.effect == "irreversible")
        lines.append(f'{node}["{"<br>".join(_label(part) for part in label if part)}"]{style}')
        if each.gate == "step":
            entry = f"{node}_gate"
            lines.append(f'{entry}{{{{"{_label(each.authority)}"}}}} --> {node}')
        if each.alternate:
            lines.append(f"{nodes[each.step, each.alternate - 1]} -. otherwise .-> {entry}")
        else:
            before = [nodes[name, 0] for name in each.after] or ["plan"] * planned
            lines += [f"{source} --> {entry}" for source in before]
    return "\n  ".join([*lines, "classDef irreversible stroke:#c00,stroke-width:3px"])


def _label(words: str) -> str:
    return re.sub(r"[^\w .,:'-]", lambda found: f"#{ord(found[0])};", safe(words))


def _step(of: Envelope) -> str:
    return f"{of.step} (alternate {of.alternate})" if of.alternate else of.step
