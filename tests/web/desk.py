"""A support desk whose larger refunds need several people, and those people as reviewers."""

from typing import Annotated

from pydantic import Field, SecretStr

import counterfoil as cf
from counterfoil.model.signing import new_key, public_key
from tests.support.provider import Provider
from tests.support.slack import TEAM
from tests.support.world import tool, usd
from tests.web.rig import token, unique

ROLES = {"sam": ["support"], "dana": ["finance"], "fay": ["finance"], "ivan": []}
KEYS = {name: new_key() for name in ROLES}


@cf.tool(effect="compensatable", identity=["order"], amount=usd)
async def refund(op: cf.Operation, order: str, cents: int, memo: str = ""):
    """Refund an order to the customer's card."""
    return await op.deps.send("refund", op.key, order=order, cents=cents)


@refund.compensation(residue="Both stay on the statement")
async def recharge(op: cf.Operation):
    return await op.deps.send("recharge", op.key, of=op.undoes.reference)


@cf.tool(effect="irreversible", identity=["pay_to"])
async def wire(
    op: cf.Operation,
    pay_to: Annotated[str, Field(alias="payTo")],
    card: SecretStr,
    fee_cents: Annotated[int, Field(alias="fee")] = 999,
):
    return await op.deps.send("wire", op.key, to=pay_to, card=card.get_secret_value(), fee=fee_cents)


RULES = [
    cf.Rule(name="wires", tools=[wire], role="finance", people=2),
    cf.Rule(name="refunds over 100", tools=[refund], over=100, currency="USD", role="support"),
    cf.Rule(name="refunds over 1,000", tools=[refund], over=1000, currency="USD", role="finance", people=2),
]


class Desk(Provider):
    """The policy gives everyone every role and asks for signatures, so each limit is the service's own."""

    async def open(self, deployment, notify=None):
        approvers = [
            cf.Approver(name=name, roles=["support", "finance"], keys=public_key(key))
            for name, key in KEYS.items()
        ]
        policy = cf.Policy(rules=RULES, approvers=approvers)
        tools = [refund, wire, tool("book"), tool("fax", gate="step")]
        self.runtime = cf.Runtime(tools, deps=self, policy=policy, notify=notify)
        self.client = await deployment.serve(self.runtime)
        return self

    async def asks(self, cents, *, after=(), memo="", intent="ticket"):
        """An open transaction that has made these bookings, and whose refund is at a gate."""
        tx = await self.client.begin(unique(intent))
        for ref in after:
            await tx.call("book", {"ref": ref})
        await tx.call("refund", {"order": unique("order"), "cents": cents, "memo": memo}, stop_at_gate=True)
        [gate] = (await tx.report()).gates
        return tx, gate

    async def asks_to_wire(self):
        tx = await self.client.begin(unique("wire"))
        await tx.call("wire", {"payTo": unique("ada"), "card": "4242-old"}, stop_at_gate=True)
        [gate] = (await tx.report()).gates
        return tx, gate

    async def decide(self, verb, gate, by, **more):
        return await getattr(self.client._for_person(ROLES[by]), verb)(
            gate, by=by, signing_key=KEYS[by], **more
        )

    @property
    def refunded(self):
        return [each["cents"] for each in self.asked("refund")]


def reviewers():
    from counterfoil.web import Reviewer

    return [
        Reviewer(
            name, token=token(name), roles=roles, signing_key=KEYS[name], slack_user=f"{TEAM}/{name.upper()}"
        )
        for name, roles in ROLES.items()
    ] + [Reviewer("zoe", token=token("zoe"), roles=["*"], tenant="zeta", slack_user=f"{TEAM}/ZOE")]
