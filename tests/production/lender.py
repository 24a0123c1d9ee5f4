"""The shop, with a tool whose compensation can be looked up. As a program, it is a worker."""

import os

import counterfoil as cf
from tests.production.shop import Provider, shop


@cf.tool(effect="compensatable", identity=["item"], timeout=120)
async def lend(op: cf.Operation, item: str) -> dict:
    return await op.deps.send("lend", op, item=item)


@lend.compensation(residue=None)
async def recall(op: cf.Operation):
    return await op.deps.send("recall", op, item=op.undoes.args.item)


@recall.lookup(visible_within=0)
async def find_recall(op: cf.Operation):
    return [{"id": each["id"]} for each in op.deps.records("recall", key=op.key)]


if __name__ == "__main__":
    shop(Provider(os.environ["SHOP_FOLDER"], "first"), lend).main()
