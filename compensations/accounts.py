"""Undoing provisioning."""

import counterfoil as cf
from activities.accounts import provision
from activities.providers import TIMEOUT, VISIBLE_WITHIN, Record, providers


@provision.compensation(residue=None, timeout=TIMEOUT)
async def deprovision(op: cf.Operation) -> Record:
    """Take the account off its new tier."""
    return await providers(op).send("deprovisions", op.key, of=op.undoes.reference)


@deprovision.lookup(visible_within=VISIBLE_WITHIN)
async def find_deprovision(op: cf.Operation) -> list[Record]:
    return await providers(op).find("deprovisions", op.key)
