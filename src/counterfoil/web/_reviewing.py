"""What one reviewer may see and decide. The page and the API both go through here."""

from typing import Any, Literal

from counterfoil.client.client import Client
from counterfoil.model.errors import Refused
from counterfoil.model.protocol.answers import GateOrCase
from counterfoil.model.protocol.verbs import GetAwaited
from counterfoil.model.reports import Decided, Report
from counterfoil.web._callers import Reviewer

Kind = Literal["gate", "case"]


class ReviewerClient:
    def __init__(self, client: Client, reviewer: Reviewer) -> None:
        self._service, self._reviewer = client, reviewer
        self.client = self.within(None)

    def within(self, tenant: str | None) -> Client:
        """A client for one tenant's transactions."""
        name, own = self._reviewer.name, self._reviewer.tenant
        if own is not None and tenant and tenant != own:
            remedy = "Ask one of that tenant's reviewers."
            raise Refused("not_allowed", f"You review only for {own!r}.", remedy)
        return self._service.acting_as(name, own or tenant or None)._for_person(self._reviewer.roles)

    async def gate_or_case(self, kind: Kind, name: str) -> GateOrCase:
        return await self.client._sender.ask(GetAwaited(kind=kind, name=name))

    async def decide(self, gate: str, verb: Literal["approve", "deny"], note: str) -> Decided:
        decide = self.client.approve if verb == "approve" else self.client.deny
        return await decide(gate, by=self._reviewer.name, note=note, signing_key=self._reviewer.signing_key)

    async def resolve(self, case: str, choice: str, note: str, result: Any) -> Decided:
        name, key = self._reviewer.name, self._reviewer.signing_key
        return await self.client.resolve(case, choice, by=name, note=note, result=result, signing_key=key)

    async def undo(
        self, intent: str, tenant: str | None, step: str | None, note: str, run: str, preview: str | None
    ) -> Report:
        name, key = self._reviewer.name, self._reviewer.signing_key
        return await (await self.within(tenant)._undo(intent, run, step, preview, name, note, key)).report()
