"""Who may use the service."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field

from counterfoil._serving import checked_secret
from counterfoil.authoring.policy import Person
from counterfoil.model.errors import Refused, SetupError
from counterfoil.model.identifiers import checked_labels, checked_name
from counterfoil.model.signing import public_key


@dataclass
class Agent:
    """A program that may act, and read its tenant's reports. It can decide nothing.

    `labels` are kept on each of its operations. A request can add to them, but can't change them.
    """

    name: str
    _: KW_ONLY
    token: str = field(repr=False)
    tenant: str | None = None
    labels: Mapping[str, str | int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.name, self.tenant = _names("agent", self.name, self.tenant)
        self.token = checked_secret(f"The token of {self.name!r}", self.token)
        try:
            self.labels = checked_labels(self.labels)
        except Refused as refused:
            raise SetupError(f"Agent {self.name!r}: {refused.message} {refused.remedy}") from None


@dataclass
class Reviewer:
    """A person who may decide. With no `tenant`, they see every tenant.

    `"*"` among `roles` stands for every role. `signing_key` is their private key, with which the service
    signs their decisions. With no `token`, they come in by single sign-on or by a link.
    `slack_user` is who they are in Slack: their team's id and their own, as in "T0123ABCD/U0456EFGH".
    """

    name: str
    _: KW_ONLY
    token: str | None = field(default=None, repr=False)
    roles: Sequence[str] = ()
    tenant: str | None = None
    signing_key: str | None = field(default=None, repr=False)
    slack_user: str | None = None

    def __post_init__(self) -> None:
        self.name, self.tenant = _names("reviewer", self.name, self.tenant)
        self.roles = (self.roles,) if isinstance(self.roles, str) else tuple(self.roles)
        if self.token is not None:
            self.token = checked_secret(f"The token of {self.name!r}", self.token)
        if self.slack_user is not None and not re.fullmatch("[A-Z0-9]+/[A-Z0-9]+", str(self.slack_user)):
            like = "a team's id and a member's, like 'T0123ABCD/U0456EFGH'"
            raise SetupError(f"The slack_user of {self.name!r} must be {like}.")
        try:
            if self.signing_key is not None:
                public_key(self.signing_key)
        except Refused as refused:
            raise SetupError(f"Reviewer {self.name!r}: {refused.message} {refused.remedy}") from None

    def _lacking(self, roles: Iterable[str | None]) -> list[str | None]:
        return [each for each in roles if not Person(self.name, tuple(self.roles)).is_vouched_for(each)]


@dataclass(kw_only=True)
class SingleSignOn:
    """A proxy that names the reviewer in `header`, and sends `secret` as X-Counterfoil-Proxy-Secret."""

    secret: str = field(repr=False)
    header: str = "X-Forwarded-Email"

    def __post_init__(self) -> None:
        self.secret = checked_secret("The proxy's secret", self.secret)


def _names(kind: str, name: str, tenant: str | None) -> tuple[str, str | None]:
    try:
        return checked_name(kind, name), None if tenant is None else checked_name("tenant", tenant)
    except Refused as refused:
        raise SetupError(f"{refused.message} {refused.remedy}") from None
