"""A support agent's ten plain functions, their contracts, and a backend that takes no keys."""

import re
from dataclasses import dataclass, field

import counterfoil as cf

SOON = 0.05


@dataclass
class Backend:
    address: str = "1 Old Road"
    plan: str = "free"
    replicas: int = 2
    beta: bool = False
    stock: int = 0
    subscribed: bool = True
    refunds: list = field(default_factory=list)
    credits: list = field(default_factory=list)
    mails: list = field(default_factory=list)
    tickets: list = field(default_factory=list)
    writes: int = field(default=0, compare=False)
    lost: object = field(default=(), compare=False)
    """The writes, by number, whose answer is lost."""

    def _answer(self, result=None):
        self.writes += 1
        if self.writes in self.lost:
            raise TimeoutError("no answer")
        return result

    def set_address(self, account: str, address: str) -> None:
        self.address = address
        self._answer()

    def set_plan(self, account: str, plan: str) -> None:
        self.plan = plan
        self._answer()

    def scale(self, service: str, replicas: int) -> None:
        self.replicas = replicas
        self._answer()

    def toggle_beta(self, account: str) -> None:
        self.beta = not self.beta
        self._answer()

    def add_stock(self, sku: str, units: int) -> None:
        self.stock += units
        self._answer()

    def refund(self, order: str, cents: int) -> dict:
        self.refunds.append(cents)
        return self._answer({"refund_id": f"re_{len(self.refunds)}"})

    def give_credit(self, order: str, cents: int) -> None:
        self.credits.append(cents)
        self._answer()

    def cancel(self, subscription: str) -> None:
        if not self.subscribed:
            raise RuntimeError("it is cancelled already")
        self.subscribed = False
        self._answer()

    def send_mail(self, to: str, subject: str) -> None:
        self.mails.append(subject)
        self._answer()

    def open_ticket(self, title: str) -> dict:
        self.tickets.append(title)
        return self._answer({"id": len(self.tickets)})


def runtime(b):
    def setter(function, resource, name):
        made = cf.tool(effect="compensatable", sets=[resource], timeout=60)(function)
        made.current(visible_within=SOON)(lambda: {name: getattr(b, name)})
        return made

    def found_by(lookup, function, key, current=None, **options):
        made = cf.tool(effect="idempotent", identity=key, residue=None, **options)(function)
        made.lookup(visible_within=SOON)(lookup)
        if current:
            made.current(current)
        return made

    def new_refunds(before: int):
        return [{"refund_id": f"re_{n + 1}"} for n in range(before, len(b.refunds))]

    many, back = {"repeatable": True}, {"repeatable": True, "identity_group": "refund"}
    tools = [
        setter(b.set_address, "account", "address"),
        setter(b.set_plan, "account", "plan"),
        setter(b.scale, "service", "replicas"),
        found_by(
            lambda before: [{}] * (b.beta != before), b.toggle_beta, ["account"], lambda: b.beta, **many
        ),
        found_by(lambda before: [{}] * (b.stock > before), b.add_stock, ["sku"], lambda: b.stock, **many),
        found_by(new_refunds, b.refund, ["order"], lambda: len(b.refunds), reference="refund_id", **back),
        found_by(lambda before: b.credits[before:], b.give_credit, ["order"], lambda: len(b.credits), **back),
        found_by(lambda: [{}] * (not b.subscribed), b.cancel, ["subscription"]),
        found_by(lambda subject: [{}] * b.mails.count(subject), b.send_mail, ["to", "subject"]),
        found_by(lambda title: [{"id": 1}] * b.tickets.count(title), b.open_ticket, ["title"]),
    ]
    return cf.Runtime(tools, pause_allowance=SOON)


def wishes(who):
    return [
        ("set_address", {"account": who, "address": "2 New Street"}),
        *(("set_plan", {"account": who, "plan": plan}) for plan in ("pro", "basic", "pro")),
        *(("scale", {"service": who, "replicas": count}) for count in (5, 2)),
        *[("toggle_beta", {"account": who})] * 3,
        *[("add_stock", {"sku": who, "units": 1})] * 2,
        *(("refund", {"order": who, "cents": cents}) for cents in (1000, 1000, 250)),
        ("give_credit", {"order": who, "cents": 500}),
        ("cancel", {"subscription": who}),
        ("send_mail", {"to": who, "subject": "All done"}),
        ("open_ticket", {"title": who}),
    ]


def as_asked(who):
    return Backend("2 New Street", "pro", 2, True, 2, False, [1000, 1000, 250], [500], ["All done"], [who])


def conversation(who):
    """A model that knows only what it is told. It yields calls, and is sent each answer's text."""
    seen = set()
    for tool, args in wishes(who):
        told = yield tool, args
        # Each wish is a new one, so a receipt that it has had before, or a conflict, is no answer to it.
        while (cited := re.search('another="(.*?)"', told)) and (cited[1] in seen or "REFUSED" in told):
            told = yield tool, args | {"another": cited[1]}
        assert "DONE." in told and "NOT DONE" not in told, told
        seen.update(re.findall('another="(.*?)"', told))
