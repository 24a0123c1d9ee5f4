"""What agents may do and who may decide. It comes from the worker, never from a plan."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime, timedelta
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

from pydantic import (
    AwareDatetime,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    ValidationError,
    model_validator,
)

from counterfoil.authoring.catalog import Handler
from counterfoil.authoring.tools import Tool
from counterfoil.model import limits
from counterfoil.model.errors import Refused, SetupError, spare_traceback
from counterfoil.model.identifiers import same_name
from counterfoil.model.moments import period
from counterfoil.model.signing import public_key
from counterfoil.model.values import Duration, Frozen, digest, seconds


def _names(value: Any) -> Any:
    listed = [value] if isinstance(value, str | Tool) else value
    return [each.name if isinstance(each, Tool) else each for each in listed]


def _with_a_unit(value: object) -> object:
    """Taken for seconds, 400 would prune for good what was to be kept for 400 days."""
    if isinstance(value, str) and value.strip().lower().endswith("m"):
        raise ValueError(f'{value!r} could be minutes or months: give days, such as "180d"')
    if not (length := period(value) if isinstance(value, str) else isinstance(value, timedelta) and value):
        raise ValueError('give a period with its unit, such as "400d" or timedelta(days=400)')
    return length


Names = Annotated[tuple[str, ...], BeforeValidator(_names)]
Seconds = Annotated[float, BeforeValidator(seconds), Field(gt=0)]
Currency = Annotated[str, BeforeValidator(lambda code: code if code is ... else str(code).strip().upper())]

Control = Literal["pause", "resume", "cancel"]

# What the constructors take, for type checkers. Pydantic would tell them the types that are stored.
Texts = str | Iterable[str]
Tools = str | Tool | Iterable[str | Tool]
Number = Decimal | float | str


class _Setting(Frozen):
    # A misspelt limit must not pass as no limit.
    model_config = ConfigDict(extra="forbid")

    if not TYPE_CHECKING:

        def __init__(self, **fields: Any) -> None:
            try:
                super().__init__(**fields)
            except ValidationError as error:
                first, kind = error.errors(include_input=False)[0], type(self)
                place = ".".join(map(str, first["loc"][:1]))
                spare_traceback()
                raise SetupError(
                    f"cf.{kind.__name__}: {place + ': ' if place else ''}{first['msg']}. "
                    f"It takes {', '.join(kind.model_fields)}."
                ) from None


class _Scoped(_Setting):
    tools: Names = ()
    agents: Names = ()
    tenants: Names = ()

    def _applies(self, tool: str, agent: str, tenant: str | None) -> bool:
        pairs = ((tool, self.tools), (agent, self.agents), (tenant, self.tenants))
        return all(not among or name in among for name, among in pairs)


class _Summing(_Scoped):
    name: str
    currency: Currency | None = None
    per: Names = ()
    window: Seconds | None = None

    def _covers(self, handler: Handler, agent: str, tenant: str | None) -> bool:
        named = (part[5:] for part in self.per if part.startswith("args."))
        return (
            self._applies(handler.key, agent, tenant)
            and bool(self.tools or handler.contract.effect != "read_only")
            and all(name in handler.signature.fields for name in named)
        )


class Budget(_Summing):
    """A ceiling on what operations may add up to. Unknown ones count as spent.

    With a `currency` it sums each tool's `amount`; without one it counts operations. There is one
    budget for each tenant and each value of `per`: `"agent"`, `"tool"` or `"args.NAME"`. `limit` may
    be a function `(op) -> Decimal`, such as the total of the order being refunded.
    """

    limit: Annotated[Decimal, Field(ge=0)] | Callable[..., Any]

    if TYPE_CHECKING:

        def __init__(
            self,
            *,
            name: str,
            limit: Number | Callable[..., Any],
            currency: str | None = None,
            per: Texts = (),
            window: Duration | None = None,
            tools: Tools = (),
            agents: Texts = (),
            tenants: Texts = (),
        ) -> None: ...


class Rule(_Summing):
    """Steps that need `people` different people with a `role`. No standing approval passes them.

    A step meets it if `when(args)` is true, and the sum is `over` the limit; either may be left out. The sum
    is that of its transaction or, with `per` or `window`, is kept across transactions as a budget's is.
    """

    name: str = Field(min_length=1, max_length=limits.NAME_CHARS)
    over: Annotated[Decimal, Field(ge=0)] | None = None
    when: Callable[[Any], Any] | None = None
    role: str | None = Field(default=None, min_length=1)
    people: int = Field(default=1, ge=1, le=limits.PEOPLE_PER_RULE)

    if TYPE_CHECKING:

        def __init__(
            self,
            *,
            name: str,
            over: Number | None = None,
            currency: str | None = None,
            when: Callable[[Any], object] | None = None,
            role: str | None = None,
            people: int = 1,
            per: Texts = (),
            window: Duration | None = None,
            tools: Tools = (),
            agents: Texts = (),
            tenants: Texts = (),
        ) -> None: ...

    @model_validator(mode="after")
    def _is_whole(self) -> "Rule":
        if self.over is None and (self.currency or self.per or self.window):
            raise ValueError("currency, per and window describe a sum, so give over too")
        if inspect.iscoroutinefunction(self.when):
            raise ValueError("when must be a plain function of the arguments, not an async one")
        return self

    @property
    def _spans_transactions(self) -> bool:
        return bool(self.per or self.window)

    def _covers(self, handler: Handler, agent: str, tenant: str | None) -> bool:
        has_sum = self.currency is None or handler.options["amount"] is not None
        return has_sum and super()._covers(handler, agent, tenant)


class Standing(_Scoped):
    """A person's approval, given beforehand, for steps that would meet the plan gate.

    `up_to` is the most that it passes within one transaction, in `currency`.
    """

    by: str = Field(min_length=1)
    tools: Names = Field(min_length=1)
    up_to: Decimal | None = None
    currency: Currency | None = None
    until: AwareDatetime | None = None

    if TYPE_CHECKING:

        def __init__(
            self,
            *,
            by: str,
            tools: Tools,
            up_to: Number | None = None,
            currency: str | None = None,
            until: datetime | None = None,
            agents: Texts = (),
            tenants: Texts = (),
        ) -> None: ...

    @model_validator(mode="after")
    def _limit_has_currency(self) -> "Standing":
        if (self.up_to is None) != (self.currency is None):
            raise ValueError("give up_to and currency together")
        return self

    def _is_in_force(
        self, policy: "Policy", tool: str, agent: str, tenant: str | None, authority: str | None, now: float
    ) -> bool:
        return (
            self._applies(tool, agent, tenant)
            and not same_name(self.by, agent)
            and not (self.until and self.until.timestamp() <= now)
            and (authority is None or policy._holds(self.by, authority))
        )

    @property
    def _label(self) -> str:
        limit = f" up to {self.up_to} {self.currency}" if self.currency else ""
        return f"{self.by}'s standing approval of {', '.join(self.tools)}{limit}"


class Approver(_Setting):
    """A person who may decide. Once anyone has `keys`, only signed decisions count."""

    name: str = Field(min_length=1)
    roles: Names = ()
    keys: Names = ()

    if TYPE_CHECKING:

        def __init__(self, *, name: str, roles: Texts = (), keys: Texts = ()) -> None: ...


class Retention(_Setting):
    """What may leave the ledger, and when.

    With `keep`, workers prune each transaction that long after it has ended, and with `export_to` they first
    write it there as a signed export. Only someone with `role` may erase or prune. An erasure is refused if
    its text is in more than `erase_share` of the transactions.
    """

    keep: Annotated[Seconds, BeforeValidator(_with_a_unit)] | None = None
    export_to: Path | None = None
    signing_key: SecretStr | None = None
    role: str | None = None
    erase_share: float = Field(default=0.2, gt=0, le=1)

    if TYPE_CHECKING:

        def __init__(
            self,
            *,
            keep: timedelta | str | None = None,
            export_to: str | Path | None = None,
            signing_key: str | None = None,
            role: str | None = None,
            erase_share: float = ...,
        ) -> None: ...

    @model_validator(mode="after")
    def _exports_can_be_signed(self) -> "Retention":
        if (self.export_to is None) != (self.signing_key is None) or (self.export_to and not self.keep):
            raise ValueError("give export_to and signing_key together, and only with keep")
        if self.signing_key:
            try:
                public_key(self.signing_key.get_secret_value())
            except Refused:
                raise ValueError("signing_key is not a private key from `counterfoil keygen`") from None
        return self


class Policy(_Setting):
    max_steps: int = Field(default=limits.STEPS, ge=1, le=limits.STEPS)
    agents: dict[str, Names] | None = None
    """The tools that each agent may use. `"*"` stands for any other agent, or for every tool."""
    budgets: tuple[Budget, ...] = ()
    standing: tuple[Standing, ...] = ()
    approvers: tuple[Approver, ...] = ()
    gate_expires: Seconds = 72 * 3600.0
    rules: tuple[Rule, ...] = ()
    signed: Annotated[tuple[Control, ...], BeforeValidator(_names)] = ()
    """Those of `pause`, `resume` and `cancel` that only a signed approver may ask for."""
    retention: Retention = Field(default_factory=Retention)

    if TYPE_CHECKING:

        def __init__(
            self,
            *,
            max_steps: int = ...,
            agents: Mapping[str, Tools] | None = None,
            budgets: Iterable[Budget] = (),
            standing: Iterable[Standing] = (),
            approvers: Iterable[Approver] = (),
            gate_expires: Duration = ...,
            rules: Iterable[Rule] = (),
            signed: Control | Iterable[Control] = (),
            retention: Retention = ...,
        ) -> None: ...

    @cached_property
    def _rulebook(self) -> str:
        """It changes with the rules. A function can't be compared, so a `when` counts only as being there."""
        stated = [[each.model_dump(mode="json", exclude={"when"}), bool(each.when)] for each in self.rules]
        return digest(stated, length=12) if stated else ""

    def _allows(self, agent: str, tool: str) -> bool:
        allowed = ("*",) if self.agents is None else self.agents.get(agent, self.agents.get("*", ()))
        return tool in allowed or "*" in allowed

    def _require(self, agent: str, tool: str) -> None:
        if not self._allows(agent, tool):
            raise Refused(
                "not_allowed",
                f"The agent {agent!r} may not use {tool}.",
                "Use a tool that is listed for you, or ask an operator to change the worker's policy.",
                field="tool",
            )

    @property
    def _needs_signatures(self) -> bool:
        return any(approver.keys for approver in self.approvers)

    def _approver(self, name: str) -> Approver | None:
        return next((each for each in self.approvers if same_name(each.name, name)), None)

    def _holds(self, name: str, role: str | None) -> bool:
        """With no approvers listed, names and roles are taken on trust."""
        approver = self._approver(name)
        return not self.approvers or (approver is not None and (role is None or role in approver.roles))


class Person(NamedTuple):
    """Someone who decides."""

    name: str
    roles: tuple[str, ...] | None = None
    """Those that their door gives them, if it knows of roles. They can only narrow the policy's."""

    def is_vouched_for(self, role: str | None) -> bool:
        return role is None or self.roles is None or role in self.roles or "*" in self.roles

    def holds(self, policy: Policy, role: str | None) -> bool:
        return policy._holds(self.name, role) and self.is_vouched_for(role)
