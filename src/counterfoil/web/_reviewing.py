"""What one reviewer may see and decide. The page, the API and Slack all go through here."""

from typing import Any, Literal

from counterfoil.client.client import Client
from counterfoil.client.incidents import as_filters
from counterfoil.client.recall import Recall
from counterfoil.model.errors import Refused
from counterfoil.model.incident_reports import Halt, OperationPage, RecallSummary
from counterfoil.model.protocol import verbs
from counterfoil.model.protocol.answers import GateOrCase
from counterfoil.model.reports import Decided, Reach, Report, Unmatched
from counterfoil.model.review_reports import Amendment, Decisions, OpenedEvidence, Queue
from counterfoil.model.values import Message
from counterfoil.web._callers import Reviewer

Kind = Literal["gate", "case"]


class ReviewerClient:
    def __init__(self, client: Client, reviewer: Reviewer) -> None:
        self._service, self._reviewer = client, reviewer
        self._roles = [*reviewer.roles]
        self.client = self.within(None)

    def within(self, tenant: str | None) -> Client:
        """A client for one tenant's transactions."""
        name, own = self._reviewer.name, self._reviewer.tenant
        if own is not None and tenant and tenant != own:
            remedy = "Ask one of that tenant's reviewers."
            raise Refused("not_allowed", f"You review only for {own!r}.", remedy)
        return self._service.acting_as(name, own or tenant or None)._for_person(self._reviewer.roles)

    async def gate_or_case(self, kind: Kind, name: str) -> GateOrCase:
        return await self.client._sender.ask(verbs.GetAwaited(kind=kind, name=name, roles=self._roles))

    async def queue(self, **filters: Any) -> Queue:
        return await self.client._sender.ask(verbs.GetQueue(**filters, roles=self._roles))

    async def preview_amendment(self, gate: str, step: str, args: Message) -> Amendment:
        request = verbs.PreviewAmendment(gate=gate, step=step, args=args, roles=self._roles)
        return await self.client._sender.ask(request)

    async def find(self, filters: Message, limit: int, after: str | None) -> OperationPage:
        """As the client's, but a word of a name is enough."""
        request = verbs.Find(**as_filters(**filters), in_names=True, limit=limit, after=after)
        return await self.client._sender.ask(request)

    async def preview_recall(self, filters: Message) -> str:
        """Of just what `find` gives. This is its id."""
        return (await self.client._sender.ask(verbs.PreviewRecall(**as_filters(**filters), in_names=True))).id

    async def decisions(self, intent: str, tenant: str | None) -> Decisions:
        return await self.within(tenant)._sender.ask(verbs.GetDecisions(intent=intent))

    async def unmatched_under(self, text: str, limit: int) -> Unmatched:
        return await self.client._sender.ask(verbs.ListUnmatched(text=text, limit=limit))

    async def evidence(self, name: str, case: str | None = None, text: str | None = None) -> OpenedEvidence:
        return await self.client._sender.ask(
            verbs.GetEvidence(name=name, case=case, text=text, roles=self._roles)
        )

    async def attach(self, evidence: str, case: str, note: str, preview: str | None) -> Decided:
        return await self._decide(verbs.Attach, note, case=case, evidence=evidence, preview=preview)

    async def reach(self, tenant: str | None) -> list[Reach]:
        """It names the agents of every tenant, and the ways round their limits."""
        if self._reviewer.tenant is not None:
            remedy = "Ask a reviewer of every tenant."
            raise Refused("not_allowed", f"You review only for {self._reviewer.tenant!r}.", remedy)
        return await self.within(tenant).reach()

    async def approve(
        self, gate: str, note: str, args: Message | None = None, step: str | None = None
    ) -> Decided:
        name, key = self._reviewer.name, self._reviewer.signing_key
        return await self.client.approve(gate, by=name, note=note, signing_key=key, args=args, step=step)

    async def send_back(self, gate: str, note: str, preview: str | None) -> Decided:
        name, key = self._reviewer.name, self._reviewer.signing_key
        return await self.client.send_back(gate, by=name, note=note, signing_key=key, preview=preview)

    async def deny(self, gate: str, note: str, preview: str | None) -> Decided:
        name, key = self._reviewer.name, self._reviewer.signing_key
        return await self.client.deny(gate, by=name, note=note, signing_key=key, preview=preview)

    async def resolve(
        self, case: str, choice: str, note: str, result: Any, preview: str | None = None
    ) -> Decided:
        return await self._decide(
            verbs.Resolve, note, case=case, result=result, preview=preview, **{"as": choice}
        )

    async def undo(
        self,
        intent: str,
        tenant: str | None,
        step: str | None,
        note: str,
        run: str,
        preview: str | None,
        only: bool = False,
    ) -> Report:
        name, key = self._reviewer.name, self._reviewer.signing_key
        tx = await self.within(tenant)._undo(intent, run, step, preview, name, note, key, only)
        return await tx.report()

    async def halt(self, agent: str, tenant: str | None, note: str) -> Halt:
        name, key = self._reviewer.name, self._reviewer.signing_key
        return await self.within(tenant).halt(agent, by=name, note=note, signing_key=key)

    async def release(self, agent: str, tenant: str | None, note: str) -> Halt:
        name, key = self._reviewer.name, self._reviewer.signing_key
        return await self.within(tenant).release(agent, by=name, note=note, signing_key=key)

    async def recall(self, preview: str, note: str) -> RecallSummary:
        name, key = self._reviewer.name, self._reviewer.signing_key
        return await (await self.client.recall(preview, by=name, note=note, signing_key=key)).progress()

    async def cancel_recall(self, recall: str) -> RecallSummary:
        name, key = self._reviewer.name, self._reviewer.signing_key
        return await Recall(self.client._sender, recall).cancel(by=name, signing_key=key)

    async def _decide(self, kind: type[verbs.Decide], note: str, **fields: Any) -> Decided:
        message = fields | {"by": self._reviewer.name, "note": note or None}
        return await self.client._decide(kind, message, self._reviewer.signing_key)
