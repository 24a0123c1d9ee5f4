"""Each step that reaches a provider, judged by the policy and by what people remember."""

from typing import TYPE_CHECKING

import counterfoil as cf
from counterfoil.model.op_record import Op
from counterfoil.model.states import GONE
from simulation.approvals.needs import Need, Spend, are_enough, counts, meets, sum_with
from simulation.approvals.tools import Call
from simulation.providers import Effect

if TYPE_CHECKING:
    from simulation.approvals.checks import Checks


class Sends:
    def __init__(self, checks: "Checks") -> None:
        self._checks, self._mirror, self._memory = checks, checks.mirror, checks.memory
        self._policy, self._reached = checks.policy, checks.world.reached
        self._asked: dict[str, Call] = {}
        self._found_live: dict[str, list[Effect]] = {}
        """The effects that stood when each step was asked for."""
        self._questioned: dict[Call, str] = {}
        """Each call that was sent back and has not been approved since, with its operation."""
        self._asked_again: set[str] = set()
        self._counted_with: dict[str, list[Spend]] = {}
        """From a step's first claim: what must have been in its sums."""
        self._approvers: dict[str, list[set[str]]] = {}

    def added(self, op: Op) -> None:
        self._asked[op.id] = call = Call.of(op.tool, op.terms.shown)
        self._found_live[op.id] = self._checks.live_effects()
        earlier = self._mirror.ops.get(self._questioned.get(call, ""))
        if earlier and self._is_one_intention(earlier, op):
            self._asked_again.add(op.id)

    def sent_back(self, op: Op) -> None:
        # One that still waits for a `$from` is no whole request, so no later one repeats it.
        if op.terms.final:
            self._questioned[self.wanted(op)] = op.id

    def wanted(self, op: Op) -> Call:
        """The one version that may be sent."""
        return self._memory.amended.get(self._memory.step_of(op), self._asked[op.id])

    def claimed(self, op: Op) -> None:
        """For the first time. A request may leave some time after its claim, but no decision can stop it."""
        tx, require = self._mirror.tx_of(op.id), self._checks.require
        require(tx.id not in self._memory.denied, "said no", f"{op.step} of {tx.intent} was denied")
        step = self._memory.step_of(op)
        # A person's `retry` is a step of its own.
        earlier = [
            step._replace(alternate=each) for each in range(step.alternate) if op.place.request != "retry"
        ]
        is_sent_back = not self._memory.sent_back.isdisjoint([*earlier, step])
        require(not is_sent_back, "said no", f"{op.step} of {tx.intent} was sent back")
        is_amended = any(each in self._memory.amended for each in earlier)
        require(
            not is_amended, "one version", f"{op.step} of {tx.intent} was amended, and its alternate is sent"
        )
        self._reached["alternate sent"] += bool(earlier)
        others = {each.op.id for each in self._found_live[op.id] if each.state == "live"}
        planned = (each for each in self._mirror.ops_of(tx) if tx.plan_hash and each.role == "step")
        current = {each.step: each for each in reversed([*planned]) if each.state not in GONE}
        others |= {each.id for each in current.values() if each.step != op.step and not each.binding.replays}
        self._counted_with[op.id] = [self._spend(each) for each in sorted(others - {op.id})]
        self._approvers[op.id] = self._memory.groups_that_saw(step, self.wanted(op))

    def leaving(self, op: Op, sent: cf.Operation) -> None:
        call, wanted, require = Call.of(op.tool, sent.args), self.wanted(op), self._checks.require
        require(call == wanted, "as shown", f"{call} was sent in place of {wanted}")
        groups, spend = self._approvers[op.id], self._spend(op.id)
        if self._memory.step_of(op) in self._memory.amended:
            self._reached["amended step sent"] += 1
            require(groups, "as shown", f"the amended {call} was sent, and nobody saw it so")
        if op.id in self._asked_again:
            self._reached["asked again, and sent"] += 1
            require(groups, "said no", f"{call} was sent back, and then sent with no new approval")
        if groups:
            self._questioned.pop(call, None)
        rules = [each for each in self._policy.rules if meets(each, spend, self._counted_with[op.id])]
        needs = [Need(each.role, each.people) for each in rules] + [Need("finance", 1)] * (op.tool == "wire")
        if needs:
            self._reached["several people"] += any(each.people > 1 for each in needs)
            self._reached["several roles"] += len({each.role for each in needs} - {None}) > 1
            self._reached["met by a sum"] += any(not meets(each, spend, ()) for each in rules)
            self._reached["met by a condition"] += any(each.when for each in rules)
            self._reached["met by another currency"] += any(not counts(each, spend) for each in rules)
            saw = [sorted(each) for each in groups]
            require(self._is_passed(op.id, needs), "people", f"{call} needs {needs}, and {saw} saw it so")

    def landed(self, effect: Effect) -> None:
        op, require = self._mirror.ops[effect.op.id], self._checks.require
        spend = self._spend(op.id)
        others = [each.op.id for each in self._checks.live_effects() if each is not effect]
        for other in (self._mirror.ops[each] for each in others):
            is_same = self._key(self.wanted(other)) == self._key(spend.call) and op.tool != "credit"
            require(not is_same, "P1", f"{spend.call} stands beside {self.wanted(other)}")
            is_twin = self._asked[other.id] == self._asked[op.id] and self._owner(other) == self._owner(op)
            require(not is_twin, "one version", f"{spend.call} and {self.wanted(other)} are one request")
        for budget in self._policy.budgets:
            total = sum_with(budget, spend, map(self._spend, others))
            require(not counts(budget, spend) or total <= budget.limit, "budgets", f"{total} are spent")
        # Of steps that race, any may be the one that is stopped. Those that weren't must be within the limit.
        for rule in self._policy.rules:
            free = [
                each for each in (op.id, *others) if not self._is_passed(each, [Need(rule.role, rule.people)])
            ]
            is_over = op.id in free and meets(rule, spend, map(self._spend, free[1:]))
            require(not is_over, "people", f"{[*map(self._spend, free)]} got round {rule.name}")
        if op.tool == "bill" and not self._approvers[op.id]:
            free = [each for each in (op.id, *others) if not self._approvers[each]]
            bills = [
                each.call
                for each in map(self._spend, free)
                if (each.tx, each.call.tool) == (spend.tx, "bill")
            ]
            total = sum(each.cents for each in bills) / 100
            passes = any(total <= (each.up_to or 0) for each in self._policy.standing)
            require(passes and spend.call.currency == "USD", "people", f"{bills} were sent with no approval")

    def _is_passed(self, op_id: str, needs: list[Need]) -> bool:
        return any(are_enough(self._policy, each, needs) for each in self._approvers[op_id])

    def _spend(self, op_id: str) -> Spend:
        op = self._mirror.ops[op_id]
        return Spend(self.wanted(op), op.agent, self._mirror.owners[op_id])

    def _key(self, call: Call) -> tuple[str, str]:
        return call.tool, call.item

    def _owner(self, op: Op) -> str:
        """Its scope, or else its intent."""
        return self._mirror.tx_of(op.id).intent.partition("/")[0]

    def _is_one_intention(self, earlier: Op, op: Op) -> bool:
        """A credit has no business key."""
        return op.tool != "credit" or self._owner(earlier) == self._owner(op)
