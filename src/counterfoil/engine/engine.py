"""One worker's engine: each change to a transaction ends by asking the core what comes next."""

import asyncio
import itertools
import logging
import secrets
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from counterfoil.authoring.catalog import Handler
from counterfoil.authoring.sums import under_rules
from counterfoil.authoring.terms import final_terms, masking
from counterfoil.core.admission import identity
from counterfoil.core.agenda import Agenda
from counterfoil.core.decide import decide
from counterfoil.core.facts import Facts, Rules
from counterfoil.core.lifecycle.outcomes import refuse
from counterfoil.core.lifecycle.preparation import secrets_for, set_final_terms, who_of
from counterfoil.core.lifecycle.reconcile import apply_evidence
from counterfoil.core.review.gates import follow_rules
from counterfoil.core.review.rules import judge
from counterfoil.engine.breaker import Breaker
from counterfoil.engine.instructions import instructions_for
from counterfoil.engine.journal_log import log_entries
from counterfoil.engine.probe import Probe
from counterfoil.engine.watchdog import Watchdog
from counterfoil.ledger import evidence, transactions
from counterfoil.ledger.evidence import Piece
from counterfoil.ledger.ledger import Ledger
from counterfoil.ledger.outages import OutageLog
from counterfoil.ledger.unit import Unit
from counterfoil.model.errors import Refused, Unavailable
from counterfoil.model.histories import Histories
from counterfoil.model.op_record import Op
from counterfoil.model.protocol import names
from counterfoil.model.protocol.wire import Instructions, Reply
from counterfoil.model.records import Entry
from counterfoil.model.states import State

T = TypeVar("T")
Find = Callable[[Unit], Facts]

logger = logging.getLogger("counterfoil")


class WrongLedger(Exception):
    """The transaction is another ledger's, so another worker must take it."""


@dataclass(frozen=True)
class Change(Generic[T]):
    value: T
    workflow: str
    next: Instructions
    """What the transaction's workflow should do now."""
    concerns_workflow: bool
    """Whether a workflow is, or should be, running for it."""


async def _nobody(workflow: str) -> None:
    pass


@dataclass
class Engine:
    rules: Rules
    ledger: Ledger
    deps: Any = None
    notify: Callable[[Any], Any] | None = None
    probes: Sequence[Probe] = ()
    takeover: float = names.TAKEOVER_SECONDS
    wake: Callable[[str], Awaitable[None]] = _nobody
    """Makes a transaction's or a recall's workflow read the ledger again, starting it if need be."""
    histories: Histories | None = None
    """For erasures. None where there is no Temporal."""
    queue: str | None = None
    """The task queue that this worker polls."""
    clock: Callable[[], float] = time.time
    threads: bool = True
    """False runs plain functions inline, as virtual time needs."""
    searchable: bool = False
    calls_awaited: int = 0
    """The calls of users' functions that it is waiting for, which need none of its time."""
    draining: bool = False
    breaker: Breaker = field(default_factory=Breaker)
    outages: OutageLog = field(default_factory=OutageLog)
    watchdog: Watchdog = field(default_factory=Watchdog)
    unreferenced: set[str] = field(default_factory=set)
    """The tools that have been warned of, for a result with no reference."""
    tasks: dict[asyncio.Task[Any], None] = field(default_factory=dict)
    sends: dict[str, asyncio.Task[Reply]] = field(default_factory=dict)
    _tokens: Iterator[int] = field(default_factory=lambda: itertools.count(secrets.randbits(127)))

    def new_token(self) -> str:
        """Tells one claim from every other, of any worker."""
        return f"{next(self._tokens):032x}"

    def by_id(self, tx: str) -> Find:
        return lambda unit: self.load(unit, "id", tx) or _missing(tx)

    def by_workflow(self, workflow: str) -> Find:
        return lambda unit: self.load(unit, "workflow", workflow) or _missing(workflow.rpartition("::")[2])

    def load(self, unit: Unit, by: str, name: str) -> Facts | None:
        return transactions.load(self.ledger, unit, self.rules, by, name)

    async def read(self, find: Find, work: Callable[[Facts], T]) -> T:
        return await self.ledger.read(lambda unit: work(find(unit)))

    async def change(
        self, find: Find, work: Callable[[Facts], T], *, needs_next: Callable[[T], bool] = lambda _: True
    ) -> Change[T]:
        """`work` may run more than once. If it raises, nothing is stored."""
        return await self.ledger.write(lambda unit: self.change_in(unit, find(unit), work, needs_next))

    def change_in(
        self,
        unit: Unit,
        f: Facts,
        work: Callable[[Facts], T],
        needs_next: Callable[[T], bool] = lambda _: True,
    ) -> Change[T]:
        """`change`, in a unit that stores something else with it."""
        was_active = f.stored_tx is not None and f.tx.active
        value = work(f)
        self._take_early_evidence(unit, f)
        agenda, changed, then = decide_fully(f), [*f.stored_ops], Instructions()
        self.store(unit, f)
        if needs_next(value):
            then = instructions_for(f, agenda, changed, searchable=self.searchable, takeover=self.takeover)
        return Change(value, f.tx.workflow, then, was_active or f.tx.active)

    async def record(self, find: Find, work: Callable[[Facts], T], *, needs_next: bool = True) -> Change[T]:
        """`change`, for what a provider has said, which is stored even if deciding what follows raises."""

        def without_deciding(unit: Unit) -> None:
            work(f := find(unit))
            # So that the sweeper keeps a workflow trying, and a fixed worker carries on from here.
            f.update(active=True)
            self.store(unit, f)

        try:
            return await self.change(find, work, needs_next=lambda _: needs_next)
        except (Refused, Unavailable):
            raise
        except Exception:
            await self.ledger.write(without_deciding)
            raise

    def store(self, unit: Unit, f: Facts) -> None:
        entries = f.entries
        transactions.store(unit, f)
        if entries:
            for probe in self.probes:
                probe.storing(f, entries)
            # Ahead of the facts going back to the cache, where another thread may take them.
            unit.on_commit.insert(0, lambda: self._stored(f, entries))

    async def tell_workflow(self, change: Change[Any]) -> None:
        if change.concerns_workflow:
            await self.wake(change.workflow)

    def serves(self, handler: Handler) -> bool:
        """Whether this worker may be expected to hold the tool's credentials."""
        return self.queue is None or handler.queue in (None, self.queue)

    def check_ledger(self, message: Mapping[str, Any]) -> None:
        if message.get("ledger") not in (None, self.ledger.id):
            problem = (
                f"This worker has the ledger {self.ledger.id}, but was given work of {message['ledger']}. "
                "Every worker of a task queue needs the same COUNTERFOIL_LEDGER."
            )
            logger.error(problem)
            raise WrongLedger(problem)

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Work that outlives whoever asked for it."""
        task = asyncio.create_task(work)
        self.tasks[task] = None
        task.add_done_callback(self._forget)
        return task

    def _forget(self, task: asyncio.Task[Any]) -> None:
        del self.tasks[task]
        if not task.cancelled() and (error := task.exception()):
            logger.debug("A task ended with %s", type(error).__name__)

    def _take_early_evidence(self, unit: Unit, f: Facts) -> None:
        """A webhook can name a provider's reference before the answer that gives it to us."""
        for each, before in list(f.stored_ops.items()):
            op = f.ops[each]
            reference = op.outcome.reference
            if reference and op.attempts.count and (before is None or before.outcome.reference != reference):
                for piece in evidence.waiting_for(unit, reference, f.tx.tenant):
                    self.store(unit, f)
                    if evidence.subject(unit, piece) == (f.tx.id, op.id):
                        take_evidence(unit, f, op, piece)

    def _stored(self, f: Facts, entries: Sequence[Entry]) -> None:
        log_entries(f, entries)
        for probe in self.probes:
            probe.stored(f, entries)


def take_evidence(unit: Unit, f: Facts, op: Op, piece: Piece) -> None:
    """Apply it to the operation, unless someone else has matched it."""
    if finding := evidence.match(unit, piece, op):
        apply_evidence(f, op, finding)


def decide_fully(f: Facts) -> Agenda:
    """`decide`, with the user's code that it stops for run between its calls."""
    catalog, policy = f.rules.catalog, f.rules.policy
    _follow_rules(f)
    while wanted := (agenda := decide(f)).to_validate:
        for op in (f.ops[each] for each in wanted if f.ops[each].state is State.PREPARED):
            try:
                with masking(secrets_for(f, op)):
                    terms = final_terms(catalog[op.tool], wanted[op.id], policy, who_of(f, op), {})
                set_final_terms(f, op, terms)
            except Refused as refused:
                refuse(f, op, refused)
    return agenda


def _follow_rules(f: Facts) -> None:
    """A step that has never been sent goes by this worker's rules, whichever it was admitted under."""
    catalog, policy = f.rules.catalog, f.rules.policy
    others = (names for rulebook, names in f.by_rulebook.items() if rulebook != policy._rulebook)
    if not (stale := [f.ops[each] for names in others for each in names if f.ops[each].tool in catalog]):
        return
    fresh = [under_rules(catalog[op.tool], op.terms, policy, who_of(f, op)) for op in stale]
    identity.guard(f, fresh)
    ops = [f.put(op, terms=terms) for op, terms in zip(stale, fresh, strict=True)]
    changed = [new for old, new in zip(stale, ops, strict=True) if old.terms.tallies != new.terms.tallies]
    judge(f, changed, afresh=True)
    follow_rules(f)


def _missing(name: str) -> Facts:
    message = f"There is no transaction {name!r}."
    raise Refused("not_found", message, "Check the intent and the tenant.", field="intent")
