"""Tools that run on version 0.1.0 and on this one.

As a program, it is a worker with no rules; or, given a gate and a name, a client that approves the gate.
"""

import asyncio
import os
import sys

import counterfoil as cf
from tests.production.shop import Provider, shop, simple


async def decline(op: cf.Operation, item: str) -> dict:
    raise cf.Rejected("declined")


@cf.tool(effect="idempotent", identity=["item"], dedupes_for=3600, timeout=300, residue=None)
async def top_up(op: cf.Operation, item: str) -> dict:
    """Its first answer is lost, so it is sent again under its key."""
    answer = await op.deps.send("top_up", op, item=item)
    if len(op.deps.records("top_up", item=item)) == 1:
        raise ConnectionResetError
    return answer


def desk(provider, **options):
    """The shop's tools, `wire`, which has a gate even without a rule, `quote`, `decline` and `top_up`."""
    more = [simple("wire", "irreversible"), simple("quote"), simple("decline", function=decline)]
    return shop(provider, *more, top_up, busy_wait=0.2, **options)


async def approve(gate, by):
    await (await cf.connect()).approve(gate, by=by)
    print("approved")


if __name__ == "__main__":
    print("Running", cf.__file__, flush=True)
    if sys.argv[1:]:
        asyncio.run(approve(*sys.argv[1:]))
    else:
        desk(Provider(os.environ["SHOP_FOLDER"], "old")).main()
