"""Provisioning accounts, and changing their plans."""

from typing import Literal

import counterfoil as cf
from activities import crm
from activities.providers import TIMEOUT, VISIBLE_WITHIN, Record, providers


@cf.tool(
    effect="compensatable",
    identity=["account"],
    locks=lambda args: [f"account:{args.account}"],
    timeout=TIMEOUT,
    summary="Set up account {account} on the {tier} tier, in {region}",
)
async def provision(op: cf.Operation, account: str, region: Literal["eu", "us"], tier: str = "pro") -> Record:
    """Set an account up on a tier, in one region. A region can be full."""
    return await providers(op).send("accounts", op.key, account=account, region=region, tier=tier)


@provision.lookup(visible_within=VISIBLE_WITHIN)
async def find_account(op: cf.Operation) -> list[Record]:
    return await providers(op).find("accounts", op.key)


@provision.postcondition
async def tier_is_right(op: cf.Operation) -> dict[str, str]:
    tier = (await providers(op).read("accounts", op.result.id))["tier"]
    if tier != op.args.tier:
        raise cf.Rejected(f"The account is on the {tier} tier, not {op.args.tier}")
    return {"tier": tier}


# A setter. Its lookup and its undo both follow from `current`, so the CRM needs no key.
set_plan = cf.tool(effect="compensatable", sets=["account"], timeout=TIMEOUT)(crm.set_plan)


@set_plan.current(visible_within=VISIBLE_WITHIN)
def plan_now(account: str) -> dict[str, str]:
    return {"plan": crm.plan_of(account)}
