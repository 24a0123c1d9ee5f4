"""One transaction: its receipts, its journal, and what it needs from a person."""

from collections import Counter
from collections.abc import Iterator, Sequence

from rich.text import Text

from counterfoil.cli.views.layout import Columns
from counterfoil.cli.views.screen import (
    Cell,
    Piece,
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
from counterfoil.model.reports import Case, Compensation, Event, Evidence, Gate, Receipt, Report, Summary
from counterfoil.model.states import AT_REST, State
from counterfoil.views.phrases import money, needed, total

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
    yield fields(
        ("goal", found.goal),
        ("agent", found.agent),
        ("tenant", found.tenant),
        ("started", when(found.created_at)),
        ("ended", when(found.ended_at)),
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
    yield from awaited([*found.gates, *found.cases])


def _abridged(found: Report) -> Iterator[Piece]:
    waiting: list[Gate | Case] = [*found.cases, *found.gates]
    yield from awaited(waiting[:AWAITED_SHOWN])
    yield from ("", indented(receipts(sorted(found.receipts, key=_urgency)[:OPERATIONS_SHOWN])), "")
    left_out = [f"{len(found.receipts) - OPERATIONS_SHOWN:,} more operations"]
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
        notes = [of.refusal.message if of.refusal else of.reason, due and f"expected by {due}"]
    return "; ".join(filter(None, notes))


def _operations(found: Sequence[Receipt]) -> Iterator[Piece]:
    for each in found:
        yield from ("", line(text(f"{each.step}: {each.tool}", "bold"), state(each.current_state)))
        yield fields(
            ("arguments", exact(each.args)),
            ("identity", each.business_intent),
            ("key", each.key),
            ("approval", each.approved_by),
            ("before", None if each.before is None else exact(each.before)),
            ("another of", each.another),
            ("result", None if each.result is None else exact(each.result)),
            ("compensation", each.compensation_policy),
            *listed("evidence", map(_evidence, each.evidence)),
        )


def journal(events: Sequence[Event]) -> Columns:
    rows = ([f"{each.at:%Y-%m-%d %H:%M:%S}", each.step, each.tool, each.kind, each.text] for each in events)
    return table(["UTC", "step", "tool", "event", ""], rows)


def awaited(items: Sequence[Gate | Case]) -> Iterator[Piece]:
    for each in items:
        yield from gate(each) if isinstance(each, Gate) else case(each)


def gate(found: Gate) -> Iterator[Piece]:
    yield from heading(f"Approval needed: {found.id}", "bold yellow")
    steps: list[tuple[str, Cell]] = []
    for each in [*found.steps, *found.confirms]:
        amount = money(each) if each.amount_known else "amount not known yet"
        marks = [amount, "IRREVERSIBLE" if each.irreversible else None]
        name = text(f"{each.step}: {each.tool}", "bold")
        steps += [
            ("or else" if each.alternate else "step", line(name, *(state(mark) for mark in marks if mark))),
            ("arguments", exact(each.args)),
            ("also released", each.passed_by),
        ]
    yield fields(
        *_context_rows(found),
        ("goal", found.goal),
        ("why", found.rule),
        *steps,
        ("in all", total(found)),
        *listed("residue", found.residue),
        *listed("denied before", found.earlier_denials),
        ("expires", when(found.deadline)),
    )
    yield command("approve", found.id, "--by", "YOUR_NAME")
    yield command("deny", found.id, "--by", "YOUR_NAME")


def case(found: Case) -> Iterator[Piece]:
    yield from heading(f"Review needed: {found.id}", "bold red")
    may_still_land = found.kind == "unknown" and "not_executed" not in found.choices
    other = "an ending that its contract names"
    meanings = (f"{each}: {_CHOICES.get(each, other)}" for each in found.choices)
    yield fields(
        *_context_rows(found),
        ("what happened", found.summary),
        ("step", line(text(f"{found.step}: {found.tool}", "bold"), money(found))),
        ("arguments", exact(found.args)),
        ("key", found.key),
        *listed("evidence", map(_evidence, found.evidence)),
        *listed("can be undone", map(compensation, found.compensations)),
        ("opened", when(found.opened_at)),
        ("due", when(found.deadline)),
        *listed("choices", meanings),
        ("executed needs", needed(found)),
        ("not yet", _NOT_YET if may_still_land else None),
    )
    yield command("resolve", found.id, "--as", "CHOICE", "--by", "YOUR_NAME")


def compensation(of: Compensation) -> str:
    limits = [of.until and f"until {when(of.until)}", of.authority and f"if {of.authority} allows it"]
    return ", ".join([f"{of.step}: {of.tool}", *(each for each in limits if each)])


def _context_rows(found: Gate | Case) -> list[tuple[str, Cell]]:
    return [
        ("intent", found.intent),
        ("tenant", found.tenant),
        ("agent", found.agent),
        ("role needed", found.role),
    ]


def _evidence(of: Evidence) -> Text:
    said = f"{of.at:%Y-%m-%d %H:%M:%S} {of.source}: {of.outcome}"
    return line(said, of.reference, None if of.detail in (None, "") else text(exact(of.detail), "dim"))
