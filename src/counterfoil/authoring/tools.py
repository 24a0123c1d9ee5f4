"""`cf.tool`: a function, its contract and its hooks.

Nothing is checked while decorating, since hooks arrive later and often from other modules.
`catalog.py` checks the whole when a worker starts.
"""

import inspect
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any, Literal, TypeVar, overload

from counterfoil.model.contract import EffectClass, GateLevel
from counterfoil.model.values import Duration

Function = Callable[..., Any]
F = TypeVar("F", bound=Function)
_Found = list[Any] | tuple[Any, ...]
Lookup = TypeVar("Lookup", bound=Callable[..., _Found | Awaitable[_Found]])
Reference = str | Callable[[Any], object]

MISSING: Any = type("Missing", (), {"__repr__": lambda _: "<required>"})()


class Tool:
    """A function with a contract. Calling it calls the function, with no protection."""

    def __init__(self, function: Function, options: dict[str, Any]) -> None:
        self.function = function
        self.name: str = options["name"] or getattr(function, "__name__", "")
        self.__doc__ = inspect.getdoc(function)
        self._options = options
        self._hooks: dict[str, Any] = {}
        self._mistakes: list[str] = []

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<tool {self.name}>"

    def lookup(self, *bare: Any, visible_within: Duration = MISSING) -> Callable[[Lookup], Lookup]:
        """Register `(op) -> list`: every effect at the provider that carries `op.key`.

        `visible_within` is the longest that the provider can still act on a request, or hide it from
        this lookup, after we stop waiting. With `cf.FOREVER`, absence never proves anything.
        """
        self._options["visible_within"] = visible_within
        return self._decorator(bare, lambda function: self._hook("lookup", function))

    @overload
    def current(self, function: F, /) -> F: ...
    @overload
    def current(self, *, visible_within: Duration | None = None) -> Callable[[F], F]: ...
    def current(self, *bare: Any, visible_within: Duration | None = None) -> Any:
        """Register a read that is made just before the send, and kept as `op.before`.

        A setter's returns its other material arguments as they stand, and needs `visible_within`: its
        lookup and its undo follow from that.
        """
        self._options["current_within"] = visible_within
        return self._decorator(bare, lambda function: self._hook("current", function))

    def compensation(
        self,
        *bare: Any,
        residue: str | None = MISSING,
        within: Duration | None = None,
        authority: str | None = None,
        dedupes_for: Duration | None = None,
        timeout: Duration | None = None,
        attempts: int | None = None,
        resolve_within: Duration | None = None,
        name: str | None = None,
        reference: Reference = "id",
        summary: str | None = None,
    ) -> Callable[[Function], "Tool"]:
        """Register `(op) -> result`, which undoes `op.undoes`. It has its own key and its own hooks.

        `residue` says what stays afterwards, or is None if nothing does. `timeout`, `attempts` and
        `resolve_within` default to those of the tool.
        """
        options = _given(locals())
        return self._decorator(bare, lambda function: self._hook("compensation", Tool(function, options)))

    def confirm(
        self,
        *bare: Any,
        within: Duration | None = None,
        dedupes_for: Duration | None = None,
        timeout: Duration | None = None,
        attempts: int | None = None,
        resolve_within: Duration | None = None,
        name: str | None = None,
        reference: Reference = "id",
        summary: str | None = None,
    ) -> Callable[[Function], "Tool"]:
        """Register the second phase of `op.confirms`. `within` is when the hold lapses.

        Once it has run, the step is undone by the confirm's own compensation, if it has one.
        """
        options = _given(locals())
        return self._decorator(bare, lambda function: self._hook("confirm", Tool(function, options)))

    def normalize(self, function: F) -> F:
        """Register `(op) -> dict` of arguments to replace with their canonical form."""
        return self._hook("normalize", function)

    def precondition(self, function: F) -> F:
        """Register a check made just before the first send. It raises `cf.Rejected` to say no."""
        return self._hook("precondition", function)

    def postcondition(self, function: F) -> F:
        """Register an outside check of `op.result`. It raises `cf.Rejected` to say no."""
        return self._hook("postcondition", function)

    def simulate(self, function: F) -> F:
        """Register `(op) -> result`: what a dry run assumes."""
        return self._hook("simulate", function)

    def listing(self, function: F) -> F:
        """Register `(deps, since) -> [(key, result), ...]`: the provider's effects, for an audit."""
        return self._hook("listing", function)

    def _hook(self, kind: str, hook: F) -> F:
        if kind in self._hooks:
            self._mistakes.append(f"it has two {kind} hooks. Keep one.")
        self._hooks[kind] = hook
        return hook

    @staticmethod
    def _decorator(bare: tuple[Any, ...], register: F) -> F:
        # Used without parentheses, it still registers: what is missing is then reported at start.
        return register(bare[0]) if bare else register


def tool(
    *bare: Any,
    effect: EffectClass = MISSING,
    identity: Sequence[str] | Literal["transaction"] | None = None,
    cosmetic: Sequence[str] = (),
    dedupes_for: Duration | None = None,
    residue: str | None = MISSING,
    gate: GateLevel | None = None,
    identity_for: Duration | None = None,
    timeout: Duration = 30,
    attempts: int = 5,
    resolve_within: Duration = 900,
    authority: str | Callable[[Any], str | None] | None = None,
    escalate_to: str | None = None,
    outcomes: Sequence[str] | Mapping[str, "str | Tool | None"] = (),
    amount: Callable[[Any], tuple[Decimal | int, str]] | None = None,
    locks: Callable[[Any], Iterable[str]] | None = None,
    delay: Duration = 0,
    pivot: bool = False,
    name: str | None = None,
    queue: str | None = None,
    local: bool = False,
    retired: bool = False,
    concurrency: int = 100,
    sets: Sequence[str] | None = None,
    repeatable: bool = False,
    identity_group: str | None = None,
    reference: Reference = "id",
    summary: str | None = None,
    rejects: Sequence[type[Exception]] = (),
) -> Callable[[Function], Tool]:
    """Give a function a contract. It may take `op` besides its arguments. docs/tools.md has every option."""
    options = _given(locals())
    return Tool._decorator(bare, lambda function: Tool(function, options))


def _given(arguments: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if name not in ("self", "bare")}


def name_of(tool: "str | Tool") -> str:
    return tool.name if isinstance(tool, Tool) else tool
