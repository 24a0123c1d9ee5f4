"""Setters and repeatable tools that send no key, honest and not. A plan's `item` names the resource."""

import os

import httpx

import counterfoil as cf

TIMEOUT, VISIBLE_WITHIN = 3, 0.2
api = httpx.Client(base_url=os.environ["SANDBOX_URL"], timeout=TIMEOUT, trust_env=False)


def post(action, **body):
    return api.post(f"/{action}", json=body).raise_for_status().json()


def setter(name, writes=lambda plan: plan):
    @cf.tool(name=name, effect="compensatable", sets=["item"], timeout=TIMEOUT)
    def send(item: str, plan: str) -> None:
        if written := writes(plan):
            post("plans", account=item, plan=written)

    @send.current(visible_within=VISIBLE_WITHIN)
    def now(item: str) -> dict:
        return {"plan": api.get("/plans", params={"id": item}).raise_for_status().json()["plan"]}

    return send


def repeatable(name, finds):
    @cf.tool(name=name, effect="compensatable", identity=["item"], repeatable=True, timeout=TIMEOUT)
    def send(item: str) -> dict:
        return post("order_refunds", order=item)

    @send.current
    def so_far(item: str) -> list[dict]:
        every = api.get("/order_refunds", params={"since": 0}).raise_for_status().json()
        return [{"id": each["id"]} for each in every if each["order"] == item and each["status"] == "live"]

    @send.lookup(visible_within=VISIBLE_WITHIN)
    def find(item: str, before: list[dict]) -> list[dict]:
        return finds(so_far(item), before)

    @send.compensation(name=f"undo_{name}", residue=None)
    def reclaim(result: dict) -> dict:
        return post("reclaims", of=result["id"])

    return send


runtime = cf.Runtime(
    tools=[
        setter("set_plan"),
        setter("drops_basic", lambda plan: plan != "basic" and plan),
        setter("never_free", lambda plan: plan != "free" and plan),
        repeatable("refund", lambda now, before: [each for each in now if each not in before]),
        repeatable("finds_the_last", lambda now, before: now[-1:]),
    ],
    pause_allowance=0.2,
)
