"""Requests to Stripe, sent once, and what their errors mean."""

from typing import Any

import counterfoil as cf
from counterfoil._extras import extra
from counterfoil.connectors._shared import header_value, quoted, retry_after
from counterfoil.connectors.stripe._objects import KEY_PREFIX, Json, key_of

PAGE_SIZE = 100
MAX_PAGES = 100


class Api:
    def __init__(self, api_key: str, account: str | None, base_url: str | None, timeout: float) -> None:
        # Imported here, so that reading events needs no SDK.
        with extra("stripe"):
            import stripe

        self._client = stripe.StripeClient(
            header_value("Stripe's API key", api_key),
            stripe_account=account and header_value("Stripe's account", account),
            base_addresses={"api": base_url} if base_url else {},
            # A retry could hide a lost answer behind a later refusal.
            max_network_retries=0,
            http_client=stripe.RequestsClient(timeout=(timeout / 3, timeout)),
        )

    def post(self, op: cf.Operation, path: str, **params: Any) -> Json:
        import stripe

        try:
            return self._request("post", path, idempotency_key=KEY_PREFIX + op.key, **params)
        except stripe.APIConnectionError as error:
            if _never_connected(error.__cause__):
                raise cf.NotExecuted("No connection to Stripe was made.") from error
            raise
        except stripe.StripeError as error:
            headers = {name.lower(): value for name, value in (error.headers or {}).items()}
            reason = f"Stripe said {error.http_status} {error.code or ''}: {quoted(error.user_message)}"
            # A known key with other parameters, or one in use: an earlier request may have done it.
            if isinstance(error, stripe.IdempotencyError) or error.code == "idempotency_key_in_use":
                raise
            if error.http_status == 429 or isinstance(error, stripe.RateLimitError):
                raise cf.NotExecuted(reason, retry_after=retry_after(headers.get("retry-after"))) from error
            if error.http_status not in (400, 401, 402, 403, 404) or error.error is None:
                raise
            if headers.get("stripe-should-retry") == "true":
                raise cf.NotExecuted(reason) from error
            raise cf.Rejected(reason) from error

    def get(self, path: str, **params: Any) -> Json:
        """Errors pass through as they are: the refusal of a lookup is no refusal of the effect."""
        return self._request("get", path, **params)

    def find(self, path: str) -> Json | None:
        import stripe

        try:
            return self.get(path)
        except stripe.InvalidRequestError as error:
            if error.http_status == 404:
                return None
            raise

    def list_by_key(self, key: str, path: str, **filters: str) -> list[Json]:
        """Every listed object with the key. Lists are current, whereas search can lag by an hour."""
        found: list[Json] = []
        for _ in range(MAX_PAGES):
            page = self.get(path, limit=PAGE_SIZE, **filters)
            found += [item for item in page["data"] if key_of(item) == key]
            if not page["has_more"]:
                return found
            filters["starting_after"] = page["data"][-1]["id"]
        if found:
            return found
        raise LookupError(f"The key is not among the newest {MAX_PAGES * PAGE_SIZE} objects of {path}.")

    def _request(self, method: str, path: str, **params: Any) -> Json:
        answer: Json = self._client.raw_request(method, path, **params).data
        return answer


def _never_connected(cause: BaseException | None) -> bool:
    from urllib3.exceptions import ConnectTimeoutError, MaxRetryError

    # requests raises the same ConnectionError for a refusal and for a reset after sending.
    inner = cause.args[0] if cause and cause.args else None
    return isinstance(inner, MaxRetryError) and isinstance(inner.reason, ConnectTimeoutError)
