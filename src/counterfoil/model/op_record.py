"""An operation as the ledger holds it, in one part for each concern.

To change one, give `Facts.put` a part that has just the new values: `f.put(op, Doubt(pending=True))`.
The stored row is flat, and has the names in `stored_as`. The rules of records.py apply to it.
"""

from typing import Any, ClassVar, Literal

from pydantic import ConfigDict, Field, TypeAdapter
from pydantic_core import from_json

from counterfoil.model.contract import Contract, GateLevel, Undo, part_key
from counterfoil.model.errors import Refusal
from counterfoil.model.identifiers import hashed_reference
from counterfoil.model.records import Effect, Finding, Need, Proof, Reading, Terms, Version
from counterfoil.model.states import AT_REST, GONE, UNSENT, State
from counterfoil.model.values import Frozen, Message, masked

Role = Literal["step", "undo", "confirm", "fix"]
Account = Literal["origin", "in_transit", "settled"]
# A stored format: how the reason of a step that was skipped begins.
SKIPPED = "not sent, since"


class Part(Frozen):
    model_config = ConfigDict(extra="forbid")
    stored_as: ClassVar[dict[str, str]] = {}


class Place(Part):
    stored_as = {"alternate": "way"}

    after: tuple[str, ...] = ()
    alternate: int = 0
    """0 for the step itself, then 1 for its first `otherwise`."""
    request: str | None = None
    progress: Literal["waiting", "started", "skipped", "superseded"] = "waiting"
    """The last two: another operation took its place, before or after it had started."""
    excuse: Literal["accepted", "retried", "taken_back"] | None = None
    """Why its transaction may commit without it."""
    optional: bool = False
    needs: tuple[str, ...] = ()
    """Those of `after` that the plan can do without, but that this step can't."""
    another: str | None = None
    """The operation that the request cited."""

    @property
    def replaced(self) -> "Place":
        return Place(progress="superseded" if self.progress in ("started", "superseded") else "skipped")


class Binding(Part):
    stored_as = {"provisional_terms": "sketch"}

    provisional_terms: Terms | None = None
    """The terms at admission, if they weren't final then."""
    bound_at: float | None = None
    """When it took its identity, its locks and its share of each budget."""
    generation: int | None = None
    key: str | None = None
    replays: str | None = None
    waiting_since: float | None = None


class Approval(Part):
    stored_as = {"shown_as": "listed", "by": "approved_by"}

    gate: str | None = None
    shown_as: Literal["send", "replay"] | None = None
    """How it was listed for the approver of a gate that it waited behind."""
    by: str | None = None
    delayed: bool = False
    denial: str | None = None
    rules: tuple[Need, ...] = ()
    """Those of the policy that it meets."""
    approvers: tuple[str, ...] = ()
    """Everyone who approved it, if that was more than the one in `by`."""
    sent_back_by: str | None = None
    asked_again: bool = False
    """The same request was sent back, so nothing but a person passes this one."""

    @property
    def needs_person(self) -> bool:
        """Whatever its contract says."""
        return bool(self.rules or self.asked_again)


class Amendment(Part):
    stored_as = {"by": "amended_by"}

    by: str | None = None
    versions: tuple[Version, ...] = ()
    """What each amendment replaced, the oldest first."""

    @property
    def asked(self) -> Terms | None:
        """What the agent asked for."""
        return self.versions[0].terms if self.versions else None


class Attempts(Part):
    stored_as = {"count": "attempt", "hook_failures": "stalls"}

    count: int = 0
    token: str | None = None
    not_before: float = 0.0
    hook_failures: int = 0
    deferrals: int = 0
    first_sent: float | None = None
    sent_at: float | None = None
    """The earliest that its effect can have happened."""
    deadline: float = 0.0
    running: dict[int, float] = {}
    """The attempts that can't be stopped and are still in the tool, each with the end of its lease."""


class Doubt(Part):
    stored_as = {"attempts": "doubts", "ever": "doubted"}

    attempts: tuple[int, ...] = ()
    """Those whose outcome isn't known."""
    ever: bool = False
    """Some attempt went unanswered, so the provider may have refused that one and not a later one."""
    refused: bool = False
    """The provider refused some attempt for good."""
    pending: bool = False
    resolve_by: float | None = None
    look_at: float = 0.0
    looks: int = 0
    recheck_at: float | None = None
    rechecks: int = 0


class Current(Part):
    """What `current` has shown."""

    before: Reading | None = None
    steady_at: float = 0.0
    """Until then, it may still show what was there before an earlier write."""
    outdated: str | None = None
    """The write that asked for the same, but whose value it no longer shows."""
    contested: bool = False
    """It showed someone else's write while the outcome was unknown."""
    restored_at: float | None = None
    """When the value before was put back."""


class Outcome(Part):
    stored_as = {"unapplied": "held", "surplus_effects": "strays", "resume_state": "resume"}

    reason: str = ""
    refusal: Refusal | None = None
    result: Any = None
    result_problem: str = ""
    given_by: str | None = None
    """The person who gave its result, until the provider confirms that."""
    reference: str | None = None
    confirmed_at: float | None = None
    method: str | None = None
    verified: bool = False
    failed: str | None = None
    """Why an effect that did happen is no good."""
    captured: bool = False
    """It is a hold, and its confirm has happened."""
    evidence: tuple[Proof, ...] = ()
    unapplied: tuple[Finding, ...] = ()
    """Findings that came while it was busy with something else."""
    seen: tuple[str, ...] = ()
    """The reference of each effect known to carry its key, or "" for one that has none."""
    surplus_effects: tuple[Effect, ...] = ()
    """Duplicates, and effects that turned up after it was given up."""
    resume_state: State | None = None
    """Set only while its surplus effects are being dealt with: the state to go back to afterwards."""
    reported: State | None = None
    """The last ending that its parent was told of."""


class Undoing(Part):
    stored_as = {"under_way": "undoing"}

    under_way: str | None = None
    """The compensation that it waits for."""
    allowed_by: str | None = None
    allowed_roles: tuple[str, ...] | None = None
    target: Effect | None = None
    """In a compensation: the surplus effect that it undoes, in place of its parent's own."""


class Review(Part):
    stored_as = {"lapse_accepted": "overdue"}

    case: str | None = None
    blocked: str | None = None
    """The case to resolve again before its identity can be used."""
    lapse_accepted: bool = False
    """A person chose to confirm it although its hold had lapsed."""
    was_closed: bool = False
    """A person had accepted it as it was when its last reversal came."""


class Stop(Part):
    stored_as = {"roles": "recaller_roles"}

    halted_by: str | None = None
    """Set while a halt of its agent is known to hold it."""
    recall: str | None = None
    recalled_by: str | None = None
    roles: tuple[str, ...] | None = None
    """As on a `Person`."""


class Erasure(Part):
    stored_as = {"at": "erased_at"}

    at: float | None = None
    """When its content was removed; or that of the operation whose receipt it replays."""
    is_pruned: bool = False


NOT_RECALLED = Stop(recall=None, recalled_by=None, roles=None)

_PARTS = {each: each.__name__.lower() for each in Part.__subclasses__()}
_DEFAULTS = {part: vars(kind()) for kind, part in _PARTS.items()}
_ROW = TypeAdapter(Message)
_HOMES = {
    kind.stored_as.get(name, name): (part, name)
    for kind, part in _PARTS.items()
    for name in kind.model_fields
}
# Ends the role in a row that an older worker would get wrong. Since it can't read that, it leaves the whole
# transaction to a newer one.
_FORMAT_2 = ".2"
# Two fields of `Place` are stored as flags. The first value whose flags a row has is the one that counts.
_FLAGS = {
    "progress": {
        "superseded": ("started", "superseded"),
        "skipped": ("superseded",),
        "started": ("started",),
    },
    "excuse": {
        "taken_back": ("excused", "taken_back"),
        "retried": ("excused", "retried"),
        "accepted": ("excused",),
    },
}


class Op(Frozen):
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
    parent: str | None = None
    labels: dict[str, str] = {}
    state: State = State.PREPARED
    place: Place = Place()
    binding: Binding = Binding()
    approval: Approval = Approval()
    amendment: Amendment = Amendment()
    attempts: Attempts = Field(default_factory=Attempts)
    doubt: Doubt = Doubt()
    current: Current = Current()
    outcome: Outcome = Outcome()
    undoing: Undoing = Undoing()
    review: Review = Review()
    stop: Stop = Stop()
    erasure: Erasure = Erasure()
    unknown: Message = Field(default_factory=dict)
    """What a newer worker stored, to be stored again."""

    def but(self, *changes: Part, state: State | None = None, terms: Terms | None = None) -> "Op":
        new: Message = {"state": state or self.state, "terms": terms or self.terms}
        for change in changes:
            part = _PARTS[type(change)]
            given = {name: getattr(change, name) for name in change.model_fields_set}
            new[part] = (new.get(part) or getattr(self, part)).model_copy(update=given)
        return self.model_copy(update=new)

    @classmethod
    def from_row(cls, body: str) -> "Op":
        row: Message = from_json(body)
        fields: Message = {"place": {}, "unknown": {}}
        if "role" in row:
            row["role"] = row["role"].removesuffix(_FORMAT_2)
        for name, values in _FLAGS.items():
            flags = {flag for each in values.values() for flag in each if row.get(flag)}
            if flags:
                fields["place"][name] = next(value for value in values if flags.issuperset(values[value]))
                row = {key: value for key, value in row.items() if key not in flags}
        for stored, value in row.items():
            if home := _HOMES.get(stored):
                fields.setdefault(home[0], {})[home[1]] = value
            else:
                (fields if stored in _OWN_FIELDS else fields["unknown"])[stored] = value
        return cls.model_validate(fields)

    def to_row(self) -> str:
        own = vars(self)
        row = {name: own[name] for name, default in _OWN_FIELDS.items() if own[name] != default}
        for kind, part in _PARTS.items():
            values, defaults = vars(own[part]), _DEFAULTS[part]
            for name in (each for each in own[part].model_fields_set if values[each] != defaults[each]):
                if name in _FLAGS:
                    row |= dict.fromkeys(_FLAGS[name][values[name]], True)
                else:
                    row[kind.stored_as.get(name, name)] = values[name]
        if self.needs_format_2:
            row["role"] = self.role + _FORMAT_2
        return _ROW.dump_json(self.unknown | row, exclude_defaults=True).decode()

    @property
    def needs_format_2(self) -> bool:
        contract, place, approval = self.contract, self.place, self.approval
        has_shape = contract.shape != "once" or contract.group or contract.reads_before or self.current.before
        is_ruled = self.terms.tallies or approval.needs_person
        was_changed = self.amendment.by or approval.sent_back_by or place.excuse == "taken_back"
        is_stopped = self.stop.halted_by or self.stop.recall
        has_more = place.optional or self.labels or self.is_erased
        return bool(has_shape or is_ruled or was_changed or is_stopped or has_more)

    @property
    def every_terms(self) -> list[Terms]:
        earlier = [self.binding.provisional_terms, *(each.terms for each in self.amendment.versions)]
        return [self.terms, *filter(None, earlier)]

    @property
    def is_erased(self) -> bool:
        return self.erasure.at is not None

    @property
    def has_secret_reference(self) -> bool:
        return bool(masked(self.outcome.reference, self.terms.secrets) != self.outcome.reference)

    def as_kept(self, finding: Finding) -> Finding:
        """What is said of an erased operation mustn't bring its content back, or seem a second effect."""
        if not self.is_erased:
            return finding
        reference = finding.effect.reference
        if reference and hashed_reference(reference) in (self.outcome.reference, *self.outcome.seen):
            reference = hashed_reference(reference)
        return finding.but(effect=Effect(reference=reference), reason="")

    @property
    def requested_at(self) -> float:
        return self.attempts.first_sent or self.created_at

    @property
    def is_shown(self) -> bool:
        """Alternates that were never taken have no receipt."""
        return self.started or self.place.alternate == 0 or self.binding.replays is not None

    def as_asked(self, *, final: bool) -> Terms:
        """The agent's request, to compare with one that is `final`, or with one as it was written."""
        asked = self.amendment.asked or self.terms
        return asked if final or not asked.final else self.binding.provisional_terms or asked

    @property
    def was_skipped(self) -> bool:
        """It was never tried, because of another step or of its transaction."""
        untried = self.state is State.REJECTED and not (self.attempts.count or self.approval.sent_back_by)
        return untried and self.outcome.reason.startswith(SKIPPED)

    @property
    def has_failed(self) -> bool:
        """By a fault of its own."""
        is_failure = self.outcome.failed or (self.state is State.REJECTED and not self.was_skipped)
        return bool(is_failure) and self.place.excuse != "taken_back"

    @property
    def started(self) -> bool:
        return self.place.progress in ("started", "superseded")

    @property
    def superseded(self) -> bool:
        return self.place.progress in ("skipped", "superseded")

    @property
    def name(self) -> str:
        return self.contract.name

    @property
    def in_doubt(self) -> bool:
        return bool(self.doubt.attempts) and self.state is not State.DISPATCHED

    @property
    def is_unsettled(self) -> bool:
        """Whether it is a step or a confirm that has been sent, and what came of it is still open."""
        in_review = self.state is State.MANUAL_REVIEW and self.in_doubt
        is_open = in_review or self.state in (State.DISPATCHED, State.RECONCILING, State.COMMITTING)
        # Until a confirm is at rest, nobody knows whether its hold is to be released or refunded.
        unreported = self.role == "confirm" and self.state not in UNSENT and self.live
        return self.role in ("step", "confirm") and (is_open or unreported)

    @property
    def live(self) -> bool:
        """Whether something still has to be done about it."""
        if self.state not in AT_REST:
            return self.started
        return bool(self.outcome.surplus_effects or self.outcome.unapplied) or (
            self.parent is not None and self.outcome.reported != self.state
        )

    @property
    def stands(self) -> bool:
        """Whether it has an effect of its own that nothing has removed."""
        gone = self.state in GONE or self.outcome.resume_state in GONE
        return self.outcome.confirmed_at is not None and not (gone or self.binding.replays or self.is_read)

    @property
    def is_read(self) -> bool:
        return self.contract.effect == "read_only"

    @property
    def is_settled(self) -> bool:
        """Whether it has happened as asked, so that its receipt can be given again, or cited."""
        return self.state is State.COMMITTED or (self.state is State.CLOSED and not self.review.blocked)

    @property
    def undo(self) -> Undo | None:
        """An erased operation has none, since a compensation needs its arguments and its result."""
        if self.is_erased:
            return None
        confirm = self.contract.confirm
        return confirm.undo if confirm and self.outcome.captured else self.contract.undo

    @property
    def next_undo(self) -> Undo | None:
        """A surplus effect was never confirmed, so it takes the tool's own compensation."""
        return self.contract.undo if self.outcome.resume_state and not self.is_erased else self.undo

    def undoes_confirm(self, parent: "Op") -> bool:
        """Whether it is the compensation of its parent's confirm, and not of its parent."""
        return self.role == "undo" and self.tool != part_key(parent.tool, "compensation")

    @property
    def undo_by(self) -> float | None:
        if self.undo is None or self.undo.within is None or self.attempts.sent_at is None:
            return None
        return self.attempts.sent_at + self.undo.within

    @property
    def lapses_at(self) -> float | None:
        """When its hold lapses, unless a person has chosen to confirm it all the same."""
        confirm = self.contract.confirm
        if confirm is None or confirm.within is None or self.review.lapse_accepted:
            return None
        return (self.attempts.sent_at or 0) + confirm.within

    @property
    def gate_level(self) -> GateLevel | None:
        """As it was admitted. A step that only a rule stops meets the plan's gate."""
        return self.contract.gate or ("plan" if self.approval.needs_person else None)

    @property
    def is_final(self) -> bool:
        """Whether it took its transaction past the point of no return."""
        irreversible = self.contract.effect == "irreversible" or (self.outcome.captured and not self.undo)
        return irreversible and self.role == "step" and self.stands

    @property
    def lacks_confirm(self) -> bool:
        two_phases = self.contract.confirm is not None and self.role == "step"
        return two_phases and not self.outcome.captured and not self.binding.replays

    @property
    def is_hold(self) -> bool:
        return self.state is State.COMMITTED and self.lacks_confirm

    @property
    def spends(self) -> bool:
        return self.binding.bound_at is not None and not self.binding.replays and self.state not in GONE

    @property
    def account(self) -> Account:
        """Where its amount is posted."""
        unsent = self.state in UNSENT | GONE
        if unsent or self.binding.replays or self.is_read or self.role in ("undo", "confirm"):
            return "origin"
        is_open = self.state not in AT_REST or self.review.blocked or self.is_hold
        return "in_transit" if is_open else "settled"


_OWN_FIELDS = {
    name: each.default for name, each in Op.model_fields.items() if name not in (*_DEFAULTS, "unknown")
}
