"""What must hold at the providers after any crash: `counterfoil crashtest PLAN --test-providers`.

These read the providers' own records by business identity. So they don't rely on the ledger, on the
lookups, or on a tool having sent its key.
"""

import os
from collections import Counter
from typing import Any

from counterfoil.sandbox import Sandbox
from counterfoil.testing import Run, before_run, invariant

IDENTITIES = {"invoice", "account", "trip", "order", "requisition", "document"}
# Where each tool's effects are recorded.
BOOKS = {
    "charge": "charges",
    "post_entry": "entries",
    "provision": "accounts",
    "book_flight": "flights",
    "hold_card": "holds",
    "capture": "captures",
    "book_hotel": "hotels",
    "refund_order": "order_refunds",
    "message_customer": "messages",
    "reserve_stock": "reservations",
    "place_purchase_order": "purchase_orders",
    "transfer": "transfers",
    "send_fax": "faxes",
}


@before_run
def use_fresh_identities(plan: dict[str, Any], run_id: str) -> dict[str, Any]:
    """Each run gets invoices, accounts and orders of its own, so that runs can overlap."""
    for args in (way.get("args", {}) for way in ways(plan)):
        args.update({name: f"{args[name]}{run_id}" for name in args.keys() & IDENTITIES})
    return plan


@invariant
def nothing_is_done_or_undone_twice(run: Run) -> None:
    """But a plan may be set back, and an order is refunded once for each step that says so."""
    once = [each for each in records(run) if each["action"] not in ("plans", "order_refunds")]
    made = Counter(tuple((name, str(each[name])) for name in asked(each)) for each in once)
    twice = [dict(fields) for fields, count in made.items() if count > 1]
    assert not twice, f"The providers did these more than once: {twice}"

    refunds = [each["id"] for each in records(run) if each["action"] == "order_refunds"]
    wanted = sum(way["tool"] == "refund_order" for way in ways(run.plan))
    assert len(refunds) <= wanted, f"The plan has {wanted} refunds, and the provider made {refunds}"


@invariant
def the_providers_hold_what_the_report_says(run: Run) -> None:
    """All of a committed plan, and nothing of a compensated one."""
    if run.report.ended:
        done = [each.tool for each in run.report.receipts if each.current_state == "COMMITTED"]
        expected = sorted(BOOKS[tool] for tool in done if tool in BOOKS)
        standing = sorted(
            each["action"]
            for each in records(run)
            if each["action"] in BOOKS.values() and each["status"] in ("live", "captured")
            # A hold stays captured when its capture is refunded.
            if each["status"] == "live" or run.report.status == "committed"
        )
        assert standing == expected, f"It is {run.report.status}, and the providers hold {standing}"


@invariant
def each_account_is_on_the_last_plan_that_stands(run: Run) -> None:
    """Each starts on the free plan, and is back on it if its changes were undone."""
    if run.report.ended:
        held = {each["account"]: each["plan"] for each in records(run) if each["action"] == "plans"}
        done = [each for each in run.report.receipts if each.current_state == "COMMITTED"]
        last = {each.args["account"]: each.args["plan"] for each in done if each.tool == "set_plan"}
        free = dict.fromkeys([*held, *last], "free")
        assert free | held == free | last, f"It is {run.report.status}, and the plans are {held}"


def ways(plan: dict[str, Any]) -> list[dict[str, Any]]:
    """Its steps, and their alternates."""
    return [way for step in plan["steps"] for way in (step, *step.get("otherwise", ()))]


def records(run: Run) -> list[dict[str, Any]]:
    """Those with one of this run's identities, and those that refer to them, such as a refund."""
    ours: dict[str, dict[str, Any]] = {}
    for each in Sandbox(os.environ.get("SANDBOX_URL", "http://127.0.0.1:8787")).records():
        if any(run.id in str(each[name]) or str(each[name]) in ours for name in asked(each)):
            ours[each["id"]] = each
    return list(ours.values())


def asked(record: dict[str, Any]) -> list[str]:
    """The fields that came from the request."""
    return sorted(record.keys() - {"id", "key", "seq", "at", "status"})
