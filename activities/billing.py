"""Charging a customer, and booking the charge."""

from datetime import datetime

from pydantic import PositiveInt

import counterfoil as cf
from activities.providers import TIMEOUT, VISIBLE_WITHIN, Providers, Record, providers, usd


@cf.tool(
    effect="compensatable",
    identity=["invoice"],
    cosmetic=["memo"],
    amount=usd,
    escalate_to="finance",
    outcomes=["written_off"],
    timeout=TIMEOUT,
    summary="Charge {amount} to {customer} for invoice {invoice}",
)
async def charge(op: cf.Operation, invoice: str, customer: str, cents: PositiveInt, memo: str = "") -> Record:
    """Charge a customer's card for one invoice, in US cents."""
    return await providers(op).send(
        "charges", op.key, invoice=invoice, customer=customer, cents=cents, memo=memo
    )


@charge.lookup(visible_within=VISIBLE_WITHIN)
async def find_charge(op: cf.Operation) -> list[Record]:
    return await providers(op).find("charges", op.key)


@charge.listing
async def list_charges(deps: Providers, since: datetime) -> list[tuple[str | None, Record]]:
    return await deps.since("charges", since)


@charge.normalize
async def canonical_customer(op: cf.Operation) -> dict[str, str]:
    return {"customer": await providers(op).party(op.args.customer)}


@charge.simulate
def simulated_charge(op: cf.Operation) -> Record:
    return Record(id="ch_simulated", status="live")


@cf.tool(
    effect="compensatable",
    identity=["charge"],
    escalate_to="finance",
    timeout=TIMEOUT,
    summary="Book the charge {charge} as revenue",
)
async def post_entry(op: cf.Operation, charge: str) -> Record:
    """Book a charge as revenue, given the charge's id."""
    return await providers(op).send("entries", op.key, charge=charge)


@post_entry.lookup(visible_within=VISIBLE_WITHIN)
async def find_entry(op: cf.Operation) -> list[Record]:
    return await providers(op).find("entries", op.key)
