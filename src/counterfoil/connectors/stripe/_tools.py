"""The contracts of Stripe's payments and refunds."""

from collections.abc import Callable
from datetime import timedelta
from typing import Annotated, Any
from urllib.parse import quote

from pydantic import AfterValidator, Field

import counterfoil as cf
from counterfoil.connectors._shared import effects
from counterfoil.connectors.stripe._api import Api
from counterfoil.connectors.stripe._objects import (
    METADATA_KEY,
    Json,
    Payment,
    Refund,
    held,
    money,
    paid,
    refunded,
)
from counterfoil.model.values import Duration, seconds

KEY_LIFETIME = timedelta(hours=24)
# Visa's window for a payment made without the customer present. The other brands give seven days.
SHORTEST_HOLD = timedelta(days=4, hours=18)
REFUND_RESIDUE = "The charge and its refund may both show on the statement, and Stripe keeps its fee"
CANCEL_RESIDUE = "The hold may show on the customer's statement until their bank releases it"

Order = Annotated[str, Field(min_length=1, max_length=200, description="Your own name for what is paid")]
Customer = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,255}$", description="Stripe's id, cus_...")]
Method = Annotated[str, Field(pattern=r"^[A-Za-z0-9_]{1,255}$", description="A saved payment method, pm_...")]
Intent = Annotated[str, Field(pattern=r"^pi_[A-Za-z0-9_]{1,250}$", description="The PaymentIntent, pi_...")]
Amount = Annotated[int, Field(gt=0, description="In the currency's minor unit: 500 is $5.00")]
Currency = Annotated[str, Field(pattern=r"^[A-Za-z]{3}$"), AfterValidator(str.lower)]
Description = Annotated[str, Field(max_length=1000)]


class Stripe:
    """One Stripe account. Each method makes a tool, and passes further keywords on to `cf.tool`.

    By default an empty lookup never proves absence, because Stripe may complete a request that failed
    with a 500 at any later time. A lost answer is recovered by sending again under the key instead.
    """

    def __init__(
        self,
        api_key: str,
        *,
        account: str | None = None,
        base_url: str | None = None,
        timeout: Duration = 80,
        visible_within: Duration = cf.FOREVER,
    ) -> None:
        self._api = Api(api_key, account, base_url, seconds(timeout))
        self._sending: dict[str, Any] = {"dedupes_for": KEY_LIFETIME, "timeout": timeout}
        self._visible_within = visible_within

    def charge(self, name: str = "charge", **contract: Any) -> cf.Tool:
        """A tool that charges a saved payment method, and is undone by a refund."""
        description = "Charge a customer's saved payment method for one order."
        tool = self._payment(name, description, paid, {}, contract)
        self._undo_by_refund(tool, name)
        return tool

    def authorize(
        self, name: str = "authorize", *, hold: Duration = SHORTEST_HOLD, **contract: Any
    ) -> cf.Tool:
        """A tool that places a hold. It is captured if the plan goes through, and cancelled if not."""
        description = (
            "Hold an amount on a customer's saved card for one order, and take it if the plan succeeds."
        )
        tool = self._payment(name, description, self._held, {"capture_method": "manual"}, contract)

        def cancel(op: cf.Operation) -> Payment:
            try:
                return Payment.model_validate(self._api.post(op, _path(op) + "/cancel"))
            except cf.Rejected:
                # A hold that lapsed, or that someone else released, needs nothing more.
                if released := find_cancel(op):
                    return released[0]
                raise

        def find_cancel(op: cf.Operation) -> list[Payment]:
            intent = self._api.get(_path(op))
            if intent["status"] == "succeeded":
                raise cf.Rejected(f"{intent['id']} has been captured, so it needs a refund.")
            return [Payment.model_validate(intent)] if intent["status"] == "canceled" else []

        def capture(op: cf.Operation) -> Payment:
            try:
                return paid(self._api.post(op, _path(op) + "/capture"), op.args.amount)
            except cf.Rejected:
                # If it was captured in the Dashboard, the money is taken and a refusal would hide that.
                if taken := find_capture(op):
                    return taken[0]
                raise

        def find_capture(op: cf.Operation) -> list[Payment]:
            intent = self._api.get(_path(op))
            return [] if intent["status"] == "requires_capture" else [paid(intent, op.args.amount)]

        cancel.__name__, capture.__name__ = f"{name}_cancel", f"{name}_capture"
        cancelling = tool.compensation(residue=CANCEL_RESIDUE, **self._sending)(cancel)
        cancelling.lookup(visible_within=self._visible_within)(find_cancel)
        capturing = tool.confirm(within=hold, **self._sending)(capture)
        capturing.lookup(visible_within=self._visible_within)(find_capture)
        self._undo_by_refund(capturing, name)
        return tool

    def refund(self, name: str = "refund", **contract: Any) -> cf.Tool:
        """An irreversible tool that gives back all or part of an earlier payment."""

        def refund(
            op: cf.Operation, claim: Order, payment: Intent, amount: Amount, currency: Currency
        ) -> Refund:
            """Refund an amount of an earlier payment, once for each claim."""
            return self._refund(op, payment, amount=amount)

        return self._refunding(refund, {"name": name, "identity": ["claim"]} | contract)

    def partial_refund(self, name: str = "partial_refund", **contract: Any) -> cf.Tool:
        """Like `refund`, but keyed by the payment and repeatable, so that nobody has to name each claim."""

        def refund(op: cf.Operation, payment: Intent, amount: Amount, currency: Currency) -> Refund:
            """Refund an amount of an earlier payment. One payment can have several refunds."""
            return self._refund(op, payment, amount=amount)

        return self._refunding(refund, {"name": name, "identity": ["payment"], "repeatable": True} | contract)

    def _refunding(self, refund: Callable[..., Refund], contract: dict[str, Any]) -> cf.Tool:
        def in_that_currency(op: cf.Operation) -> None:
            # A refund request names no currency, so the one that was approved and budgeted is checked here.
            intent = self._api.find(f"/v1/payment_intents/{op.args.payment}")
            if intent is None:
                raise cf.Rejected(f"Stripe has no payment {op.args.payment}.")
            if intent["currency"] != op.args.currency:
                raise cf.Rejected(
                    f"{op.args.payment} was paid in {intent['currency']}, not {op.args.currency}."
                )

        def find(op: cf.Operation) -> list[Refund]:
            return self._refunds(op, op.args.payment)

        defaults = {"effect": "irreversible", "amount": money, **self._sending}
        defaults["summary"] = "Refund {amount} of the payment {payment}"
        tool = cf.tool(**(defaults | contract))(refund)
        tool.precondition(in_that_currency)
        tool.lookup(visible_within=self._visible_within)(find)
        return tool

    def _payment(
        self,
        name: str,
        doc: str,
        read: Callable[[Json, int], Payment],
        params: Json,
        contract: dict[str, Any],
    ) -> cf.Tool:
        def pay(
            op: cf.Operation,
            order: Order,
            customer: Customer,
            payment_method: Method,
            amount: Amount,
            currency: Currency,
            description: Description = "",
        ) -> Payment:
            intent = self._api.post(
                op,
                "/v1/payment_intents",
                customer=customer,
                payment_method=payment_method,
                amount=amount,
                currency=currency,
                description=description or None,
                confirm=True,
                off_session=True,
                metadata={METADATA_KEY: op.key, "order": order},
                **params,
            )
            return read(intent, amount)

        def find(op: cf.Operation) -> list[Payment]:
            intents = self._api.list_by_key(op.key, "/v1/payment_intents", customer=op.args.customer)
            return effects(intents, lambda intent: read(intent, op.args.amount))

        pay.__doc__ = doc
        defaults = {"identity": ["order"], "cosmetic": ["description"], "amount": money, **self._sending}
        defaults["summary"] = "Charge {amount} to {customer} for order {order}"
        tool = cf.tool(effect="compensatable", name=name, **(defaults | contract))(pay)
        tool.lookup(visible_within=self._visible_within)(find)
        return tool

    def _held(self, intent: Json, asked: int) -> Payment:
        charge = intent.get("latest_charge")
        if intent["status"] == "canceled" and isinstance(charge, str):
            intent = {**intent, "latest_charge": self._api.get("/v1/charges/" + quote(charge, safe=""))}
        return held(intent, asked)

    def _undo_by_refund(self, tool: cf.Tool, name: str) -> None:
        def refund(op: cf.Operation) -> Refund:
            return self._refund(op, _payment_id(op))

        def find(op: cf.Operation) -> list[Refund]:
            return self._refunds(op, _payment_id(op))

        refund.__name__ = f"{name}_refund"
        refunding = tool.compensation(residue=REFUND_RESIDUE, **self._sending)(refund)
        refunding.lookup(visible_within=self._visible_within)(find)

    def _refund(self, op: cf.Operation, payment: str, **params: int) -> Refund:
        metadata = {METADATA_KEY: op.key}
        refund = self._api.post(op, "/v1/refunds", payment_intent=payment, metadata=metadata, **params)
        return refunded(refund)

    def _refunds(self, op: cf.Operation, payment: str) -> list[Refund]:
        return effects(self._api.list_by_key(op.key, "/v1/refunds", payment_intent=payment), refunded)


def _payment_id(op: cf.Operation) -> str:
    first = op.undoes or op.confirms
    reference = first and (getattr(first.result, "id", None) or first.reference)
    if not reference:
        raise cf.Rejected(
            "The payment was marked as executed without its id. Finish this in Stripe's Dashboard."
        )
    return str(reference)


def _path(op: cf.Operation) -> str:
    return "/v1/payment_intents/" + quote(_payment_id(op), safe="")
