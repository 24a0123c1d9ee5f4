"""Putting a damaged order right."""

from datetime import timedelta
from typing import Literal

from pydantic import BaseModel, PositiveInt

import counterfoil as cf
from activities.providers import TIMEOUT, VISIBLE_WITHIN, Record, providers, usd


class Order(BaseModel):
    id: str
    customer: str
    sku: str
    quantity: int
    cents: int


@cf.tool(effect="read_only", timeout=TIMEOUT)
async def get_order(op: cf.Operation, order: str) -> Order:
    """Read an order."""
    return Order(**await providers(op).read("orders", order))


@cf.tool(
    effect="compensatable",
    # An order can be refunded in parts. Asking again is a retry, unless it cites the last receipt.
    identity=["order"],
    repeatable=True,
    cosmetic=["reason"],
    amount=usd,
    escalate_to="finance",
    timeout=TIMEOUT,
    summary="Refund {amount} of order {order}",
)
async def refund_order(op: cf.Operation, order: str, cents: PositiveInt, reason: str = "") -> Record:
    """Give a customer money back for all or part of an order, in US cents."""
    return await providers(op).send("order_refunds", op.key, order=order, cents=cents, reason=reason)


@refund_order.lookup(visible_within=VISIBLE_WITHIN)
async def find_order_refund(op: cf.Operation) -> list[Record]:
    return await providers(op).find("order_refunds", op.key)


@refund_order.precondition
async def no_more_than_was_paid(op: cf.Operation) -> dict[str, int]:
    order = await providers(op).read("orders", op.args.order)
    paid, refunded = order["cents"], order["refunded"]
    if refunded + op.args.cents > paid:
        raise cf.Rejected(f"Only {paid} cents were paid for {op.args.order}, and {refunded} are refunded")
    return {"paid": paid, "refunded": refunded}


@cf.tool(
    effect="compensatable",
    # A model words the same message differently each time. A day later, it is a new message.
    identity=["order", "topic"],
    cosmetic=["text"],
    identity_for=timedelta(days=1),
    timeout=TIMEOUT,
    summary="Write to the customer about the {topic} of order {order}",
)
async def message_customer(
    op: cf.Operation, order: str, topic: Literal["refund", "delivery"], text: str
) -> Record:
    """Write to the customer about an order, at most once a day on each topic."""
    return await providers(op).send("messages", op.key, order=order, topic=topic, text=text)


@message_customer.lookup(visible_within=VISIBLE_WITHIN)
async def find_message(op: cf.Operation) -> list[Record]:
    return await providers(op).find("messages", op.key)


@cf.tool(
    effect="compensatable",
    identity=["order", "sku"],
    timeout=TIMEOUT,
    summary="Set aside {quantity} of {sku} for order {order}",
)
async def reserve_stock(op: cf.Operation, order: str, sku: str, quantity: PositiveInt) -> Record:
    """Set stock aside for an order."""
    return await providers(op).send("reservations", op.key, order=order, sku=sku, quantity=quantity)


@reserve_stock.lookup(visible_within=VISIBLE_WITHIN)
async def find_reservation(op: cf.Operation) -> list[Record]:
    return await providers(op).find("reservations", op.key)


@cf.tool(
    effect="irreversible",
    identity=["requisition"],
    amount=usd,
    authority=lambda args: "finance" if args.cents > 1_000_000 else "purchasing",
    escalate_to="purchasing",
    delay=1,  # time for the approver to think again and cancel; minutes, outside a sandbox
    timeout=TIMEOUT,
    summary="Order {quantity} of {sku} from {vendor} for {amount}",
)
async def place_purchase_order(
    op: cf.Operation, requisition: str, vendor: str, sku: str, quantity: PositiveInt, cents: PositiveInt
) -> Record:
    """Order stock from a vendor, for a total in US cents. It can't be called back."""
    return await providers(op).send(
        "purchase_orders",
        op.key,
        requisition=requisition,
        vendor=vendor,
        sku=sku,
        quantity=quantity,
        cents=cents,
    )


@place_purchase_order.lookup(visible_within=VISIBLE_WITHIN)
async def find_purchase_order(op: cf.Operation) -> list[Record]:
    return await providers(op).find("purchase_orders", op.key)


@place_purchase_order.normalize
async def canonical_vendor(op: cf.Operation) -> dict[str, str]:
    return {"vendor": await providers(op).party(op.args.vendor)}
