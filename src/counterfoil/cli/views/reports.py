"""One transaction: its receipts, its journal, and what it needs from a person."""

from collections import Counter
from collections.abc import Iterator, Sequence

from rich.text import Text

from counterfoil.cli.views import batches, gates
from counterfoil.cli.views.layout import Columns
from counterfoil.cli.views.screen import (
    Cell,
    Piece,
    and_more,
    command,
    exact,
    fields,
    heading,
    indented,
    line,
    listed,
    state,
    table,
    text,
    when,
)
from counterfoil.model.errors import Refusal
from counterfoil.model.limits import LABELS
from counterfoil.model.reports import Case, Event, Evidence, Gate, Receipt, Report, Summary
from counterfoil.model.states import AT_REST, State
from counterfoil.views.phrases import amendment, money, needed

OPERATIONS_SHOWN = 20
AWAITED_SHOWN = 3
RESIDUE_SHOWN = 5

_CHOICES = {
    "executed": "it did happen (add --result JSON if later steps need its result)",
    "not_executed": "it did not happen",
    "retry": "try again",
    "compensate": "run the compensations",
    "undone": "someone has undone it at the provider",
    "accept": "leave things as they are",
}
_NOT_YET = "not_executed becomes a choice only once no attempt can still land"


def report(found: Report, *, details: bool = False, whole: bool = False) -> Iterator[Piece]:
    """`details` adds a section for each operation. A long report is abridged, unless it is wanted `whole`."""
    long = not whole and len(found.receipts) > OPERATIONS_SHOWN
    residue = found.residue[:RESIDUE_SHOWN] if long else found.residue
    # One that was never admitted says nothing about an earlier transaction with the same intent.
    yield title(found) if found.id else line("The plan is", state(found.status), "and nothing was sent")
    if batches.is_batch(found):
        yield indented(batches.counts(found))
        yield from batches.failures(found, None if whole else OPERATIONS_SHOWN)
    yield fields(
        ("goal", found.goal),
        ("agent", found.agent),
        ("tenant", found.tenant),
        ("labels", labels(*found.receipts)),
        ("held", held(found)),
        ("recalled", _recalled(found)),
        ("started", when(found.created_at)),
        ("ended", when(found.ended_at)),
        ("erased", when(found.erased_at)),
        ("expires", when(found.expires_at)),
        *(refusal(found.refusal) if found.refusal else [("reason", found.reason)]),
        ("operations", _count_by_state(found.receipts) if long else None),
        *listed("residue", residue),
        ("", None if residue == found.residue else f"and {len(found.residue) - len(residue):,} more"),
    )
    if long:
        yield from _abridged(found)
        return
    if found.receipts:
        yield from ("", indented(receipts(found.receipts)))
    if details:
        yield from _operations(found.receipts)
    yield from awaited([*found.gates, *found.cases], whole=whole)


def _abridged(found: Report) -> Iterator[Piece]:
    waiting: list[Gate | Case] = [*found.cases, *found.gates]
    yield from awaited(waiting[:AWAITED_SHOWN], says_how=False)
    rest, failures = found.receipts, 0
    if batches.is_batch(found):
        # Its failures are above, and its counts say enough of what went as planned.
        failures = min(sum(each.failed for each in rest), OPERATIONS_SHOWN)
        rest = [each for each in rest if batches.is_notable(each)]
    if rows := sorted(rest, key=_urgency)[:OPERATIONS_SHOWN]:
        yield from ("", indented(receipts(rows)))
    yield ""
    left_out = [f"{len(found.receipts) - len(rows) - failures:,} more operations"]
    if len(waiting) > AWAITED_SHOWN:
        left_out.append(f"{len(waiting) - AWAITED_SHOWN:,} more gates and cases")
    yield f"Not shown: {', '.join(left_out)}, and each operation's details. To see everything:"
    yield command("show", found.intent, "--all", tenant=found.tenant)


def _count_by_state(found: Sequence[Receipt]) -> str:
    counts = Counter(each.current_state for each in sorted(found, key=_urgency))
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())


def _urgency(of: Receipt) -> int:
    """A sort key: needs a person, failed, under way, not yet sent, committed, and then the rest."""
    if of.current_state is State.MANUAL_REVIEW or of.case:
        return 0
    # Turning back also rejects every unsent step, and those would bury the one that failed.
    failed = of.current_state is State.REJECTED and (of.attempts or of.refusal)
    if failed or of.current_state is State.CLOSED:
        return 1
    if of.current_state not in AT_REST:
        return 3 if of.current_state is State.PREPARED and not of.gate else 2
    return 4 if of.current_state is State.COMMITTED and not of.undoes else 5


def title(found: Summary) -> Text:
    return line(text(found.intent, "bold"), "is", state(found.status))


def labels(*receipts: Receipt) -> str:
    """Steps of an open transaction can have different values for one name."""
    pairs = dict.fromkeys(f"{name}={value}" for each in receipts for name, value in each.labels.items())
    return ", ".join([*[*pairs][:LABELS], *and_more(len(pairs) - LABELS)])


def held(found: Report) -> Text | None:
    if not (steps := [each for each in found.receipts if each.halted_by]):
        return None
    return text(f"{len(steps):,} unsent, since {steps[0].halted_by} has halted {steps[0].agent}", "bold red")


def _recalled(found: Report) -> str | None:
    people = Counter(each.recalled_by for each in found.receipts if each.recalled_by and not each.undoes)
    return ", ".join(f"{count:,} by {name}" for name, count in people.items())


def refusal(why: Refusal) -> list[tuple[str, Cell]]:
    return [("refused", text(f"{why.code}: {why.message}", "red")), ("remedy", why.remedy)]


def receipts(found: Sequence[Receipt]) -> Columns:
    rows = (
        [
            each.step,
            f"{each.tool} (undo)" if each.undoes else each.tool,
            state(each.current_state),
            each.provider_reference,
            _note(each),
        ]
        for each in found
    )
    return table(["step", "tool", "state", "reference", ""], rows)


def _note(of: Receipt) -> str:
    approved = f"approved by {', '.join(of.approvers)}" if of.approvers else None
    under = f" under the rule{'s' * (len(of.rules) > 1)} {', '.join(map(exact, of.rules))}" * bool(of.rules)
    amended = amendment(of)
    outcome, stepped_in = _outcome(of), intervention(of)
    if stepped_in and stepped_in.lower() in outcome.lower():
        stepped_in = None
    notes = [stepped_in, outcome, amended and f"amended {amended}", approved and approved + under]
    return "; ".join(filter(None, notes))


def intervention(of: Receipt) -> str | None:
    if of.recalled_by:
        return f"recalled by {of.recalled_by}"
    return of.halted_by and f"held: halted by {of.halted_by}"


def _outcome(of: Receipt) -> str:
    if of.replaced_by:
        return "since replaced by a later write"
    if of.replayed:
        return "done before: this is the first receipt"
    if of.gate:
        return "waiting for approval"
    if of.current_state is State.COMMITTED:
        notes = [
            f"verified by {of.verification_method}" if of.verification_method != "response" else None,
            f"{of.attempts} attempts" if of.attempts > 1 else None,
        ]
    else:
        due = when(of.expected_resolution_by) if of.current_state is State.RECONCILING else None
        notes = [batches.reason(of), due and f"expected by {due}"]
    return "; ".join(filter(None, notes))


def _operations(found: Sequence[Receipt]) -> Iterator[Piece]:
    asked = {each.operation_id: each.args for each in found}
    for each in found:
        yield from ("", line(text(f"{each.step}: {each.tool}", "bold"), state(each.current_state)))
        yield fields(
            # A setter's undo writes other values than these.
            (
                "step's arguments" if each.undoes and asked.get(each.undoes) == each.args else "arguments",
                exact(each.args),
            ),
            ("identity", each.business_intent),
            ("key", each.key),
            ("labels", labels(each)),
            ("optional", "yes" * each.optional),
            ("amended", amendment(each)),
            ("rules", ", ".join(each.rules)),
            ("approval", ", ".join(each.approvers) or each.approved_by),
            ("sent back", each.sent_back_by and f"by {each.sent_back_by}: {each.reason}"),
            ("before", None if each.before is None else exact(each.before)),
            ("another of", each.another),
            ("result", None if each.result is None else exact(each.result)),
            ("compensation", each.compensation_policy),
            *listed("evidence", map(_evidence, each.evidence)),
        )


def journal(events: Sequence[Event]) -> Columns:
    rows = ([f"{each.at:%Y-%m-%d %H:%M:%S}", each.step, each.tool, each.kind, each.text] for each in events)
    return table(["UTC", "step", "tool", "event", ""], rows)


def awaited(items: Sequence[Gate | Case], *, whole: bool = False, says_how: bool = True) -> Iterator[Piece]:
    for each in items:
        yield from gates.gate(each, whole=whole, says_how=says_how) if isinstance(each, Gate) else case(each)


def case(found: Case) -> Iterator[Piece]:
    yield from heading(f"Review needed: {found.id}", "bold red")
    may_still_land = found.kind == "unknown" and "not_executed" not in found.choices
    other = "an ending that its contract names"
    meanings = (f"{each}: {_CHOICES.get(each, other)}" for each in found.choices)
    yield fields(
        *gates.context(found),
        ("role needed", found.role),
        ("what happened", found.summary),
        ("step", line(text(f"{found.step}: {found.tool}", "bold"), money(found))),
        ("arguments", exact(found.args)),
        ("key", found.key),
        *listed("evidence", map(_evidence, found.evidence)),
        *listed("compensations", map(gates.compensation, found.compensations)),
        ("opened", when(found.opened_at)),
        ("due", when(found.deadline)),
        *listed("choices", meanings),
        ("executed needs", needed(found)),
        ("not yet", _NOT_YET if may_still_land else None),
    )
    yield command("resolve", found.id, "--as", "CHOICE", "--by", "YOUR_NAME")


def _evidence(of: Evidence) -> Text:
    said = f"{of.at:%Y-%m-%d %H:%M:%S} {of.source}: {of.outcome}"
    return line(said, of.reference, None if of.detail in (None, "") else text(exact(of.detail), "dim"))
