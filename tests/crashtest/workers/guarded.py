"""Signed approvals, a role that depends on the arguments, a pager, and a tool on a queue of its own."""

import os
from pathlib import Path

from temporalio import activity

import counterfoil as cf
from activities.providers import Providers, Record
from counterfoil.model.signing import new_key, public_key

providers = Providers()
providers._http.timeout = 60


@cf.tool(effect="compensatable", identity=["item"], queue="warehouse")
async def reserve(op: cf.Operation, item: str) -> Record:
    return await providers.send("reservations", op.key, item=item, queue=activity.info().task_queue)


@reserve.lookup(visible_within=1)
async def find_reservation(op):
    return await providers.find("reservations", op.key)


@reserve.compensation(residue="The warehouse sees it", authority="warehouse-lead")
async def release(op: cf.Operation) -> Record:
    return await providers.send("releases", op.key, of=op.undoes.reference)


@release.lookup(visible_within=1)
async def find_release(op):
    return await providers.find("releases", op.key)


@cf.tool(effect="irreversible", identity=["item"], authority=lambda args: f"buyer-of-{args.item}")
async def order(op: cf.Operation, item: str) -> Record:
    return await providers.send("purchase_orders", op.key, item=item, local=activity.info().is_local)


runtime = cf.Runtime(
    tools=[reserve, order],
    policy=cf.Policy(
        approvers=[cf.Approver(name="dana", roles="warehouse-lead", keys=public_key(new_key()))]
    ),
    notify=lambda awaited: Path(os.environ["PAGER"]).write_text(awaited.id),
)
