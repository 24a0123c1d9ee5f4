"""The modal that Send back opens in Slack."""

from counterfoil.model import limits
from counterfoil.model.reports import Compensation, Gate
from counterfoil.model.values import Message
from counterfoil.notify._slack_blocks import SECTION_CHARS, in_full, plain, section
from counterfoil.views.phrases import money
from counterfoil.web._slack_payloads import NOTE, SEND_BACK_FORM, Origin, Shown


def saying(text: str) -> Message:
    """A modal with nothing to submit."""
    return _modal([section(text, SECTION_CHARS)])


def send_back_form(gate: Gate, origin: Origin) -> Message:
    undone = gate.denial_undoes if gate.send_back_undoes else []
    blocks = in_full([f"{gate.intent}, asked by {gate.agent}", _effect(gate), *map(_undo, undone)])
    if blocks is None or (undone and gate.denial_undoes_more):
        count = len(undone) + gate.denial_undoes_more
        return saying(
            f"Sending this back would undo more than Slack can show ({count} in all). "
            "Follow the message's link, and send it back there."
        )
    note = {"type": "plain_text_input", "action_id": NOTE, "multiline": True, "max_length": limits.NOTE_CHARS}
    blocks.append({"type": "input", "block_id": NOTE, "label": plain("Note for the agent"), "element": note})
    return _modal(blocks) | {
        "callback_id": SEND_BACK_FORM,
        "submit": plain("Send back and undo" if undone else "Send back"),
        "private_metadata": Shown(gate=gate.id, preview=gate.preview, **dict(origin)).model_dump_json(),
    }


def _modal(blocks: list[Message]) -> Message:
    return {"type": "modal", "title": plain("Send back"), "close": plain("Close"), "blocks": blocks}


def _effect(gate: Gate) -> str:
    if not gate.send_back_undoes:
        return "The steps at this gate fail, and the agent gets your note. Nothing is undone."
    undoing = "That runs these, in this order:" if gate.denial_undoes else "There is nothing to undo."
    return f"The transaction can't go on without these steps, so it turns back. {undoing}"


def _undo(each: Compensation) -> str:
    leaves = f" It leaves: {each.residue}." if each.residue else ""
    needs = f" It needs the role {each.authority}." if each.authority else ""
    amount = f" ({money(each)})" if money(each) else ""
    return f"{each.tool} undoes step {each.step}{amount}.{leaves}{needs}"
