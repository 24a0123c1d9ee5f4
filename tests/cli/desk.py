"""A support desk whose refunds over 100 USD need two people. `sent` is its provider's record."""

from decimal import Decimal

import counterfoil as cf


def desk(sent, keys=None):
    @cf.tool(
        effect="compensatable",
        identity=["order"],
        amount=lambda args: (Decimal(args.cents) / 100, "USD"),
        local=True,
    )
    async def refund(op, order: str, cents: int, memo: str | None = "", tags: tuple[str, ...] = ()):
        """Refund an order to the customer's card."""
        if order.startswith("closed"):
            raise cf.Rejected("The card is closed")
        sent.append({"order": order, "cents": cents, "memo": memo, "tags": [*tags]})

    @refund.compensation(residue=None)
    async def recharge(op):
        sent.append("recharge")

    @refund.precondition
    async def is_known(op, order: str):
        if order == "closed-before":
            raise cf.Rejected("No such order")

    @cf.tool(effect="irreversible", identity=["to"])
    async def mail(op, to: str):
        sent.append("mail")

    rule = cf.Rule(name="large refunds", tools=[refund], over=100, currency="USD", role="finance", people=2)
    people = [
        cf.Approver(name=name, roles=["finance"], keys=(keys or {}).get(name, [])) for name in ("dana", "fay")
    ]
    return cf.Runtime([refund, mail], policy=cf.Policy(rules=[rule], approvers=people))
