"""A model waits for a gate by repeating its call, and MCP gives it no id that says it is the same one.

Once the call is sent back or recalled, a repeat would ask again before the model had been told. So the first
repeat gets the receipt instead. This is only a courtesy to the person: a server that doesn't remember the
call opens a new gate.
"""

from contextlib import suppress

from counterfoil.client import paging
from counterfoil.client.client import Client
from counterfoil.client.sender import plain
from counterfoil.model import limits
from counterfoil.model.errors import Refused
from counterfoil.model.reports import Receipt, Report, ToolInfo
from counterfoil.model.states import AT_REST, State
from counterfoil.model.values import Message, canonical, digest

KEPT = 1000


class Waiting:
    """The calls and plans whose last answer was that they hadn't ended."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._places: dict[str, tuple[str, str]] = {}

    def name_of(self, intent: str | None, tool: ToolInfo | None, written: Message) -> str:
        """With no tool, `written` is a plan."""
        with suppress(Refused):
            meant = {name: value for name, value in written.items() if not (tool and name in tool.cosmetic)}
            return digest(intent, tool and tool.name, canonical(plain(meant, "request", limits.PLAN_BYTES)))
        return ""

    def awaited(self, request: str) -> str | None:
        """The operation whose outcome this request hasn't been told yet."""
        return self._places[request][1] if request in self._places else None

    def note(self, request: str, receipt: Receipt) -> None:
        self._keep(request, (receipt.intent, receipt.operation_id), receipt.current_state not in AT_REST)

    def note_plan(self, request: str, report: Report) -> None:
        self._keep(request, (report.intent, ""), not report.ended)

    async def stopped(self, request: str, *, or_failed: bool = False) -> Receipt | None:
        """`or_failed` is for a caller that would ask again after a failure too."""
        with suppress(Refused):
            if place := self._places.get(request):
                receipt = await paging.stored(self._client, *place)
                if _is_stopped(receipt) or (or_failed and receipt.current_state == State.REJECTED):
                    self.note(request, receipt)
                    return receipt
        return None

    async def plan_stopped(self, request: str) -> Report | None:
        with suppress(Refused):
            if place := self._places.get(request):
                report = await (await self._client.get(place[0])).report()
                if any(map(_is_stopped, report.receipts)):
                    self.note_plan(request, report)
                    return report
        return None

    def _keep(self, request: str, place: tuple[str, str], is_waiting: bool) -> None:
        self._places.pop(request, None)
        if is_waiting and request:
            self._places[request] = place
        if len(self._places) > KEPT:
            del self._places[next(iter(self._places))]


def _is_stopped(receipt: Receipt) -> bool:
    return bool(receipt.sent_back_by or receipt.recalled_by)
