"""What a policy asks of a call, worked out from the manual and with none of the library's code."""

from collections.abc import Collection, Iterable
from itertools import permutations
from typing import NamedTuple

import counterfoil as cf
from simulation.approvals.policies import ROLES
from simulation.approvals.tools import PRICED, Call

Limit = cf.Rule | cf.Budget


class Spend(NamedTuple):
    call: Call
    agent: str
    tx: str


class Need(NamedTuple):
    role: str | None
    people: int


def _covers(limit: Limit, spend: Spend) -> bool:
    call = spend.call
    if (limit.tools and call.tool not in limit.tools) or (limit.agents and spend.agent not in limit.agents):
        return False
    return call.tool in PRICED or not limit.currency


def counts(limit: Limit, spend: Spend) -> bool:
    """Whether it is part of one of the limit's sums."""
    when = limit.when if isinstance(limit, cf.Rule) else None
    is_picked = when is None or bool(when(spend.call))
    return _covers(limit, spend) and is_picked and limit.currency in (None, spend.call.currency)


def sum_with(limit: Limit, spend: Spend, others: Iterable[Spend]) -> float:
    """Of `spend`, and of those `others` that share its sum. No schedule outlasts a window."""

    def whose(each: Spend) -> list[str]:
        parts = {"agent": each.agent, "tool": each.call.tool, "args.item": each.call.item}
        is_across = isinstance(limit, cf.Budget) or limit.per or limit.window
        return [parts[part] for part in limit.per] if is_across else [each.tx]

    shared = [each for each in (spend, *others) if counts(limit, each) and whose(each) == whose(spend)]
    return sum(each.call.cents for each in shared) / 100 if limit.currency else len(shared)


def meets(rule: cf.Rule, spend: Spend, others: Iterable[Spend]) -> bool:
    if not _covers(rule, spend) or (rule.when and not rule.when(spend.call)):
        return False
    # Every rule here is in one currency, so an amount in another meets them all.
    return rule.over is None or not counts(rule, spend) or sum_with(rule, spend, others) > rule.over


def are_enough(policy: cf.Policy, people: Collection[str], needs: Collection[Need]) -> bool:
    """Whether some order of these different people gives each place to one who has its role."""
    roles = sorted({each.role for each in needs if each.role})
    places = [role for role in roles for _ in range(max(each.people for each in needs if each.role == role))]
    if policy.approvers:
        people = [each for each in people if each in ROLES]
    return len(people) >= max(each.people for each in needs) and any(
        all(not policy.approvers or role in ROLES[person] for person, role in zip(order, places, strict=True))
        for order in permutations(people, len(places))
    )
