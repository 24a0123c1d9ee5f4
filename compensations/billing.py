"""Undoing a charge and its entry in the books."""

from datetime import timedelta

import counterfoil as cf
from activities.billing import charge, post_entry
from activities.providers import TIMEOUT, VISIBLE_WITHIN, Record, providers


@charge.compensation(
    residue="The charge and its refund both stay on the card statement",
    within=timedelta(days=90),
    timeout=TIMEOUT,
    summary="Refund {amount} to {customer} for invoice {invoice}",
)
async def refund(op: cf.Operation) -> Record:
    """Refund the whole charge."""
    return await providers(op).send("refunds", op.key, of=op.undoes.reference)


@refund.lookup(visible_within=VISIBLE_WITHIN)
async def find_refund(op: cf.Operation) -> list[Record]:
    return await providers(op).find("refunds", op.key)


@refund.precondition
async def charge_still_stands(op: cf.Operation) -> dict[str, str]:
    # Someone may have refunded it at the provider, which would pay out a second time if asked.
    assert op.undoes and op.undoes.reference
    status = (await providers(op).read("charges", op.undoes.reference))["status"]
    if status != "live":
        raise cf.Rejected(f"Charge {op.undoes.reference} is already {status}")
    return {"status": status}


@post_entry.compensation(residue=None, timeout=TIMEOUT)
async def reverse_entry(op: cf.Operation) -> Record:
    """Post the opposite entry."""
    return await providers(op).send("reversals", op.key, of=op.undoes.reference)


@reverse_entry.lookup(visible_within=VISIBLE_WITHIN)
async def find_reversal(op: cf.Operation) -> list[Record]:
    return await providers(op).find("reversals", op.key)
