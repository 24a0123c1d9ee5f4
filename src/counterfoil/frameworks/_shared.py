"""What the frameworks have in common: all but the shape of a tool, and how it pauses."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from counterfoil.client import paging
from counterfoil.client.blocking import SyncClient, SyncTransaction
from counterfoil.client.client import Client
from counterfoil.client.toolbox import Toolbox, description, explained
from counterfoil.client.transaction import Transaction
from counterfoil.frameworks._earlier_calls import find, is_receipt_of
from counterfoil.model.errors import Refused, SetupError, Unavailable
from counterfoil.model.excerpts import brief
from counterfoil.model.reports import Receipt, ToolInfo
from counterfoil.model.states import GONE
from counterfoil.model.values import Duration, Message, digest

T = TypeVar("T")

# Providers that make up an id for each call make it at least this long. A shorter one may be a counter.
UNIQUE_ID_CHARS = 16
# The fields of a receipt that the host is given at a gate.
PAUSE_FIELDS = {"gate", "intent", "step", "tool", "args"}

_IF_REJECTED = (
    " If you are told that a call was denied or rejected, but get no receipt, it may still happen: "
    "make the same call again for its receipt."
)


class Answer(NamedTuple):
    text: str
    """For the model."""
    pause: Message | None = None
    """For the host, if the run should stop at a gate."""


class CallVersion(NamedTuple):
    """A call as it stood before the host edited it."""

    tool: str
    args: Message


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

    @property
    def may_pause(self) -> bool:
        return self.pauses and self.info.gate is not None

    @property
    def description(self) -> str:
        return description(self.info) + _IF_REJECTED * self.may_pause

    @property
    def schema(self) -> Message:
        return paging.schema_of(self.info)

    async def call(self, args: object, call_id: str | None, before: Sequence[CallVersion] = ()) -> Answer:
        """`before` has earlier versions of an edited call. If one of them is live, the edit is refused."""
        try:
            if not isinstance(args, dict):
                raise Refused("invalid_args", "The arguments aren't a JSON object.", "Give them by name.")
            args, cursor = paging.split(args)
            if cursor is not None:
                return Answer(await self.box.page(self.info, cursor))
            first = await self.earlier_receipt(before, call_id)
            if first and first.current_state not in GONE:
                # If only cosmetic arguments were edited, this is the same call, and may be repeated.
                if not await is_receipt_of(first, self.box, self.info, args):
                    return self._edit_refused(first)
                first = None
            receipt = await self.box.call(self.info, args, call_id)
        except (Refused, Unavailable) as error:
            return Answer(explained(error))
        lines = [f"As it was first made:\n{first}"] if first else []
        lines += [f"EDITED. The host changed the arguments to {brief(receipt.args)}."] * bool(before)
        return Answer("\n".join([*lines, paging.told(receipt)]), self._pause(receipt))

    async def earlier_receipt(self, versions: Sequence[CallVersion], call_id: str | None) -> Receipt | None:
        """The receipt of a version that is live, or else of one that failed. It makes no call."""
        failed = None
        for name, args in versions:
            if name in self.box.tools:
                found = await find(self.box, self.box.tools[name], paging.split(args)[0], call_id)
                if found and found.current_state not in GONE:
                    return found
                failed = found or failed
        return failed

    def _edit_refused(self, first: Receipt) -> Answer:
        why = (
            "EDIT REFUSED. The host changed this call after it had been made, and the changed call was not "
            f"sent. What stands is {first.tool} {brief(first.args)}. To change it, a person must first deny "
            "it or undo it in Counterfoil."
        )
        pause = self._pause(first)
        return Answer(f"{why}\n{paging.told(first)}", pause and pause | {"edit_refused": why})

    def _pause(self, receipt: Receipt) -> Message | None:
        if not (receipt.gate and self.pauses):
            return None
        return receipt.model_dump(include=PAUSE_FIELDS)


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
    ) -> list[T]:
        """The tools that this agent may use, or `only` some of them.

        On an open transaction, each call is one of its steps. On a client, each is a transaction of its own,
        named under `scope`. A call gives its receipt so far after `wait`. At a gate the run pauses; or, with
        `pause_at_gate=False`, the model is told that the call is waiting.
        """
        if isinstance(on, Transaction) and scope is None:
            client = Client(on._sender.transport, on._sender.agent, on._sender.tenant)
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
        return [self._native(BoundTool(box, box.tools[name], pause_at_gate)) for name in dict.fromkeys(names)]

    def tools_sync(
        self,
        on: SyncTransaction | SyncClient,
        *,
        scope: str | None = None,
        only: Sequence[str] | None = None,
        wait: Duration = 20,
        pause_at_gate: bool = True,
    ) -> list[T]:
        """`tools`, for a client from `connect_sync`."""
        if not isinstance(on, SyncTransaction | SyncClient):
            raise SetupError("`tools_sync` is for a client from `connect_sync`. Use `await tools(...)`.")
        return list(
            on._wait(self.tools(on._inner, scope=scope, only=only, wait=wait, pause_at_gate=pause_at_gate))
        )
