"""What the ledger holds about a transaction.

These are a stored format. A field at its default isn't stored, so a default never changes, and a new
field needs one. Times are seconds since the epoch, by the ledger's clock.
"""

from collections.abc import Iterable
from decimal import Decimal
from typing import Any, Literal

from pydantic import Field

from counterfoil.model.contract import Contract, Undo
from counterfoil.model.errors import Refusal
from counterfoil.model.states import AT_REST, GONE, State, Status
from counterfoil.model.values import Message, Record, masked

Role = Literal["step", "undo", "confirm", "fix"]
Outcome = Literal["executed", "partial", "rejected", "not_executed", "pending", "unknown", "reversed"]
Account = Literal["origin", "in_transit", "settled"]
CaseKind = Literal[
    "unknown",
    "unverified",
    "partial",
    "duplicate",
    "late_effect",
    "reversed",
    "undo_failed",
    "undo_authority",
    "no_return",
    "hold_lapsed",
    "confirm_failed",
    "fix_failed",
]


class Money(Record):
    value: Decimal
    currency: str


class Charge(Record):
    """What an operation takes from one budget, in millionths."""

    budget: str
    bucket: str
    units: int
    limit: int
    window: float | None = None


class Terms(Record):
    """An operation's arguments, and all that its contract derives from them."""

    args: Message = Field(default_factory=dict)
    shown: Message = Field(default_factory=dict)
    """The arguments for people to read: validated, with secrets hidden."""
    secrets: tuple[str, ...] = ()
    material: dict[str, str] = Field(default_factory=dict)
    """A hash of each material argument."""
    exact: dict[str, str] | None = None
    """A second hash of each that has more in it than its serializer shows. Older rows have None."""
    defaulted: tuple[str, ...] = ()
    """The material arguments that have their default, whether it was given or not."""
    spelled_out: tuple[str, ...] = ()
    """Those of them that were given."""
    final: bool = True
    """False until `$from` and `normalize` have been applied."""
    priced: bool = True
    """False while the amount or the authority depends on an argument that isn't known."""
    identity: str | None = None
    business: str = ""
    amount: Money | None = None
    authority: str | None = None
    locks: tuple[str, ...] = ()
    charges: tuple[Charge, ...] = ()

    @property
    def price(self) -> Message:
        """Its amount, as the two fields that reports have."""
        return {"amount": self.amount and self.amount.value, "currency": self.amount and self.amount.currency}

    def hiding(self, secrets: Iterable[str]) -> "Terms":
        if more := [each for each in secrets if each not in self.secrets]:
            hidden = {"shown": masked(self.shown, more), "business": masked(self.business, more)}
            return self.but(secrets=(*self.secrets, *more), **hidden)
        return self


class Effect(Record):
    reference: str | None = None
    result: Any = None
    secrets: tuple[str, ...] = ()


class Finding(Record):
    """What one source says of an operation: a tool's answer, a lookup, evidence or a person."""

    source: str
    outcome: Outcome
    effect: Effect = Effect()
    reason: str = ""
    wait: float | None = None
    """`retry_after` or `expect_within`."""
    another: bool = False
    """It has no reference, but is known not to be an effect that was seen before."""
    filed_at: float = 0.0
    """When it came, if it is evidence."""

    @property
    def person(self) -> str | None:
        kind, _, name = self.source.partition(":")
        return name if kind == "person" else None


class Proof(Record):
    """One line of an operation's evidence."""

    at: float
    source: str
    outcome: str
    attempt: int = 0
    reference: str | None = None
    detail: Any = None


class Op(Record):
    id: str
    seq: int
    step: str
    tool: str
    """The key of its handler in the catalog."""
    contract: Contract
    terms: Terms
    agent: str
    created_at: float
    role: Role = "step"
    state: State = State.PREPARED
    reason: str = ""
    refusal: Refusal | None = None

    # Its place in the plan.
    after: tuple[str, ...] = ()
    way: int = 0
    request: str | None = None
    sketch: Terms | None = None
    """The terms at admission, if they weren't final then."""
    started: bool = False
    superseded: bool = False
    excused: bool = False
    """Its agent was shown that it failed, and may commit all the same."""
    retried: bool = False
    """It failed, and its agent has made the same call again."""

    # Its identity, locks and budgets.
    bound_at: float | None = None
    generation: int | None = None
    key: str | None = None
    replays: str | None = None
    waiting_since: float | None = None

    # Its approval.
    gate: str | None = None
    listed: Literal["send", "replay"] | None = None
    """What a gate that it waited behind took it for."""
    approved_by: str | None = None
    delayed: bool = False
    denial: str | None = None

    # Its attempts.
    attempt: int = 0
    token: str | None = None
    not_before: float = 0.0
    stalls: int = 0
    """Failures in a row of the hook that it waits for."""
    deferrals: int = 0
    first_sent: float | None = None
    sent_at: float | None = None
    """The earliest that its effect can have happened."""
    deadline: float = 0.0
    running: dict[int, float] = Field(default_factory=dict)
    """The attempts that can't be stopped and are still in the tool, each with the end of its lease."""
    doubts: tuple[int, ...] = ()
    """The attempts whose outcome isn't known."""
    doubted: bool = False
    """Some attempt went unanswered, so the provider may have refused that one and not a later one."""
    refused: bool = False
    pending: bool = False
    resolve_by: float | None = None
    look_at: float = 0.0
    looks: int = 0
    recheck_at: float | None = None
    rechecks: int = 0

    # What happened.
    result: Any = None
    result_problem: str = ""
    given_by: str | None = None
    """The person who gave its result, for as long as no word from the provider bears that out."""
    reference: str | None = None
    confirmed_at: float | None = None
    method: str | None = None
    verified: bool = False
    failed: str | None = None
    """Why an effect that did happen is no good."""
    evidence: tuple[Proof, ...] = ()
    held: tuple[Finding, ...] = ()
    """Findings that came while it was in no state to take them."""
    seen: tuple[str, ...] = ()
    """The reference of each effect known to carry its key, or "" for one that has none."""
    strays: tuple[Effect, ...] = ()
    """Live effects that it shouldn't have."""
    resume: State | None = None
    """Where it returns once the strays are gone."""

    # Its second phase, its undoing and its review.
    parent: str | None = None
    target: Effect | None = None
    """The stray that this undoes, in place of its parent's own effect."""
    reported: State | None = None
    """The last ending that its parent was told of."""
    captured: bool = False
    overdue: bool = False
    """A person chose to confirm it although its hold had lapsed."""
    undoing: str | None = None
    allowed_by: str | None = None
    allowed_roles: tuple[str, ...] | None = None
    case: str | None = None
    blocked: str | None = None
    """The case to resolve again before its identity can be used."""

    @property
    def name(self) -> str:
        return self.contract.name

    @property
    def in_doubt(self) -> bool:
        return bool(self.doubts) and self.state is not State.DISPATCHED

    @property
    def live(self) -> bool:
        """Whether something still has to be done about it."""
        if self.state not in AT_REST:
            return self.started
        return bool(self.strays or self.held) or (self.parent is not None and self.reported != self.state)

    @property
    def stands(self) -> bool:
        """Whether it has an effect of its own that nothing has removed."""
        gone = self.state in GONE or self.resume in GONE
        return self.confirmed_at is not None and not (gone or self.replays or self.is_read)

    @property
    def is_read(self) -> bool:
        return self.contract.effect == "read_only"

    @property
    def undo(self) -> Undo | None:
        confirm = self.contract.confirm
        return confirm.undo if confirm and self.captured else self.contract.undo

    @property
    def undo_by(self) -> float | None:
        if self.undo is None or self.undo.within is None or self.sent_at is None:
            return None
        return self.sent_at + self.undo.within

    @property
    def is_final(self) -> bool:
        """Whether it took its transaction past the point of no return."""
        irreversible = self.contract.effect == "irreversible" or (self.captured and not self.undo)
        return irreversible and self.role == "step" and self.stands

    @property
    def lacks_confirm(self) -> bool:
        two_phases = self.contract.confirm is not None and self.role == "step"
        return two_phases and not self.captured and not self.replays

    @property
    def is_hold(self) -> bool:
        return self.state is State.COMMITTED and self.lacks_confirm

    @property
    def spends(self) -> bool:
        return self.bound_at is not None and not self.replays and self.state not in GONE

    @property
    def account(self) -> Account:
        """Where its amount is posted."""
        unsent = self.state in (State.PREPARED, State.NOT_EXECUTED) or self.state in GONE
        if unsent or self.replays or self.is_read or self.role in ("undo", "confirm"):
            return "origin"
        return "settled" if self.state in AT_REST and not (self.blocked or self.is_hold) else "in_transit"


class Decision(Record):
    choice: str
    at: float
    by: str | None = None
    """None if proof or the clock decided."""
    note: str = ""
    request: str | None = None
    signed: Message | None = None


class Turn(Record):
    reason: str
    by: str | None = None
    """The person who allowed undoing, even past the point of no return."""
    roles: tuple[str, ...] | None = None
    """As on a `Person`."""
    scope: tuple[str, ...] | None = None
    """The steps to undo, if not all."""
    request: str | None = None


class Tx(Record):
    id: str
    workflow: str
    intent: str
    agent: str
    created_at: float
    tenant: str | None = None
    goal: str = ""
    plan_hash: str | None = None
    """None for an open transaction."""
    sealed: bool = True
    expires_at: float | None = None
    tools: tuple[str, ...] | None = None
    former_agents: tuple[str, ...] = ()
    denials: tuple[str, ...] = ()
    """Those of this run and of earlier ones."""
    standing: dict[str, Decimal] = Field(default_factory=dict)
    plan_gate: str | None = None
    has_locks: bool = False
    turn: Turn | None = None
    undos: tuple[Decision, ...] = ()
    halted_by: str | None = None
    status: Status = Status.RUNNING
    ended_at: float | None = None
    active: bool = True
    """Whether it needs a workflow. A finished one does while it has a case."""
    refusal: Refusal | None = None

    def lists(self, tool: str) -> bool:
        return self.tools is None or tool in self.tools

    @property
    def forward(self) -> bool:
        return self.turn is None and self.halted_by is None and self.ended_at is None


class Awaited(Record):
    """Something that waits for a person."""

    id: str
    summary: str
    opened_at: float
    due_at: float
    step: str | None = None
    role: str | None = None
    decision: Decision | None = None
    raised: int = 1
    told: int = 0
    """How many of the times that it was raised have been passed to `notify`."""
    tell_at: float = 0.0
    tell_failures: int = 0


class GateRecord(Awaited):
    ops: tuple[str, ...]
    """Those that need this approval."""
    releases: tuple[str, ...] | None = None
    """Those too that wait behind it, and need no other person."""


class CaseRecord(Awaited):
    kind: CaseKind
    op: str | None = None
    remind_at: float


class Entry(Record):
    """One line of the journal."""

    at: float
    kind: str
    """A state, or the name of another event."""
    text: str = ""
    op: str | None = None
