"""The soak's worker. Its tools cover each way to recover: by lookup, by key, by both, and by `current`."""

from decimal import Decimal

import counterfoil as cf
from benchmarks.sandbox_calls import HOUR, LIMITS, VISIBLE_WITHIN, WINDOW, findable, read, send, undone_by

REPEATABLE = {"effect": "idempotent", "identity": ["job"], "repeatable": True, "residue": None, **LIMITS}


def usd(args):
    return Decimal(args.cents) / 100, "USD"


@cf.tool(effect="compensatable", identity=["job"], cosmetic=["memo"], amount=usd, **LIMITS)
async def charge(op: cf.Operation, job: int, cents: int, memo: str) -> dict:
    return await send("charges", op, job=job, cents=cents, memo=memo)


@cf.tool(effect="compensatable", identity=["charge"], dedupes_for=HOUR, local=True, **LIMITS)
async def post_entry(op: cf.Operation, job: int, charge: str) -> dict:
    return await send("entries", op, job=job, charge=charge)


@cf.tool(effect="compensatable", identity=["job"], locks=lambda args: [f"account:{args.job}"], **LIMITS)
async def provision(op: cf.Operation, job: int, region: str) -> dict:
    return await send("accounts", op, job=job, region=region)


@cf.tool(effect="compensatable", identity=["job"], dedupes_for=HOUR, **LIMITS)
async def book_flight(op: cf.Operation, job: int) -> dict:
    return await send("flights", op, job=job)


@cf.tool(effect="compensatable", identity=["job"], amount=usd, **LIMITS)
async def hold_card(op: cf.Operation, job: int, cents: int) -> dict:
    return await send("holds", op, job=job, cents=cents)


@hold_card.confirm(within=HOUR)
async def capture(op: cf.Operation) -> dict:
    return await send("captures", op, of=op.confirms.reference, job=op.confirms.args.job)


@cf.tool(effect="compensatable", identity=["job"], local=True, **LIMITS)
async def book_hotel(op: cf.Operation, job: int, hotel: str) -> dict:
    return await send("hotels", op, job=job, hotel=hotel)


@cf.tool(effect="compensatable", identity=["job"], **LIMITS)
async def reserve_stock(op: cf.Operation, job: int) -> dict:
    return await send("reservations", op, job=job)


@cf.tool(effect="irreversible", identity=["job"], amount=usd, **LIMITS)
async def place_order(op: cf.Operation, job: int, cents: int) -> dict:
    return await send("purchase_orders", op, job=job, cents=cents)


@cf.tool(effect="compensatable", sets=["job"], **LIMITS)
async def set_plan(job: int, plan: str) -> dict:
    return await send("plans", None, job=job, account=str(job), plan=plan)


@set_plan.current(visible_within=VISIBLE_WITHIN)
async def plan_now(job: int) -> dict:
    return {"plan": (await read(f"/plans/{job}"))["plan"]}


@cf.tool(**REPEATABLE)
async def refund_with_key(op: cf.Operation, job: int, cents: int) -> dict:
    return await send("order_refunds", op, job=job, order=f"ORD-{job}", cents=cents)


@cf.tool(**REPEATABLE)
async def refund_without_key(job: int, cents: int) -> dict:
    return await send("order_refunds", None, job=job, order=f"ORD-{job}", cents=cents)


@refund_without_key.current
async def refunded(job: int) -> int:
    return (await read(f"/orders/ORD-{job}"))["refunded"]


@refund_without_key.lookup(visible_within=VISIBLE_WITHIN)
async def new_refunds(job: int, cents: int, before: int) -> list[dict]:
    return [{"cents": cents}] * ((await refunded(job) - before) // cents)


undone_by(findable(charge, "charges"), "refunds")
undone_by(post_entry, "reversals")
undone_by(findable(provision, "accounts"), "deprovisions")
undone_by(findable(book_flight, "flights"), "flight_cancellations")
undone_by(findable(hold_card, "holds"), "voids")
undone_by(findable(book_hotel, "hotels"), "hotel_cancellations")
undone_by(findable(reserve_stock, "reservations"), "releases")
findable(place_order, "purchase_orders")
undone_by(findable(capture, "captures"), "refunds")
findable(refund_with_key, "order_refunds")

ONCE = [charge, post_entry, provision, book_flight, hold_card, book_hotel, reserve_stock, place_order]
runtime = cf.Runtime(
    tools=[*ONCE, set_plan, refund_with_key, refund_without_key],
    policy=cf.Policy(budgets=[cf.Budget(name="all", limit=10**9, currency="USD", window=HOUR)]),
    pause_allowance=WINDOW,
    sweep_every=5,
)

if __name__ == "__main__":
    runtime.main()
