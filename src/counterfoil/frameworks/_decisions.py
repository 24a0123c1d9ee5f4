"""What the host decided of a paused call, and the request to Counterfoil that stands for it.

An approval names the person and the gate that they were shown. A framework may deliver it twice, or late,
and it can then pass no other gate. Whether that person may decide is for the worker to say. So is what an
edit changes: a receipt masks secrets and has no aliases, so only the worker has the values to compare.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from counterfoil.client import paging
from counterfoil.client.toolbox import Toolbox
from counterfoil.core.scopes import cited_in
from counterfoil.frameworks._earlier_calls import CallVersion, outcome
from counterfoil.model.errors import Refused
from counterfoil.model.plan import ANOTHER
from counterfoil.model.reports import Receipt, ToolInfo
from counterfoil.model.states import UNSENT
from counterfoil.model.values import MASK, Message, clean, spelled


class Decision(NamedTuple):
    approves: bool
    by: object = None
    gate: object = None
    note: str = ""
    edit: CallVersion | None = None
    is_partial: bool = False
    """Whether the arguments that the edit leaves out stay as they are."""
    unclear: Refused | None = None
    """Why the host's meaning can't be told. Nothing is then decided."""


@dataclass(frozen=True)
class Decider:
    """Each method raises `Refused` if the call is left as it was."""

    box: Toolbox
    signing_keys: Mapping[str, str] = field(repr=False)

    async def approve(self, receipt: Receipt, decision: Decision) -> None:
        by, gate = _person_and_gate(receipt, decision)
        args = await self._amendment(receipt, decision.edit, decision.is_partial) if decision.edit else None
        await self.box.client.approve(
            gate,
            by=by,
            note=clean(decision.note),
            signing_key=self.signing_keys.get(by),
            args=args or None,
            step=receipt.step if args else None,
        )

    async def send_back(self, receipt: Receipt, decision: Decision) -> None:
        by, gate = _person_and_gate(receipt, decision)
        key = self.signing_keys.get(by)
        await self.box.client.send_back(gate, by=by, note=clean(decision.note), signing_key=key)

    async def withdraw(self, receipt: Receipt, decision: Decision) -> None:
        """The agent takes its own call back, so nobody is recorded as deciding. One that was sent stands."""
        if (await outcome(self.box, receipt)).current_state not in UNSENT:
            return
        if self.box.tx:
            await self.box.tx.undo(receipt, wait=0)
            return
        try:
            await self.box.client.cancel(receipt.intent)
        except Refused as refused:
            # Where cancels are signed, only a person can.
            if refused.code != "not_allowed" or not (by := decision.by) or not isinstance(by, str):
                raise
            await self.box.client.cancel(receipt.intent, by=by, signing_key=self.signing_keys.get(by))

    async def _amendment(self, receipt: Receipt, edit: CallVersion, is_partial: bool) -> Message:
        if edit.tool != receipt.tool or not isinstance(edit.args, dict):
            message = f"An edit can only give {receipt.tool} other arguments, as an object."
            raise Refused("invalid_args", message, "For another tool, reject the call and say so.")
        tool, args = self.box.tools[receipt.tool], paging.split(edit.args)[0]
        if tool.shape == "repeatable" and cited_in(tool, args) in (None, receipt.another):
            # What the call cites is no argument of its step.
            args = {key: value for key, value in args.items() if key != ANOTHER}
        return args if is_partial else await self._defaults(tool, receipt, args) | args

    async def _defaults(self, tool: ToolInfo, receipt: Receipt, args: Message) -> Message:
        """For the arguments that a whole edit leaves out, which an amendment would keep as they are."""
        fields = dict(tool.args_schema.get("properties", {}))
        if tool.shape == "repeatable":
            fields.pop(ANOTHER, None)
        # The model's call and the schema are by alias, and a pause is by name.
        left_out = [
            key for key in (fields if args.keys() <= fields.keys() else receipt.args) if key not in args
        ]
        stated = {key: fields[key]["default"] for key in left_out if "default" in fields.get(key, {})}
        defaults = {key: value for key, value in stated.items() if MASK not in spelled(value)}
        if others := [key for key in left_out if key not in defaults]:
            filled = (await self.box.envelope(tool, args)).args
            for key in others:
                # With no value to set it to, it has to be at its default already.
                now = spelled(receipt.args.get(key, MASK))
                if MASK in now or now != spelled(filled.get(key, MASK)):
                    message = (
                        f"The edit leaves out {key!r}, which can't be set back to its default from here."
                    )
                    remedy = "Give it a value. To keep it, start from the `args` of the pause."
                    raise Refused("invalid_args", message, remedy, field=key)
        return defaults


def may_be_an_edit(remedy: str) -> Refused:
    message = "This may approve the call as it now stands, or change it to the arguments that the run has."
    return Refused("invalid_args", message, remedy)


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
