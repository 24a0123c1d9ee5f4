"""What the frameworks have in common: all but the shape of a tool, and how it pauses."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from counterfoil.client.blocking import SyncClient, SyncTransaction
from counterfoil.client.client import Client
from counterfoil.client.toolbox import Toolbox, description, explained
from counterfoil.client.transaction import Transaction
from counterfoil.core.errors import Refused, SetupError, Unavailable
from counterfoil.core.reports import ToolInfo
from counterfoil.core.values import Duration, Message

T = TypeVar("T")


class Answer(NamedTuple):
    text: str
    """For the model."""
    pause: Message | None = None
    """For the host, if the run should stop at a gate."""


@dataclass(frozen=True)
class Bound:
    """One tool, tied to the host's intent."""

    box: Toolbox
    info: ToolInfo
    pauses: bool

    @property
    def description(self) -> str:
        return description(self.info)

    async def call(self, args: object, call_id: str | None) -> Answer:
        try:
            if not isinstance(args, dict):
                raise Refused("invalid_args", "The arguments aren't a JSON object.", "Give them by name.")
            receipt = await self.box.call(self.info, args, call_id)
        except (Refused, Unavailable) as error:
            return Answer(explained(error))
        if not (receipt.gate and self.pauses):
            return Answer(str(receipt))
        return Answer(str(receipt), receipt.model_dump(include={"gate", "intent", "step", "tool", "args"}))


class Adapter(Generic[T]):
    """Gives a framework's module its `tools` and `tools_sync`."""

    def __init__(self, native: Callable[[Bound], T]) -> None:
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
            client = Client(on._line.transport, on._line.agent, on._line.tenant)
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
        return [self._native(Bound(box, box.tools[name], pause_at_gate)) for name in dict.fromkeys(names)]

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
