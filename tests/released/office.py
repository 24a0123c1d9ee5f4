"""The tools and the policy of each release's second ledger, from 0.2.0 on. Add to them; don't change them.

A test opens that ledger any number of years later, so nothing here may expire or lapse.
"""

import asyncio
import base64
from datetime import timedelta
from decimal import Decimal

from pydantic import SecretStr

import counterfoil as cf
from counterfoil.model import signing

LEDGER_KEY = "made-up-ledger-key-for-tests-only"
SECRET = "made-up-token"
AGES = timedelta(days=100_000)
ROLES = {"dana": ["finance"], "fay": ["finance"], "sam": []}


def signing_key(name):
    return signing.PRIVATE + base64.b64encode(f"made-up key of {name}".ljust(32).encode()).decode()


def signed_by(name):
    return {"by": name, "signing_key": signing_key(name)}


class Office:
    """The provider. Each entry of `sent` is a tool's name, what it was given, and its key."""

    def __init__(self, sent=()):
        self.sent = [tuple(each) for each in sent]
        self.answering = asyncio.Event()
        """`wait` returns once this is set."""

    def runtime(self):
        tools = [*self._shapes(), *self._undoable(), *self._gated(), *self._passing()]
        large = cf.Rule(
            name="over 100 to one customer",
            tools=["pay"],
            over=100,
            currency="USD",
            per=["args.customer"],
            window=AGES,
            role="finance",
            people=2,
        )
        approvers = [
            cf.Approver(name=name, roles=roles, keys=[signing.public_key(signing_key(name))])
            for name, roles in ROLES.items()
        ]
        policy = cf.Policy(gate_expires=cf.FOREVER, rules=[large], approvers=approvers)
        return cf.Runtime(tools, policy=policy, pause_allowance=0.5, sweep_every=2)

    def _send(self, tool, given, op):
        self.sent.append((tool, given, op.key))
        return {"id": f"{tool}_{len(self.sent)}"}

    def _find(self, op):
        return [{"id": f"{tool}_{n}"} for n, (tool, _, key) in enumerate(self.sent, 1) if key == op.key]

    def _shapes(self):
        @cf.tool(effect="compensatable", sets=["account"])
        async def set_plan(op, account: str, plan: str):
            self._send("set_plan", f"{account} {plan}", op)

        @set_plan.current(visible_within=0)
        async def plan_now(account: str):
            writes = [given.split() for tool, given, _ in self.sent if tool == "set_plan"]
            return {"plan": dict(writes).get(account, "free")}

        stays = {"effect": "idempotent", "identity": ["order"], "dedupes_for": cf.FOREVER, "residue": None}

        @cf.tool(**stays, repeatable=True)
        async def credit(op, order: str, cents: int = 100):
            return self._send("credit", order, op)

        @cf.tool(**stays, identity_group="refund")
        async def to_card(op, order: str):
            return self._send("to_card", order, op)

        @cf.tool(**stays, identity_group="refund")
        async def to_voucher(op, order: str):
            return self._send("to_voucher", order, op)

        return set_plan, credit, to_card, to_voucher

    def _undoable(self):
        @cf.tool(
            effect="compensatable",
            identity=["invoice"],
            amount=lambda args: (Decimal(args.cents) / 100, "USD"),
            summary="Pay {amount} for {invoice}",
        )
        async def pay(op, invoice: str, customer: str, cents: int = 1050):
            return self._send("pay", f"{invoice} {cents}", op)

        @pay.normalize
        def one_spelling(op):
            return {"invoice": op.args.invoice.upper()}

        @pay.compensation(residue=None)
        async def repay(op):
            return self._send("repay", op.undoes.args.invoice, op)

        @repay.lookup(visible_within=0)
        async def find_repayment(op):
            return self._find(op)

        @cf.tool(effect="compensatable", identity=["room"], locks=lambda args: [args.room])
        async def book(op, room: str):
            if room == "full":
                raise cf.Rejected("no vacancy")
            return self._send("book", room, op)

        @book.compensation(residue=None)
        async def unbook(op):
            return self._send("unbook", op.undoes.args.room, op)

        return pay, book

    def _gated(self):
        @cf.tool(effect="irreversible", identity=["letter"])
        async def post(op, letter: str, text: str = "Hello"):
            return self._send("post", f"{letter} {text}", op)

        @cf.tool(effect="irreversible", identity=["member"])
        async def enrol(op, member: str, token: SecretStr):
            return self._send("enrol", f"{member} {token.get_secret_value()}", op)

        return post, enrol

    def _passing(self):
        once = {"effect": "idempotent", "identity": "transaction", "dedupes_for": cf.FOREVER, "residue": None}

        @cf.tool(**once)
        async def greet(op, name: str):
            return self._send("greet", name, op)

        @cf.tool(**once, timeout=120)
        async def wait(op, number: int):
            await self.answering.wait()

        @cf.tool(effect="read_only", local=True)
        async def read(op, letters: int):
            return "x" * letters

        return greet, wait, read
