"""What agents may do and who may decide. It comes from the worker, never from a plan."""

from collections.abc import Callable, Collection, Iterable, Mapping
from datetime import datetime
from decimal import Decimal
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from pydantic import AwareDatetime, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from counterfoil.authoring.catalog import Catalog
from counterfoil.authoring.tools import Tool
from counterfoil.model import limits
from counterfoil.model.errors import Refused, SetupError, spare_traceback
from counterfoil.model.identifiers import same_name
from counterfoil.model.signing import read_public
from counterfoil.model.values import Duration, Frozen, seconds


def _names(value: Any) -> Any:
    listed = [value] if isinstance(value, str | Tool) else value
    return [each.name if isinstance(each, Tool) else each for each in listed]


Names = Annotated[tuple[str, ...], BeforeValidator(_names)]
Seconds = Annotated[float, BeforeValidator(seconds), Field(gt=0)]
Currency = Annotated[str, BeforeValidator(lambda code: str(code).strip().upper())]

# What the constructors take, for type checkers. Pydantic would tell them the types that are stored.
Texts = str | Iterable[str]
Tools = str | Tool | Iterable[str | Tool]
Number = Decimal | float | str


class _Rule(Frozen):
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


class _Scoped(_Rule):
    tools: Names = ()
    agents: Names = ()
    tenants: Names = ()

    def _applies(self, tool: str, agent: str, tenant: str | None) -> bool:
        pairs = ((tool, self.tools), (agent, self.agents), (tenant, self.tenants))
        return all(not among or name in among for name, among in pairs)


class Budget(_Scoped):
    """A ceiling on what operations may add up to. Unknown ones count as spent.

    With a `currency` it sums each tool's `amount`; without one it counts operations. There is one
    budget for each tenant and each value of `per`: `"agent"`, `"tool"` or `"args.NAME"`. `limit` may
    be a function `(op) -> Decimal`, such as the total of the order being refunded.
    """

    name: str
    limit: Annotated[Decimal, Field(ge=0)] | Callable[..., Any]
    currency: Currency | None = None
    per: Names = ()
    window: Seconds | None = None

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

    @property
    def _label(self) -> str:
        limit = f" up to {self.up_to} {self.currency}" if self.currency else ""
        return f"{self.by}'s standing approval of {', '.join(self.tools)}{limit}"


class Approver(_Rule):
    """A person who may decide. Once anyone has `keys`, only signed decisions count."""

    name: str = Field(min_length=1)
    roles: Names = ()
    keys: Names = ()

    if TYPE_CHECKING:

        def __init__(self, *, name: str, roles: Texts = (), keys: Texts = ()) -> None: ...


class Policy(_Rule):
    max_steps: int = Field(default=limits.STEPS, ge=1, le=limits.STEPS)
    agents: dict[str, Names] | None = None
    """The tools that each agent may use. `"*"` stands for any other agent, or for every tool."""
    budgets: tuple[Budget, ...] = ()
    standing: tuple[Standing, ...] = ()
    approvers: tuple[Approver, ...] = ()
    gate_expires: Seconds = 72 * 3600.0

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
        ) -> None: ...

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

    def _check(self, tools: Mapping[str, Collection[str]]) -> None:
        """`tools` has the names of each tool's arguments."""
        rules: list[_Scoped] = [*self.budgets, *self.standing]
        named = {name for rule in rules for name in rule.tools}
        named |= {name for names in (self.agents or {}).values() for name in names} - {"*"}
        if unknown := sorted(named - set(tools)):
            raise SetupError(
                f"The policy names {', '.join(unknown)}. Use only the runtime's tools: {', '.join(tools)}."
            )
        if len({budget.name for budget in self.budgets}) < len(self.budgets):
            raise SetupError("Two budgets have the same name. Give each its own: spending is kept by name.")
        for budget, part in ((each, name) for each in self.budgets for name in each.per):
            has = [part.startswith("args.") and part[5:] in tools[name] for name in budget.tools or tools]
            if part not in ("agent", "tool", "tenant") and not (all(has) if budget.tools else any(has)):
                raise SetupError(
                    f"The budget {budget.name!r} is per {part!r}. "
                    'Use "agent", "tool", or "args.NAME" with an argument that its tools have.'
                )
        for key in (key for approver in self.approvers for key in approver.keys):
            read_public(key)


class Person(NamedTuple):
    """Someone who decides."""

    name: str
    roles: tuple[str, ...] | None = None
    """Those that their door gives them, if it knows of roles. They can only narrow the policy's."""

    def is_vouched_for(self, role: str | None) -> bool:
        return role is None or self.roles is None or role in self.roles or "*" in self.roles

    def holds(self, policy: Policy, role: str | None) -> bool:
        return policy._holds(self.name, role) and self.is_vouched_for(role)


def check_roles(policy: Policy, catalog: Catalog) -> None:
    """A gate or a case for a role that nobody has could never be decided."""
    held = {role for approver in policy.approvers for role in approver.roles}
    for handler in catalog.values() if policy.approvers else ():
        for role in (handler.options.get("authority"), handler.options.get("escalate_to")):
            if isinstance(role, str) and role not in held:
                raise SetupError(f"{handler.contract.name} needs the role {role!r}. Give it to an approver.")


def check_amounts(policy: Policy, catalog: Catalog) -> None:
    """A limit in money on a tool with no amount would be no limit."""
    rules: list[Budget | Standing] = [*policy.budgets, *policy.standing]
    for name in (name for rule in rules if rule.currency for name in rule.tools):
        if catalog[name].options["amount"] is None:
            raise SetupError(
                f"The policy limits {name} in money, but {name} has no amount=. "
                "Give it one, or list it in a rule that has no currency."
            )
