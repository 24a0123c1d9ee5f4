"""The large recall's worker. Only the provider of flights dedupes by key."""

import counterfoil as cf
from benchmarks.sandbox_calls import HOUR, LIMITS, WINDOW, findable, http, send, undone_by

ONCE = {"effect": "compensatable", "identity": ["item"], **LIMITS}


@cf.tool(**ONCE)
async def charge(op: cf.Operation, item: str, offer: str) -> dict:
    return await send("charges", op, item=item)


@cf.tool(**ONCE)
async def post_entry(op: cf.Operation, item: str, offer: str, charge: str) -> dict:
    return await send("entries", op, item=item, charge=charge)


@cf.tool(local=True, **ONCE)
async def book_hotel(op: cf.Operation, item: str, offer: str) -> dict:
    return await send("hotels", op, item=item)


@cf.tool(dedupes_for=HOUR, **ONCE)
async def book_flight(op: cf.Operation, item: str, offer: str) -> dict:
    return await send("flights", op, item=item)


@book_flight.compensation(residue=None, dedupes_for=HOUR, **LIMITS)
async def cancel_flight(op: cf.Operation) -> dict:
    return await send("flight_cancellations", op, of=op.undoes.reference)


@cf.tool(effect="compensatable", sets=["item"], **LIMITS)
async def set_plan(op: cf.Operation, item: str, offer: str) -> dict:
    return await send("plans", op, account=item, plan=offer)


@set_plan.current(visible_within=WINDOW + 3)
async def plan_now(item: str) -> dict:
    return {"offer": (await http.get(f"/plans/{item}")).raise_for_status().json()["plan"]}


undone_by(findable(charge, "charges"), "refunds")
undone_by(findable(post_entry, "entries"), "reversals")
undone_by(findable(book_hotel, "hotels"), "hotel_cancellations")

runtime = cf.Runtime([charge, post_entry, book_hotel, book_flight, set_plan], pause_allowance=WINDOW)

if __name__ == "__main__":
    runtime.main()
