"""One transaction's records, as the rules read and change them.

The rules get everything from here, the time included. The ledger loads a `Facts`, lets them change it,
and stores what changed in the same database transaction.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from counterfoil.authoring.catalog import Catalog
from counterfoil.authoring.policy import Policy
from counterfoil.model import limits
from counterfoil.model.contract import Contract
from counterfoil.model.incident_records import HaltRecord
from counterfoil.model.op_record import Op, Outcome, Part, Role
from counterfoil.model.records import Awaited, CaseRecord, Charge, Entry, GateRecord, Proof, Terms, Turn, Tx
from counterfoil.model.states import GONE, TRANSITIONS, State
from counterfoil.model.values import clean, digest, flaw, masked

STOPPING = ("no_return", "hold_lapsed", "confirm_failed")


@dataclass(frozen=True)
class Rules:
    """What the worker brings. A plan can change none of it."""

    catalog: Catalog
    policy: Policy
    pause_allowance: float = 5.0
    busy_wait: float = 15.0
    notifies: bool = False


class Holder(NamedTuple):
    op: Op
    tx: Tx


class Shared(Protocol):
    """What transactions have in common. It holds still from `guard` until the change is stored."""

    @property
    def ledger_id(self) -> str: ...
    @property
    def identities(self) -> dict[str, str]: ...
    @property
    def paused(self) -> dict[str, str]: ...
    @property
    def restore_ends(self) -> float | None: ...
    def halts_of(self, agent: str, tenant: str | None) -> list[HaltRecord]: ...
    def guard(self, identities: Collection[str], others: Iterable[str] = (), besides: str = "") -> None: ...
    def holder(self, op: str) -> Holder | None: ...
    # These four leave out the transaction `besides`. `newest` and `after` leave out what is gone.
    def holders(self, identity: str, besides: str = "") -> list[Holder]: ...
    def newest(self, identity: str, most: int, besides: str) -> list[Op]: ...
    def before(self, identity: str, generation: int, most: int, besides: str) -> list[Op]: ...
    def after(self, identity: str, generation: int, besides: str) -> list[Op]: ...
    def answer_to(self, question: str) -> str | None: ...
    def keep_answer(self, question: str, op: str) -> None: ...
    def replayers(self, op: str, besides: str, only_active: bool = False) -> list[Tx]: ...
    def carrier(self, op: Op, reference: str, tenant: str | None) -> Tx | None: ...
    def lock_holder(self, lock: str) -> Tx | None: ...
    def take_lock(self, lock: str, tx: str) -> None: ...
    def free_locks(self, tx: str) -> None: ...
    def spent(self, charge: Charge, now: float) -> int: ...
    def spend(self, charge: Charge, at: float, sign: int) -> None: ...


@dataclass
class UndoOrder:
    """What `go_back` has worked out for one turn. It isn't stored, since it follows from the operations."""

    turn: Turn
    scope: frozenset[str]
    waits_for: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """For each step, those right after it that must be undone first, or that themselves wait."""
    ready: list[tuple[int, str]] = field(default_factory=list)
    """The steps that can be undone now, each with its place in the plan, in that order."""

    def mark_ready(self, place: int, step: str, ready: bool) -> None:
        _mark_in_order(self.ready, (place, step), ready)


@dataclass
class Series:
    """A transaction's operations that have one identity. Each list is of (rank, id), in order."""

    bound: list[tuple[int, str]] = field(default_factory=list)
    """By generation."""
    standing: list[tuple[int, str]] = field(default_factory=list)
    """Those of them that haven't failed or been undone."""
    steps: list[tuple[int, str]] = field(default_factory=list)
    """Its steps and their alternates, bound or not, by place."""

    def mark(self, op: Op, place: int, present: bool) -> None:
        if op.role == "step":
            _mark_in_order(self.steps, (place, op.id), present)
        if generation := op.binding.generation:
            _mark_in_order(self.bound, (generation, op.id), present)
            _mark_in_order(self.standing, (generation, op.id), present and op.state not in GONE)


class Facts:
    now: float
    rules: Rules
    shared: Shared

    def __init__(self, tx: Tx) -> None:
        self.tx = tx
        self.ops: dict[str, Op] = {}
        self.gates: dict[str, GateRecord] = {}
        self.cases: dict[str, CaseRecord] = {}

        # Indexes, so that a step of a long plan costs no more than a step of a short one.
        # Dicts serve as sets because their order is repeatable.
        self.steps: dict[str, list[str]] = {}
        self.followers: dict[str, list[str]] = {}
        self.children: dict[str, list[str]] = {}
        self.replays: dict[str, dict[str, None]] = {}
        """By operation: those of this transaction that have been bound to its receipt at some time."""
        self.series: dict[str | None, Series] = defaultdict(Series)
        self.requests: dict[str, str] = {}
        self.provisional: dict[str, None] = {}
        self.amended: dict[str, None] = {}
        self.failed_repeats: dict[str | None, dict[str, None]] = defaultdict(dict)
        """The steps of repeatable tools that did nothing or have been undone, by their identity as asked."""
        self.by_rulebook: dict[str, dict[str, None]] = defaultdict(dict)
        """The steps that have never been sent, by the rules under which their terms were worked out."""
        self.tallied: Counter[str] = Counter()
        """This transaction's own part of each rule's sum."""
        self.live: dict[str, None] = {}
        self.holds: dict[str, None] = {}
        self.awaiting_recall: dict[str, None] = {}
        """Steps that stand, and that a recall has yet to come back to."""
        self.past_undoing: dict[str, None] = {}
        self.unfinished: dict[str, None] = {}
        self.steps_to_revisit: dict[str, None] = {}
        """Steps that may be able to move, since they or a step next to them changed."""
        self.steps_awaiting_room: dict[str, None] = {}
        """Steps that could have started, had fewer been under way. The first has waited longest."""
        self.undo_order: UndoOrder | None = None
        self.open_gates: dict[str, None] = {}
        self.open_cases: dict[str, None] = {}
        self.passed: dict[object, tuple[Policy, list[str]]] = {}
        """What `approvers_of` has worked out, and under which policy. Checking signatures is slow."""
        self.outdated_notices: dict[str, None] = {}
        """The gates whose message no longer says where they stand."""

        self.version = 0
        self.is_stub = False
        """It has been pruned, and so has no rows but its stub until it changes."""
        self.changes = 0
        self.stored_tx: Tx | None = None
        self.stored_ops: dict[str, Op | None] = {}
        """Each changed operation as the ledger still has it."""
        self.stored_awaited: dict[str, bool] = {}
        """Whether the ledger has each changed gate and case yet."""
        self.entries: list[Entry] = []

    def alternates(self, step: str) -> list[Op]:
        """A step's operations: its first choice, each `otherwise`, and each `retry` by a person."""
        return [self.ops[each] for each in self.steps[step]]

    def current(self, step: str) -> Op:
        """The alternate that a step is taking."""
        for op in (alternates := self.alternates(step)):
            if not op.superseded and (op.started or op.place.alternate == 0 or op.state not in GONE):
                return op
        return alternates[-1]

    def place_of(self, op: Op) -> int:
        """Where its step stands among the others."""
        return self.ops[self.steps[op.step][0]].seq

    def unused_after(self, op: Op) -> list[Op]:
        unsent = (each for each in self.alternates(op.step) if each.state is State.PREPARED)
        return [each for each in unsent if each.place.alternate > op.place.alternate]

    def awaited(self, name: str) -> Awaited:
        return self.gates.get(name) or self.cases[name]

    def live_ops(self) -> list[Op]:
        return [self.ops[each] for each in self.live]

    def children_of(self, op: Op, role: str) -> list[Op]:
        return [self.ops[each] for each in self.children.get(op.id, ()) if self.ops[each].role == role]

    def root_of(self, op: Op) -> Op:
        """The operation whose arguments it has: for a compensation or a confirm, its step."""
        return self.root_of(self.ops[op.parent]) if op.parent and op.role != "fix" else op

    def root_tool(self, op: Op) -> str:
        return self.root_of(op).tool

    def own_original(self, op: Op) -> Op:
        """The operation of this transaction whose receipt it replays, or else itself."""
        return self.ops.get(op.binding.replays or "", op)

    def repeats_of(self, op: Op) -> list[Op]:
        """The steps of its plan that have its receipt, or are to be given it at their turn."""
        once_bound = map(self.ops.__getitem__, self.replays.get(op.id, ()) if self.tx.plan_hash else ())
        return [each for each in once_bound if each.binding.replays == op.id]

    def holder(self, op: str | None) -> Holder | None:
        """An operation of this transaction or of any other."""
        if op in self.ops:
            return Holder(self.ops[op], self.tx)
        return self.shared.holder(op) if op else None

    def contract(self, op: Op) -> Contract:
        handler = self.rules.catalog.get(op.tool)
        if handler is None or handler.contract is op.contract or handler.contract == op.contract:
            return op.contract
        return op.contract.safer(handler.contract)

    @property
    def stopped(self) -> bool:
        """Whether a case about the whole transaction keeps it from going on."""
        return any(self.cases[each].kind in STOPPING for each in self.open_cases)

    def deadline(self, gate: GateRecord) -> float:
        """When it can no longer be approved: it expires, or its open transaction does."""
        return gate.due_at if self.tx.sealed else min(gate.due_at, self.tx.expires_at or gate.due_at)

    def update(self, **changes: Any) -> None:
        self.tx = self.tx.but(**changes)
        self.changes += 1

    def add(
        self,
        tool: str,
        terms: Terms,
        step: str,
        *parts: Part,
        agent: str | None = None,
        role: Role = "step",
        parent: str | None = None,
        labels: dict[str, str] | None = None,
    ) -> Op:
        seq, contract = len(self.ops) + 1, self.rules.catalog[tool].contract
        op = Op(
            id=op_id(self.tx.id, seq),
            seq=seq,
            step=step,
            tool=tool,
            contract=contract,
            terms=terms,
            agent=agent or self.tx.agent,
            created_at=self.now,
            role=role,
            parent=parent,
            labels=labels or {},
        ).but(*parts)
        self.stored_ops[op.id] = None
        self.index(op)
        self.changes += 1
        return op

    def put(self, op: Op, *changes: Part, terms: Terms | None = None) -> Op:
        """Change the newest version of an operation, whichever version the caller has."""
        return self._replace(self.ops[op.id].but(*changes, terms=terms))

    def _replace(self, new: Op) -> Op:
        old = self.ops[new.id]
        if (before := _booked(old)) != (after := _booked(new)):
            for bookings, sign in ((before, -1), (after, 1)):
                for charge, at in bookings:
                    self.shared.spend(charge, at, sign)
        self.stored_ops.setdefault(new.id, old)
        self.index(new)
        self.changes += 1
        return new

    def move(self, op: Op, state: State, *changes: str | Part, terms: Terms | None = None) -> Op:
        """`put`, with a new state. A text among the changes is the reason, which the journal gets too."""
        old = self.ops[op.id]
        if state not in TRANSITIONS[old.state]:
            raise AssertionError(f"{op.id} can't go from {old.state} to {state}")
        parts = [each for each in changes if isinstance(each, Part)]
        if why := next((each for each in changes if isinstance(each, str)), ""):
            parts.append(Outcome(reason=(why := clean(masked(why, op.terms.secrets)))))
        self.entries.append(Entry(at=self.now, kind=state.value, text=why, op=op.id))
        return self._replace(old.but(*parts, state=state, terms=terms))

    def add_evidence(
        self, op: Op, source: str, outcome: str, reference: str | None = None, detail: Any = None
    ) -> Op:
        op = self.ops[op.id]
        detail = masked(detail, op.terms.secrets) if detail != "" else None
        if problem := detail is not None and flaw(detail, limits.EVIDENCE_BYTES):
            detail = clean(detail, 600) if isinstance(detail, str) else f"(it {problem})"
        proof = Proof(
            at=self.now,
            source=source,
            outcome=outcome,
            attempt=op.attempts.count,
            reference=reference,
            detail=detail,
        )
        # The first lines say how it began, and the last where it stands.
        kept: Sequence[Proof] = op.outcome.evidence
        if len(kept) >= limits.EVIDENCE_PER_RECEIPT:
            kept = (*kept[:8], *kept[9:])
        return self.put(op, Outcome(evidence=(*kept, proof)))

    def put_awaited(self, awaited: Awaited) -> None:
        self.stored_awaited.setdefault(awaited.id, awaited.id in self.gates or awaited.id in self.cases)
        self.index_awaited(awaited)
        self.changes += 1

    def replace_all(self, tx: Tx, ops: Iterable[Op], awaited: Iterable[Awaited]) -> None:
        """Other versions of all its records, as loaded. No budget is touched."""
        stored = self.version, self.is_stub, self.stored_tx, {**self.ops}
        Facts.__init__(self, tx)
        self.version, self.is_stub, self.stored_tx, before = stored
        self.stored_ops |= before
        for op in ops:
            self.index(op)
        for each in awaited:
            self.index_awaited(each)
            self.stored_awaited[each.id] = True

    def note(self, kind: str, text: str = "", op: Op | None = None) -> None:
        text = clean(masked(text, op.terms.secrets) if op else text)
        self.entries.append(Entry(at=self.now, kind=kind, text=text, op=op.id if op else None))

    def masked(self, note: str) -> str:
        """A person's words about the whole transaction, without any operation's secrets."""
        return note and masked(note, [each for op in self.ops.values() for each in op.terms.secrets])

    def index(self, op: Op) -> None:
        if op.id not in self.ops:
            if op.parent:
                self.children.setdefault(op.parent, []).append(op.id)
            elif op.step in self.steps:
                self.steps[op.step].append(op.id)
            else:
                self.steps[op.step] = [op.id]
                for before in op.place.after:
                    self.followers.setdefault(before, []).append(op.step)
        old, self.ops[op.id] = self.ops.get(op.id), op
        for each, present in ((old, False), (op, True)):
            if each and each.terms.identity:
                self.series[each.terms.identity].mark(each, self.place_of(each), present)
            if each and each.role == "step":
                self._tally(each, present)
        if op.binding.replays:
            self.replays.setdefault(op.binding.replays, {})[op.id] = None
        if op.place.request:
            self.requests.setdefault(op.place.request, op.id)
        _mark(self.provisional, op.id, not op.terms.final)
        _mark(self.live, op.id, op.live)
        if op.role == "step":
            _mark(self.amended, op.id, op.amendment.by is not None)
            if op.contract.shape == "repeatable":
                _mark(self.failed_repeats[op.as_asked(final=True).identity], op.id, op.state in GONE)
            _mark(self.holds, op.id, op.is_hold)
            _mark(self.awaiting_recall, op.id, op.state is State.COMMITTED and bool(op.stop.recall))
            _mark(self.past_undoing, op.id, op.is_final)
            current = self.current(op.step)
            is_done = current.state is State.COMMITTED and not current.stop.recall
            _mark(self.unfinished, op.step, not (is_done or current.place.excuse))
            self.steps_to_revisit[op.step] = None
            if op.step not in self.unfinished:
                self.steps_to_revisit.update(dict.fromkeys(self.followers.get(op.step, ())))

    def _tally(self, op: Op, present: bool) -> None:
        _mark(self.by_rulebook[op.terms.rulebook], op.id, present and op.state is State.PREPARED)
        for each in op.terms.tallies:
            if each.charge and op.spends:
                self.tallied[each.charge.bucket] += each.charge.units if present else -each.charge.units

    def index_awaited(self, awaited: Awaited) -> None:
        if isinstance(awaited, GateRecord):
            self.gates[awaited.id] = awaited
            _mark(self.open_gates, awaited.id, awaited.decision is None)
            _mark(self.outdated_notices, awaited.id, bool(awaited.notice) and awaited.updated < awaited.turns)
        elif isinstance(awaited, CaseRecord):
            self.cases[awaited.id] = awaited
            _mark(self.open_cases, awaited.id, awaited.decision is None)


def op_id(tx: str, seq: int) -> str:
    """A stored format."""
    return f"op_{digest(tx, seq, length=24)}"


def _booked(op: Op) -> list[tuple[Charge, float]]:
    return [(each, op.binding.bound_at or 0) for each in op.terms.bookings] if op.spends else []


def _mark(index: dict[str, None], name: str, present: bool) -> None:
    if present:
        index[name] = None
    else:
        index.pop(name, None)


def _mark_in_order(index: list[tuple[int, str]], entry: tuple[int, str], present: bool) -> None:
    at = bisect_left(index, entry)
    index[at : at + (index[at : at + 1] == [entry])] = [entry] * present
