"""The built-in invariants. They compare the ledger with the lookups, and with every answer given.

A lookup can't see what a tool did without `op.key`, and may lag more than its contract says. The answers
that the provider gave, to workers that were killed before they could store them, show both.
They are also all that can speak for a write with no key, once a later write has hidden it from its lookup.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from counterfoil.model.op_record import Op
from counterfoil.model.records import Finding, Reading
from counterfoil.model.reports import Report
from counterfoil.model.states import UNSENT, State, Status
from counterfoil.model.values import span
from counterfoil.testing.crash.results import Breach
from counterfoil.testing.crash.values import Mismatch, mismatches
from counterfoil.testing.crash.writes import by_resource, changes_nothing, hidden_by, is_told_by_state

ONE_EFFECT = "at most one live effect"
AGREE = "ledger and provider agree"
NO_ORPHAN = "no orphan after compensation"
APPROVED = "nothing irreversible without approval"
SUCCEEDS = "every call can succeed"


@dataclass
class Observed:
    """One operation, as the ledger, its lookup and the wire had it."""

    name: str
    op: Op
    found: list[Finding] | None = None
    """None if it wasn't looked up."""
    answers: list[str | None] = field(default_factory=list)
    """The reference in each answer that said that it happened, or is pending."""
    first_sent: float | None = None
    error: str | None = None
    """What its function last raised, unless a step was refused. Injected faults don't count."""
    value: Reading | None = None
    """For the newest write to a setter's resource: what `current` showed in the end."""

    @property
    def effects(self) -> list[str | None]:
        return [each.effect.reference for each in self.found or () if each.shows_effect]

    @property
    def happened_unsent(self) -> bool:
        """Whether the ledger has it as done, though none of its requests reached the provider."""
        is_done = self.op.attempts.count and self.op.outcome.confirmed_at is not None
        return bool(is_done) and self.first_sent is None


def breaches(report: Report, ops: Sequence[Observed], approvals: Mapping[str, float]) -> list[Breach]:
    """`approvals` has the time at which the tester began to approve each gate."""
    undone = report.status in (Status.COMPENSATED, Status.REJECTED)
    every, found = [each.op for each in ops], []
    for seen in (each for each in ops if not each.op.is_read):
        if hidden_by(seen.op, every):
            seen = replace(seen, found=None)
        wrong = [*_one_effect(seen), *_agreement(seen, undone), *_approval(seen, approvals)]
        wrong += _never_sent(seen, every) if is_told_by_state(seen.op, every) else ()
        found += [Breach(invariant=name, detail=f"{seen.name}: {detail}") for name, detail in wrong]
    for name, (write, detail, is_excused) in _wrong_values(ops):
        if not is_excused:
            invariant = NO_ORPHAN if undone and not write.stands else AGREE
            found.append(Breach(invariant=invariant, detail=f"{name}: {detail}"))
    if not found:
        surplus = [each for each in report.cases if each.kind in ("duplicate", "late_effect")]
        found = [Breach(invariant=ONE_EFFECT, detail=f"{each.step}: {each.summary}") for each in surplus]
    return found


def failures(
    report: Report, ops: Sequence[Observed], rehearsed: Sequence[Observed], target: str | None
) -> list[Breach]:
    """Calls that failed for no injected reason. The runtime copes, so no other invariant would notice."""
    worked = {
        each.name
        for each in rehearsed
        if each.op.outcome.confirmed_at is not None and not each.op.outcome.failed
    }
    found = []
    for seen in ops:
        op = seen.op
        if (why := _fault_in_code(seen)) is not None:
            detail = f"{op.name} didn't succeed: {why}"
        elif (why := _refusal(op)) is None:
            continue
        elif op.role != "step":
            detail = f"{op.name} didn't succeed: {why}"
        # A step may be refused by design. If the target was, that came before the injected fault.
        elif seen.name in worked and (seen.name != target or op.outcome.failed):
            detail = f"{op.name} worked in the rehearsal, but not here: {why}"
        else:
            continue
        detail = f"{seen.name}: {detail.rstrip('.')}. {_remedy(seen, ops)}"
        found.append(Breach(invariant=SUCCEEDS, detail=detail))
    # A compensation that was tried is judged above, since an injected fault may have used up its attempts.
    tried = {each.op.step for each in ops if each.op.role == "undo"}
    # A slow restart can leave a step unverified too, with a postcondition that never failed.
    stalled = {each.op.step for each in ops if each.op.attempts.hook_failures}
    return found + [
        Breach(invariant=SUCCEEDS, detail=f"{case.step}: {case.summary}")
        for case in report.cases
        if (case.kind == "unverified" and case.step in stalled)
        or (case.kind == "undo_failed" and case.step not in tried)
    ]


def without_evidence(ops: Sequence[Observed]) -> list[Breach]:
    """Compensations and confirms that returned, and of which nothing at the provider gives any sign."""
    by_id, found = {each.op.id: each for each in ops}, []
    for seen in ops:
        op, parent = seen.op, by_id.get(seen.op.parent or "")
        if parent is None or not seen.answers or op.doubt.pending or seen.effects:
            continue
        if {*seen.answers} <= {None, parent.op.outcome.reference} and _is_unchanged(parent):
            detail = (
                f"{seen.name}: nothing shows that {op.name} did anything, and the lookup of {parent.op.name} "
                "finds what it did before. If it does act, have it return the provider's reference, give it "
                "a lookup, or check it in an invariant of your own."
            )
            found.append(Breach(invariant=NO_ORPHAN if op.role == "undo" else AGREE, detail=detail))
    return found


def untried_undos(ops: Sequence[Observed]) -> Iterator[str]:
    """`ops` are those of every run."""
    ran = {each.op.name for each in ops if each.op.role == "undo" and each.op.attempts.count}
    for op in (
        each.op for each in ops if each.op.role != "undo" and each.op.outcome.confirmed_at is not None
    ):
        if (undo := op.contract.undo) and undo.name not in ran:
            yield f"{undo.name} never ran, so nothing shows that it can undo {op.name}."


def blind_spots(ops: Sequence[Observed]) -> Iterator[str]:
    """What the built-in invariants had to take on trust, in one run."""
    for _, (write, _, is_excused) in _wrong_values(ops):
        if is_excused:
            yield f"The value that {write.name} left had changed, which a later step may have done."
    for seen in ops:
        op = seen.op
        if op.is_read or not op.attempts.count:
            continue
        if not op.contract.has_lookup:
            yield f"{op.name} has no lookup, so only its answers were checked."
        elif op.stands and seen.found == [] and op.contract.lag is None:
            yield f"The lookup of {op.name} didn't find its effect, which visible_within=FOREVER allows."


def idle_writes(rehearsed: Sequence[Observed]) -> Iterator[str]:
    every = [each.op for each in rehearsed]
    for seen in rehearsed:
        if seen.op.role != "undo" and seen.op.attempts.count and changes_nothing(seen.op, every):
            yield f"{seen.name} set the value that was there already, so nothing shows that it lands."


def _wrong_values(ops: Sequence[Observed]) -> Iterator[tuple[str, Mismatch]]:
    by_id, every = {each.op.id: each for each in ops}, [each.op for each in ops]
    for writes in by_resource(every):
        if last := by_id[writes[-1].id].value:
            yield from ((by_id[each.write.id].name, each) for each in mismatches(writes, last, every))


def _never_sent(seen: Observed, every: Sequence[Op]) -> Iterator[tuple[str, str]]:
    op = seen.op
    if seen.happened_unsent and not changes_nothing(op, every):
        detail = (
            f"the ledger says that {op.name} happened, but no request reached the provider. "
            "Check that its lookup leaves out what was there before."
        )
        yield AGREE, detail


def _fault_in_code(seen: Observed) -> str | None:
    """Why it failed, if its tool or a hook raised until the runtime gave up."""
    op = seen.op
    if op.outcome.confirmed_at is not None or op.doubt.pending or op.doubt.refused:
        return None
    if op.in_doubt or op.attempts.count >= op.contract.attempts:
        return seen.error
    stalled = (
        op.state is State.REJECTED
        and op.attempts.hook_failures
        and op.attempts.hook_failures + 1 >= op.contract.attempts
    )
    return op.outcome.reason if stalled and not op.attempts.count else None


def _refusal(op: Op) -> str | None:
    """Why the provider, a condition or a rule said no to it, if one did."""
    if op.outcome.failed:
        return op.outcome.failed
    if op.outcome.confirmed_at is not None:
        return None
    said_no = [each for each in op.outcome.evidence if each.outcome in ("rejected", "fails")]
    if said_no:
        return str(said_no[-1].detail or op.outcome.reason)
    # Nothing withdraws a compensation or a confirm in a trial, so one that never left was stopped by a hook.
    stopped = op.outcome.refusal or (op.role != "step" and not op.attempts.count)
    return op.outcome.reason if op.state is State.REJECTED and stopped else None


def _remedy(seen: Observed, ops: Sequence[Observed]) -> str:
    for op in (each.op for each in ops if each.op.seq <= seen.op.seq and each.op.role != "undo"):
        if op.outcome.method == "lookup" and op.outcome.confirmed_at is not None:
            return f"Check that the lookup of {op.name} returns every field that the tool does."
    return "Check its code, and that the test provider takes it in every run."


def _is_unchanged(seen: Observed) -> bool:
    """Whether its lookup finds it as it was recorded. Either may have fields that the other lacks."""
    if not seen.effects or not seen.found:
        return False
    before, now = seen.op.outcome.result, seen.found[0].effect.result
    if isinstance(before, dict) and isinstance(now, dict):
        return all(before[field] == now[field] for field in before.keys() & now.keys())
    return bool(before == now)


def _one_effect(seen: Observed) -> Iterator[tuple[str, str]]:
    op, named = seen.op, [*dict.fromkeys(filter(None, seen.answers))]
    if len(seen.effects) > 1:
        yield ONE_EFFECT, f"the lookup of {op.name} finds {_listed(seen.effects)}. {_why_twice(seen)}"
    elif len(named) > 1 or (seen.answers.count(None) > 1 and op.contract.dedupes_for is None):
        yield ONE_EFFECT, f"the provider answered {op.name} with {_listed(seen.answers)}. {_why_twice(seen)}"


def _why_twice(seen: Observed) -> str:
    contract = seen.op.contract
    if contract.dedupes_for is not None:
        return "Check that the tool sends op.key, and that the provider honours it as dedupes_for says."
    if seen.op.attempts.count > 1 and contract.lookup_by != "key":
        hook = "current hook" if contract.lookup_by == "current" else "lookup"
        return f"Check that its {hook} sees what the tool does, and that visible_within is long enough."
    if seen.op.attempts.count > 1 and contract.has_lookup:
        return "Check that the tool sends op.key, and that visible_within is long enough."
    return "Check that the tool sends once, and raises NotExecuted only when nothing happened."


def _agreement(seen: Observed, undone: bool) -> Iterator[tuple[str, str]]:
    op, contract = seen.op, seen.op.contract
    finding = seen.found[0] if seen.found else None
    if finding and finding.outcome == "unknown":
        yield AGREE, f"the lookup of {op.name} keeps failing: {finding.reason}"
    elif op.state is State.REJECTED or op.state in UNSENT:
        if effects := seen.effects or seen.answers:
            detail = f"the ledger says that {op.name} didn't happen, but it made {_listed(effects)}."
            yield NO_ORPHAN if undone else AGREE, detail
    elif not op.stands:
        return
    elif undone and op.role != "undo" and op.undo:
        yield NO_ORPHAN, f"the transaction turned back, and {op.name} still stands."
    elif finding and not finding.shows_effect:
        yield AGREE, f"the ledger says that {op.name} happened, and its lookup that it is {finding.outcome}."
    elif seen.found == [] and contract.lag is not None:
        how = "and sends op.key" if contract.lookup_by == "key" else "where the lookup looks"
        detail = (
            f"the ledger says that {op.name} happened, but its lookup finds nothing {span(contract.lag)} "
            f"later. Check that it acts {how}, and that visible_within is long enough."
        )
        yield NO_ORPHAN if op.role == "undo" else AGREE, detail
    elif op.outcome.reference and any(seen.effects) and op.outcome.reference not in seen.effects:
        yield AGREE, f"the ledger has {op.outcome.reference}, but the lookup finds {_listed(seen.effects)}."


def _approval(seen: Observed, approvals: Mapping[str, float]) -> Iterator[tuple[str, str]]:
    op = seen.op
    if op.contract.effect != "irreversible" or op.role != "step" or seen.first_sent is None:
        return
    standing = op.contract.gate == "plan" and op.approval.gate is None and op.approval.by
    if not standing and approvals.get(op.approval.gate or "", float("inf")) > seen.first_sent:
        yield APPROVED, f"{op.name} was sent before anyone had approved it."


def _listed(references: Sequence[str | None]) -> str:
    count = f"{len(references)} effect{'s' * (len(references) != 1)}"
    return f"{count} ({', '.join(filter(None, references))})" if any(references) else count
