"""A gate: what approving it releases, what refusing it would undo, and where a decision has left it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from decimal import Decimal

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
from counterfoil.model.values import Message
from counterfoil.views.phrases import money, still_needs, total

LONG_GATE = 20
STEPS_SHOWN = 10
UNDONE_SHOWN = 5


def gate(found: Gate, *, whole: bool = False, says_how: bool = True) -> Iterator[Piece]:
    """A long one is abridged unless it is wanted `whole`, and then `says_how` to see the rest."""
    steps = [*found.steps, *found.confirms]
    long = not whole and len(steps) > LONG_GATE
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
        *listed("deny undoes", [*undone, *and_more(left_out)]),
        ("send-back", "turns the transaction back, as deny does" if found.send_back_undoes else None),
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
        # A confirm has the description of its hold.
        ("does", of.description if describe else None),
        ("arguments", exact(of.args)),
        ("amended", amendment(of.amended_by, of.asked, of.args)),
        ("rules", ", ".join(of.rules)),
        ("also released", of.passed_by),
    ]


def _title(of: GatedStep) -> Text:
    amount = money(of) if of.amount_known else "amount not known yet"
    marks = [amount, "IRREVERSIBLE" * of.irreversible, "optional" * of.optional]
    return line(text(f"{of.step}: {of.tool}", "bold"), *(state(mark) for mark in marks if mark))


def _abridged(steps: Sequence[GatedStep]) -> Iterator[tuple[str, Cell]]:
    """Every tool with its count and sums, and then the steps that most deserve a look."""
    by_tool: dict[str, list[GatedStep]] = {}
    for each in steps:
        by_tool.setdefault(each.tool, []).append(each)
    for tool, own in by_tool.items():
        sums: dict[str | None, Decimal] = {}
        for each in own:
            if each.amount is not None:
                sums[each.currency] = sums.get(each.currency, Decimal(0)) + abs(each.amount)
        counts = Counter(
            {
                "optional": sum(each.optional for each in own),
                "alternates": sum(each.alternate > 0 for each in own),
                "with no amount yet": sum(not each.amount_known for each in own),
            }
        )
        facts = [f"{amount:,f} {currency}" for currency, amount in sums.items()]
        facts += [f"{count:,} {what}" for what, count in (+counts).items()]
        mark = state("IRREVERSIBLE") if any(each.irreversible for each in own) else None
        yield (
            "steps",
            line(text(f"{len(own):,} of {tool}", "bold"), mark, (facts and f"({', '.join(facts)})") or None),
        )
        yield "does", own[0].description
    # So that one odd step can't hide among hundreds, each tool's largest comes before any tool's second.
    places = {
        id(each): place for own in by_tool.values() for place, each in enumerate(sorted(own, key=_size))
    }
    chosen = sorted(steps, key=lambda each: (not each.amended_by, places[id(each)]))[:STEPS_SHOWN]
    for place, each in enumerate(chosen):
        yield (
            "" if place else "largest" if any(each.amount for each in steps) else "first",
            line(_title(each), exact(each.args)),
        )
        yield "", (said := amendment(each.amended_by, each.asked, each.args)) and f"amended {said}"
    yield "", f"and {len(steps) - len(chosen):,} more, which approving releases too"


def _size(of: GatedStep) -> Decimal:
    return -abs(of.amount or Decimal(0))


def _approval(made: Decision) -> str:
    return f"{made.by}, {made.at:%Y-%m-%d %H:%M:%S} UTC" + f": {made.note}" * bool(made.note)


def amendment(by: str | None, asked: Message | None, args: Message) -> str | None:
    return by and f"by {by}: {', '.join(changes(asked or {}, args)) or 'nothing that is shown differs'}"


def changes(old: Message, new: Message) -> list[str]:
    def spelled(args: Message, name: str) -> str:
        return exact(args[name]) if name in args else "not given"

    pairs = ((name, spelled(old, name), spelled(new, name)) for name in old | new)
    return [f"{name} {was} -> {now}" for name, was, now in pairs if was != now]


def amended(old: GatedStep, after: Gate | None, asked_of: str) -> Iterator[Piece]:
    """`after` is the gate that has the step now, if it could be read."""
    new = next((each for each in after.steps if each.step == old.step), None) if after else None
    if not (after and new):
        yield f"To see what step {old.step} has now, show its transaction."
    elif after.id == asked_of:
        yield "Nothing was amended: it has those values already."
    else:
        yield line("Amended", text(f"{new.step}: {new.tool}", "bold"))
        yield fields(
            *listed("changed", changes(old.args, new.args) or ["a value that is hidden"]),
            ("amount", None if money(old) == money(new) else f"{money(old)} -> {money(new)}"),
            ("approvals", ", ".join(str(each.by) for each in after.approvals) or "none, not even yours"),
        )


def approved(decided: Decided, asked_of: str) -> Iterator[Piece]:
    if decided.gate is None:
        yield f"Approved. {decided.intent} is now {decided.status}."
        if decided.status == Status.AWAITING_APPROVAL:
            yield from ("It waits at another gate:", command("show", decided.intent, tenant=decided.tenant))
        return
    if decided.gate == asked_of:
        yield "Your approval is recorded."
    else:
        yield f"A new gate takes the place of {asked_of}, whose approvals are void."
    yield text(f"{decided.gate} still needs {still_needs(decided.needs) or 'an approval'}.", "bold yellow")
    yield command("approve", decided.gate, "--by", "YOUR_NAME")


def turning_back(found: Gate, doing: str) -> Iterator[Piece]:
    yield line(f"{doing} turns", text(found.intent, "bold"), "back:")
    undone = [*map(compensation, found.denial_undoes), *and_more(found.denial_undoes_more)]
    yield fields(
        *listed("will undo", undone or ["nothing"]),
        *listed("residue", dict.fromkeys(each.residue for each in found.denial_undoes if each.residue)),
    )


def compensation(of: Compensation) -> str:
    limits = [of.until and f"until {when(of.until)}", of.authority and f"if {of.authority} allows it"]
    return ", ".join([f"{of.step}: {of.tool}", *(each for each in limits if each)])


def context(found: Gate | Case) -> list[tuple[str, Cell]]:
    return [("intent", found.intent), ("tenant", found.tenant), ("agent", found.agent)]
