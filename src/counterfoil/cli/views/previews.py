"""What would happen: `check`, a dry run, and an undo before it is confirmed."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from counterfoil._spelling import safe
from counterfoil.cli.views.gates import compensation
from counterfoil.cli.views.reports import OPERATIONS_SHOWN, refusal
from counterfoil.cli.views.screen import (
    Cell,
    Piece,
    and_more,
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


_PASSING = ("send", "read", "replay", "alternate", "skip", "unknown")


def failing_steps(found: Preview) -> set[str]:
    """Those of which no alternate would succeed."""
    passing = {each.step for each in found.envelopes if each.forecast in _PASSING}
    return {each.step for each in found.envelopes} - passing


def check(found: Preview, *, whole: bool = False) -> Iterator[Piece]:
    """Of a long plan, it shows the first envelope of each tool, and the steps that would fail."""
    yield line(text(found.intent or "The plan", "bold"), "would be admitted. Nothing was sent.")
    shown = found.envelopes
    if long := _is_long(found, whole):
        yield from _summary(found)
        if failing := failing_steps(found):
            yield from _forecasts([each for each in shown if each.step in failing], OPERATIONS_SHOWN)
        firsts = {each.tool: each for each in reversed(shown)}
        shown = [each for each in shown if firsts[each.tool] is each]
    for each in shown:
        marks = [state(each.effect), money(each), state("optional") if each.optional else None]
        yield from ("", line(text(f"{_step(each)}: {each.tool}", "bold"), *marks))
        yield fields(
            ("arguments", exact(each.args)),
            ("after", ", ".join(each.after)),
            *((name.replace("_", " "), getattr(each, name)) for name in _ENVELOPE),
            ("note", each.reason),
        )
    if long:
        yield from (
            "",
            f"Not shown: {len(found.envelopes) - len(shown):,} more envelopes. Add --all for them.",
        )
    yield from _whole_plan(found, long)


def dry_run(found: Preview, *, whole: bool = False) -> Iterator[Piece]:
    yield line("Dry run of", text(f"{found.intent or 'the plan'}.", "bold"), "No effect was sent.")
    if long := _is_long(found, whole):
        yield from _summary(found)
        worst_first = sorted(
            found.envelopes, key=lambda each: (each.forecast in _PASSING, each.forecast == "send")
        )
        yield from _forecasts(worst_first, OPERATIONS_SHOWN)
    else:
        yield from _forecasts(found.envelopes, None)
    yield from _whole_plan(found, long)


def _is_long(found: Preview, whole: bool) -> bool:
    return not whole and len(found.envelopes) > OPERATIONS_SHOWN


def _summary(found: Preview) -> Iterator[Piece]:
    optional = {each.step for each in found.envelopes if each.optional}

    def counted(names: Iterator[str]) -> str:
        return ", ".join(f"{count:,} {name}" for name, count in Counter(names).items())

    steps = [each for each in found.envelopes if not each.alternate]
    yield fields(
        ("steps", f"{len(steps):,}" + f", of which {len(optional):,} optional" * bool(optional)),
        ("tools", counted(each.tool for each in steps)),
        ("forecast", counted(each.forecast for each in steps)),
    )


def _forecasts(found: Sequence[Envelope], most: int | None) -> Iterator[Piece]:
    rows = [
        [
            _step(each) + " (optional)" * (each.optional),
            each.tool,
            state(each.forecast),
            each.gate,
            each.reason or _expected(each),
        ]
        for each in found[:most]
    ]
    yield from ("", indented(table(["step", "tool", "forecast", "gate", "result or reason"], rows)))
    yield from (f"  {each}. Add --all for them." for each in and_more(len(found) - len(rows)))


def _expected(of: Envelope) -> Cell:
    if of.result is None:
        return None if of.before is None else line("now", exact(of.before))
    return exact(of.result)


def _whole_plan(found: Preview, long: bool) -> Iterator[Piece]:
    yield from heading("The whole plan")
    gates = found.approvals[: OPERATIONS_SHOWN if long else None]
    last = found.point_of_no_return
    yield fields(
        ("goal", found.goal),
        *listed("gates", [*gates, *and_more(len(found.approvals) - len(gates))] or ["none"]),
        *listed("residue if undone", found.residue or ["none"]),
        ("point of no return", text(f"step {last}", "red") if last else "none"),
        ("joins", found.joins and f"the transaction with this intent, which is {found.joins}"),
        *(refusal(found.refusal) if found.refusal else []),
    )


def undo(found: UndoPreview) -> Iterator[Piece]:
    step = found.step and f"{'only ' * found.only}step {found.step} of"
    yield line("To undo", step, text(f"{found.intent}:", "bold"))
    taken = (text(f"step {each}, which will stand all the same", "yellow") for each in found.taken_by)
    yield fields(
        *listed("will run, in order", [*map(compensation, found.compensations)] or ["nothing"]),
        (
            "but not yet",
            text(f"{', '.join(found.held_up)}: a case comes first", "red") if found.held_up else None,
        ),
        *listed("residue", found.residue),
        *listed(
            "can't be undone",
            (text(f"{each.step}: {each.tool}: {each.reason}", "red") for each in found.cannot),
        ),
        *listed("relied on by", found.relied_on_by),
        *listed("result taken by", taken),
        ("preview", found.id),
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
        label.append("optional" if each.optional else None)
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
