"""Adds to localstripe what Stripe documents and localstripe lacks.

That is: idempotency keys, payments listed by customer and newest first, a payment's description, a
refund of only what is left, refunds that are pending or fail, `amount_received`, a `latest_charge` that is
only an id, and a `last_payment_error` that cancelling clears. The objects are still localstripe's.
"""

import threading
from urllib.parse import parse_qsl, urlsplit

import httpx

from tests.connectors.scripted import Scripted

API_KEY = "sk_test_counterfoil"
GOOD, DECLINED, NEEDS_ACTION = "4242424242424242", "4000000000000341", "4000002760003184"


def error(status, kind="invalid_request_error", code=None, headers=None):
    return status, {"error": {"type": kind, "code": code, "message": code or kind}}, headers or {}


class StripeFront(Scripted):
    def __init__(self, localstripe_port):
        super().__init__()
        self.direct = httpx.Client(
            base_url=f"http://127.0.0.1:{localstripe_port}",
            headers={"Authorization": f"Bearer {API_KEY}"},
            trust_env=False,
            timeout=60,
        )
        self.keys = {}
        self.honours_keys = True
        self.page_size = 100
        self.refund_status = None
        self._lock = threading.Lock()

    def customer(self, card=GOOD):
        """A new customer with a saved card, as arguments for a charge."""
        customer = self.direct.post("/v1/customers").json()["id"]
        details = {"number": card, "exp_month": 1, "exp_year": 2090, "cvc": "123"}
        method = self.direct.post("/v1/payment_methods", json={"type": "card", "card": details}).json()["id"]
        self.direct.post(f"/v1/payment_methods/{method}/attach", json={"customer": customer})
        return {"customer": customer, "payment_method": method}

    def payments(self, customer):
        return [self._shown(p) for p in self._all("/v1/payment_intents") if p["customer"] == customer]

    def refunds(self, payment):
        """The oldest first. localstripe gives the newest second first, and each second's oldest first."""
        own = (r for r in self._all("/v1/refunds") if r["payment_intent"] == payment)
        return sorted(own, key=lambda refund: refund["created"])

    def events(self, object_id):
        return [e for e in self._all("/v1/events") if e["data"]["object"].get("id") == object_id]

    def respond(self, request):
        url = urlsplit(request.target)
        if request.method == "GET":
            return self._get(url.path, dict(parse_qsl(url.query)))
        key, sent = request.headers["Idempotency-Key"], (url.path, request.body)
        with self._lock:
            if self.honours_keys and key in self.keys:
                first, (status, body, _) = self.keys[key]
                if first != sent:
                    return error(400, "idempotency_error")
                return status, body, {"Idempotent-Replayed": "true"}
            self.keys[key] = sent, self.execute(url.path, dict(parse_qsl(request.body.decode())))
            return self.keys[key][1]

    def execute(self, path, form):
        form.pop("description", None)
        if path == "/v1/refunds" and self.honours_keys:
            earlier = self.refunds(form["payment_intent"])
            paid = self.direct.get(f"/v1/payment_intents/{form['payment_intent']}").json()["amount"]
            left = paid - sum(refund["amount"] for refund in earlier)
            if left <= 0:
                return error(400, code="charge_already_refunded")
            if int(form.setdefault("amount", str(left))) > left:
                return error(400, code="amount_too_large")
        response = self.direct.post(path, data=form)
        return response.status_code, self._shown(response.json()), {}

    def _get(self, path, query):
        if path == "/v1/payment_intents":
            found = self.payments(query["customer"])
        elif path == "/v1/refunds":
            found = [self._shown(refund) for refund in self.refunds(query["payment_intent"])]
        else:
            response = self.direct.get(path)
            return response.status_code, self._shown(response.json()), {}
        found.reverse()
        if "starting_after" in query:
            found = found[[item["id"] for item in found].index(query["starting_after"]) + 1 :]
        page = found[: self.page_size]
        return 200, {"object": "list", "url": path, "data": page, "has_more": len(found) > len(page)}, {}

    def _shown(self, item):
        if item.get("object") == "refund" and self.refund_status:
            return {**item, "status": self.refund_status}
        if item.get("object") == "payment_intent" and (charge := item["latest_charge"]):
            # localstripe books what a partial capture releases as a refund that names no payment.
            released = sum(each["amount"] for each in charge["refunds"]["data"] if not each["payment_intent"])
            return item | {
                "amount_received": item["amount"] - released if item["status"] == "succeeded" else 0,
                "latest_charge": charge["id"],
                "last_payment_error": None if item["status"] == "canceled" else item["last_payment_error"],
            }
        return item

    def _all(self, path):
        return self.direct.get(path, params={"limit": 100_000}).json()["data"]

    def __exit__(self, *exception):
        super().__exit__(*exception)
        self.direct.close()
