"""The worker's tools as an MCP server. It needs no state, so a client may reconnect to any copy of it."""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any
from urllib.parse import urlsplit

from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext

from counterfoil.client import paging
from counterfoil.client.client import Client
from counterfoil.client.sender import duration
from counterfoil.client.toolbox import UNDO, Toolbox
from counterfoil.client.transaction import Transaction
from counterfoil.core.scopes import checked_scope
from counterfoil.mcp import _listing as listing
from counterfoil.mcp._polling import Waiting
from counterfoil.model.errors import Refused, SetupError, Unavailable
from counterfoil.model.habits import decoded
from counterfoil.model.identifiers import checked_name
from counterfoil.model.plan import unknown_tool
from counterfoil.model.protocol.verbs import ListTransactions
from counterfoil.model.reports import Receipt, Report, ToolInfo
from counterfoil.model.values import Duration, Message, clean

LATEST = 20
JOINED_KEPT = 1000
# Of one call that keeps failing, in an hour.
MOST_TRIES = 10
INTENT_META = f"{listing.PREFIX}intent"


def server(
    client: Client,
    *,
    intent: str | None = None,
    scope: str | None = None,
    wait: Duration = 20,
    expires: Duration = 3600,
    review_url: str | None = None,
) -> Server[Any]:
    """A server of the official SDK that acts as the client's agent and tenant.

    With `intent`, every call is a step of that open transaction. Otherwise each is a transaction of its
    own, named under `scope`. Given `review_url`, where people reach `counterfoil serve`, a call or a plan
    that waits for a person gives its link.
    """
    if intent is not None and scope is not None:
        raise SetupError("Give an intent, for one open transaction, or a scope; not both.")
    page = None if review_url is None else _checked_url(review_url)
    handlers = _Handlers(client, intent, scope, duration("wait", wait), duration("expires", expires), page)
    return Server(
        "counterfoil",
        version=version("counterfoil"),
        instructions=listing.INSTRUCTIONS,
        on_list_tools=handlers.list_tools,
        on_call_tool=handlers.call_tool,
    )


class _Handlers:
    def __init__(
        self,
        client: Client,
        intent: str | None,
        scope: str | None,
        wait: float,
        expires: float,
        review_url: str | None,
    ) -> None:
        self._client = client
        self._intent = None if intent is None else checked_scope(intent)
        self._default_scope = scope is None
        self._scope = self._intent or checked_scope(f"mcp/{client.agent}" if scope is None else scope)
        self._wait = wait
        self._expires = expires
        self._review_url = review_url
        self._waiting = Waiting(client)
        self._built_in = {each.name: each for each in listing.built_in_tools()}
        self._tools: dict[str, ToolInfo] = {}
        self._joined: dict[str, Transaction] = {}

    async def list_tools(self, context: ServerRequestContext[Any], params: object) -> types.ListToolsResult:
        try:
            await self._refresh()
        except (Refused, Unavailable) as error:
            raise MCPError(types.INTERNAL_ERROR, str(error)) from None
        offered = map(listing.offered, self._tools.values())
        # A tool of the worker's that had this name first keeps it.
        undo = [] if UNDO in self._tools else [listing.undo_tool()]
        return types.ListToolsResult(tools=[*offered, *self._built_in.values(), *undo])

    async def call_tool(
        self, context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        name, args = params.name, params.arguments or {}
        try:
            intent = self._open_intent((context.meta or {}).get(INTENT_META))
            if name == listing.SUBMIT:
                return await self._submit(args, intent)
            if name not in self._built_in:
                return await self._call(name, args, intent)
            if unknown := args.keys() - self._built_in[name].input_schema["properties"].keys():
                message = f"{clean(min(unknown), 64)!r} is not an argument of {name}."
                raise Refused("invalid_args", message, "Leave it out.")
            if name == listing.COMMIT:
                return await self._commit(intent, decoded(args.get("despite")))
            if name == listing.RECEIPTS and (cursor := paging.split(args)[1]) is not None:
                # It reads any intent of this tenant, as it does for a report.
                return listing.of_page(await paging.page(self._client, cursor, None, lambda intent: True))
            named = checked_name("intent", args["intent"]) if args.get("intent") else intent
            return await (self._abort(named, intent) if name == listing.ABORT else self._receipts(named))
        except (Refused, Unavailable) as error:
            return listing.of_error(error)

    def _open_intent(self, given: object) -> str | None:
        """The host writes a request's `_meta`, and the model doesn't. Even so, it is kept under the scope."""
        if given is None:
            return self._intent
        if self._intent:
            message = f"This server is bound to the transaction {self._intent!r}."
            raise Refused("not_allowed", message, f"Send no {INTENT_META} in _meta.")
        return checked_scope(f"{self._scope}/{checked_name('intent', given)}")

    async def _call(self, name: str, args: Message, intent: str | None) -> types.CallToolResult:
        if name not in self._tools:
            await self._refresh()
        if name == UNDO and name not in self._tools:
            return await self._undo(args, intent)
        if (tool := self._tools.get(name)) is None:
            raise unknown_tool(name, [*self._tools, *self._built_in])
        args, cursor = paging.split(args)
        if cursor is not None:
            return listing.of_page(await self._toolbox(intent, None).page(tool, cursor))
        request = self._waiting.name_of(intent, tool, args)
        # A new try of such a call could be sent only by a new approval.
        asks_again = self._default_scope and not intent and (tool.shape, tool.gate) == ("repeatable", "step")
        awaited, notes = self._waiting.awaited(request), []
        receipt, envelope = await self._waiting.stopped(request, or_failed=asks_again), None
        if receipt is None:
            tx = await self._transaction(intent, tool, args) if intent else None
            for tries in range(MOST_TRIES):
                receipt, envelope = await self._toolbox(intent, tx, tries).call_with_envelope(tool, args)
                if not (asks_again and _failed_once_approved(receipt)) or receipt.operation_id == awaited:
                    break
                notes = [listing.earlier_failure(receipt)]
            assert receipt
            self._waiting.note(request, receipt)
        if asks_again and _failed_once_approved(receipt):
            notes = [listing.MAY_ASK_AGAIN]
        elif receipt.replayed and awaited == (receipt.replays or receipt.operation_id):
            notes = [listing.WAS_AWAITED]
        return listing.of_receipt(receipt, envelope, self._review_url, *notes)

    async def _undo(self, args: Message, intent: str | None) -> types.CallToolResult:
        tx = await self._client.get(intent) if intent else None
        receipt = await self._toolbox(intent, tx).undo(args)
        return listing.of_receipt(receipt, None, self._review_url, undoing=True)

    async def _transaction(self, intent: str, tool: ToolInfo, args: Message) -> Transaction:
        """Joining one takes a workflow, so each is joined once."""
        if tx := self._joined.get(intent):
            return tx
        # A call that would be refused opens nothing.
        await self._toolbox(intent, None).envelope(tool, args)
        tx = self._joined[intent] = await self._client.begin(intent, expires=self._expires)
        if len(self._joined) > JOINED_KEPT:
            del self._joined[next(iter(self._joined))]
        return tx

    async def _submit(self, plan: Message, intent: str | None) -> types.CallToolResult:
        if intent is not None:
            # A transaction of its own would escape the open one's tools, limits, handoff and abort.
            message = f"A plan can't be part of the open transaction {intent!r}."
            raise Refused("prohibited", message, "Call its tools one at a time.")
        request = self._waiting.name_of(None, None, plan)
        if (report := await self._waiting.plan_stopped(request)) is None:
            await self._refresh()
            report = await self._wait_for_report(await self._toolbox(None, None).submit(plan))
            self._waiting.note_plan(request, report)
        return listing.of_report(
            report, self._review_url, *listing.how_to_ask_again(report), expects_commit=True
        )

    async def _commit(self, intent: str | None, despite: Any) -> types.CallToolResult:
        if intent is None:
            raise Refused("prohibited", "No transaction is open.", "Each call here commits by itself.")
        if not isinstance(despite, list | str | None):
            message = "'despite' is not a list."
            raise Refused("invalid_args", message, "List the names of steps.", field="despite")
        tx = await self._client.get(intent)
        await tx.commit(0, despite=None if despite == "" else despite)
        return listing.of_report(await self._wait_for_report(tx), self._review_url, expects_commit=True)

    async def _abort(self, named: str | None, intent: str | None) -> types.CallToolResult:
        if named is None:
            raise Refused("prohibited", "No transaction is open.", "Give the intent of an unfinished one.")
        if named != intent and not _is_under(named, intent or self._scope):
            raise Refused("not_allowed", f"{named!r} wasn't started from here.", "Leave it to its owner.")
        tx = await self._client.get(named)
        if named == intent:
            return listing.of_report(await tx.abort(self._wait), self._review_url)
        if (owner := (await tx._report()).agent) != self._client.agent:
            raise Refused("not_allowed", f"{named!r} belongs to {owner!r}.", "Leave it to its owner.")
        try:
            await self._client.cancel(named)
        except Refused as refused:
            if refused.field != "signature":
                raise
            # The worker's remedy is for someone who has a key.
            remedy = f"{named!r} goes on. Only a person can cancel it: tell one why."
            raise Refused(refused.code, refused.message, remedy) from None
        return listing.of_report(await tx.result(self._wait), self._review_url)

    async def _receipts(self, named: str | None) -> types.CallToolResult:
        if named:
            return listing.of_report(await (await self._client.get(named)).report(), self._review_url)
        request = ListTransactions(of_agent=self._client.agent, under=f"{self._scope}/", limit=LATEST)
        page = await self._client._sender.ask(request)
        # A worker from before `under` lists them all.
        ours = [
            each
            for each in page.transactions
            if each.tenant == self._client.tenant and _is_under(each.intent, self._scope)
        ]
        lines = [f"{each.intent} is {each.status}." for each in ours]
        lines += ["There are earlier ones too."] * bool(page.next)
        text = "\n".join([*lines, "Give an intent for its receipts."]) if lines else "No transactions yet."
        return listing.result(text, {"transactions": [each.model_dump(mode="json") for each in ours]})

    async def _wait_for_report(self, tx: Transaction) -> Report:
        """Its report once it has ended or needs a person, or when the wait runs out."""
        with suppress(TimeoutError):
            async with asyncio.timeout(self._wait):
                async for report in tx.watch():
                    is_held = any(each.halted_by for each in report.receipts)
                    if report.ended or report.gates or report.cases or is_held:
                        return report
        return await tx.report()

    def _toolbox(self, intent: str | None, tx: Transaction | None, tries: int = 0) -> Toolbox:
        """Each number of `tries` names the same call anew. The ledger still knows it by its business key."""
        period = f"{datetime.now(UTC):%Y-%m-%dT%H}" + f"/{tries}" * bool(tries) if self._default_scope else ""
        scope = intent or self._scope
        return Toolbox(self._client, self._tools.values(), scope, tx, self._wait, period)

    async def _refresh(self) -> None:
        self._tools = {
            each.name: each for each in await self._client.tools() if each.name not in self._built_in
        }


def _failed_once_approved(receipt: Receipt) -> bool:
    return receipt.current_state == "REJECTED" and bool(receipt.approvers) and not receipt.recalled_by


def _checked_url(given: str) -> str:
    with suppress(AttributeError, ValueError):
        url = urlsplit(given.strip())
        if url.scheme in ("http", "https") and url.hostname and not (url.query or url.fragment):
            return url.geturl().rstrip("/")
    raise SetupError(
        "The review URL must be the whole address of `counterfoil serve`, starting with https:// or http://."
    )


def _is_under(intent: str, scope: str) -> bool:
    return intent.startswith(f"{scope}/")
