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


def desk(provider, **options):
    """The shop's tools, `wire`, which has a gate even without a rule, `quote` and `decline`."""
    more = [simple("wire", "irreversible"), simple("quote"), simple("decline", function=decline)]
    return shop(provider, *more, busy_wait=0.2, **options)


async def approve(gate, by):
    await (await cf.connect()).approve(gate, by=by)
    print("approved")


if __name__ == "__main__":
    print("Running", cf.__file__, flush=True)
    if sys.argv[1:]:
        asyncio.run(approve(*sys.argv[1:]))
    else:
        desk(Provider(os.environ["SHOP_FOLDER"], "old")).main()
