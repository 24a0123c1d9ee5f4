"""A support conversation, call by call: `python workflows/support.py`, while the worker runs.

The customer changes their plan and changes it back, and gets two refunds of the same amount.
Run it twice: nothing new happens.
"""

import asyncio

import counterfoil as cf

ACCOUNT, ORDER = "42", "ORD-1002"


async def converse(client: cf.Client) -> cf.Report:
    # A real agent has its model choose each call, and its framework gives the call ids.
    tx = await client.begin("ticket-5150", goal="Help Acme with its plan and two cracked bulbs")

    # "Put us on Pro." "No, Basic will do." "Sorry: Pro after all."
    for turn, plan in enumerate(["pro", "basic", "pro"]):
        await tx.call("set_plan", {"account": ACCOUNT, "plan": plan}, call_id=f"plan-{turn}")

    # "A bulb came cracked."
    bulb = {"order": ORDER, "cents": 1000, "reason": "A cracked bulb"}
    first = await tx.call("refund_order", bulb, call_id="bulb")

    # "Did that go through?" The same call again is a retry, and gets the same receipt.
    await tx.call("refund_order", bulb, call_id="bulb-again")

    # "So did the other one." Citing the first refund shows that this is one more.
    await tx.call("refund_order", bulb, call_id="other-bulb", another=first.operation_id)

    return await tx.commit()


async def main() -> None:
    print(await converse(await cf.connect(agent="support-bot")))


if __name__ == "__main__":
    asyncio.run(main())
