"""Booking a trip. The card is only held until everything else has succeeded."""

from datetime import timedelta

from pydantic import PositiveInt

import counterfoil as cf
from activities.providers import TIMEOUT, VISIBLE_WITHIN, Record, providers, usd


@cf.tool(
    effect="compensatable",
    identity=["trip", "flight"],
    timeout=TIMEOUT,
    summary="Book flight {flight} for trip {trip}",
)
async def book_flight(op: cf.Operation, trip: str, flight: str) -> Record:
    """Book a seat on a flight."""
    return await providers(op).send("flights", op.key, trip=trip, flight=flight)


@book_flight.lookup(visible_within=VISIBLE_WITHIN)
async def find_flight(op: cf.Operation) -> list[Record]:
    return await providers(op).find("flights", op.key)


@cf.tool(
    effect="compensatable",
    identity=["trip"],
    amount=usd,
    escalate_to="finance",
    timeout=TIMEOUT,
    summary="Hold {amount} on the card for trip {trip}",
)
async def hold_card(op: cf.Operation, trip: str, cents: PositiveInt) -> Record:
    """Reserve a trip's price on the traveller's card, in US cents. It is taken once the plan succeeds."""
    return await providers(op).send("holds", op.key, trip=trip, cents=cents)


@hold_card.lookup(visible_within=VISIBLE_WITHIN)
async def find_hold(op: cf.Operation) -> list[Record]:
    return await providers(op).find("holds", op.key)


@hold_card.confirm(
    within=timedelta(days=4),
    timeout=TIMEOUT,
    summary="Take the {amount} held for trip {trip}",
)
async def capture(op: cf.Operation) -> Record:
    """Take the money that was held."""
    return await providers(op).send("captures", op.key, of=op.confirms.reference)


@capture.lookup(visible_within=VISIBLE_WITHIN)
async def find_capture(op: cf.Operation) -> list[Record]:
    return await providers(op).find("captures", op.key)


@cf.tool(
    effect="compensatable",
    identity=["trip", "hotel"],
    timeout=TIMEOUT,
    summary="Book {nights} nights at {hotel} for trip {trip}",
)
async def book_hotel(op: cf.Operation, trip: str, hotel: str, nights: PositiveInt) -> Record:
    """Book a hotel room. A hotel can be full."""
    return await providers(op).send("hotels", op.key, trip=trip, hotel=hotel, nights=nights)


@book_hotel.lookup(visible_within=VISIBLE_WITHIN)
async def find_hotel(op: cf.Operation) -> list[Record]:
    return await providers(op).find("hotels", op.key)
