"""The client's methods for an incident: find, halt and recall."""

from collections.abc import Mapping
from decimal import Decimal

from counterfoil.authoring.tools import Tool, name_of
from counterfoil.client.recall import Recall, whole_preview
from counterfoil.client.sender import Sender, control, decision
from counterfoil.model.identifiers import checked_labels, checked_name
from counterfoil.model.incident_reports import Halt, OperationPage, RecallPage, RecallPreview
from counterfoil.model.moments import Moment, as_sent
from counterfoil.model.protocol import verbs
from counterfoil.model.values import Message

Labels = Mapping[str, str | int]
Amount = Decimal | float | str


class Incidents:
    _sender: Sender

    async def find(
        self,
        text: str | int | None = None,
        *,
        agent: str | None = None,
        tool: str | Tool | None = None,
        labels: Labels | None = None,
        state: str | None = None,
        since: Moment | None = None,
        until: Moment | None = None,
        min_amount: Amount | None = None,
        max_amount: Amount | None = None,
        limit: int = 100,
        after: str | None = None,
    ) -> OperationPage:
        """The operations that match every filter, in any letter case, the newest first.

        `text` is an argument's value, a reference, a key, or words of an intent. A time is a date, or how
        long ago: "1h", a `timedelta` or seconds. Amounts are of any currency, and signs are ignored.
        """
        filters = as_filters(text, agent, tool, labels, state, since, until, min_amount, max_amount)
        return await self._sender.ask(verbs.Find(**filters, limit=limit, after=after))

    async def halt(self, agent: str, *, by: str, note: str = "", signing_key: str | None = None) -> Halt:
        """Refuse an agent's requests, and hold all of its own that is unsent, on every worker."""
        return await self._halt_or_release(verbs.Halt, agent, by, note, signing_key)

    async def release(self, agent: str, *, by: str, note: str = "", signing_key: str | None = None) -> Halt:
        """End a halt, and say what that lets go. `halts` says so beforehand."""
        return await self._halt_or_release(verbs.Release, agent, by, note, signing_key)

    async def halts(self) -> list[Halt]:
        """The agents that are halted, each with what is held."""
        return (await self._sender.ask(verbs.ListHalts())).halts

    async def preview_recall(
        self,
        text: str | int | None = None,
        *,
        agent: str | None = None,
        tool: str | Tool | None = None,
        labels: Labels | None = None,
        state: str | None = None,
        since: Moment | None = None,
        until: Moment | None = None,
        min_amount: Amount | None = None,
        max_amount: Amount | None = None,
    ) -> RecallPreview:
        """What a recall of the operations that `find` would give does. At least one filter is needed."""
        filters = as_filters(text, agent, tool, labels, state, since, until, min_amount, max_amount)
        return await whole_preview(self._sender, await self._sender.ask(verbs.PreviewRecall(**filters)))

    async def recall(
        self, preview: RecallPreview | str, *, by: str, note: str = "", signing_key: str | None = None
    ) -> Recall:
        """Undo and withdraw just what a preview shows, given itself or its id. Asking again is safe."""
        name = preview.id if isinstance(preview, RecallPreview) else preview
        signed = decision(verbs.Recall.verb, {"preview": name, "by": by, "note": note or None}, signing_key)
        started = await self._sender.ask(verbs.Recall(input=signed, roles=self._sender.roles))
        return Recall(self._sender, started.id)

    async def get_recall(self, id: str) -> Recall:
        return Recall(self._sender, (await self._sender.ask(verbs.GetRecall(recall=id))).id)

    async def recalls(self, *, limit: int = 100, after: str | None = None) -> RecallPage:
        """The newest first."""
        return await self._sender.ask(verbs.ListRecalls(limit=limit, after=after))

    async def _stored_preview(self, id: str) -> RecallPreview:
        return await whole_preview(self._sender, await self._sender.ask(verbs.GetRecallPreview(recall=id)))

    async def _halt_or_release(
        self, kind: type[verbs.Halt], agent: str, by: str, note: str, signing_key: str | None
    ) -> Halt:
        message = {
            "agent": checked_name("agent", agent),
            "tenant": self._sender.tenant,
            "by": by,
            "note": note or None,
        }
        return await self._sender.ask(kind(input=control(kind.verb, message, signing_key)))


def as_filters(
    text: str | int | None,
    agent: str | None,
    tool: str | Tool | None,
    labels: Labels | None,
    state: str | None,
    since: Moment | None,
    until: Moment | None,
    min_amount: Amount | None,
    max_amount: Amount | None,
) -> Message:
    return {
        "text": str(text) if type(text) is int else text,
        "of_agent": agent,
        "tool": None if tool is None else name_of(tool),
        "with_labels": None if labels is None else checked_labels(labels),
        "state": state,
        "since": as_sent("since", since),
        "until": as_sent("until", until),
        "min_amount": _in_digits(min_amount),
        "max_amount": _in_digits(max_amount),
    }


def _in_digits(amount: Amount | None) -> str | None:
    if isinstance(amount, Decimal):
        return f"{amount:f}"
    return None if amount is None else str(amount)
