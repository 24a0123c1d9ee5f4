"""A backend that takes no keys, and plain functions for it: a setter, a repeatable tool and a counter."""

import asyncio
from collections import defaultdict

import counterfoil as cf
from tests.support.world import World

LAG = 5


class Backend:
    def __init__(self):
        self.plans = defaultdict(lambda: "free")
        self.writes = []
        self.refunds = []
        self.stock = 0
        self.reads = 0
        self.reads_fail = False
        self.lag = 0
        """How long a read goes on showing the value before a write."""
        self._history = defaultdict(list)

    def write(self, account, plan):
        self._history[account].append((asyncio.get_running_loop().time(), self.plans[account]))
        self.plans[account] = plan
        self.writes.append(plan)

    def read(self, account):
        self.reads += 1
        if self.reads_fail:
            raise ConnectionError("reads are down")
        since = asyncio.get_running_loop().time() - self.lag
        return next((was for at, was in self._history[account] if at > since), self.plans[account])

    @property
    def refunded(self):
        return [each["cents"] for each in self.refunds if not each["void"]]

    def setter(self, **options):
        @cf.tool(**{"effect": "compensatable", "sets": ["account"]} | options)
        def set_plan(account: str, plan: str) -> None:
            self.write(account, plan)

        @set_plan.current(visible_within=LAG)
        def plan_now(account: str) -> dict:
            return {"plan": self.read(account)}

        return set_plan

    def repeatable(self, name="refund", **options):
        options = {"identity": ["order"], "repeatable": True, "reference": "refund_id"} | options

        @cf.tool(effect="compensatable", name=name, **options)
        def refund(order: str, cents: int) -> dict:
            self.refunds.append({"refund_id": len(self.refunds), "cents": cents, "by": name, "void": False})
            return self.refunds[-1]

        @refund.current
        def count():
            return len(self.refunds)

        @refund.lookup(visible_within=LAG)
        def since(before: int):
            return self.refunds[before:]

        @refund.compensation(residue=None, name=f"void_{name}")
        def void(result):
            self.refunds[result.refund_id]["void"] = True

        return refund


class Desk(World):
    """A harness with the backend's tools, and short ways to call them."""

    def __init__(self, make=lambda backend: [backend.setter(), backend.repeatable()], **options):
        self.backend = Backend()
        self.tools = make(self.backend)
        super().__init__(*self.tools, **options)

    def set(self, plan, intent, account="a", **options):
        return self.client.call("set_plan", to(plan, account), intent=intent, **{"wait": 600} | options)

    def refund(self, cents, intent, tool="refund", **options):
        return self.client.call(tool, of(cents), intent=intent, **{"wait": 600} | options)


def to(plan, account="a"):
    return {"account": account, "plan": plan}


def of(cents, order="7"):
    return {"order": order, "cents": cents}


def steps(tool, *all_args, **more):
    listed = [{"id": f"s{n}", "tool": tool, "args": args, **more} for n, args in enumerate(all_args)]
    return {"intent": "it", "steps": listed}
