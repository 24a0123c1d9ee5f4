"""Open transactions: an agent adds steps one at a time, then commits or aborts."""

from collections.abc import Iterable, Iterator, Sequence

from counterfoil.authoring.catalog import Handler
from counterfoil.authoring.terms import differences
from counterfoil.core.admission import identity, repeats, series
from counterfoil.core.admission.halts import only_withdraws, require_free
from counterfoil.core.facts import Facts
from counterfoil.core.lifecycle.direction import check_not_recalled, turn_back
from counterfoil.model.errors import Refused
from counterfoil.model.op_record import Op, Place
from counterfoil.model.plan import too_many_steps
from counterfoil.model.records import Terms
from counterfoil.model.states import GONE, State
from counterfoil.model.values import clean


def begin(f: Facts, agent: str, expires: float, tools: tuple[str, ...] | None) -> None:
    if f.stored_tx is None:
        require_free(f, agent)
        f.update(expires_at=f.now + expires)
        f.note("begun", f"by {agent}")
    elif f.tx.plan_hash is not None:
        message = f"The intent {f.tx.intent!r} is taken by a plan. It is {f.tx.status}."
        remedy = "Get that transaction's report, or use a new intent."
        raise Refused("conflict", message, remedy, field="intent")
    # Joining can narrow its tools, and never widen them.
    elif tools is not None and f.tx.forward and (narrower := (*filter(f.tx.lists, tools),)) != f.tx.tools:
        require_free(f, agent)
        f.update(tools=narrower)


def made_by(f: Facts, request: str) -> Op | None:
    """The same request, delivered again, is the same step."""
    return f.ops[f.requests[request]] if request in f.requests else None


def require_same(f: Facts, met: str) -> None:
    """A call that has been waiting belongs to the transaction that it first met."""
    if f.tx.id != met:
        message = f"While the call waited, {f.tx.intent!r} was turned back and begun again."
        raise Refused("prohibited", message, "Make the call again only if the new transaction needs it.")


def call(
    f: Facts,
    agent: str,
    handler: Handler,
    terms: Terms,
    another: str | None,
    request: str,
    labels: dict[str, str] | None = None,
) -> tuple[Op, bool]:
    """The operation that answers a call, and whether it was there before."""
    check_open(f)
    adding = f.tx.forward and not f.tx.sealed
    failed = []
    for op in _same_calls(f, handler, terms, another):
        if adding and f.own_original(op).place.excuse == "taken_back":
            continue
        if adding and op.stop.recall and not op.place.excuse:
            # It must learn of the recall before it can ask for the same again.
            return op, True
        if adding and (op.state in GONE or op.outcome.failed):
            failed.append(op)
        elif adding and (op.is_read or identity.has_lapsed(f, op, handler.contract)):
            break
        elif adding and handler.contract.shape == "setter" and not _answers_for_setter(f, op, terms):
            # A new step finds out whether that is still so.
            break
        else:
            # An agent that runs again from the top gets the receipts that it got before.
            if adding and agent != f.tx.agent:
                take_over(f, agent)
            return op, True
    if not adding:
        if handler.contract.shape == "repeatable" and f.tx.turn is None:
            repeats.retrace(f, handler.key, terms, another)
        message = f"The transaction {f.tx.intent!r} is {f.tx.status}, and takes no more steps."
        raise Refused("prohibited", message, "Read its report. Begin another transaction only for new work.")
    take_over(f, agent)
    require_listed(f, handler.key)
    if len(f.steps) >= f.rules.policy.max_steps:
        raise too_many_steps(len(f.steps) + 1, f.rules.policy.max_steps)
    for op in failed:
        if op.place.excuse in (None, "accepted") and (op.state in GONE or op.state is State.COMPENSATING):
            f.put(op, Place(excuse="retried"))
    step = f"{handler.key[:56]}-{len(f.steps) + 1}"
    after = (next(reversed(f.steps)),) if f.steps else ()
    place = Place(after=after, request=request, progress="started", another=another)
    op = f.add(handler.key, terms, step, place, agent=agent, labels=labels)
    f.note("called", f"by {agent}", op)
    if terms.final:
        identity.guard(f, [terms])
        op = identity.bind(f, op)
    return op, False


def require_listed(f: Facts, tool: str) -> None:
    """Checked again at the claim, since joining a transaction can narrow its tools."""
    if not f.tx.lists(tool):
        remedy = f"Use one of: {', '.join(f.tx.tools or ())}."
        raise Refused("not_allowed", f"This transaction may not use {tool}.", remedy, field="tool")


def unseen_failures(f: Facts) -> list[Op]:
    """Calls whose failure the agent hasn't been shown, and so can't have chosen to go on past."""
    if f.tx.sealed or not f.tx.forward:
        return []
    unseen = (op for op in map(f.current, f.unfinished) if not op.place.excuse)
    return [
        op
        for op in unseen
        if op.state in GONE or op.stop.recall or (op.outcome.failed and op.state is State.COMPENSATING)
    ]


def failures_shown(f: Facts, reader: str | None, only: str | None = None) -> list[Op]:
    """Those that count as seen once `reader` is given the report, or the receipt of `only`."""
    return [op for op in unseen_failures(f) if only in (None, op.id)] if reader == f.tx.agent else []


def accept_failures(f: Facts, ops: Iterable[Op]) -> None:
    """If a call failed and the agent never saw that, `commit` undoes the transaction. These it has seen."""
    # A commit may have come since they were read, and what it accepted is final.
    for op in ops if not f.tx.sealed else ():
        if op.id in f.ops and not f.ops[op.id].place.excuse:
            f.put(op, Place(excuse="accepted"))


def commit(f: Facts, agent: str, despite: Sequence[str] | None = None) -> None:
    check_open(f)
    if f.tx.forward and not f.tx.sealed:
        take_over(f, agent)
        if despite is not None:
            _accept_only(f, despite)
        elif unseen := next((op for op in unseen_failures(f) if op.approval.sent_back_by), None):
            # To go on would commit half of what the agent meant, and to undo is more than the person decided.
            remedy = "Make the call again. To commit without it, read the report first."
            raise Refused("conflict", unseen.approval.denial or "", remedy, step=unseen.step)
        if recalled := next((op for op in unseen_failures(f) if op.stop.recall), None):
            message = f"The step {recalled.step!r} has been recalled by {recalled.stop.recalled_by}."
            remedy = "To commit without it, read the report first, or name it in `despite`."
            raise Refused("conflict", message, remedy, step=recalled.step)
        f.update(sealed=True)
        # Their deadline is no longer the transaction's.
        for each in list(f.open_gates):
            f.put_awaited(f.gates[each])
        f.steps_to_revisit.update(f.unfinished)
        f.note("commit", f"by {agent}")


def abort(f: Facts, agent: str) -> None:
    check_open(f)
    check_not_recalled(f)
    if f.tx.ended_at is not None and f.tx.turn is None:
        message = f"The transaction {f.tx.intent!r} is {f.tx.status} already."
        raise Refused("prohibited", message, "Only a person can undo it now.")
    if f.tx.forward:
        if not only_withdraws(f, agent):
            take_over(f, agent)
        turn_back(f, f"Aborted by {agent}.")


def take_over(f: Facts, agent: str) -> None:
    """Every write begins here. Another agent's first is a handoff."""
    require_free(f, agent)
    if agent in f.tx.former_agents:
        message = f"{agent!r} has handed {f.tx.intent!r} over to {f.tx.agent!r}."
        raise Refused("prohibited", message, "Stop working on it. You can still read its report.")
    if agent != f.tx.agent:
        if not any(f.rules.policy._allows(agent, each.key) for each in f.rules.catalog.tools):
            message = f"The agent {agent!r} may use no tool, so it can't take {f.tx.intent!r} over."
            raise Refused("not_allowed", message, "Ask an operator to change the worker's policy.")
        f.note("handoff", f"from {f.tx.agent} to {agent}")
        f.update(agent=agent, former_agents=(*f.tx.former_agents, f.tx.agent))


def _accept_only(f: Facts, despite: Sequence[str]) -> None:
    """Accept just the failures that are named, and those whose call was made again, whatever was shown."""
    if (unknown := next((each for each in despite if each not in f.steps), None)) is not None:
        remedy = f"Name the steps as their receipts do: {', '.join(list(f.steps)[-40:]) or 'there are none'}."
        raise Refused("invalid_args", f"There is no step {clean(unknown, 64)!r}.", remedy, field="despite")
    named = set(despite)
    for op in [*map(f.current, f.steps)]:
        if op.place.excuse in (None, "accepted") and (op.step in named) != bool(op.place.excuse):
            f.put(op, Place(excuse="accepted" if op.step in named else None))


def check_open(f: Facts) -> None:
    if f.tx.plan_hash is not None:
        message = f"{f.tx.intent!r} is a plan, not an open transaction."
        remedy = "Wait for its result, or cancel it. Use `begin` with a new intent."
        raise Refused("prohibited", message, remedy)


def _answers_for_setter(f: Facts, write: Op, terms: Terms) -> bool:
    """Whether it is unsettled, and no later call may write to its resource; or was amended to another."""
    if write.amendment.by and terms.final and write.terms.identity != terms.identity:
        return True
    later = (op for op in f.live_ops() if op.seq > write.seq)
    return write.live and not any(series.may_share_series(write, op) for op in later)


def _same_calls(f: Facts, handler: Handler, terms: Terms, another: str | None) -> Iterator[Op]:
    """The earlier calls that asked for the same, newest first."""
    calls: Iterable[Op] = (f.ops[each[0]] for each in reversed(f.steps.values()))
    if terms.final and terms.identity and handler.contract.identity != "transaction":
        # Only those with its identity can be the same, or those whose identity isn't known yet.
        ops: Iterable[Op] = map(
            f.ops.__getitem__, [*(name for _, name in f.series[terms.identity].steps), *f.provisional]
        )
        if handler.contract.shape == "setter" and f.tx.forward and not f.tx.sealed:
            # A write that is done is never given again without a reading.
            ops = filter(lambda op: op.state is not State.COMMITTED, ops)
        found = {op.id: op for op in (*ops, *map(f.ops.__getitem__, f.amended))}
        calls = sorted(
            (op for op in found.values() if op.id == f.steps[op.step][0]),
            key=lambda op: -op.seq,
        )
    return (op for op in calls if repeats.cites(f, op, another) and _is_same(op, handler, terms))


def _is_same(op: Op, handler: Handler, terms: Terms) -> bool:
    def is_like(earlier: Terms) -> bool:
        keyed = earlier.final and terms.final and handler.contract.identity != "transaction"
        same_key = earlier.identity == terms.identity or not keyed
        return same_key and not differences(handler, earlier, terms)

    versions = [op.as_asked(final=terms.final), *[op.terms] * bool(op.amendment.by)]
    return op.tool == handler.key and any(map(is_like, versions))
