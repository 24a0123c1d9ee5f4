"""Stripe's objects as results, and what each status means."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from pydantic import BaseModel

import counterfoil as cf
from counterfoil.connectors._shared import quoted

Json = Mapping[str, Any]

METADATA_KEY = "counterfoil_key"
# An event names the idempotency key that caused it. The prefix tells ours from the Dashboard's.
KEY_PREFIX = "counterfoil:"

_DECIMALS = {
    **dict.fromkeys("bif clp djf gnf jpy kmf krw mga pyg rwf vnd vuv xaf xof xpf".split(), 0),  # noqa: SIM905
    **dict.fromkeys(("bhd", "jod", "kwd", "omr", "tnd"), 3),
}


class Payment(BaseModel, frozen=True):
    """A PaymentIntent, without its client secret. `amount` is in the currency's minor unit."""

    id: str
    amount: int
    currency: str
    status: str


class Refund(BaseModel, frozen=True):
    id: str
    amount: int
    currency: str
    status: str


def money(args: Any) -> tuple[Decimal, str]:
    return Decimal(args.amount).scaleb(-_DECIMALS.get(args.currency.lower(), 2)), args.currency.upper()


def key_of(item: Json) -> str | None:
    key: str | None = (item.get("metadata") or {}).get(METADATA_KEY)
    return key


def received(intent: Json) -> Payment:
    """A payment that succeeded. After a partial capture, Stripe's `amount` is still that of the hold."""
    return Payment.model_validate({**intent, "amount": intent.get("amount_received", intent["amount"])})


def paid(intent: Json, asked: int) -> Payment:
    if intent["status"] == "succeeded":
        return _as_asked(received(intent), "took", asked)
    if intent["status"] in ("requires_payment_method", "canceled"):
        why = (intent.get("last_payment_error") or {}).get("message") or intent["status"]
        raise cf.Rejected(f"Stripe did not take the payment {intent['id']}: {quoted(why)}")
    # It is processing, or waits for the customer to authenticate. Either can still end in a charge.
    raise cf.Pending(reference=intent["id"])


def held(intent: Json, asked: int) -> Payment:
    """If it is cancelled, expand `latest_charge` first: only that tells a released hold from a decline."""
    # A hold that has since been captured or cancelled still happened.
    released = intent["status"] == "canceled" and (intent.get("latest_charge") or {}).get("paid")
    if released or intent["status"] in ("requires_capture", "succeeded"):
        return _as_asked(Payment.model_validate(intent), "held", asked)
    return paid(intent, asked)


def _as_asked(payment: Payment, verb: str, asked: int) -> Payment:
    if payment.amount != asked:
        raise cf.PartlyExecuted(
            f"Stripe {verb} {payment.amount} for {payment.id}, not the {asked} that was asked for "
            f"(in the minor unit of {payment.currency.upper()}).",
            result=payment,
        )
    return payment


def refunded(refund: Json) -> Refund:
    if refund["status"] == "succeeded":
        return Refund.model_validate(refund)
    if refund["status"] in ("failed", "canceled"):
        why = refund.get("failure_reason") or refund["status"]
        raise cf.Rejected(f"The refund {refund['id']} did not reach the customer: {quoted(why)}")
    raise cf.Pending(reference=refund["id"])
