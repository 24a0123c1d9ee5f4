"""`cf.connect`, and the client that it gives."""

import asyncio
import builtins
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import temporalio.client

from counterfoil import telemetry
from counterfoil.authoring.tools import Tool, name_of
from counterfoil.client import audit
from counterfoil.client.erasing import Erasing
from counterfoil.client.incidents import Incidents, Labels
from counterfoil.client.sender import Sender, arguments, control, decision, duration, plain
from counterfoil.client.transaction import Answered, Transaction
from counterfoil.client.transport import TemporalTransport, Transport
from counterfoil.model import limits, reports
from counterfoil.model.errors import Refused, Unavailable
from counterfoil.model.identifiers import (
    checked_labels,
    checked_name,
    erased_intent,
    with_labels,
    workflow_id,
)
from counterfoil.model.plan import Plan, as_message
from counterfoil.model.protocol import verbs
from counterfoil.model.protocol.answers import Started
from counterfoil.model.values import Duration, Message
from counterfoil.temporal import settings

Written = Plan | Mapping[str, Any]

# A worker that has just been started gets this long to bring its dev server up.
EMBEDDED_SECONDS = 4.0


async def connect(
    agent: str = "agent",
    tenant: str | None = None,
    *,
    temporal: temporalio.client.Client | None = None,
    task_queue: str | None = None,
    labels: Labels | None = None,
) -> "Client":
    """Connect to the Temporal that the environment names, or else to this folder's dev server.

    `labels`, such as a prompt's version, are kept on each operation that the client asks for.
    """
    temporal = temporal or await settings.connect(settings.configured() or await _embedded())
    transport = TemporalTransport(telemetry.traced(temporal), settings.task_queue(task_queue))
    return Client(transport, agent, tenant, labels)


async def _embedded() -> dict[str, Any]:
    from counterfoil.devserver.embedded import find_server

    for _ in range(int(EMBEDDED_SECONDS / 0.1)):
        if server := find_server(Path.cwd()):
            return {"target_host": server.address}
        await asyncio.sleep(0.1)
    raise Unavailable(
        "No Temporal server is running for this folder. Start a worker here with `counterfoil worker`, "
        "or set TEMPORAL_ADDRESS."
    )


class Client(Incidents, Erasing):
    """An agent's or a person's way to the workers. With no tenant, lists and decisions span every tenant.

    A method raises `Refused` if what it asked for changed nothing, and `Unavailable` if nobody answered.
    """

    def __init__(
        self, transport: Transport, agent: str, tenant: str | None, labels: Labels | None = None
    ) -> None:
        self.agent = checked_name("agent", agent)
        self.tenant = None if tenant is None else checked_name("tenant", tenant)
        self._sender = Sender(
            transport, self.agent, self.tenant, labels=checked_labels({} if labels is None else labels)
        )

    @property
    def labels(self) -> dict[str, str]:
        return dict(self._sender.labels or {})

    def acting_as(self, agent: str, tenant: str | None = None, *, labels: Labels | None = None) -> "Client":
        """A client for another agent or tenant, on the same connection. `labels` are added to this one's."""
        return Client(
            self._sender.transport,
            agent,
            tenant,
            with_labels(self.labels, {} if labels is None else labels),
        )

    async def submit(self, plan: Written, *, intent: str | None = None, again: bool = False) -> Transaction:
        """Start a plan, or join the transaction that has its intent. `again` reruns one that turned back."""
        return Transaction._from_start(self._sender, await self._submit(plan, intent, again))

    async def call(
        self,
        tool: str | Tool,
        args: Mapping[str, Any] | None = None,
        *,
        intent: str,
        wait: Duration = 20,
        stop_at_gate: bool = False,
        again: bool = False,
        another: str | None = None,
    ) -> reports.Receipt:
        """One step, as a transaction of its own. If `wait` runs out, this returns the receipt so far.

        For one more effect of a repeatable tool, `another` is the `operation_id` of its last receipt.
        """
        given = arguments(args, another)
        return (await self._call(name_of(tool), given, intent, wait, stop_at_gate, again=again)).receipt

    async def begin(
        self,
        intent: str,
        *,
        expires: Duration = 3600,
        tools: Sequence[str] | None = None,
        goal: str = "",
        again: bool = False,
    ) -> Transaction:
        """Open a transaction, or join the one that has this intent. Expiry aborts it."""
        fields = {"expires": duration("expires", expires), "goal": goal, "again": again}
        fields["tools"] = None if tools is None else [tools] if isinstance(tools, str) else [*tools]
        fields = plain(fields, "request", limits.ARGS_BYTES)
        request = verbs.Begin(intent=checked_name("intent", intent), **fields)
        return Transaction._from_start(self._sender, await self._sender.start(request, goal))

    async def get(self, intent: str) -> Transaction:
        found = await self._sender.ask(verbs.GetSummary(intent=checked_name("intent", intent)))
        return Transaction(self._sender, found.intent, ended=found.ended_at is not None)

    async def check(
        self, plan: Written, *, intent: str | None = None, again: bool = False
    ) -> reports.Preview:
        """Each step's envelope. Raises what `submit` would, and runs nothing but `normalize`."""
        found = await self._preview(plan, intent, again)
        if found.refusal:
            raise Refused(**found.refusal.model_dump())
        return found

    async def dry_run(
        self, plan: Written, *, intent: str | None = None, again: bool = False
    ) -> reports.Preview:
        """Also runs preconditions and reads, and simulates effects. A conflict is shown, not raised."""
        return await self._sender.ask(verbs.DryRun(plan=as_message(plan), intent=intent, again=again))

    async def tools(self, *, every: bool = False) -> builtins.list[reports.ToolInfo]:
        """The tools that this agent may use; or with `every`, all of them."""
        return (await self._sender.ask(verbs.ListTools(every=every))).tools

    async def list(
        self,
        *,
        status: str | None = None,
        agent: str | None = None,
        limit: int = 100,
        after: str | None = None,
    ) -> reports.TransactionPage:
        """Transactions, the newest first."""
        request = verbs.ListTransactions(status=status, of_agent=agent, limit=limit, after=after)
        return await self._sender.ask(request)

    async def inbox(self, *, limit: int = 100, after: str | None = None) -> reports.Inbox:
        return await self._sender.ask(verbs.GetInbox(limit=limit, after=after))

    async def approve(
        self,
        gate: str,
        *,
        by: str,
        note: str = "",
        signing_key: str | None = None,
        args: Mapping[str, Any] | None = None,
        step: str | None = None,
    ) -> reports.Decided:
        """`signing_key` is the person's private key, where the policy asks for signatures.

        `args` amends a step: these arguments replace its own. If the gate has several, `step` says which.
        """
        message = {"gate": gate, "by": by, "note": note or None, "args": args, "step": step}
        return await self._decide(verbs.Approve, message, signing_key)

    async def send_back(
        self,
        gate: str,
        *,
        by: str,
        note: str = "",
        signing_key: str | None = None,
        preview: str | None = None,
    ) -> reports.Decided:
        """Fail just the gate's steps, with the note as their reason. `preview` is as for `deny`."""
        message = {"gate": gate, "by": by, "note": note or None, "preview": preview}
        return await self._decide(verbs.SendBack, message, signing_key)

    async def deny(
        self,
        gate: str,
        *,
        by: str,
        note: str = "",
        signing_key: str | None = None,
        preview: str | None = None,
    ) -> reports.Decided:
        """Turn the transaction back. Given the gate's `preview`, it undoes what that showed, or raises."""
        message = {"gate": gate, "by": by, "note": note or None, "preview": preview}
        return await self._decide(verbs.Deny, message, signing_key)

    async def resolve(
        self,
        case: str,
        choice: str,
        *,
        by: str,
        note: str = "",
        result: Any = None,
        signing_key: str | None = None,
    ) -> reports.Decided:
        message = {"case": case, "as": choice, "by": by, "note": note or None, "result": result}
        return await self._decide(verbs.Resolve, message, signing_key)

    async def evidence(
        self,
        key: str | None = None,
        *,
        outcome: Literal["executed", "rejected", "reversed"],
        reference: str | None = None,
        result: Any = None,
        source: str | None = None,
        event_id: str | None = None,
    ) -> reports.Filed:
        """Say what a provider says of an operation, named by its key or by the provider's reference."""
        message = {"key": key, "reference": reference, "outcome": outcome, "result": result}
        given = plain(message | {"source": source, "event_id": event_id}, "evidence", limits.SIGNAL_BYTES)
        return await self._sender.ask(verbs.FileEvidence(input=given))

    async def unmatched(self, *, limit: int = 100, after: str | None = None) -> reports.Unmatched:
        """Evidence that matches no operation yet, the oldest first."""
        return await self._sender.ask(verbs.ListUnmatched(limit=limit, after=after))

    async def cancel(
        self, intent: str, *, by: str | None = None, signing_key: str | None = None
    ) -> reports.Decided:
        """Turn a transaction back. `by` names a person, who must sign if the policy says so."""
        intent, signed = checked_name("intent", intent), None
        if by is not None or signing_key is not None:
            run = signing_key and (await self._sender.ask(verbs.GetSummary(intent=intent))).id
            message = {"transaction": run, "by": checked_name("person in 'by'", by)}
            signed = decision(verbs.Cancel.verb, message, signing_key)
        found = await self._sender.ask(verbs.Cancel(intent=intent, input=signed))
        return reports.Decided(intent=found.intent, tenant=found.tenant, status=found.status)

    async def preview_undo(
        self, intent: str, *, step: str | None = None, only: bool = False
    ) -> reports.UndoPreview:
        return await self._sender.ask(verbs.PreviewUndo(intent=intent, step=step, only=only or None))

    async def undo(
        self,
        intent: str,
        *,
        by: str,
        step: str | None = None,
        note: str = "",
        signing_key: str | None = None,
        preview: reports.UndoPreview | None = None,
        only: bool = False,
    ) -> Transaction:
        """Compensate a finished transaction, or one step and those that come after it; or `only` that step.

        Given the `preview` that a person was shown, it does just that, or raises `conflict`.
        """
        is_other = preview and (step not in (None, preview.step) or (only and not preview.only))
        names = (
            name := checked_name("intent", intent),
            erased_intent(workflow_id(self._sender.tenant, name)),
        )
        if preview and (is_other or preview.intent not in names):
            message = "The preview is of another transaction, or of another step, or has more than that one."
            raise Refused("invalid_args", message, "Preview what is to be undone.", field="preview")
        found = preview or await self.preview_undo(intent, step=step, only=only)
        return await self._undo(
            intent,
            found.transaction,
            found.step,
            preview.id if preview else None,
            by,
            note,
            signing_key,
            found.only,
        )

    async def pause(self, tool: str, *, by: str, signing_key: str | None = None) -> None:
        """Hold back every send of a tool, a compensation or a confirm, on all workers. Lookups go on."""
        await self._pause_or_resume(verbs.Pause, tool, by, signing_key)

    async def resume(self, tool: str, *, by: str, signing_key: str | None = None) -> None:
        await self._pause_or_resume(verbs.Resume, tool, by, signing_key)

    async def end_restore(self, *, by: str) -> None:
        """Say that a restored ledger has been told all it forgot. No later evidence stands in for a send."""
        await self._sender.ask(verbs.EndRestore(by=by))

    async def exposure(self) -> reports.Exposure:
        return await self._sender.ask(verbs.GetExposure())

    async def reach(self) -> builtins.list[reports.Reach]:
        """The most that each agent can move in a day with no person, by the worker's contracts and policy."""
        return (await self._sender.ask(verbs.GetReach())).rows

    async def stats(self) -> reports.Stats:
        return await self._sender.ask(verbs.GetStats())

    async def audit(self, *, since: Duration = 86400, tools: Sequence[str] | None = None) -> reports.Audit:
        """Compare what was sent in the last `since` with what providers hold. A surplus opens a case."""
        return await audit.audit(self._sender, duration("since", since), tools)

    async def export(self, intent: str, *, signing_key: str) -> Message:
        """A transaction's whole record as JSON, signed with a private key, for `counterfoil verify`."""
        return await audit.export(self._sender, checked_name("intent", intent), signing_key)

    def _for_person(self, roles: Sequence[str] | None = None) -> "Client":
        """What it reads doesn't count as shown to the agent, and it decides with no more than `roles`."""
        client = self.acting_as(self.agent, self.tenant)
        client._sender = replace(client._sender, roles=None if roles is None else [*roles], watching=True)
        return client

    async def _undo(
        self,
        intent: str,
        transaction: str,
        step: str | None,
        preview: str | None,
        by: str,
        note: str,
        signing_key: str | None,
        only: bool = False,
    ) -> Transaction:
        message = {
            "transaction": transaction,
            "step": step,
            "only": only or None,
            "preview": preview,
            "by": by,
        }
        signed = decision(verbs.Undo.verb, message | {"note": note or None}, signing_key)
        undone = await self._sender.ask(verbs.Undo(intent=intent, input=signed, roles=self._sender.roles))
        return Transaction(self._sender, undone.intent)

    async def _pause_or_resume(self, kind: type[verbs.Pause], tool: str, by: str, key: str | None) -> None:
        signed = (
            None
            if key is None
            else control(kind.verb, {"tool": tool, "by": checked_name("person in 'by'", by)}, key)
        )
        await self._sender.ask(kind(tool=tool, by=by, input=signed))

    async def _call(
        self,
        tool: str,
        args: Mapping[str, Any] | None,
        intent: str,
        wait: Duration,
        stop_at_gate: bool,
        *,
        again: bool = False,
        envelope: bool | None = None,
    ) -> Answered:
        duration("wait", wait)
        step = {"id": "call", "tool": tool, "args": plain(args or {}, "args object", limits.ARGS_BYTES)}
        started = await self._submit({"steps": [step]}, intent, again, single=True, envelope=envelope)
        tx = Transaction._from_start(self._sender, started)
        return Answered(await tx._only_receipt(started, wait, stop_at_gate), started.envelope)

    async def _submit(self, plan: Written, intent: str | None, again: bool, **wanted: Any) -> Started:
        written = as_message(plan)
        lowered = {name.lower(): value for name, value in written.items()}
        named = lowered.get("intent") if intent is None else intent
        named = checked_name("intent", str(named) if type(named) is int else named)
        request = verbs.Submit(intent=named, plan=written, again=again or None, **wanted)
        return await self._sender.start(request, lowered.get("goal"))

    async def _preview(self, plan: Written, intent: str | None, again: bool = False) -> reports.Preview:
        return await self._sender.ask(verbs.Check(plan=as_message(plan), intent=intent, again=again))

    async def _decide(
        self, kind: type[verbs.Decide], message: Message, signing_key: str | None
    ) -> reports.Decided:
        signed = decision(kind.verb, message, signing_key)
        return await self._sender.ask(kind(input=signed, roles=self._sender.roles))
