import asyncio
from decimal import Decimal
from urllib.parse import parse_qsl

import pytest
import stripe

import counterfoil as cf
from counterfoil.connectors.conformance import check
from counterfoil.connectors.stripe import Stripe, evidence
from counterfoil.testing import Harness
from tests.connectors.calls import call, sent
from tests.connectors.stripe_front import DECLINED, NEEDS_ACTION, error


@pytest.fixture
def front(stripe_rig):
    return stripe_rig.provider


@pytest.fixture
def tools(stripe_rig):
    return stripe_rig.tools()


@pytest.fixture
def order(stripe_rig):
    return {"order": "order-1", "amount": 500, "currency": "USD", **stripe_rig.values}


async def test_hold_passes_the_conformance_check_through_cancel_capture_and_refund(stripe_rig, tools, order):
    findings = await check(tools["authorize"], order, records=stripe_rig.records)
    assert findings, findings
    assert len([f for f in findings if f.verdict == "held"]) == 4 * 3
    assert sorted(stripe_rig.records()) == [(500, "canceled", []), (500, "succeeded", [500])]


def test_partial_refund_passes_the_conformance_check(stripe_rig, tools, order):

    claim = {
        "claim": "c",
        "payment": sent(tools["charge"], **order).op.reference,
        "amount": 200,
        "currency": "usd",
    }
    assert asyncio.run(check(tools["refund"], claim, records=stripe_rig.records))
    assert stripe_rig.records() == [(500, "succeeded", [200])]


@pytest.fixture
def partial_refund(stripe_rig):
    return Stripe(stripe_rig.env["STRIPE_API_KEY"], base_url=stripe_rig.proxy.url).partial_refund()


def test_repeatable_refund_passes_the_conformance_check(stripe_rig, tools, order, partial_refund):
    args = {"payment": sent(tools["charge"], **order).op.reference, "amount": 200, "currency": "usd"}
    findings = asyncio.run(check(partial_refund, args, records=stripe_rig.records))
    assert findings and "held         partial_refund another" in str(findings)
    assert stripe_rig.records() == [(500, "succeeded", [200, 200])]


def test_payment_is_refunded_again_only_by_citing_the_last_refund(stripe_rig, tools, order, partial_refund):
    args = {"payment": sent(tools["charge"], **order).op.reference, "amount": 200, "currency": "usd"}
    with Harness(cf.Runtime([partial_refund])) as harness:

        def refund(intent, another=None, **changes):
            step = {"id": "it", "tool": "partial_refund", "args": args | changes, "another": another}
            for gate in harness.run({"intent": intent, "steps": [step]}).gates:
                harness.client.approve(gate.id, by="dana")
            return harness.settle(intent).receipts[0]

        first = refund("first")
        assert refund("retry").provider_reference == first.provider_reference
        stripe_rig.proxy.drop_answer(b"POST /v1/refunds")
        second = refund("second", first.operation_id)
        assert refund("second again", first.operation_id).provider_reference == second.provider_reference
        assert refund("too much", second.operation_id).current_state == "REJECTED"
        refund("the rest", second.operation_id, amount=100)
    assert stripe_rig.records() == [(500, "succeeded", [200, 200, 100])]


def test_refund_by_claim_keeps_its_identity(tools):
    contract = call(tools["refund"], claim="c", payment="pi_1", amount=1, currency="usd").handler.contract
    assert (contract.identity_name, contract.identity, contract.shape) == ("refund", ("claim",), "once")


def test_api_key_read_from_a_file_works_and_a_broken_one_is_not_quoted(scripted):
    scripted.answer(200, {"id": "pi_1", "amount": 5, "currency": "usd", "status": "succeeded"})
    charge = Stripe("sk_test_1\r\n", base_url=scripted.url).charge()
    sent(charge, order="1", customer="cus_1", payment_method="pm_1", amount=5, currency="usd")
    assert scripted.requests[0].headers["Authorization"] == "Bearer sk_test_1"
    with pytest.raises(ValueError, match="API key must be one line") as refused:
        Stripe("sk_test_1\nmore", base_url=scripted.url)
    assert "sk_test_1" not in str(refused.value)


def test_stripe_contracts_state_its_windows(tools, order):
    hold = call(tools["authorize"], **order)
    for handler in hold.catalog.values():
        assert (handler.contract.dedupes_for, handler.contract.lag) == (24 * 3600, None)
    assert hold.handler.contract.confirm.within == (4 * 24 + 18) * 3600


@pytest.mark.parametrize(("currency", "money"), [("usd", "5"), ("JPY", "500"), ("kwd", "0.5"), ("isk", "5")])
def test_budgets_count_the_currencys_major_unit(tools, order, currency, money):
    step = call(tools["charge"], **order | {"currency": currency})
    assert step.handler.options["amount"](step.op.args) == (Decimal(money), currency.upper())


def test_charge_is_off_session_and_its_result_has_no_secret(front, tools, order):
    step = sent(tools["charge"], **order, description="Pro & more=1")
    form = dict(parse_qsl(front.requests[0].body.decode()))
    assert (form["confirm"], form["off_session"], form["description"]) == ("true", "true", "Pro & more=1")
    assert "secret" not in step.op.result.model_dump_json()


def test_declined_card_is_rejected_by_answer_and_by_lookup(front, tools, order):
    step = call(tools["charge"], **order | front.customer(DECLINED))
    assert step.outcome() == "Rejected"
    with pytest.raises(cf.Rejected, match="declined"):
        step.lookup()


def test_payment_that_needs_action_is_pending_until_the_customer_acts(front, tools, order):
    card = front.customer(NEEDS_ACTION)
    step = call(tools["charge"], **order | card)
    assert step.outcome() == "Pending"
    with pytest.raises(cf.Pending):
        step.lookup()
    [intent] = front.payments(card["customer"])
    form = {"client_secret": intent["client_secret"], "success": "true"}
    front.direct.post(f"/v1/payment_intents/{intent['id']}/_authenticate", data=form).raise_for_status()
    assert [payment.id for payment in step.lookup()] == [intent["id"]]


@pytest.mark.parametrize(
    ("answer", "meaning"),
    [
        (error(400, code="parameter_invalid_integer"), "Rejected"),
        (error(401), "Rejected"),
        (error(402, "card_error", "authentication_required"), "Rejected"),
        (error(429, code="lock_timeout"), "NotExecuted"),
        (error(400, headers={"Stripe-Should-Retry": "true"}), "NotExecuted"),
        (error(400, "idempotency_error"), "unknown"),
        (error(409, code="idempotency_key_in_use"), "unknown"),
        (error(424), "unknown"),
        (error(500, "api_error", headers={"Stripe-Should-Retry": "true"}), "unknown"),
        ((403, b"<html>A gateway</html>", {}), "unknown"),
    ],
)
def test_stripe_error_is_sorted_and_never_retried_by_the_sdk(front, tools, order, answer, meaning):
    front.answer(*answer)
    assert call(tools["charge"], **order).outcome() == meaning
    assert len(front.requests) == 1


def test_stored_500_stays_unknown_until_stripe_rolls_the_charge_forward(stripe_rig, front, tools, order):
    execute, front.execute = front.execute, lambda *_: error(500, "api_error")
    step = call(tools["charge"], **order)
    assert step.outcome() == "unknown"
    front.execute = execute
    assert (step.outcome(), step.lookup()) == ("unknown", [])
    execute("/v1/payment_intents", dict(parse_qsl(front.requests[0].body.decode())))
    assert len(step.lookup()) == len(stripe_rig.records()) == 1


def test_lookup_pages_through_the_list_and_shows_a_charge_repeated_after_its_key_expired(front, tools, order):
    step = sent(tools["charge"], **order)
    sent(tools["charge"], **order | {"order": "order-2"})
    front.keys.clear()
    step.send()
    front.page_size = 1
    assert len({payment.id for payment in step.lookup()}) == 2
    assert not any("search" in request.target for request in front.requests)


def test_refused_stripe_lookup_is_no_refusal_of_the_charge(front, tools, order):

    front.answer(*error(403))
    with pytest.raises(stripe.PermissionError):
        call(tools["charge"], **order).lookup()


def test_pending_refund_is_followed_to_its_failure(front, tools, order):
    refund = sent(tools["charge"], **order).undo()
    front.refund_status = "pending"
    assert refund.outcome() == "Pending"
    with pytest.raises(cf.Pending):
        refund.lookup()
    front.refund_status = "failed"
    with pytest.raises(cf.Rejected, match="did not reach the customer"):
        refund.lookup()


def test_charge_that_someone_else_refunded_is_not_refunded_again(stripe_rig, front, tools, order):
    step = sent(tools["charge"], **order)
    front.direct.post("/v1/refunds", data={"payment_intent": step.op.reference})
    assert step.undo().outcome() == "Rejected"
    assert stripe_rig.records() == [(500, "succeeded", [500])]


@pytest.mark.parametrize(
    ("elsewhere", "capture", "cancel"),
    [("cancel", "Rejected", "executed"), ("capture", "executed", "Rejected")],
)
def test_hold_that_was_ended_elsewhere_is_reported_as_it_is(front, tools, order, elsewhere, capture, cancel):
    hold = sent(tools["authorize"], **order)
    front.direct.post(f"/v1/payment_intents/{hold.op.reference}/{elsewhere}").raise_for_status()
    outcomes = []
    for step in (hold.confirm(), hold.undo()):
        # localstripe would capture a cancelled hold.
        front.answer(*error(400, code="payment_intent_unexpected_state"))
        outcomes.append(step.outcome())
    assert outcomes == [capture, cancel]


@pytest.fixture
def harness(tools):
    with Harness(cf.Runtime(list(tools.values()))) as harness:
        yield harness


def start(harness, tool, order):
    """Approve a plan of one step, and let its first attempt end."""
    report = harness.run({"intent": "it", "steps": [{"id": "pay", "tool": tool, "args": order}]})
    harness.client.approve(report.gates[0].id, by="dana")
    return harness.settle("it", within=0.1)


def deliver(harness, *events):
    for number, each in enumerate(events):
        for piece in evidence(each | {"id": f"evt_{number}"}):
            harness.client.evidence(**piece)
    return harness.settle("it", within=1)


def about(item, kind, **changes):
    return {"id": "evt_1", "type": kind, "data": {"object": item | changes}}


def test_hold_that_someone_captured_in_part_is_not_committed_in_full(front, harness, order):
    execute = front.execute

    def captured_just_before(path, form):
        if not path.endswith("/capture"):
            return execute(path, form)
        front.direct.post(path, data={"amount_to_capture": 100}).raise_for_status()
        return error(400, code="payment_intent_unexpected_state")

    front.execute = captured_just_before
    report = start(harness, "authorize", order)
    assert [payment["amount_received"] for payment in front.payments(order["customer"])] == [100]
    assert (report.status, [case.kind for case in report.cases]) == ("needs_review", ["partial"])
    assert "100" in report.cases[0].summary and report.receipts[-1].result["amount"] == 100


def test_partial_capture_is_found_as_a_whole_hold_and_part_of_a_capture(front, tools, order):
    hold = sent(tools["authorize"], **order)
    front.direct.post(f"/v1/payment_intents/{hold.op.reference}/capture", data={"amount_to_capture": 100})
    assert [payment.amount for payment in hold.lookup()] == [500]
    with pytest.raises(cf.PartlyExecuted, match="100"):
        hold.confirm().lookup()


def cancelled(front, customer):
    [intent] = front.payments(customer)
    front.direct.post(f"/v1/payment_intents/{intent['id']}/cancel").raise_for_status()
    return front.payments(customer)[0]


def test_cancelled_hold_happened_only_if_it_was_authorized(front, tools, order):
    good = sent(tools["authorize"], **order)
    cancelled(front, order["customer"])
    assert [payment.id for payment in good.lookup()] == [good.op.reference]

    card = front.customer(DECLINED)
    declined = call(tools["authorize"], **order | card)
    assert declined.outcome() == "Rejected"
    assert cancelled(front, card["customer"])["last_payment_error"] is None
    with pytest.raises(cf.Rejected):
        declined.lookup()


def test_event_that_cancels_a_declined_hold_does_not_make_it_one_that_happened(front, harness, order):
    card = front.customer(DECLINED)
    execute = front.execute
    front.execute = lambda *request: execute(*request) and error(500, "api_error")
    front._get = lambda *_: error(500, "api_error")
    assert start(harness, "authorize", order | card).status == "reconciling"
    report = deliver(harness, about(cancelled(front, card["customer"]), "payment_intent.canceled"))
    assert (report.receipts[0].current_state, report.cases) == ("REJECTED", [])


def test_event_that_cancels_a_standing_hold_opens_a_case(front, harness, order):
    tx = harness.client.begin("it")
    tx.call("authorize", order, wait=0)
    harness.client.approve(harness.settle("it").gates[0].id, by="dana")
    assert harness.settle("it").receipts[0].current_state == "COMMITTED"
    report = deliver(harness, about(cancelled(front, order["customer"]), "payment_intent.canceled"))
    assert [case.kind for case in report.cases] == ["reversed"]


@pytest.mark.parametrize("kinds", [("payment_failed", "succeeded"), ("succeeded", "payment_failed")])
def test_payment_that_succeeds_at_the_second_try_commits_in_any_order_of_events(front, harness, order, kinds):
    card = front.customer(NEEDS_ACTION)
    assert start(harness, "charge", order | card).status == "reconciling"
    [intent] = front.payments(card["customer"])
    form = {"client_secret": intent["client_secret"], "success": "true"}
    front.direct.post(f"/v1/payment_intents/{intent['id']}/_authenticate", data=form).raise_for_status()
    [paid] = front.payments(card["customer"])
    events = {
        "payment_failed": about(intent, "payment_intent.payment_failed", status="requires_payment_method"),
        "succeeded": about(paid, "payment_intent.succeeded"),
    }
    report = deliver(harness, *map(events.get, kinds))
    assert (paid["status"], report.status, report.cases) == ("succeeded", "committed", [])


@pytest.mark.parametrize(
    ("answered", "state", "cases"),
    [("pending", "REJECTED", []), ("succeeded", "MANUAL_REVIEW", ["reversed"])],
)
def test_failed_refund_is_a_reversal_only_if_it_had_succeeded(
    front, tools, harness, order, answered, state, cases
):
    payment = sent(tools["charge"], **order).op.reference
    front.refund_status = answered
    start(harness, "refund", {"claim": "c", "payment": payment, "amount": 200, "currency": "usd"})
    [refund] = front.refunds(payment)
    report = deliver(harness, about(refund, "refund.failed", status="failed"))
    assert (report.receipts[0].current_state, [case.kind for case in report.cases]) == (state, cases)


def test_refund_must_name_a_real_payment_in_its_own_currency(tools, order):
    payment = sent(tools["charge"], **order).op.reference
    with pytest.raises(cf.Rejected, match="paid in usd, not jpy"):
        call(tools["refund"], claim="c", payment=payment, amount=1, currency="jpy").hook("precondition")
    with pytest.raises(cf.Rejected, match="no payment pi_none"):
        call(tools["refund"], claim="c", payment="pi_none", amount=1, currency="usd").hook("precondition")
    with pytest.raises(cf.Refused):
        call(tools["refund"], claim="c", payment="pi_1/../../customers", amount=1, currency="usd")


def test_localstripes_own_event_is_evidence_of_the_charge(front, tools, order):
    step = sent(tools["charge"], **order)
    [event] = front.events(step.op.reference)
    result = step.op.result.model_dump()
    assert evidence(event) == [
        {
            "key": step.op.key,
            "outcome": "executed",
            "result": result,
            "source": "stripe",
            "event_id": event["id"],
        }
    ]


def event(kind, status, *, key="ours", cause=None, before=None, **fields):
    item = {"id": "pi_1", "amount": 5, "currency": "usd", "status": status, **fields}
    item["metadata"] = {"counterfoil_key": key} if key else {}
    data = {"object": item, "previous_attributes": before and {"status": before}}
    return {"id": "evt_1", "type": kind, "data": data, "request": {"idempotency_key": cause}}


HOLD = {"capture_method": "manual", "latest_charge": "ch_1"}
PART = {**HOLD, "amount_received": 1}
THEIRS = {"key": None, "payment_intent": "pi_9"}


@pytest.mark.parametrize(
    ("given", "proves"),
    [
        (event("payment_intent.succeeded", "succeeded", key=None), None),
        (event("payment_intent.processing", "processing"), None),
        (event("payment_intent.payment_failed", "requires_payment_method"), None),
        (event("payment_intent.amount_capturable_updated", "requires_capture", **HOLD), "ours executed"),
        (event("payment_intent.succeeded", "succeeded", cause="counterfoil:take", **HOLD), "take executed"),
        (event("payment_intent.succeeded", "succeeded", cause="dashboard", **HOLD), "ours executed"),
        (event("payment_intent.canceled", "canceled", cause="counterfoil:undo", **HOLD), "undo executed"),
        (event("payment_intent.succeeded", "succeeded", cause="counterfoil:take", **PART), None),
        (event("payment_intent.succeeded", "succeeded", cause="dashboard", **PART), "ours executed"),
        (event("payment_intent.canceled", "canceled", cause="counterfoil:ours", **HOLD), "ours rejected"),
        (event("payment_intent.canceled", "canceled", **HOLD), "ours rejected"),
        (
            event("payment_intent.canceled", "canceled", cancellation_reason="expired", **HOLD),
            "ours reversed",
        ),
        (event("payment_intent.canceled", "canceled", latest_charge="ch_1"), "ours rejected"),
        (event("refund.created", "pending"), None),
        (event("refund.updated", "succeeded", before="pending"), "ours executed"),
        (event("refund.updated", "failed", before="pending"), "ours rejected"),
        (event("charge.refund.updated", "failed", before="succeeded"), "ours reversed"),
        (event("refund.failed", "failed"), "ours rejected"),
        (event("refund.created", "succeeded", **THEIRS), "pi_9 reversed"),
        (event("refund.updated", "succeeded", before="pending", **THEIRS), "pi_9 reversed"),
        (event("refund.updated", "succeeded", **THEIRS), None),
        (event("refund.created", "succeeded", cause="counterfoil:undo", **THEIRS), None),
        (event("charge.dispute.funds_withdrawn", "lost", key=None, payment_intent="pi_9"), "pi_9 reversed"),
        (event("customer.created", None), None),
    ],
)
def test_event_proves_only_what_it_shows(given, proves):
    found = [f"{each.get('key') or each['reference']} {each['outcome']}" for each in evidence(given)]
    assert found == ([proves] if proves else [])


@pytest.mark.parametrize(
    "given", [[], {}, {"id": "e", "type": 1, "data": {"object": {}}}, {"type": "x", "data": 1}]
)
def test_what_is_no_event_gets_a_clear_error(given):
    with pytest.raises(ValueError, match="not a Stripe snapshot event"):
        evidence(given)
