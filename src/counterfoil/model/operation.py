"""What a tool and its hooks are told about the operation that they serve."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Generic, cast

from typing_extensions import TypeVar

Deps = TypeVar("Deps", default=Any, covariant=True)


@dataclass(frozen=True, kw_only=True)
class Operation(Generic[Deps]):
    id: str
    key: str
    """The same for every attempt. Send it with the request, and look the effect up by it."""
    intent: str
    agent: str
    tenant: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    """Those of the client that asked for it. A hook that runs before it is admitted gets none."""
    attempt: int = 1
    deadline: datetime
    """When Counterfoil stops waiting for this call."""
    args: Any
    """The validated arguments, by attribute. A compensation or a confirm sees those of its step."""
    result: Any = None
    reference: str | None = None
    before: Any = None
    """What its `current` hook returned just before it was sent."""
    # Each is None except in a compensation or a confirm, which needn't prove that to a type checker.
    undoes: "Operation[Deps] | Any" = None
    confirms: "Operation[Deps] | Any" = None
    deps: Deps = field(default=cast(Any, None), repr=False)


class Loose(dict[str, Any]):
    """Stored JSON that no model fits, still readable by attribute."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None
