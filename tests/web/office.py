"""A finance office: its tools, their provider, and its reviewers' browsers."""

from decimal import Decimal

import pytest
from axe_playwright_python.base import AXE_SCRIPT
from playwright.async_api import expect

import counterfoil as cf
from tests.support.provider import LOST_RESPONSE, Provider
from tests.support.serving import until
from tests.support.waiting import eventually
from tests.support.world import hold, plan, step, tool
from tests.web.rig import at_gate, unique

only_on_a_desktop = pytest.mark.parametrize("setting", ["desktop-sqlite"], indirect=True)
only_on_a_phone = pytest.mark.parametrize("setting", ["phone-postgresql"], indirect=True)

VENDORS = {"Acme Corp": "vendor-481", "Globex": "vendor-7"}
# The page polls every 3 s.
HURRY = """{
    const wait = setTimeout;
    setTimeout = (run, ms, ...rest) => wait(run, ms === 3000 ? 1000 : ms, ...rest);
}"""


def usd(args):
    return Decimal(args.cents).scaleb(-2), "USD"


@cf.tool(
    effect="irreversible",
    identity=["invoice"],
    amount=usd,
    authority="finance",
    summary="Pay {amount} to {vendor} for invoice {invoice}",
)
async def pay(op: cf.Operation, invoice: str, vendor: str, cents: int, urgent: bool = False):
    return await op.deps.send("pay", op.key, ref=invoice, vendor=vendor, cents=cents, urgent=urgent)


@pay.normalize
async def vendor_id(op: cf.Operation):
    return {"vendor": VENDORS.get(op.args.vendor, op.args.vendor)}


@cf.tool(effect="irreversible", identity=["ref"])
async def credit_note(op: cf.Operation, ref: str, percent: int, reason: str = ""):
    return await op.deps.send("credit_note", op.key, ref=ref, percent=percent, reason=reason)


def checked_by(error, made):
    @made.postcondition
    async def check(op):
        raise error

    return made


TOOLS = [
    pay,
    credit_note,
    tool(
        "charge",
        amount=usd,
        summary="Charge {amount} for {ref}",
        undo={"residue": "Both stay on the statement"},
    ),
    tool("book"),
    tool("order", gate="step", authority="purchasing", amount=usd),
    tool("lease", undo={"authority": "finance"}),
    tool("reserve", lookup=None, resolve_within=0.1, amount=usd),
    tool("post", lookup=None, resolve_within=0.1, timeout=3),
    tool("sign", "irreversible", pivot=True),
    checked_by(ConnectionError("tracking is down"), tool("ship", resolve_within=0.1)),
    checked_by(
        cf.Rejected("half was printed"), tool("print", "irreversible", outcomes={"credited": credit_note})
    ),
    hold("hold"),
    hold("brief_hold", within=0.5),
]
POLICY = cf.Policy(
    standing=[cf.Standing(by="finance-lead", tools=["charge"], up_to=1000, currency="USD")],
    rules=[
        cf.Rule(
            name="payments over 10,000", tools=[pay], over=10_000, currency="USD", role="finance", people=2
        )
    ],
)


def payment(invoice, cents=240_000, vendor="Acme Corp", id="pay"):
    return {"id": id, "tool": "pay", "args": {"invoice": invoice, "vendor": vendor, "cents": cents}}


class Office(Provider):
    """The fixture gives it a `client`, a `door`, a `screen` and a way to `browse`."""

    @property
    def runtime(self):
        return cf.Runtime(TOOLS, deps=self, policy=POLICY, pause_allowance=1)

    async def page(self, name, path=None):
        page = await self.browse(self.door, None, **self.screen)
        await page.add_init_script(HURRY)
        await page.goto(self.door.site.login_link(name))
        if path:
            await page.goto(path)
        return page

    async def start(self, *steps, by=None, name="job"):
        return await (by or self.client).submit(plan(*steps, intent=unique(name)))

    async def done(self, *steps, **more):
        await until(tx := await self.start(*steps, **more), "committed")
        return tx

    async def gated(self, *steps, by=None, name="job"):
        return await at_gate(by or self.client, plan(*steps, intent=unique(name)))

    async def unknown(self, ref, *later, cents=100):
        """The case of a reservation that was made, and whose answer was lost."""
        self.next("reserve", LOST_RESPONSE)
        return await case_of(await self.start(step("reserve", ref, cents=cents), *later))

    def record(self, kind, ref):
        return next(each for each in self.made(kind) if each["ref"] == ref)

    def refs(self, kind):
        return [each["ref"] for each in self.made(kind)]

    @property
    def undone(self):
        """The ids of the effects that were taken back, in that order."""
        return [each["of"] for each in self.records if "of" in each]


async def case_of(tx):
    async def opened():
        report = await tx.report()
        assert report.cases, str(report)
        return report.cases[0]

    return await eventually(opened, interval=0.2)


async def press(page, name, role="button"):
    """Follow a link or send a form, and wait for the page that comes of it."""
    async with page.expect_navigation():
        await page.get_by_role(role, name=name).click()
    await fits(page)


async def says(page, selector, *texts):
    for text in texts:
        await expect(page.locator(selector)).to_contain_text(text)


async def result_is(page, tone, *texts):
    """It is in view with no scrolling, and has the colour of that tone."""
    await says(page, "#result", *texts)
    await expect(page.locator("#result")).to_contain_class(tone)
    await expect(page.locator("#result")).to_be_in_viewport()


async def fits(page):
    width = await page.evaluate("document.documentElement.scrollWidth")
    assert width <= page.viewport_size["width"], f"{page.url} scrolls sideways"


async def is_accessible(page, *schemes):
    """By axe's rules, in these colour schemes or else in the page's own."""
    await fits(page)
    await page.evaluate(AXE_SCRIPT)
    for scheme in schemes or [None]:
        await page.emulate_media(color_scheme=scheme)
        found = await page.evaluate(
            """async () => (await axe.run({resultTypes: ["violations"]})).violations
                .map(each => [each.id, each.nodes.map(node => node.html + node.failureSummary)])"""
        )
        assert found == [], page.url
