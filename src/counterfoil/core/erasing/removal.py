"""Whether a transaction holds a text, whether it may lose its content, and removing that."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from pydantic_core import from_json

from counterfoil.core import blanks
from counterfoil.core.facts import Facts
from counterfoil.core.lifecycle.preparation import erase_replay
from counterfoil.core.search import leaves
from counterfoil.core.undo import obstacle_to_undoing
from counterfoil.model import limits
from counterfoil.model.identifiers import hashed_reference, name_key, same_name
from counterfoil.model.mentions import Sought, texts_of
from counterfoil.model.op_record import Erasure, Op
from counterfoil.model.records import Awaited, Decision, Erased, GateRecord, Tx
from counterfoil.model.values import MASK, masked, to_the_minute

JOURNALED_AS = "erased"
# A shorter number, such as an amount, turns up in references by chance. A phone number doesn't.
TELLING_DIGITS = 7


class Records(NamedTuple):
    tx: Tx
    ops: list[Op]
    awaited: list[Awaited]

    def texts(self) -> Counter[str]:
        rows = [each.model_dump_json(exclude_defaults=True) for each in (self.tx, *self.awaited)]
        return Counter(texts_of([*map(from_json, [*rows, *(op.to_row() for op in self.ops)])]))


class Found(NamedTuple):
    excerpt: str | None
    """Of content that has the text, or else that has something similar."""
    is_whole: bool
    stays: list[str]


def find(f: Facts, sought: Sought, beside: Iterable[str]) -> Found:
    """Content is whatever erasing would remove. `beside` has the texts of its journal and its evidence."""
    left = _blanked(f, Erased(at=f.now), lambda op: hashed_reference).texts()
    content = Records(f.tx, [*f.ops.values()], [*f.gates.values(), *f.cases.values()]).texts() - left
    mentions = sorted(sought.mentions([*content, *beside]), key=lambda each: not each.is_whole)
    stays = [kind for kind, names in _names(f).items() if sought.is_in(names)]
    stays = stays or ["setting"] * sought.is_in([*left])
    secrets = [each for op in f.ops.values() for terms in op.every_terms for each in terms.secrets]
    is_whole = bool(mentions) and mentions[0].is_whole
    # A guess at a secret mustn't be answered with the rest of it.
    shown = (sought.excerpt(masked(each.within, secrets)) for each in mentions if each.is_whole == is_whole)
    return Found(next(filter(None, shown), MASK if is_whole else None), is_whole, stays)


def obstacle(f: Facts, by: str | None, being_recalled: Collection[str]) -> str | None:
    """Why it has to stay whole for now."""
    tx, ops = f.tx, f.ops.values()
    if f.open_cases:
        return f"it has an open case; resolve {next(iter(f.open_cases))} first"
    if tx.active or tx.ended_at is None:
        return f"it is {tx.status}; let it end" + ", or cancel it" * bool(tx.forward)
    if op := next((each for each in ops if each.review.blocked), None):
        return f"a person closed {op.name} unsettled; resolve {op.review.blocked} again first"
    if op := next((each for each in ops if each.account == "in_transit"), None):
        return f"the hold made by {op.name} was never confirmed; undo it first"
    if op := next((each for each in ops if each.doubt.recheck_at is not None), None):
        return (
            f"{op.name} may yet turn up, and is next looked for at {to_the_minute(op.doubt.recheck_at or 0)}"
        )
    if op := next((each for each in ops if max(each.attempts.running.values(), default=0) > f.now), None):
        return f"a call of {op.name} is still in the tool"
    if tx.id in being_recalled:
        return "it is part of a recall that is still running"
    if by and any(same_name(by, each) for each in (tx.agent, *tx.former_agents)):
        return f"{by} is its agent, so someone else must decide"
    relying = (
        other for op in ops if op.stands for other in f.shared.replayers(op.id, tx.id, only_active=True)
    )
    if other := next((each for each in relying if each.ended_at is None), None):
        return f"{other.id} was given its receipt, and is {other.status}; let that end"
    return None


def open_undo_window(f: Facts) -> str | None:
    """A compensation with no `within` has no window, or its transaction could never be pruned."""
    ends = max((op.undo_by or 0 for op in f.ops.values() if op.stands), default=0)
    return f"it can be undone until {to_the_minute(ends)}" if ends > f.now else None


def undoable(f: Facts) -> tuple[str, ...]:
    steps = (op for op in f.ops.values() if op.role == "step" and op.stands)
    return tuple(op.id for op in steps if obstacle_to_undoing(f, op) is None)


def erase(f: Facts, sought: Sought, decision: Decision) -> None:
    mark = (f.tx.erased or Erased(at=f.now)).but(at=f.now)
    f.replace_all(*_blanked(f, mark, lambda op: _references_of(f, op, sought)))
    f.note(JOURNALED_AS, f"by {decision.by}, in {decision.request}")


def erase_copies(f: Facts, erased: Mapping[str, Op]) -> list[str]:
    """For a transaction that was given the receipts of some of these. Gives the operations that were."""
    copies = [op for op in f.ops.values() if op.binding.replays in erased and op.outcome.confirmed_at]
    return [erase_replay(f, op, erased[op.binding.replays or ""]).id for op in copies]


def prune(f: Facts) -> None:
    made = [("gate" if isinstance(each, GateRecord) else "case", each) for each in _awaited(f)]
    decisions = [(kind, one.choice, one.by, one.at) for kind, each in made for one in _decisions(each)]
    earlier = f.tx.erased.decisions if f.tx.erased else ()
    mark = Erased(at=blanks.to_microseconds(f.now), is_pruned=True, decisions=(*earlier, *decisions))
    tx, ops, _ = _blanked(f, mark, lambda op: _references_of(f, op, None))
    undos = tuple(each.but(request=None, signed=None) for each in tx.undos)
    began, ended = map(blanks.to_microseconds, (tx.created_at, tx.ended_at or 0))
    f.replace_all(tx.but(undos=undos, created_at=began, ended_at=ended), ops, ())


def _blanked(f: Facts, mark: Erased, references: Callable[[Op], Callable[[str], str]]) -> Records:
    # As an open transaction names its steps.
    steps = {step: f"{f.ops[ops[0]].tool[:56]}-{n}" for n, (step, ops) in enumerate(f.steps.items(), 1)}
    erasure = Erasure(at=mark.at, is_pruned=mark.is_pruned)
    return Records(
        blanks.of_tx(f.tx, mark, steps),
        [blanks.of_op(op, erasure, steps, references(op)) for op in f.ops.values()],
        [blanks.of_awaited(each, steps) for each in _awaited(f)],
    )


def _references_of(f: Facts, op: Op, sought: Sought | None) -> Callable[[str], str]:
    """A provider's own id stays, since statements are reconciled by it. One made from content doesn't."""
    given = [op.terms.args, op.terms.shown, [*op.terms.secrets, *op.labels.values(), f.tx.intent]]
    content = {name_key(each) for each in leaves(given) if len(each) >= limits.ERASE_LETTERS}
    telling = [each for each in content if not each.isdigit() or len(each) >= TELLING_DIGITS]

    def kept(reference: str) -> str:
        is_told = masked(reference, op.terms.secrets) != reference or (sought and sought.is_in(reference))
        is_made = name_key(reference) in content or any(each in name_key(reference) for each in telling)
        return hashed_reference(reference) if is_told or is_made else reference

    return kept


def _names(f: Facts) -> dict[str, list[str | None]]:
    tx, ops = f.tx, f.ops.values()
    people = [each.by for each in (*tx.undos, *(one for each in _awaited(f) for one in _decisions(each)))]
    people += [each[2] for each in (tx.erased.decisions if tx.erased else ())]
    people += [name for op in ops for name in (op.approval.by, op.stop.recalled_by)]
    return {
        "tenant": [tx.tenant],
        "agent": [tx.agent, *tx.former_agents],
        "person": people,
        "tool": [op.name for op in ops],
    }


def _awaited(f: Facts) -> list[Awaited]:
    return sorted([*f.gates.values(), *f.cases.values()], key=lambda each: (each.opened_at, each.id))


def _decisions(awaited: Awaited) -> Iterator[Decision]:
    """An approval that came with an amendment counts once, at the gate that was amended."""
    made = [*(awaited.approvals if isinstance(awaited, GateRecord) else ()), awaited.decision]
    return (each for each in made if each and not each.made_at_gate)
