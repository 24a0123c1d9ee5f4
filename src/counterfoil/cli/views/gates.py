"""A gate: what approving it releases, what refusing it would undo, and where a decision has left it."""

from collections.abc import Collection, Iterator, Sequence

from rich.text import Text

from counterfoil.cli.views.screen import (
    Cell,
    Piece,
    and_more,
    command,
    exact,
    fields,
    heading,
    line,
    listed,
    state,
    text,
    when,
)
from counterfoil.model.reports import Case, Compensation, Decided, Decision, Gate, GatedStep
from counterfoil.model.states import Status
from counterfoil.views import phrases
from counterfoil.views.phrases import money, still_needs, total

UNDONE_SHOWN = 5


def gate(found: Gate, *, whole: bool = False, says_how: bool = True) -> Iterator[Piece]:
    """A long one is abridged unless it is wanted `whole`, and then `says_how` to see the rest."""
    steps = [*found.steps, *found.confirms]
    long = not whole and phrases.is_long(found)
    undone = [*map(compensation, found.denial_undoes if whole else found.denial_undoes[:UNDONE_SHOWN])]
    left_out = len(found.denial_undoes) + found.denial_undoes_more - len(undone)
    yield from heading(f"Approval needed: {found.id}", "bold yellow")
    yield fields(
        *context(found),
        ("goal", found.goal),
        *listed("why", found.reasons or [found.rule]),
        *(_abridged(steps) if long else _steps(steps)),
        ("in all", total(found)),
        *listed("residue", found.residue),
        *listed("said before", found.earlier_denials),
        *listed("approvals", map(_approval, found.approvals)),
        ("still needs" if found.approvals else "needs", still_needs(found.needs)),
        ("role needed", None if found.needs else found.role),
        ("may decide", phrases.deciders(found) if found.approvals else None),
        *listed("deny undoes", [*undone, *and_more(left_out)]),
        ("send-back", "turns the transaction back, as deny does" if found.send_back_undoes else None),
        ("halted", found.halted_by and _held(found.halted_by)),
        ("expires", when(found.deadline)),
    )
    if long and says_how:
        yield command("show", found.intent, "--all", tenant=found.tenant)
    yield command("approve", found.id, "--by", "YOUR_NAME")
    yield command("send-back", found.id, "--by", "YOUR_NAME", "--note", "YOUR_NOTE")
    yield command("deny", found.id, "--by", "YOUR_NAME")
    which = "--step ID " * (len({each.step for each in found.steps if not each.passed_by}) > 1)
    yield text(f"  To amend, approve with {which}--arg NAME=VALUE", "dim")


def _steps(steps: Sequence[GatedStep]) -> Iterator[tuple[str, Cell]]:
    described = set()
    for each in steps:
        yield from _step(each, describe=each.tool not in described)
        described.add(each.tool)


def _step(of: GatedStep, *, describe: bool) -> list[tuple[str, Cell]]:
    return [
        ("or else" if of.alternate else "step", _title(of)),
        ("summary", of.summary),
        # A confirm has the description of its hold.
        ("does", of.description if describe else None),
        ("arguments", exact(of.args)),
        ("asked for as", exact(of.normalized_from) if of.normalized_from else None),
        ("amended", phrases.amendment(of)),
        ("rules", ", ".join(of.rules)),
        ("also released", of.passed_by),
    ]


def _title(of: GatedStep) -> Text:
    amount = money(of) if of.amount_known else "amount not known yet"
    marks = [amount, "IRREVERSIBLE" * of.irreversible, "optional" * of.optional]
    return line(text(f"{of.step}: {of.tool}", "bold"), *(state(mark) for mark in marks if mark))


def _abridged(steps: Sequence[GatedStep]) -> Iterator[tuple[str, Cell]]:
    """Every tool with its count and sums, and then the steps that most deserve a look."""
    for tool, own in phrases.by_tool(steps).items():
        mark = state("IRREVERSIBLE") if any(each.irreversible for each in own) else None
        facts = phrases.tally(own)
        yield "steps", line(text(f"{len(own):,} of {tool}", "bold"), mark, f"({facts})" if facts else None)
        yield "does", own[0].description
    yield from listed("amended", phrases.amendments(steps))
    chosen = phrases.most_notable(steps)
    for place, each in enumerate(chosen):
        yield (
            "" if place else "largest" if any(each.amount for each in steps) else "first",
            line(_title(each), exact(each.args)),
        )
    yield "", f"and {len(steps) - len(chosen):,} more, which approving releases too"


def _approval(made: Decision) -> str:
    return f"{made.by}, {made.at:%Y-%m-%d %H:%M:%S} UTC" + f": {made.note}" * bool(made.note)


def amended(old: GatedStep, given: Collection[str], after: Gate | None, asked_of: str) -> Iterator[Piece]:
    """`after` is the gate that has the step now, if it could be read."""
    new = next((each for each in after.steps if each.step == old.step), None) if after else None
    if not (after and new):
        yield f"To see what step {old.step} has now, show its transaction."
    elif after.id == asked_of:
        yield "Nothing was amended: it has those values already."
    else:
        # `changed` goes back to the agent's request, so it also has what others amended before.
        own = {name for name in new.changed if name in given or name not in old.changed}
        names = [
            name for name in old.args | new.args if name in own or old.args.get(name) != new.args.get(name)
        ]
        yield line("Amended", text(f"{new.step}: {new.tool}", "bold"))
        yield fields(
            *listed("changed", phrases.changes(old.args, new.args, names) or ["a value that is hidden"]),
            ("amount", None if money(old) == money(new) else f"{money(old)} -> {money(new)}"),
            ("approvals", ", ".join(str(each.by) for each in after.approvals) or "none, not even yours"),
        )


def approved(decided: Decided, asked_of: str) -> Iterator[Piece]:
    if decided.gate is None:
        yield f"Approved. {decided.intent} is now {decided.status}."
        if decided.halted_by:
            yield _held(decided.halted_by)
        if decided.status == Status.AWAITING_APPROVAL:
            yield from ("It waits at another gate:", command("show", decided.intent, tenant=decided.tenant))
        return
    if decided.gate == asked_of:
        yield "Your approval is recorded."
    else:
        yield f"A new gate takes the place of {asked_of}, whose approvals are void."
    yield text(f"{decided.gate} still needs {still_needs(decided.needs) or 'an approval'}.", "bold yellow")
    yield command("approve", decided.gate, "--by", "YOUR_NAME")


def _held(by: str) -> Text:
    return text(f"{by} has halted its agent, so nothing is sent until that is released.", "bold red")


def turning_back(found: Gate, doing: str) -> Iterator[Piece]:
    yield line(f"{doing} turns", text(found.intent, "bold"), "back:")
    undone = [*map(compensation, found.denial_undoes), *and_more(found.denial_undoes_more)]
    yield fields(
        *listed("will undo", undone or ["nothing"]),
        *listed("residue", dict.fromkeys(each.residue for each in found.denial_undoes if each.residue)),
    )


def compensation(of: Compensation) -> str:
    facts = [
        money(of),
        of.until and f"until {when(of.until)}",
        of.authority and f"if {of.authority} allows it",
    ]
    return ", ".join([f"{of.step}: {of.tool}", *(each for each in facts if each)])


def context(found: Gate | Case) -> list[tuple[str, Cell]]:
    return [("intent", found.intent), ("tenant", found.tenant), ("agent", found.agent)]
