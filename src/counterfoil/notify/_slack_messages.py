"""What Slack shows of a gate or a case."""

import json

import httpx

from counterfoil.model.reports import Case, Gate, GatedStep
from counterfoil.model.values import Message, clean
from counterfoil.notify._addresses import link
from counterfoil.notify._slack_blocks import escaped, in_full, plain, section
from counterfoil.views.phrases import amendments, deciders, money, still_needs, total

APPROVE, SEND_BACK = "counterfoil_approve", "counterfoil_send_back"

BRIEF_ITEMS = 5
BRIEF_CHARS = 590
NOTE_CHARS = 300

_ENDINGS = {
    "approve": "Approved",
    "amend": "Amended",
    "send_back": "Sent back",
    "deny": "Denied",
    "expired": "Expired",
    "withdrawn": "Withdrawn",
    "replaced": "Replaced",
}
_TOO_LONG = "Slack can't show all of this, so it can be approved only on its page."


def for_webhook(page: httpx.URL, item: Gate | Case) -> Message:
    blocks = [*_cut(_brief(item)), _link(page, item)]
    return {"text": escaped(_title(item), BRIEF_CHARS), "mrkdwn": False, "blocks": blocks}


def for_app(page: httpx.URL, item: Gate | Case, *, title_only: bool = False) -> Message:
    """An approval does only what its person was shown, so only a gate that is shown whole has that button."""
    is_open = isinstance(item, Gate) and item.decision is None
    whole = in_full(_whole(item)) if isinstance(item, Gate) and not title_only else None
    lines = [_title(item)] if title_only else _brief(item)
    blocks = [*(whole or _cut(lines + [_TOO_LONG] * is_open)), _link(page, item)]
    if is_open:
        buttons = [_button("Approve", APPROVE, item) | {"style": "primary"}] if whole else []
        blocks.append({"type": "actions", "elements": [*buttons, _button("Send back", SEND_BACK, item)]})
    # `chat.update` has no switch that turns mrkdwn off for this, so it has only words of our own.
    return {"text": _state(item), "blocks": blocks}


def _state(item: Gate | Case) -> str:
    if isinstance(item, Case):
        return "Still needs a person" if item.raised > 1 else "Needs a person"
    return _ENDINGS.get(item.decision.choice, "Closed") if item.decision else "Awaiting approval"


def _title(item: Gate | Case) -> str:
    by = ""
    if isinstance(item, Gate) and item.decision and item.decision.by:
        people = item.approvals if item.decision.choice == "approve" else [item.decision]
        by = f" by {', '.join(each.by or '' for each in people)}"
    return f"{_state(item)}{by}: {item.intent}" + (f" ({item.tenant})" if item.tenant else "")


def _brief(item: Gate | Case) -> list[str]:
    if isinstance(item, Case):
        asked = f"Asked by {item.agent}." + (f" It needs the role {item.role}." if item.role else "")
        return [_title(item), item.summary or item.kind, _call(item.tool, item.args, money(item)), asked]
    if item.replaced_by:
        return _whole(item)
    steps = [*item.steps, *item.confirms]
    calls = [_call(each.tool, each.args, money(each)) for each in steps]
    amended = _first(amendments(steps), "amendments")
    listed = [*_first(_reasons(item), "reasons"), *amended, *_first(calls, "steps"), *_total(item)]
    return [_title(item), *_closing_note(item), *listed, _people(item)]


def _whole(gate: Gate) -> list[str]:
    lines = [_title(gate), *_closing_note(gate)]
    if gate.replaced_by:
        return [*lines, "A new gate has taken its place. Approvals of this one don't count there."]
    lines += [f"Goal: {clean(gate.goal, NOTE_CHARS)}"] if gate.goal else []
    lines += _reasons(gate)
    lines += [f"Earlier: {clean(each, NOTE_CHARS)}" for each in gate.earlier_denials]
    for step in (*gate.steps, *gate.confirms):
        lines += [_about(step), _call(step.tool, step.args, money(step)), *amendments([step])]
    lines += _total(gate)
    lines += [f"Stays even if it is undone: {each}" for each in gate.residue]
    noted = (each for each in gate.approvals if each.note and each != gate.decision)
    lines += [f"Note from {each.by}: {clean(each.note, NOTE_CHARS)}" for each in noted]
    return [*lines, _people(gate)]


def _about(step: GatedStep) -> str:
    said = {
        f"{step.summary.rstrip('.')}.": step.summary,
        "It can't be undone.": step.irreversible,
        "It is sent only if the way before it fails.": step.alternate,
        "If it fails, the rest goes on.": step.optional,
        "Its amount isn't known yet.": not step.amount_known,
        f"Also released: {step.passed_by}.": step.passed_by,
        step.description: step.description,
    }
    return " ".join([f"Step {step.step}.", *(words for words, is_so in said.items() if is_so)])


def _reasons(gate: Gate) -> list[str]:
    return [f"{each}." for each in gate.reasons or [gate.rule]]


def _total(gate: Gate) -> list[str]:
    in_all = total(gate) if len(gate.steps) + len(gate.confirms) > 1 else None
    return [f"In all: {in_all}"] if in_all else []


def _closing_note(gate: Gate) -> list[str]:
    return [f"Note: {clean(gate.decision.note, NOTE_CHARS)}"] if gate.decision and gate.decision.note else []


def _people(gate: Gate) -> str:
    said = [f"Asked by {gate.agent}."]
    if gate.needs:
        said.append(f"It {'still ' * bool(gate.approvals)}needs {still_needs(gate.needs)}.")
    if gate.approvals and not gate.decision:
        said.append(f"Approvals so far: {', '.join(each.by or '' for each in gate.approvals)}.")
        said.append(f"It is for {deciders(gate)} to decide.")
    return " ".join(said)


def _first(lines: list[str], what: str) -> list[str]:
    more = len(lines) - BRIEF_ITEMS
    return lines[:BRIEF_ITEMS] + [f"and {more} more {what}"] * (more > 0)


def _call(tool: str, args: Message, amount: str | None) -> str:
    return f"{tool}{f', {amount}' if amount else ''}: {json.dumps(args, ensure_ascii=False)}"


def _cut(lines: list[str]) -> list[Message]:
    return [section(line, BRIEF_CHARS) for line in lines]


def _link(page: httpx.URL, item: Gate | Case) -> Message:
    text = f"<{link(page, item)}|Review it> by {item.deadline:%d %b %H:%M} UTC"
    if isinstance(item, Gate) and item.decision:
        text = f"<{link(page, item)}|{'See the new gate' if item.replaced_by else 'See where it stands'}>"
    return {"type": "section", "text": {"type": "mrkdwn", "text": text}}


def _button(label: str, action: str, item: Gate | Case) -> Message:
    return {"type": "button", "text": plain(label), "action_id": action, "value": item.id}
