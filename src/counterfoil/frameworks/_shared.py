"""What the frameworks have in common: all but the shape of a tool, and how it pauses."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from counterfoil.client import paging, toolbox
from counterfoil.client.blocking import SyncClient, SyncTransaction
from counterfoil.client.client import Client
from counterfoil.client.toolbox import Toolbox, description, explained
from counterfoil.client.transaction import Transaction
from counterfoil.frameworks._answers import Answer, edit_refused, pause_at, reason, rejection
from counterfoil.frameworks._decisions import Decider, Decision
from counterfoil.frameworks._earlier_calls import (
    CallVersion,
    Made,
    Past,
    find,
    is_receipt_of,
    outcome,
    was_amended_to,
)
from counterfoil.model.errors import Refused, SetupError, Unavailable
from counterfoil.model.excerpts import brief
from counterfoil.model.reports import Receipt, ToolInfo
from counterfoil.model.states import GONE, UNSENT
from counterfoil.model.values import Duration, Message, digest

T = TypeVar("T")

# Providers that make up an id for each call make it at least this long. A shorter one may be a counter.
UNIQUE_ID_CHARS = 16

_IF_REJECTED = (
    " If you are told that a call was denied or rejected, but get no receipt, it may still happen: "
    "make the same call again for its receipt."
)
_NO_PAST = Past()


def call_id(given: str | None, turn: object, *, reused: bool) -> str:
    """An id for one call by the model. Its own may be empty, `call_0` in each turn, or always the same.

    `turn` names the model's message, and `reused` says that an earlier one has this id too.
    """
    if given and not reused and len(given) >= UNIQUE_ID_CHARS:
        return given
    return digest(given, turn)


@dataclass(frozen=True)
class BoundTool:
    """One tool, tied to the host's intent."""

    box: Toolbox
    info: ToolInfo
    pauses: bool
    decider: Decider

    @property
    def may_pause(self) -> bool:
        return self.pauses and self.info.gate is not None

    @property
    def description(self) -> str:
        return description(self.info) + _IF_REJECTED * self.may_pause

    @property
    def schema(self) -> Message:
        return paging.schema_of(self.info)

    async def call(self, args: object, call_id: str | None, past: Past = _NO_PAST) -> Answer:
        """If an earlier version of an edited call is live, the edit is refused."""
        try:
            args, cursor = paging.split(_checked(args))
            if cursor is not None:
                return Answer(await self.box.page(self.info, cursor))
            made = await find(self.box, past, call_id)
            first = made.receipt if made else None
            if first and await was_amended_to(first, self.box, CallVersion(self.info.name, args)):
                # In a scope, the amended arguments would name another transaction.
                return await self._answer(first, as_given=False)
            if first and first.current_state not in GONE:
                # If only cosmetic arguments were edited, this is the same call, and may be repeated.
                if not await is_receipt_of(first, self.box, self.info, args):
                    return await self._edit_refused(first)
                first = None
            receipt = await self.box.call(self.info, args, call_id)
        except (Refused, Unavailable) as error:
            return Answer(explained(error))
        lines = [f"As it was first made:\n{first}"] if first else []
        if past.versions:
            lines.append(f"EDITED. The host changed the arguments to {brief(receipt.asked or receipt.args)}.")
        return await self._answer(receipt, *lines)

    async def made(self, args: object, call_id: str | None, past: Past = _NO_PAST) -> Made | None:
        """The call as it was made, with these arguments or with earlier ones. This makes no call."""
        now = [CallVersion(self.info.name, args)] if isinstance(args, dict) else []
        return await find(self.box, past._replace(versions=[*past.versions, *now]), call_id)

    async def decide(self, made: Made, args: object, decision: Decision, *, can_pause: bool = True) -> Answer:
        """Carry out the host's decision of a call that the framework now has with `args`.

        A rejection that fails to stop the call pauses again, or else raises: the run must not go on.
        """
        if decision.approves:
            answer = await self._approve(made, decision)
        else:
            answer = await self._reject(made.receipt, decision, can_pause)
        return answer._replace(as_given=made.version == (self.info.name, args))

    async def _approve(self, made: Made, decision: Decision) -> Answer:
        refused = decision.unclear
        try:
            if not refused and (decision.by or decision.edit):
                await self.decider.approve(made.receipt, decision)
        except Refused as error:
            refused = error
        receipt = await outcome(self.box, made.receipt)
        if refused and decision.edit and not await was_amended_to(receipt, self.box, decision.edit):
            return await self._edit_refused(receipt, refused)
        return await self._answer(receipt, refused=refused)

    async def _reject(self, receipt: Receipt, decision: Decision, can_pause: bool) -> Answer:
        not_recorded = None
        if decision.by and receipt.gate:
            try:
                await self.decider.send_back(receipt, decision)
            except Refused as refused:
                now = await outcome(self.box, receipt)
                if can_pause and now.gate and now.gate != decision.gate:
                    return await self._answer(now, refused=refused)
                not_recorded = refused
        try:
            await self.decider.withdraw(receipt, decision)
        except Refused as refused:
            if (receipt := await outcome(self.box, receipt)).gate and can_pause:
                return await self._answer(receipt, refused=refused)
            if receipt.current_state in UNSENT:
                raise
        return Answer(rejection(await outcome(self.box, receipt), not_recorded))

    async def _edit_refused(self, stands: Receipt, refused: Refused | None = None) -> Answer:
        why = edit_refused(stands, refused)
        answer = await self._answer(stands, why, as_given=False)
        return answer._replace(pause=answer.pause and answer.pause | {"edit_refused": why})

    async def _answer(
        self, receipt: Receipt, *lines: str, refused: Refused | None = None, as_given: bool = True
    ) -> Answer:
        pause = await pause_at(self.box.client, receipt) if self.pauses else None
        if pause and refused:
            pause["decision_refused"] = reason(refused)
        return Answer("\n".join([*lines, paging.told(receipt)]), pause, as_given, receipt)


class _UndoStep(BoundTool):
    """`tx.undo`, as a tool. To run it again is safe, whatever its call's id."""

    @property
    def description(self) -> str:
        return toolbox.UNDO_DESCRIPTION

    @property
    def schema(self) -> Message:
        return toolbox.UNDO_SCHEMA

    async def call(self, args: object, call_id: str | None, past: Past = _NO_PAST) -> Answer:
        try:
            receipt = await self.box.undo(_checked(args))
            return Answer(paging.told(receipt), receipt=receipt)
        except (Refused, Unavailable) as error:
            return Answer(explained(error))


def _undo_step(box: Toolbox, decider: Decider) -> BoundTool:
    if box.tx is None:
        raise SetupError("`undo=True` needs an open transaction: in a scope, each call ends by itself.")
    if toolbox.UNDO in box.tools:
        raise SetupError(f"The worker has a tool named {toolbox.UNDO!r}. Rename it, or leave `undo` out.")
    # The frameworks ask only for these.
    known: Message = {"name": toolbox.UNDO, "effect": "idempotent", "gate": None}
    return _UndoStep(box, ToolInfo.model_construct(**known), False, decider)


def _checked(args: object) -> Message:
    if not isinstance(args, dict):
        raise Refused("invalid_args", "The arguments aren't a JSON object.", "Give them by name.")
    return args


class Adapter(Generic[T]):
    """Gives a framework's module its `tools` and `tools_sync`."""

    def __init__(self, native: Callable[[BoundTool], T]) -> None:
        self._native = native

    async def tools(
        self,
        on: Transaction | Client,
        *,
        scope: str | None = None,
        only: Sequence[str] | None = None,
        wait: Duration = 20,
        pause_at_gate: bool = True,
        undo: bool = False,
        signing_keys: Mapping[str, str] | None = None,
    ) -> list[T]:
        """The tools that this agent may use, or `only` some of them.

        On an open transaction, each call is one of its steps. On a client, each is a transaction of its own,
        named under `scope`. A call gives its receipt so far after `wait`. At a gate the run pauses; or, with
        `pause_at_gate=False`, the model is told that the call is waiting.

        `undo` adds the tool `undo_step`. `signing_keys` has the private keys, by name, of the people whose
        decisions the host passes on, where the policy asks for signatures.
        """
        if isinstance(on, Transaction) and scope is None:
            client = Client(on._sender.transport, on._sender.agent, on._sender.tenant, on._sender.labels)
            box = Toolbox(client, await client.tools(), on.intent, on, wait)
        elif isinstance(on, Client) and scope is not None:
            box = Toolbox(on, await on.tools(), scope, None, wait)
        else:
            raise SetupError(
                "Tools need an intent from you. Give them an open transaction, `await client.begin(INTENT)`, "
                "or a client and `scope=INTENT`. With `connect_sync`, use `tools_sync`."
            )
        names = box.tools if only is None else [only] if isinstance(only, str) else only
        if missing := [name for name in names if name not in box.tools]:
            raise SetupError(
                f"{box.client.agent!r} has no tool {missing[0]!r}. It may use: {', '.join(box.tools)}."
            )
        decider = Decider(box, {} if signing_keys is None else signing_keys)
        bound = [BoundTool(box, box.tools[name], pause_at_gate, decider) for name in dict.fromkeys(names)]
        return [*map(self._native, [*bound, _undo_step(box, decider)] if undo else bound)]

    def tools_sync(
        self,
        on: SyncTransaction | SyncClient,
        *,
        scope: str | None = None,
        only: Sequence[str] | None = None,
        wait: Duration = 20,
        pause_at_gate: bool = True,
        undo: bool = False,
        signing_keys: Mapping[str, str] | None = None,
    ) -> list[T]:
        """`tools`, for a client from `connect_sync`."""
        if not isinstance(on, SyncTransaction | SyncClient):
            raise SetupError("`tools_sync` is for a client from `connect_sync`. Use `await tools(...)`.")
        made = self.tools(
            on._inner,
            scope=scope,
            only=only,
            wait=wait,
            pause_at_gate=pause_at_gate,
            undo=undo,
            signing_keys=signing_keys,
        )
        return list(on._wait(made))
