"""What the model is told of a call, and what the host is given when the run pauses at it."""

from contextlib import suppress
from typing import NamedTuple

from counterfoil.client import paging
from counterfoil.client.client import Client
from counterfoil.model.errors import Refused, Unavailable
from counterfoil.model.excerpts import brief
from counterfoil.model.protocol.verbs import GetAwaited
from counterfoil.model.reports import Receipt
from counterfoil.model.states import GONE
from counterfoil.model.values import Message

# The fields of a receipt that the host is given at a gate.
PAUSE_FIELDS = {"gate", "intent", "step", "tool", "args"}
REJECTED = "The host rejected this call"


class Answer(NamedTuple):
    text: str
    """For the model."""
    pause: Message | None = None
    """For the host, if the run should stop at a gate."""
    as_given: bool = True
    """False if the call was made with other arguments than those that the framework has now."""
    receipt: Receipt | None = None


async def pause_at(client: Client, receipt: Receipt) -> Message | None:
    if not receipt.gate:
        return None
    pause: Message = receipt.model_dump(include=PAUSE_FIELDS) | {"reasons": [], "needs": []}
    # The call has been made, so nothing may keep the run from pausing.
    with suppress(Refused, Unavailable):
        gate = (await client._sender.ask(GetAwaited(kind="gate", name=receipt.gate))).item
        pause |= gate.model_dump(mode="json", include={"reasons", "needs"})
    if receipt.halted_by:
        # Among the reasons too, for a host that shows only those.
        held = f"Held: {receipt.halted_by} has halted its agent. Approving won't send it until that ends."
        pause |= {"halted_by": receipt.halted_by, "reasons": [held, *pause["reasons"]]}
    return pause


def reason(refused: Refused) -> str:
    return f"{refused.message} {refused.remedy}"


def edit_refused(stands: Receipt, refused: Refused | None = None) -> str:
    why = "To change it, a person must amend it at its gate, or first deny it or undo it in Counterfoil."
    return (
        "EDIT REFUSED. The host changed this call after it had been made, and the changed call was not "
        f"sent. What stands is {stands.tool} {brief(stands.args)}. {reason(refused) if refused else why}"
    )


def rejection(receipt: Receipt, not_recorded: Refused | None) -> str:
    if receipt.current_state not in GONE:
        lines = [f"{REJECTED} TOO LATE: it had been approved and sent."]
    else:
        lines = [f"{REJECTED}."]
    if not_recorded:
        lines.append(f"Nobody is recorded as sending it back: {not_recorded.message}")
    return "\n".join([*lines, paging.told(receipt)])
