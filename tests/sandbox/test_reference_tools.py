"""The reference tools and hooks, called directly: each must tell the truth about what the provider did."""

import socket
from datetime import UTC, datetime
from decimal import Decimal
from types import SimpleNamespace

import httpx
import pytest
import yaml

import compensations  # noqa: F401
import counterfoil as cf
from activities import accounts, bank, billing, orders, travel
from activities.providers import Providers, usd
from counterfoil.authoring.catalog import Catalog
from counterfoil.model.plan import Graph, with_results
from counterfoil.sandbox import Sandbox
from counterfoil.sandbox.reference import reference_dir
from counterfoil.views.phrases import describe

MODULES = (accounts, bank, billing, orders, travel)
CATALOG = Catalog(
    tool
    for module in MODULES
    for tool in vars(module).values()
    if isinstance(tool, cf.Tool) and tool is not travel.capture
)
CHARGE = {"invoice": "INV-1", "customer": "customer-42", "cents": 500}


@pytest.fixture(scope="module")
def running():
    with Sandbox() as sandbox:
        yield sandbox


@pytest.fixture
def box(running):
    running.reset()
    return running


@pytest.fixture
async def operation(box, monkeypatch):
    monkeypatch.setenv("SANDBOX_URL", box.url)
    deps = Providers()
    deps._http.timeout = httpx.Timeout(60)

    def build(key="k", args=None, **fields):
        known = {"id": key, "intent": "i", "agent": "a", "deadline": datetime.now(UTC), "deps": deps}
        return cf.Operation(key=key, args=SimpleNamespace(**args or {}), **known | fields)

    yield build
    await deps._http.aclose()


@pytest.fixture
def send(operation):
    async def run(handler, args=None, **links):
        """Send as the runtime would, and check that the lookup finds the effect only afterwards."""
        hooks, op = CATALOG[handler].hooks, operation(handler.replace(".", "-"), args, **links)
        if "precondition" in hooks:
            await hooks["precondition"](op)
        assert "lookup" not in hooks or await hooks["lookup"](op) == []
        result = await CATALOG[handler].function(op, **args or {})
        assert "lookup" not in hooks or await hooks["lookup"](op) == [result]
        return operation(op.key, args, result=result, reference=result.id)

    return run


def read_plan(name):
    return cf.Plan.model_validate(yaml.safe_load((reference_dir() / "workflows" / name).read_bytes()))


@pytest.mark.parametrize(
    ("name", "effects", "left"),
    [
        ("upgrade.yaml", ["charges", "entries", "accounts"], []),
        ("trip.yaml", ["flights", "holds", "hotels"], []),
        ("order.yaml", ["order_refunds", "messages", "reservations", "purchase_orders"], ["purchase_orders"]),
        ("fax.yaml", ["faxes"], ["faxes"]),
    ],
)
async def test_each_step_takes_effect_and_its_compensation_undoes_it(box, send, name, effects, left):
    box.configure("hotels", full=[])
    results, done = {}, []
    for step in Graph(read_plan(name)).steps:
        args = with_results(step.args, results.__getitem__)
        op = await send(step.tool, dict(CATALOG[step.tool].signature.read(args)))
        results[step.id] = op.result.model_dump()
        done.append((f"{step.tool}.compensation", op))
    assert [r["action"] for r in box.live()] == effects
    for undo, op in reversed(done):
        if undo in CATALOG:
            await send(undo, undoes=op)
    assert [r["action"] for r in box.live()] == left


async def test_the_trips_hotel_is_full(box, send):
    with pytest.raises(cf.Rejected, match="full"):
        await send("book_hotel", read_plan("trip.yaml").steps[-1].args)
    assert box.records() == []


async def test_a_captured_hold_is_undone_by_a_refund(box, send):
    hold = await send("hold_card", {"trip": "T", "cents": 5})
    capture = await send("hold_card.confirm", confirms=hold)
    assert [r["action"] for r in box.live()] == ["captures"]
    await send("hold_card.confirm.compensation", undoes=capture)
    assert box.live() == []


@pytest.mark.parametrize(
    ("fault", "raised"),
    [
        ("decline", cf.Rejected),
        ("rate_limit", cf.NotExecuted),
        ("lose_response", httpx.TransportError),
        ("error_after", httpx.HTTPStatusError),
    ],
)
async def test_only_a_provable_refusal_is_reported_as_one(box, send, fault, raised):
    box.fault("charges", fault)
    with pytest.raises(raised):
        await send("charge", CHARGE)
    assert len(box.requests("charges", method="POST")) == 1


async def test_a_refused_connection_did_nothing(operation, monkeypatch):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        monkeypatch.setenv("SANDBOX_URL", f"http://127.0.0.1:{unheard.getsockname()[1]}")
        with pytest.raises(cf.NotExecuted):
            await billing.charge(operation(deps=Providers()), **CHARGE)


async def test_a_lookup_that_is_down_does_not_say_empty(box, operation):
    box.fault("charges", "lookup_down")
    with pytest.raises(httpx.HTTPStatusError):
        await billing.find_charge(operation())


async def test_a_transfer_is_pending_until_the_bank_decides(box, send, operation):
    with pytest.raises(cf.Pending) as pending:
        await send("transfer", read_plan("transfer.json").steps[0].args)
    with pytest.raises(cf.Pending):
        await bank.find_transfer(operation("transfer"))
    box.settle(pending.value.reference, "rejected")
    with pytest.raises(cf.Rejected):
        await bank.find_transfer(operation("transfer"))
    box.settle(pending.value.reference, "executed")
    assert [r.id for r in await bank.find_transfer(operation("transfer"))] == [pending.value.reference]


async def test_aliases_normalize_and_a_stranger_is_rejected(operation):
    assert await billing.canonical_customer(operation(args={"customer": "Acme"})) == {
        "customer": "customer-42"
    }
    assert await orders.canonical_vendor(operation(args={"vendor": "ABC"})) == {"vendor": "vendor-481"}
    for name in ("nobody", "../orders/ORD-1", "42?x", "..", ".", ""):
        with pytest.raises(cf.Rejected):
            await billing.canonical_customer(operation(args={"customer": name}))


async def test_the_postcondition_catches_the_wrong_tier(box, send):
    box.fault("accounts", "wrong_data", store={"tier": "free"})
    op = await send("provision", {"account": "42", "region": "eu", "tier": "pro"})
    with pytest.raises(cf.Rejected, match="free"):
        await accounts.tier_is_right(op)


async def test_preconditions_stop_paying_out_too_much(box, send):
    with pytest.raises(cf.Rejected, match="12900"):
        await send("refund_order", {"order": "ORD-1", "cents": 12901})
    charge = await send("charge", CHARGE)
    box.settle(charge.reference, "reversed")
    with pytest.raises(cf.Rejected, match="already"):
        await send("charge.compensation", undoes=charge)
    assert [r["action"] for r in box.records()] == ["charges"]


async def test_refunds_of_one_order_add_up_to_no_more_than_was_paid(box, send, operation):
    rest = operation(args={"order": "ORD-1", "cents": 901})
    first = await send("refund_order", {"order": "ORD-1", "cents": 12000})
    with pytest.raises(cf.Rejected, match="12000 are refunded"):
        await orders.no_more_than_was_paid(rest)
    await send("refund_order.compensation", undoes=first)
    assert await orders.no_more_than_was_paid(rest) == {"paid": 12900, "refunded": 0}


def test_no_reference_tool_is_a_setter_in_disguise():
    warnings = [text for each in CATALOG.tools for text in describe(each, CATALOG, ()).warnings]
    assert [each for each in warnings if "setter" in each] == []


def test_amounts_are_in_dollars():
    assert usd(SimpleNamespace(cents=12901)) == (Decimal("129.01"), "USD")
