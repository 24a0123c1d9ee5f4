"""From a request to the agent or reviewer who sent it."""

import hashlib
import hmac
import secrets
import time
from collections.abc import Sequence
from typing import NamedTuple

from starlette.requests import Request

from counterfoil.model.errors import Refused, SetupError
from counterfoil.model.identifiers import same_name
from counterfoil.web._callers import Agent, Reviewer, SingleSignOn

COOKIE = "counterfoil_session"
PROXY_SECRET = "x-counterfoil-proxy-secret"
SESSION_SECONDS = 12 * 3600


class Session(NamedTuple):
    reviewer: Reviewer
    csrf: str
    id: str = ""
    """Empty if a proxy vouches for them. Ending that is the proxy's business."""
    until: float = 0.0

    @property
    def by_proxy(self) -> bool:
        return not self.id


class Authenticator:
    def __init__(
        self,
        agents: Sequence[Agent],
        reviewers: Sequence[Reviewer],
        proxy: SingleSignOn | None,
        site: str | None = None,
    ) -> None:
        """`site` tells this service from others on its host, since a browser's cookies ignore the port."""
        self.cookie_name = COOKIE if site is None else f"{COOKIE}_{_hash(site)[:8]}"
        everyone: list[Agent | Reviewer] = [*agents, *reviewers]
        # By hash, so that the time that a look-up takes says nothing about a token.
        self._by_token = {_hash(each.token): each for each in everyone if each.token}
        self._reviewers = {_hash(each.name)[:16]: each for each in reviewers}
        self._proxy = proxy
        self._links: dict[str, tuple[Reviewer, float]] = {}
        self._own_key = secrets.token_hex(32)

    def token_owner(self, token: str) -> Agent | Reviewer | None:
        return self._by_token.get(_hash(token.strip()))

    def bearer(self, request: Request) -> Agent | Reviewer:
        """The API takes neither cookies nor the proxy's headers, which a browser's request gets by itself."""
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or (found := self.token_owner(token)) is None:
            remedy = "Send the header 'Authorization: Bearer TOKEN'."
            raise Refused("unauthenticated", "The token is missing or unknown.", remedy)
        return found

    def slack_reviewer(self, slack_user: str) -> Reviewer | None:
        """For a request that Slack has signed."""
        return next((each for each in self._reviewers.values() if each.slack_user == slack_user), None)

    def new_code(self, name: str) -> str:
        if (reviewer := self._named(name)) is None:
            raise SetupError(f"There is no reviewer {name!r}. Add them to the service's reviewers.")
        code = secrets.token_urlsafe(24)
        self._links[_hash(code)] = reviewer, time.time() + SESSION_SECONDS
        return code

    def redeem(self, code: str) -> Reviewer | None:
        reviewer, until = self._links.pop(_hash(code), (None, 0.0))
        return reviewer if time.time() < until else None

    def cookie(self, reviewer: Reviewer) -> str:
        claim = f"{_hash(reviewer.name)[:16]}.{int(time.time()) + SESSION_SECONDS}.{secrets.token_hex(8)}"
        return f"{claim}.{self._sign(reviewer, 'session', claim)}"

    def session(self, request: Request) -> Session | None:
        if self._proxy and constant_time_equal(request.headers.get(PROXY_SECRET, ""), self._proxy.secret):
            return self._proxy_session(request, self._proxy)
        claim, _, signature = request.cookies.get(self.cookie_name, "").rpartition(".")
        reviewer = self._reviewers.get(claim.partition(".")[0])
        if reviewer is None or not constant_time_equal(signature, self._sign(reviewer, "session", claim)):
            return None
        session = Session(
            reviewer, self._sign(reviewer, "csrf", claim), _hash(claim)[:32], int(claim.split(".")[1])
        )
        return session if time.time() < session.until else None

    def _proxy_session(self, request: Request, proxy: SingleSignOn) -> Session:
        # Two of them mean that the proxy added its header to one that the browser sent.
        names = request.headers.getlist(proxy.header)
        if len(names) != 1:
            message = f"The proxy must send the header {proxy.header} once."
            raise Refused("not_allowed", message, "Have it replace any that the browser sends.")
        name = names[0].encode("latin-1").decode(errors="replace")
        if (reviewer := self._named(name)) is None:
            raise Refused("not_allowed", f"{name!r} is not a reviewer.", "Ask an operator to add you.")
        return Session(reviewer, _mac(proxy.secret, f"csrf.{reviewer.name}"))

    def _named(self, name: str) -> Reviewer | None:
        return next((each for each in self._reviewers.values() if same_name(each.name, name)), None)

    def _sign(self, reviewer: Reviewer, purpose: str, claim: str) -> str:
        # Keyed by the token: a session holds on every replica, and ends when the token is replaced.
        return _mac(reviewer.token or self._own_key, f"{purpose}.{claim}")


def constant_time_equal(one: str, other: str) -> bool:
    return hmac.compare_digest(_hash(one), _hash(other))


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


def _mac(key: str, text: str) -> str:
    return hmac.digest(key.encode(), text.encode(errors="replace"), "sha256").hex()
