"""What the host decided of a paused call, and the request to Counterfoil that stands for it.

An approval names the person and the gate that they were shown. A framework may deliver it twice, or late,
and it can then pass no other gate. Whether that person may decide is for the worker to say.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from counterfoil.client.toolbox import Toolbox
from counterfoil.frameworks._earlier_calls import CallVersion, Made, outcome
from counterfoil.model.errors import Refused
from counterfoil.model.reports import Receipt
from counterfoil.model.states import UNSENT
from counterfoil.model.values import Message, clean


class Decision(NamedTuple):
    approves: bool
    by: object = None
    gate: object = None
    note: str = ""
    edit: CallVersion | None = None
    is_partial: bool = False
    """Whether the arguments that the edit leaves out stay as they are."""


@dataclass(frozen=True)
class Decider:
    """Each method raises `Refused` if the call is left as it was."""

    box: Toolbox
    signing_keys: Mapping[str, str] = field(repr=False)

    async def approve(self, made: Made, decision: Decision) -> None:
        by, gate = _person_and_gate(made.receipt, decision)
        changes = self._changes(made, decision.edit, decision.is_partial) if decision.edit else None
        await self.box.client.approve(
            gate,
            by=by,
            note=clean(decision.note),
            signing_key=self.signing_keys.get(by),
            args=changes or None,
            step=made.receipt.step if changes else None,
        )

    async def send_back(self, receipt: Receipt, decision: Decision) -> None:
        by, gate = _person_and_gate(receipt, decision)
        key = self.signing_keys.get(by)
        await self.box.client.send_back(gate, by=by, note=clean(decision.note), signing_key=key)

    async def withdraw(self, receipt: Receipt) -> None:
        """The agent takes its own call back, so nobody is recorded as deciding. One that was sent stands."""
        if (await outcome(self.box, receipt)).current_state not in UNSENT:
            return
        if self.box.tx:
            await self.box.tx.undo(receipt, wait=0)
        else:
            await self.box.client.cancel(receipt.intent)

    def _changes(self, made: Made, edit: CallVersion, is_partial: bool) -> Message:
        """A framework's edit has all the arguments, as a model writes them. An amendment has the changes."""
        receipt, written = made.receipt, made.version.args
        if edit.tool != receipt.tool or not isinstance(edit.args, dict):
            message = f"An edit can only give {receipt.tool} other arguments, as an object."
            raise Refused("invalid_args", message, "For another tool, reject the call and say so.")
        schema = self.box.tools[receipt.tool].args_schema
        is_whole = not is_partial and edit.args.keys() >= {*schema.get("required", ())}
        fields = schema.get("properties", {}) if is_whole else {}
        dropped = {name: fields[name]["default"] for name in written if "default" in fields.get(name, {})}
        asked = receipt.asked or receipt.args

        def is_unchanged(name: str, value: object) -> bool:
            # What the model wrote may since have been normalized, or amended.
            return written.get(name, ...) == value and asked.get(name) == receipt.args.get(name)

        whole = dropped | edit.args
        return {name: value for name, value in whole.items() if not is_unchanged(name, value)}


def _person_and_gate(receipt: Receipt, decision: Decision) -> tuple[str, str]:
    if not receipt.gate:
        raise Refused("conflict", "The call is no longer at a gate.", "Read its receipt.", field="gate")
    if not (decision.by and isinstance(decision.by, str)):
        raise Refused("not_allowed", "Nobody is named.", "Give the person's name as `by`.", field="by")
    if not decision.gate:
        remedy = "Give the one that the person was shown as `gate`."
        raise Refused("invalid_args", "The decision names no gate.", remedy, field="gate")
    if decision.gate != receipt.gate:
        message = f"The decision is of {clean(decision.gate, 64)}, and the call now waits at {receipt.gate}."
        raise Refused("conflict", message, "Show the person that one, and decide it.", field="gate")
    return decision.by, receipt.gate
