"""A policy checked against the tools: a limit that would be none, or a gate that nobody could pass."""

from collections import Counter

from counterfoil.authoring.catalog import Catalog, Handler
from counterfoil.authoring.policy import Approver, Budget, Policy, Rule, Standing
from counterfoil.authoring.quorums import empty_seats, seats_of
from counterfoil.model.errors import SetupError
from counterfoil.model.identifiers import name_key, same_name
from counterfoil.model.records import Need
from counterfoil.model.signing import read_public


def check_policy(policy: Policy, catalog: Catalog) -> None:
    _check_names(policy, catalog)
    _check_sums("budget", policy.budgets, catalog)
    _check_sums("rule", policy.rules, catalog)
    _check_keys(policy)
    _check_roles(policy, catalog)
    _check_amounts(policy, catalog)
    for rule in policy.rules if policy.approvers else ():
        for handler in covered_by(rule, catalog):
            _check_people(policy, rule, handler)


def doubts_about(policy: Policy, catalog: Catalog) -> list[str]:
    """What is allowed, but can't be what was meant."""
    named = dict.fromkeys(name for each in policy.standing for name in each.tools)
    return [
        f"No standing approval can pass {name}, which asks a person at each call. "
        'To let one pass it, give the tool gate="plan" and say what stays in residue=.'
        for name in named
        if catalog[name].contract.gate == "step"
    ]


def _check_names(policy: Policy, catalog: Catalog) -> None:
    scoped: list[Budget | Standing | Rule] = [*policy.budgets, *policy.standing, *policy.rules]
    named = {name for each in scoped for name in each.tools}
    named |= {name for names in (policy.agents or {}).values() for name in names} - {"*"}
    tools = [each.key for each in catalog.tools]
    if unknown := sorted(named - set(tools)):
        raise SetupError(
            f"The policy names {', '.join(unknown)}. Use only the runtime's tools: {', '.join(tools)}."
        )


def _check_sums(kind: str, sums: tuple[Budget | Rule, ...], catalog: Catalog) -> None:
    if len({each.name for each in sums}) < len(sums):
        raise SetupError(f"Two {kind}s have the same name. Give each its own: spending is kept by name.")
    for each, part in ((one, name) for one in sums for name in one.per):
        tools = [catalog[name] for name in each.tools] or catalog.tools
        has = [part.startswith("args.") and part[5:] in tool.signature.fields for tool in tools]
        if part not in ("agent", "tool", "tenant") and not (all(has) if each.tools else any(has)):
            raise SetupError(
                f"The {kind} {each.name!r} is per {part!r}. "
                'Use "agent", "tool", or "args.NAME" with an argument that its tools have.'
            )


def _check_keys(policy: Policy) -> None:
    if policy.signed and not policy._needs_signatures:
        raise SetupError(
            f"The policy wants {policy.signed[0]} signed, but no approver has a key. "
            "List one: `counterfoil keygen`."
        )
    holders: dict[bytes, str] = {}
    for name, key in ((each.name, key) for each in policy.approvers for key in each.keys):
        first = holders.setdefault(read_public(key).public_bytes_raw(), name)
        if policy.rules and not same_name(first, name):
            raise SetupError(
                f"{first!r} and {name!r} have the same key, so one person could pass a rule as both. "
                "Give each their own: `counterfoil keygen`."
            )


def _check_roles(policy: Policy, catalog: Catalog) -> None:
    """A gate or a case for a role that nobody has could never be decided."""
    held = {role for approver in policy.approvers for role in approver.roles}
    if policy.approvers and policy.retention.role not in (None, *held):
        raise SetupError(f"Erasing needs the role {policy.retention.role!r}. Give it to an approver.")
    for handler in catalog.values() if policy.approvers else ():
        for role in (handler.options.get("authority"), handler.options.get("escalate_to")):
            if isinstance(role, str) and role not in held:
                raise SetupError(f"{handler.contract.name} needs the role {role!r}. Give it to an approver.")


def _check_amounts(policy: Policy, catalog: Catalog) -> None:
    """A limit in money on a tool with no amount would be no limit."""
    scoped: list[Budget | Standing | Rule] = [*policy.budgets, *policy.standing, *policy.rules]
    for name in (name for each in scoped if each.currency for name in each.tools):
        if catalog[name].options["amount"] is None:
            raise SetupError(
                f"The policy limits {name} in money, but {name} has no amount=. "
                "Give it one, or list it in a rule that has no currency."
            )
    for rule in policy.rules:
        covered = covered_by(rule, catalog)
        if not covered:
            raise SetupError(
                f"The rule {rule.name!r} covers no tool. Name its tools, or give one an amount=."
            )
        priced = next((each.key for each in covered if each.options["amount"] is not None), None)
        if priced and rule.over is not None and not rule.currency:
            raise SetupError(
                f"The rule {rule.name!r} has over={rule.over} and no currency, so it would count calls of "
                f"{priced}, and not their amounts. Give it a currency. To limit the calls, use a budget."
            )


def covered_by(rule: Rule, catalog: Catalog) -> list[Handler]:
    agent, tenant = next(iter(rule.agents), ""), next(iter(rule.tenants), None)
    return [each for each in catalog.tools if rule._covers(each, agent, tenant)]


def _check_people(policy: Policy, rule: Rule, handler: Handler) -> None:
    """Nobody counts twice, so the rules that a step must meet along with this one need people too."""
    together = [each for each in policy.rules if each is rule or _goes_with(each, rule, handler)]
    needs = [Need(role=each.role, people=each.people) for each in together]
    if isinstance(authority := handler.options.get("authority"), str):
        needs.append(Need(role=authority))
    # Of two entries with one name, the first is the one that counts.
    listed = {name_key(each.name): each for each in reversed(policy.approvers)}
    able = [each for each in listed.values() if each.keys or not policy._needs_signatures]
    if empty_seats(seats_of(needs), able, _has_role):
        seats = Counter(seats_of(needs))
        wanted = " and ".join(
            f"{count} with {f'the role {role!r}' if role else 'any role'}" for role, count in seats.items()
        )
        others = "".join(f", with {each.name!r}" for each in together if each is not rule)
        raise SetupError(
            f"The approvers could never pass the rule {rule.name!r} for {handler.key}{others}. That takes "
            f"different people{', each with a key' * policy._needs_signatures}: {wanted}. "
            "List more approvers, or ask for fewer."
        )


def _goes_with(other: Rule, rule: Rule, handler: Handler) -> bool:
    """Whether a large enough call that meets `rule` is sure to meet `other` too."""
    is_lower = other.over is None or (
        rule.over is not None and other.currency == rule.currency and other.over <= rule.over
    )
    askers = ((agent, tenant) for agent in rule.agents or [""] for tenant in [*rule.tenants] or [""])
    return is_lower and other.when is None and all(other._covers(handler, *each) for each in askers)


def _has_role(approver: Approver, role: str | None) -> bool:
    return role is None or role in approver.roles
