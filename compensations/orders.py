"""Undoing the handling of a damaged order. A purchase order has no compensation."""

from datetime import timedelta

import counterfoil as cf
from activities.orders import message_customer, refund_order, reserve_stock
from activities.providers import TIMEOUT, VISIBLE_WITHIN, Record, providers


@refund_order.compensation(
    residue="The customer may see the refund appear and disappear",
    within=timedelta(days=4),
    timeout=TIMEOUT,
    summary="Withdraw the refund of {amount} for order {order}",
)
async def reclaim_refund(op: cf.Operation) -> Record:
    """Withdraw the refund before it is paid out."""
    return await providers(op).send("reclaims", op.key, of=op.undoes.reference)


@reclaim_refund.lookup(visible_within=VISIBLE_WITHIN)
async def find_reclaim(op: cf.Operation) -> list[Record]:
    return await providers(op).find("reclaims", op.key)


@message_customer.compensation(
    residue="The customer gets the message, and then a correction", timeout=TIMEOUT
)
async def send_correction(op: cf.Operation) -> Record:
    """Tell the customer to disregard the message."""
    return await providers(op).send("corrections", op.key, of=op.undoes.reference)


@send_correction.lookup(visible_within=VISIBLE_WITHIN)
async def find_correction(op: cf.Operation) -> list[Record]:
    return await providers(op).find("corrections", op.key)


@reserve_stock.compensation(residue=None, timeout=TIMEOUT)
async def release_stock(op: cf.Operation) -> Record:
    """Put the stock back on sale."""
    return await providers(op).send("releases", op.key, of=op.undoes.reference)


@release_stock.lookup(visible_within=VISIBLE_WITHIN)
async def find_release(op: cf.Operation) -> list[Record]:
    return await providers(op).find("releases", op.key)
