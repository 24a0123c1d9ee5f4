"""The most that an agent can move in a day with no person, from contracts and policy alone.

A tool is open to an agent if some call of it meets no gate. Each budget and rule that the agent can't get
round is a ceiling on a set of tools. Any ceilings that cover every open tool add up to a bound, and the
cheapest such cover is the answer. Where the sets overlap without nesting, it may be above the truth.
"""

import json
import math
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import NamedTuple

from counterfoil.authoring.catalog import Catalog, Handler
from counterfoil.authoring.policy import Budget, Policy, Rule, Standing
from counterfoil.model.reports import Reach
from counterfoil.model.values import span

DAY = 86400.0
ANY = "*"
# No agent has this name, so it stands for one that the policy doesn't name.
_UNNAMED = ""
# Any cover is a true bound, so the search may drop the dearer ones.
MOST_COVERS = 500
NO_BOUND = Decimal("Infinity")


class _Ceiling(NamedTuple):
    per_day: Decimal
    tools: frozenset[str]
    words: str


class _Cover(NamedTuple):
    per_day: Decimal
    ceilings: tuple[_Ceiling, ...]

    def with_one_more(self, ceiling: _Ceiling) -> "_Cover":
        return _Cover(self.per_day + ceiling.per_day, (*self.ceilings, ceiling))


def reach(catalog: Catalog, policy: Policy, now: float, tenants: Sequence[str | None] = ()) -> list[Reach]:
    """Each row is of whichever of the `tenants` lets the agent do most; by default, of any tenant."""
    scoped: list[Budget | Rule | Standing] = [*policy.budgets, *policy.rules, *policy.standing]
    named = {*(policy.agents or ()), *(name for each in scoped for name in each.agents)} - {ANY}
    agents = [*sorted(named), *[_UNNAMED] * (policy.agents is None or ANY in policy.agents)]
    tenants = tenants or [None, *sorted({name for each in scoped for name in each.tenants})]
    currencies = sorted({each.currency for each in scoped if each.currency})
    rows = []
    for agent in agents:
        for currency in [*currencies, None]:
            found = [_Asker(catalog, policy, now, agent, tenant, currency).row() for tenant in tenants]
            row = max(found, key=lambda each: _size(each.per_day))
            final = max((each.irreversible for each in found), key=_size)
            if currency or row.per_day != 0 or not currencies:
                rows.append(row.model_copy(update={"irreversible": final}))
    return rows


def _size(amount: Decimal | None) -> Decimal:
    return NO_BOUND if amount is None else amount


class _Asker:
    """One agent of one tenant, moving one currency. None is a currency that the policy doesn't name."""

    def __init__(
        self,
        catalog: Catalog,
        policy: Policy,
        now: float,
        agent: str,
        tenant: str | None,
        currency: str | None,
    ) -> None:
        self.policy, self.now, self.agent, self.tenant, self.currency = policy, now, agent, tenant, currency
        self.tools = {
            each.key: each
            for each in catalog.tools
            if each.options["amount"] and not each.options["retired"] and policy._allows(agent, each.key)
        }
        self.per_call = {name: most for name, each in self.tools.items() if (most := self._per_call(each))}
        """The open tools, each with the most that one call can move."""

    def row(self) -> Reach:
        per_day, ceilings = self._bound(frozenset(self.per_call))
        final = (name for name in self.per_call if _is_for_good(self.tools[name]))
        irreversible, _ = self._bound(frozenset(final))
        if not self.per_call:
            reason = (
                "Each such call needs a person, or is refused."
                if self.tools
                else "No tool of its has an amount."
            )
        elif per_day.is_finite():
            reason = f"Held by {' and '.join(dict.fromkeys(each.words for each in ceilings))}."
        else:
            reason = self._way_round()
        return Reach(
            agent=self.agent or ANY,
            currency=self.currency,
            per_day=per_day if per_day.is_finite() else None,
            irreversible=irreversible if irreversible.is_finite() else None,
            reason=f"In the tenant {self.tenant}: {reason}" if self.tenant else reason,
        )

    def _limits(self, handler: Handler) -> list[Budget | Rule]:
        every: list[Budget | Rule] = [*self.policy.budgets, *self.policy.rules]
        return [each for each in every if each._covers(handler, self.agent, self.tenant)]

    def _per_call(self, handler: Handler) -> Decimal:
        most, limits = self._past_its_gate(handler), self._limits(handler)
        for each in limits:
            # A currency that a tool's budgets, or its rules, don't name is refused, or gated.
            currencies = {other.currency for other in limits if type(other) is type(each)} - {None}
            is_foreign = each.currency is not None and self.currency not in currencies
            is_sure = isinstance(each, Budget) or each.when is None
            if is_sure and (is_foreign or (isinstance(each, Rule) and each.over is None)):
                return Decimal(0)
            if (limit := _limit_of(each)) is not None and each.currency is None and limit < 1:
                return Decimal(0)
            if limit is not None and each.currency and each.currency == self.currency:
                most = min(most, limit)
        return most

    def _past_its_gate(self, handler: Handler) -> Decimal:
        if handler.contract.gate != "plan":
            return Decimal(0) if handler.contract.gate else NO_BOUND
        # If the role depends on the arguments, some call may need none.
        role = role if isinstance(role := handler.options.get("authority"), str) else None
        passed = (
            _size(each.up_to)
            for each in self.policy.standing
            if each._is_in_force(self.policy, handler.key, self.agent, self.tenant, role, self.now)
            and each.currency in (None, self.currency)
        )
        return max(passed, default=Decimal(0))

    def _ceilings(self, tools: frozenset[str]) -> Iterator[_Ceiling]:
        covered: dict[tuple[str, str, str], tuple[Budget | Rule, set[str]]] = {}
        for name in sorted(tools):
            for each in (each for each in self._limits(self.tools[name]) if self._gap_in(each) is None):
                sum_of = (type(each).__name__, each.name, name if "tool" in each.per else "")
                covered.setdefault(sum_of, (each, set()))[1].add(name)
        for each, names in covered.values():
            limit, windows = _limit_of(each) or Decimal(0), math.ceil(DAY / (each.window or DAY))
            period = f"in {span(each.window)}" if each.window else "in all"
            if each.currency:
                words = f"{_named(each)} ({limit:,f} {each.currency} {period})"
                yield _Ceiling(limit * windows, frozenset(names), words)
                continue
            for dearest in sorted({self.per_call[name] for name in names} - {NO_BOUND}):
                within = frozenset(name for name in names if self.per_call[name] <= dearest)
                words = f"{_named(each)} ({int(limit):,} calls {period}, each of at most {dearest:,f})"
                yield _Ceiling(int(limit) * windows * dearest, within, words)

    def _gap_in(self, limit: Budget | Rule) -> str | None:
        """Why it is no ceiling on a day; "" if it is about something else."""
        if limit.currency not in (None, self.currency):
            return ""
        if isinstance(limit, Rule) and limit.when:
            return "stops only the calls that its condition picks"
        if _limit_of(limit) is None:
            return "has a limit that is worked out for each call"
        if isinstance(limit, Rule) and not limit._spans_transactions:
            return "sums one transaction, and it can begin another"
        chosen = next((part[5:] for part in limit.per if part.startswith("args.")), None)
        return chosen and f"is kept for each {chosen}, and it can name another"

    def _bound(self, tools: frozenset[str]) -> _Cover:
        ceilings = sorted(self._ceilings(tools), key=lambda each: -len(each.tools))
        # By the tools that each leaves to be covered.
        covers: dict[frozenset[str], _Cover] = {tools: _Cover(Decimal(0), ())}
        # In this order the tools of nested sets stand together, and so few covers differ at any time.
        for name in sorted(tools, key=lambda name: ([name in each.tools for each in ceilings], name)):
            own, grown = [each for each in ceilings if name in each.tools], []
            for left, cover in covers.items():
                if name not in left:
                    grown.append((left, cover))
                    continue
                grown += [(left - each.tools, cover.with_one_more(each)) for each in own]
            covers = {}
            for left, cover in sorted(grown, key=lambda pair: pair[1].per_day):
                if len(covers) < MOST_COVERS:
                    covers.setdefault(left, cover)
        return covers.get(frozenset(), _Cover(NO_BOUND, ()))

    def _way_round(self) -> str:
        held = {name for each in self._ceilings(frozenset(self.per_call)) for name in each.tools}
        first, *others = free = sorted(self.per_call.keys() - held)
        handler = self.tools[first]
        gaps = [
            f"{_named(each)} {gap or 'counts calls, of any amount'}"
            for each in self._limits(handler)
            if (gap := self._gap_in(each)) != ""
        ]
        if handler.contract.gate:
            most = self._past_its_gate(handler)
            again = f"{most:,f} {self.currency} in each transaction, and it can begin another"
            gaps.insert(0, f"a standing approval passes {again if most.is_finite() else 'any amount'}")
        too = f" The same goes for {', '.join(others[:10])}{' and more' * (len(others) > 10)}." * bool(others)
        name = " ".join(filter(None, ["daily", self.currency, self.agent]))
        budget = (
            f"cf.Budget(name={json.dumps(name)}, tools={json.dumps(free[:11])}, limit=..., "
            f"currency={json.dumps(self.currency) if self.currency else '...'}, "
            + (f"agents={json.dumps(self.agent)}" if self.agent else 'per=["agent"]')
            + ", window=timedelta(days=1))"
        )
        why = "; ".join(gaps) or "it meets no gate, rule or budget"
        return (
            f"No bound on {first}: {why}.{too} To close it, add {budget}, "
            "or a cf.Rule with over= in place of limit=."
        )


def _limit_of(limit: Budget | Rule) -> Decimal | None:
    """If it holds for every call, and is known beforehand."""
    if isinstance(limit, Rule):
        return None if limit.when else limit.over
    return None if callable(limit.limit) else limit.limit


def _named(limit: Budget | Rule) -> str:
    return f'the {type(limit).__name__.lower()} "{limit.name}"'


def _is_for_good(handler: Handler) -> bool:
    """Whether it may be past undoing within the day."""
    contract = handler.contract
    undo = contract.confirm.undo if contract.confirm else contract.undo
    return contract.is_final or undo is None or (undo.within is not None and undo.within < DAY)
