"""Two hard cases: a provider that takes days to decide, and one that can't be asked at all."""

from datetime import timedelta

from pydantic import PositiveInt

import counterfoil as cf
from activities.providers import TIMEOUT, VISIBLE_WITHIN, Record, providers, usd


@cf.tool(
    effect="irreversible",
    identity=["invoice"],
    amount=usd,
    authority="finance",
    escalate_to="finance",
    timeout=TIMEOUT,
    summary="Pay {amount} to {vendor} for invoice {invoice}",
)
async def transfer(op: cf.Operation, invoice: str, vendor: str, cents: PositiveInt) -> Record:
    """Pay a vendor's invoice by bank transfer, in US cents. The bank takes up to three days."""
    return settled(await providers(op).send("transfers", op.key, invoice=invoice, vendor=vendor, cents=cents))


@transfer.lookup(visible_within=VISIBLE_WITHIN)
async def find_transfer(op: cf.Operation) -> list[Record]:
    found = await providers(op).find("transfers", op.key)
    # Several are a duplicate, whatever the bank decides about each.
    return [settled(found[0])] if len(found) == 1 else found


@transfer.normalize
async def canonical_payee(op: cf.Operation) -> dict[str, str]:
    return {"vendor": await providers(op).party(op.args.vendor)}


def settled(record: Record) -> Record:
    if record.status == "pending":
        raise cf.Pending(reference=record.id, expect_within=timedelta(days=3))
    if record.status == "rejected":
        raise cf.Rejected(f"The bank refused transfer {record.id}")
    return record


# With no key and no lookup, a lost answer is never followed by a second send: a person finds out.
@cf.tool(
    effect="irreversible",
    identity=["document", "number"],
    outcomes=["sent_by_post"],
    resolve_within=2,
    timeout=TIMEOUT,
    summary="Fax {document} to {number}",
)
async def send_fax(op: cf.Operation, document: str, number: str) -> Record:
    """Fax a document."""
    return await providers(op).send("faxes", None, document=document, number=number)
