"""What the ledger holds about a transaction.

These are a stored format. A field at its default isn't stored, so a default never changes, and a new
field needs one. Times are seconds since the epoch, by the ledger's clock.
"""

import math
from collections.abc import Iterable
from decimal import Decimal
from typing import Any, Literal

from counterfoil.model.errors import Refusal
from counterfoil.model.states import Status
from counterfoil.model.values import Message, Record, figures, masked

# Spending within a budget's window is kept in this many slots, so it can count for up to one slot longer.
SLOTS = 60

Verdict = Literal["executed", "partial", "rejected", "not_executed", "pending", "unknown", "reversed"]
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

    def __str__(self) -> str:
        return f"{figures(self.value)} {self.currency}"


class Charge(Record):
    """What an operation takes from one budget, in millionths."""

    budget: str
    bucket: str
    units: int
    limit: int
    window: float | None = None

    def slot_of(self, at: float) -> int:
        """A stored format. A slot is named after the millisecond at which it ends."""
        step = (self.window or 0) / SLOTS
        return math.ceil(math.ceil(at / step) * step * 1000) if step else 0

    def first_slot(self, now: float) -> int:
        """Earlier ones no longer count."""
        return 0 if self.window is None else max(int((now - self.window) * 1000), 0)

    def has_lapsed(self, booked_at: float, now: float) -> bool:
        return self.slot_of(booked_at) < self.first_slot(now)


class Need(Record):
    """People who must approve: by a rule of the policy, or else by a tool's contract."""

    rule: str | None = None
    role: str | None = None
    people: int = 1
    reason: str = ""


Quorum = tuple[Need, ...]
"""All that one step needs."""


class Tally(Record):
    """A rule that covers an operation, and what the operation adds to the rule's sum."""

    need: Need
    charge: Charge | None = None
    """None if it meets the rule whatever the sum."""
    currency: str | None = None
    across: str | None = None
    """In words, what the sum is of, if it runs across transactions."""


class Terms(Record):
    """An operation's arguments, and all that its contract derives from them."""

    args: Message = {}
    shown: Message = {}
    """The arguments for people to read: validated, with secrets hidden."""
    normalized_from: Message = {}
    """Those of them that `normalize` changed, as they were asked for."""
    secrets: tuple[str, ...] = ()
    material: dict[str, str] = {}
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
    tallies: tuple[Tally, ...] = ()
    rulebook: str = ""
    """A hash of the policy's rules when `tallies` were worked out."""
    fingerprint: str | None = None
    """Once the arguments are erased, it stands for `material`: see authoring/terms.py."""

    @property
    def bookings(self) -> list[Charge]:
        """All that it adds to sums that transactions share."""
        return [*self.charges, *(each.charge for each in self.tallies if each.charge and each.across)]

    @property
    def price(self) -> Message:
        """Its amount, as the two fields that reports have."""
        return {"amount": self.amount and self.amount.value, "currency": self.amount and self.amount.currency}

    def hiding(self, secrets: Iterable[str]) -> "Terms":
        if more := [each for each in secrets if each not in self.secrets]:
            said = ("shown", "normalized_from", "business")
            hidden = {name: masked(getattr(self, name), more) for name in said}
            return self.but(secrets=(*self.secrets, *more), **hidden)
        return self


class Version(Record):
    """A step as it stood until it was amended."""

    terms: Terms
    gates: tuple[str, ...]
    """Those that had listed it by then."""
    rules: tuple[Need, ...] = ()
    amended_by: str | None = None
    changed: tuple[str, ...] = ()
    """The arguments that the amendment then changed."""


class Effect(Record):
    reference: str | None = None
    result: Any = None
    secrets: tuple[str, ...] = ()


class Reading(Record):
    """What a `current` hook returned."""

    at: float = 0.0
    """When it began."""
    value: Any = None
    secrets: tuple[str, ...] = ()
    hashes: dict[str, str] = {}
    """For a setter: one of each value, to compare with `Terms.material`."""
    nulls: tuple[str, ...] = ()
    """For a setter: the optional arguments that the write leaves at None, which may mean "don't change"."""
    failure: str | None = None
    refusal: Refusal | None = None
    """With `failure`, if reading again would be no use."""

    @property
    def shown(self) -> Any:
        """With its secrets hidden, and without what a setter's hook keeps for itself."""
        value = {name: self.value[name] for name in self.hashes} if self.hashes else self.value
        return masked(value, self.secrets)


class Finding(Record):
    """What one source says of an operation: a tool's answer, a lookup, evidence or a person."""

    source: str
    outcome: Verdict
    effect: Effect = Effect()
    reason: str = ""
    wait: float | None = None
    """`retry_after` or `expect_within`."""
    another: bool = False
    """It has no reference, but is known not to be an effect that was seen before."""
    filed_at: float = 0.0
    """When it came, if it is evidence."""

    @property
    def shows_effect(self) -> bool:
        return self.outcome in ("executed", "partial")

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


class Decision(Record):
    choice: str
    at: float
    by: str | None = None
    """None if proof or the clock decided."""
    note: str = ""
    request: str | None = None
    signed: Message | None = None
    roles: tuple[str, ...] | None = None
    """As on a `Person`."""
    made_at_gate: str | None = None
    """Of an approval that came with an amendment: the gate that was amended, which its signature names."""

    def __str__(self) -> str:
        return self.choice + (f" by {self.by}" if self.by else "") + (f": {self.note}" if self.note else "")


class Turn(Record):
    reason: str
    by: str | None = None
    """The person who allowed undoing, even past the point of no return."""
    roles: tuple[str, ...] | None = None
    """As on a `Person`."""
    scope: tuple[str, ...] | None = None
    """The steps to undo, if not all."""
    request: str | None = None


class Erased(Record):
    """Marks a transaction whose content has been removed."""

    at: float
    is_pruned: bool = False
    decisions: tuple[tuple[str, str, str | None, float], ...] = ()
    """The (kind, choice, person, time) of each decision at a gate or a case that has been pruned."""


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
    standing: dict[str, Decimal] = {}
    plan_gate: str | None = None
    has_locks: bool = False
    turn: Turn | None = None
    undos: tuple[Decision, ...] = ()
    halted_by: str | None = None
    """Who closed it. This has nothing to do with halting an agent."""
    status: Status = Status.RUNNING
    ended_at: float | None = None
    active: bool = True
    """Whether it needs a workflow. A finished one does while it has a case."""
    refusal: Refusal | None = None
    runs: tuple[str, ...] = ()
    """The runs of its workflow that admitted it or sent something."""
    erased: Erased | None = None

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
    quorums: tuple[Quorum, ...] = ()
    """What its steps need, unless that is one person with `role`."""
    reasons: tuple[str, ...] = ()
    approvals: tuple[Decision, ...] = ()
    """Those that left it open. The last one that it needed is its `decision`."""
    replaces: str | None = None
    notice: str | None = None
    """What `notify` returned, if its message can be updated."""
    updated: int = 0
    """How many of its `turns` that message shows."""

    @property
    def needs(self) -> tuple[Quorum, ...]:
        return self.quorums or ((Need(role=self.role),),)

    @property
    def every_approval(self) -> list[Decision]:
        last = [self.decision] if self.decision and self.decision.choice == "approve" else []
        return [*self.approvals, *last]

    @property
    def turns(self) -> int:
        return len(self.approvals) + (self.decision is not None)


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
