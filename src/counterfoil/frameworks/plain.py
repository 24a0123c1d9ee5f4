"""No framework: the tools for an agent loop of your own, whatever the model's API."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, cast

from counterfoil.client.blocking import SyncClient, SyncTransaction
from counterfoil.client.client import Client
from counterfoil.client.toolbox import explained
from counterfoil.client.transaction import Transaction
from counterfoil.frameworks._shared import Adapter, BoundTool
from counterfoil.model.habits import decoded
from counterfoil.model.plan import unknown_tool
from counterfoil.model.reports import Receipt
from counterfoil.model.values import Duration

__all__ = ["Answer", "SyncTools", "Tools", "tools", "tools_sync"]

_adapter: Adapter[BoundTool] = Adapter(lambda bound: bound)


@dataclass(frozen=True)
class Answer:
    text: str
    """For the model."""
    receipt: Receipt | None = None
    """For your code. None after a refusal or an outage, and for a further page of a result."""

    def __str__(self) -> str:
        return self.text


class Tools:
    def __init__(self, bound: Sequence[BoundTool]) -> None:
        self._bound = {each.info.name: each for each in bound}

    @property
    def schemas(self) -> list[dict[str, Any]]:
        """What to offer the model: the `name`, the `description` and the JSON Schema `parameters` of each."""
        return [
            {"name": name, "description": each.description, "parameters": each.schema}
            for name, each in self._bound.items()
        ]

    async def call(self, name: str, args: object) -> Answer:
        """Make the model's call. `args` is a dict, or a string of JSON."""
        if (tool := self._bound.get(str(name))) is None:
            return Answer(explained(unknown_tool(str(name), [*self._bound])))
        told = await tool.call({} if args in (None, "") else decoded(args), None)
        return Answer(told.text, told.receipt)


class SyncTools:
    def __init__(self, inner: Tools, wait: Callable[[Any], Any]) -> None:
        self._inner = inner
        self._wait = wait

    @property
    def schemas(self) -> list[dict[str, Any]]:
        return self._inner.schemas

    def call(self, name: str, args: object) -> Answer:
        return cast(Answer, self._wait(self._inner.call(name, args)))


async def tools(
    on: Transaction | Client,
    *,
    scope: str | None = None,
    only: Sequence[str] | None = None,
    wait: Duration = 20,
    undo: bool = False,
) -> Tools:
    """As for any framework, except that nothing pauses: at a gate, the model is told that its call waits."""
    return Tools(await _adapter.tools(on, scope=scope, only=only, wait=wait, pause_at_gate=False, undo=undo))


def tools_sync(
    on: SyncTransaction | SyncClient,
    *,
    scope: str | None = None,
    only: Sequence[str] | None = None,
    wait: Duration = 20,
    undo: bool = False,
) -> SyncTools:
    """`tools`, for a blocking client."""
    bound = _adapter.tools_sync(on, scope=scope, only=only, wait=wait, pause_at_gate=False, undo=undo)
    return SyncTools(Tools(bound), on._wait)
