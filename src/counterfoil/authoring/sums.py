"""What a step adds to the policy's budgets, and to the sums of its rules."""

from collections.abc import Collection, Mapping, Sequence
from decimal import ROUND_CEILING, Decimal
from functools import cache, partial
from typing import Any, NamedTuple

from pydantic import BaseModel

from counterfoil.authoring.arguments import values_of
from counterfoil.authoring.catalog import Handler
from counterfoil.authoring.policy import Budget, Policy, Rule
from counterfoil.model.errors import Refused
from counterfoil.model.plan import later_fields
from counterfoil.model.records import Charge, Money, Need, Tally, Terms
from counterfoil.model.values import Message, clean, digest, figures, span

UNITS = 1_000_000
MOST_AMOUNT = 10**12


class Who(NamedTuple):
    agent: str
    tenant: str | None
    intent: str


def budgets_of(handler: Handler, policy: Policy, who: Who) -> list[Budget]:
    return [budget for budget in policy.budgets if budget._covers(handler, who.agent, who.tenant)]


def units(quantity: Any) -> int:
    capped = min(abs(Decimal(str(quantity))), Decimal(MOST_AMOUNT))
    return int((capped * UNITS).to_integral_value(ROUND_CEILING))


def in_figures(count: int) -> str:
    """A number of `units`, for people."""
    return figures((Decimal(count) / UNITS).normalize())


def charges_of(
    handler: Handler,
    policy: Policy,
    who: Who,
    values: Message,
    amount: Money | None,
    ceilings: Mapping[str, Any],
) -> tuple[Charge, ...]:
    budgets = budgets_of(handler, policy, who)
    currencies = sorted({budget.currency for budget in budgets if budget.currency})
    if amount and currencies and amount.currency not in currencies:
        # Otherwise another currency would be a way round every budget.
        message = f"No budget for {handler.key} is in {amount.currency}."
        raise Refused("limit", message, f"Use {' or '.join(currencies)}, or ask an operator for a budget.")
    return _charges(budgets, handler, who, values, amount, ceilings)


def _charges(
    budgets: Sequence[Budget],
    handler: Handler,
    who: Who,
    values: Message,
    amount: Money | None,
    ceilings: Mapping[str, Any],
) -> tuple[Charge, ...]:
    def charge(budget: Budget) -> Charge:
        return Charge(
            budget=budget.name,
            bucket=digest(budget.name, budget.currency, who.tenant, _parts(handler, budget.per, who, values)),
            units=units(amount.value if budget.currency and amount else 1),
            limit=units(max(Decimal(str(ceilings.get(budget.name, budget.limit))), Decimal(0))),
            window=budget.window,
        )

    return tuple(charge(each) for each in budgets if each.currency in (None, amount and amount.currency))


def foreseen_charges(handler: Handler, terms: Terms, policy: Policy, who: Who) -> tuple[Charge, ...]:
    """Those that provisional terms are sure to have."""
    values = values_of(handler.signature.read(terms.args, later_fields(terms.args)))
    known = (
        each
        for each in budgets_of(handler, policy, who)
        if all(part[5:] in values for part in each.per if part.startswith("args."))
    )
    charged = [each for each in known if not callable(each.limit)]
    return _charges(charged, handler, who, values, terms.amount, {})


def under_rules(handler: Handler, terms: Terms, policy: Policy, who: Who) -> Terms:
    """The terms, with a tally for each of the policy's rules that counts them, as far as they are known."""
    if terms.rulebook == policy._rulebook:
        return terms
    tallies: list[Tally] = []
    if rules := [each for each in policy.rules if each._covers(handler, who.agent, who.tenant)]:
        later = [] if terms.final else later_fields(terms.args)
        currencies = {each.currency for each in rules}
        read = cache(partial(handler.signature.read, terms.args, later))
        for rule in rules:
            need = Need(rule=rule.name, role=rule.role, people=rule.people)
            try:
                model = read()
                if rule.when is None or rule.when(model):
                    tallies += _tally(handler, terms, rule, need, who, model, currencies)
            except Exception as error:
                # A rule that can't be checked stops the step. With arguments to come, it waits.
                if not later:
                    why = f"{handler.key} couldn't be checked against it ({type(error).__name__})"
                    tallies.append(Tally(need=need.but(reason=why)))
    return terms.but(tallies=tuple(tallies), rulebook=policy._rulebook)


def _tally(
    handler: Handler,
    terms: Terms,
    rule: Rule,
    need: Need,
    who: Who,
    model: BaseModel,
    currencies: Collection[str | None],
) -> list[Tally]:
    if rule.over is None:
        return [Tally(need=need.but(reason=f"it covers {'this call of ' * bool(rule.when)}{handler.key}"))]
    amount = terms.amount
    if rule.currency and not (amount and amount.currency == rule.currency):
        if amount is None or amount.currency in currencies:
            return []
        # Otherwise another currency would be a way round every rule.
        why = f"its limit is in {rule.currency}, and no rule has one in {amount.currency}"
        return [Tally(need=need.but(reason=why))]
    per = _parts(handler, rule.per, who, values_of(model))
    charge = Charge(
        budget=rule.name,
        bucket=digest("rule", rule.name, rule.currency, who.tenant, per),
        units=units(amount.value if rule.currency and amount else 1),
        limit=units(rule.over),
        window=rule.window,
    )
    shown = zip(rule.per, _parts(handler, rule.per, who, terms.shown), strict=True)
    whose = " and ".join(f"{part.removeprefix('args.')} {clean(value, 80)}" for part, value in shown)
    across = f"for {whose} " * bool(whose) + (f"within {span(rule.window)}" if rule.window else "so far")
    return [
        Tally(
            need=need,
            charge=charge,
            currency=rule.currency,
            across=across if rule._spans_transactions else None,
        )
    ]


def _parts(handler: Handler, per: Sequence[str], who: Who, values: Message) -> list[Any]:
    """The values that tell one sum of a budget or a rule from another."""
    parts = {"agent": who.agent, "tool": handler.key, "tenant": who.tenant}
    return [parts[part] if part in parts else values[part[5:]] for part in per]
