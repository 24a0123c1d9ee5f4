"""Undoing a trip. A hold is voided; once it has been captured, it takes a refund."""

from datetime import timedelta

import counterfoil as cf
from activities.providers import TIMEOUT, VISIBLE_WITHIN, Record, providers
from activities.travel import book_flight, book_hotel, capture, hold_card


@book_flight.compensation(residue=None, within=timedelta(hours=24), timeout=TIMEOUT)
async def cancel_flight(op: cf.Operation) -> Record:
    """Cancel the seat, which is free for a day."""
    return await providers(op).send("flight_cancellations", op.key, of=op.undoes.reference)


@cancel_flight.lookup(visible_within=VISIBLE_WITHIN)
async def find_flight_cancellation(op: cf.Operation) -> list[Record]:
    return await providers(op).find("flight_cancellations", op.key)


@hold_card.compensation(residue=None, timeout=TIMEOUT)
async def void_hold(op: cf.Operation) -> Record:
    """Release the money that was held."""
    return await providers(op).send("voids", op.key, of=op.undoes.reference)


@void_hold.lookup(visible_within=VISIBLE_WITHIN)
async def find_void(op: cf.Operation) -> list[Record]:
    return await providers(op).find("voids", op.key)


@capture.compensation(
    residue="The charge and its refund both stay on the card statement",
    within=timedelta(days=90),
    timeout=TIMEOUT,
    summary="Refund {amount} for trip {trip}",
)
async def refund_capture(op: cf.Operation) -> Record:
    """Refund the money that was taken."""
    return await providers(op).send("refunds", op.key, of=op.undoes.reference)


@refund_capture.lookup(visible_within=VISIBLE_WITHIN)
async def find_capture_refund(op: cf.Operation) -> list[Record]:
    return await providers(op).find("refunds", op.key)


@book_hotel.compensation(residue=None, timeout=TIMEOUT)
async def cancel_hotel(op: cf.Operation) -> Record:
    """Cancel the room."""
    return await providers(op).send("hotel_cancellations", op.key, of=op.undoes.reference)


@cancel_hotel.lookup(visible_within=VISIBLE_WITHIN)
async def find_hotel_cancellation(op: cf.Operation) -> list[Record]:
    return await providers(op).find("hotel_cancellations", op.key)
