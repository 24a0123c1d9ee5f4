"""Repeatable tools: a repeat is deliberate only if it cites a receipt, which shows that it saw that succeed.

A request that cites an operation stands for that one's successor. One that cites none stands for the last
of the series, and keeps that answer within its intent or scope. An agent that runs again from the top is
therefore told to cite the same operations as before, and causes nothing new.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import Literal

from counterfoil.core.admission.series import (
    generation,
    is_reserved,
    may_share_series,
    mismatch,
    next_after,
    original,
)
from counterfoil.core.facts import Facts, Holder
from counterfoil.model.errors import Refused
from counterfoil.model.identifiers import erased_intent, scope_of, workflow_id
from counterfoil.model.op_record import Op
from counterfoil.model.plan import ANOTHER
from counterfoil.model.records import Terms
from counterfoil.model.reports import how_to_cite
from counterfoil.model.states import GONE
from counterfoil.model.values import digest

_WITHOUT = f"Make the call without {ANOTHER!r} to get the last receipt."


def cited_by(f: Facts, op: Op) -> Op | None:
    """The operation that it is to follow: the step before it in its plan, or else the one that it cites."""
    before = _step_before(f, op, _keys)
    another = op.place.another if before else _another(f, op)
    cited = None if another is None else _cited(f, op, another)
    return _in_its_series(f, op, before) if before else cited


def _another(f: Facts, op: Op) -> str | None:
    """Only a plan's first step of a key needs to cite, so one that fails hands its citation on."""
    if op.place.another is not None:
        return op.place.another
    citing = (each for each in _failed_before(f, op) if each.place.another is not None)
    for each in sorted(citing, key=f.place_of, reverse=True):
        if (found := f.holder(each.place.another)) and op.terms.identity in _keys(found.op):
            return each.place.another
    return None


def has_lost_its_place(f: Facts, op: Op) -> bool:
    """Whether an effect that it was to follow has failed. The effect of a skipped replay still stands."""
    return any(not each.binding.replays for each in _failed_before(f, op))


def _failed_before(f: Facts, op: Op) -> Iterator[Op]:
    """In a plan, the earlier steps that failed, and were asked for with its key or never had one."""
    if f.tx.plan_hash is None or (op.contract.shape, op.role) != ("repeatable", "step"):
        return
    for each in map(f.ops.__getitem__, chain(f.failed_repeats[op.terms.identity], f.failed_repeats[None])):
        had_its_turn = each.place.alternate <= f.current(each.step).place.alternate
        if had_its_turn and f.place_of(each) < f.place_of(op):
            yield each


def _citation(f: Facts, op: Op) -> str | None:
    """A step that follows another of its plan asks what a call that cites that one would.

    No amendment changes this, so the same plan under another intent asks the same.
    """
    before = _step_before(f, op, _key_as_asked)
    return before.id if before else _another(f, op)


def has_no_place_yet(f: Facts, op: Op) -> bool:
    """Whether its key has effects already, and an earlier step of its plan may turn out to have that key.

    Only that step's `$from` will show whether this one repeats one of those effects, or is one more.
    """
    if op.contract.shape != "repeatable" or op.terms.identity is None:
        return False
    return _is_behind_a_result(f, op) and bool(f.shared.newest(op.terms.identity, 1, f.tx.id))


def _is_behind_a_result(f: Facts, op: Op) -> bool:
    return any(f.place_of(each) < f.place_of(op) for each in _steps_awaiting_terms(f, op))


def cites(f: Facts, op: Op, another: str | None) -> bool:
    return op.place.another == another or _meant(f, op.place.another) == _meant(f, another)


def _meant(f: Facts, another: str | None) -> str | None:
    """To cite a replay is to cite the operation whose receipt it was given."""
    return original(f, found.op).id if (found := f.holder(another)) else another


def _cited(f: Facts, op: Op, another: str) -> Op | None:
    found = f.holder(another)
    if found is None or not _keys(op) & _keys(found.op) or found.op.role not in ("step", "fix"):
        message = f"{another!r} is no operation of {op.terms.business}."
        in_plan = f"In a plan, two steps are two effects: leave {ANOTHER!r} out."
        raise Refused("invalid_args", message, in_plan if another in f.steps else _WITHOUT, field=ANOTHER)
    cited = original(f, found.op)
    if not (cited.is_settled or cited.state in GONE):
        message = f"{cited.id} is {cited.state}, so it can't be cited: it may or may not happen."
        raise Refused("busy", message, f"Don't ask for one more. {_WITHOUT}", field=ANOTHER)
    if not generation(cited):
        raise Refused(
            "invalid_args", f"{cited.id} never happened, so it can't be cited.", _WITHOUT, field=ANOTHER
        )
    return _in_its_series(f, op, cited)


def _in_its_series(f: Facts, op: Op, cited: Op) -> Op | None:
    """One that was amended to another key stands for what it followed. None is as if it cited nothing."""
    while (cited := original(f, cited)).terms.identity != op.terms.identity:
        was_ours = op.terms.identity in _keys(cited)
        if not (found := f.holder(f.shared.answer_to(_followed_by(cited))) if was_ours else None):
            return None
        cited = found.op
    return cited


def _followed_by(op: Op) -> str:
    """A stored format."""
    return digest("followed by", op.id)


def _keys(op: Op) -> set[str]:
    return set(filter(None, [op.terms.identity])) | _key_as_asked(op)


def _key_as_asked(op: Op) -> set[str]:
    return set(filter(None, [op.as_asked(final=True).identity]))


def successor(f: Facts, op: Op, cited: Op) -> Holder | None:
    # A step of the same plan that isn't bound yet will take the newest place.
    later = next_after(f, op, cited) if generation(cited) else None
    return f.holder(later.id) if later else None


def last_receipt(f: Facts, op: Op, newest: Holder) -> Holder:
    """What a request is compared with if it cites nothing, or an operation of another key."""
    if told := _told(f, op):
        return told
    steps = [op, *_steps_beside(f, op, 1)]
    unknown = [each for each in _steps_awaiting_terms(f, op) if f.place_of(each) > f.place_of(op)]
    if len(steps) + len(unknown) > 1:
        # The same steps under another intent mustn't be taken for one repeat and the rest new.
        last = f.shared.newest(op.terms.identity or "", len(steps) + len(unknown), f.tx.id)[::-1]
        steps += [each for each in unknown if any(_is_like(f, earlier, each) for earlier in last)]
        steps.sort(key=f.place_of)
        for start in range(max(len(last) - len(steps), 0), len(last)):
            if _are_like(f, last[start:], steps):
                return f.holder(last[start].id) or newest
    return newest


def conflict(f: Facts, op: Op, earlier: Op, message: str, fields: str) -> Refused:
    if not earlier.is_settled:
        # It may be a reworded retry, so nothing must invite one more.
        remedy = "Don't reword it. Ask again once that one's outcome is known."
        return Refused("busy", f"{message} That one is {earlier.state}.", remedy)
    refused = _done_already(op.name, earlier, message, fields)
    refused._question = _question(f, op.tool, op.terms, _citation(f, op))
    return refused


def keep_answer(f: Facts, op: Op, answer: Op) -> None:
    """A scope may give the same question another intent, as when it is part of a plan with a setter.

    A citation leads to its answer without this, but a step of a plan may yet be amended out of the series.
    """
    if _asks_in_scope(f, op) and (_step_before(f, op, _keys) or not cited_by(f, op)):
        f.shared.keep_answer(_question(f, op.tool, op.terms, _citation(f, op)), answer.id)


def keep_place(f: Facts, op: Op) -> None:
    """As it is first sent. If a step before it has failed since it was bound, a rerun will ask otherwise."""
    if f.failed_repeats and scope_of(f.tx.intent):
        asked = op.but(terms=op.as_asked(final=True))
        if any(_failed_before(f, asked)):
            f.shared.keep_answer(_question(f, op.tool, asked.terms, _citation(f, asked)), op.id)


def check_amendable(f: Facts, op: Op, terms: Terms) -> None:
    """A rerun finds an amended step by what was asked and what that followed, so both must be known."""
    if (op.contract.shape, op.role) != ("repeatable", "step"):
        return
    if op.binding.bound_at is None:
        problem = "is checked against earlier effects only at its turn, so it can't be amended yet"
    elif terms.identity != op.terms.identity and _is_behind_a_result(f, op):
        problem = "may follow one that waits for a result, so what it acts on can't be changed yet"
    else:
        return
    remedy = "Approve it as it is, or send it back."
    raise Refused("prohibited", f"The step {op.step!r} {problem}.", remedy, field="step")


def keep_moved(f: Facts, op: Op) -> None:
    """It is about to be amended to another key, after which its own series won't show it."""
    if (op.contract.shape, op.role) != ("repeatable", "step"):
        return
    asked = op.as_asked(final=True)
    op = op.but(terms=asked)
    before = _step_before(f, op, _keys)
    if followed := before.id if before else _another(f, op):
        f.shared.keep_answer(_followed_by(op), followed)
    if scope_of(f.tx.intent):
        f.shared.keep_answer(_question(f, op.tool, asked, _citation(f, op)), op.id)


def answered(f: Facts, op: Op) -> Holder | None:
    """The same request, earlier in its scope, if an amendment may have left no way to it in the series."""
    told = _told(f, op) if _asks_in_scope(f, op) else None
    return told if told and (_has_moved(told.op, op) or _citation(f, op)) else None


def _told(f: Facts, op: Op) -> Holder | None:
    told = _answer(f, op.tool, op.terms, _citation(f, op))
    if not told or told.op.id == op.id:
        return None
    is_in_place = generation(told.op) and not is_reserved(f, op, told.op)
    return told if is_in_place or _has_moved(told.op, op) else None


def _has_moved(earlier: Op, op: Op) -> bool:
    return earlier.amendment.asked is not None and earlier.terms.identity != op.terms.identity


def _asks_in_scope(f: Facts, op: Op) -> bool:
    """An approver's arguments are no question of the agent's."""
    is_repeatable = (op.contract.shape, op.role) == ("repeatable", "step")
    return bool(is_repeatable and scope_of(f.tx.intent)) and not op.amendment.versions


def retrace(f: Facts, tool: str, terms: Terms, another: str | None) -> None:
    """For a transaction that takes no more steps: raise the conflict that this request met before, if any."""
    if told := _answer(f, tool, terms, another):
        message = f"{terms.business or tool} already exists in {told.tx.intent!r}, with other arguments."
        raise _done_already(tool, told.op, message, None)


def _done_already(tool: str, earlier: Op, message: str, fields: str | None) -> Refused:
    remedy = f"That one is done. {how_to_cite(tool, earlier.id, retrying=True)}"
    return Refused("conflict", message, remedy, field=fields, operation_id=earlier.id)


def _answer(f: Facts, tool: str, terms: Terms, another: str | None) -> Holder | None:
    told = f.holder(f.shared.answer_to(_question(f, tool, terms, another)))
    return told if told and told.op.state not in GONE else None


def _question(f: Facts, tool: str, terms: Terms, another: str | None) -> str:
    """A stored format. It has no identity in it, since a migration may change that."""
    # As it will be once it is erased, and so the same before and after.
    within = erased_intent(workflow_id(f.tx.tenant, scope_of(f.tx.intent) or f.tx.intent))
    asked = {name: each for name, each in terms.material.items() if name not in terms.defaulted}
    return digest(within, tool, asked, _meant(f, another))


def _step_before(f: Facts, op: Op, keys: Callable[[Op], set[str]]) -> Op | None:
    """In a plan, the nearest earlier step that has its identity among those keys."""
    amended = map(f.ops.__getitem__, f.amended if f.tx.plan_hash is not None and op.role == "step" else ())
    earlier = (
        each for each in amended if f.place_of(each) < f.place_of(op) and _is_another_step(f, op, each)
    )
    found = [each for each in earlier if op.terms.identity in keys(each)]
    found += islice((each for each in _steps_beside(f, op, -1) if op.terms.identity in keys(each)), 1)
    return max(found, key=f.place_of, default=None)


def _is_another_step(f: Facts, op: Op, other: Op) -> bool:
    return other.step != op.step and other.state not in GONE and other is f.current(other.step)


def _steps_beside(f: Facts, op: Op, direction: Literal[-1, 1]) -> Iterator[Op]:
    """In a plan, the steps before or after it that have its identity, the nearest first."""
    steps = f.series[op.terms.identity].steps if f.tx.plan_hash is not None and op.role == "step" else []
    at = bisect_left(steps, (f.place_of(op), ""))
    for place in range(at, len(steps)) if direction == 1 else reversed(range(at)):
        each = f.ops[steps[place][1]]
        if _is_another_step(f, op, each):
            yield each


def _steps_awaiting_terms(f: Facts, op: Op) -> Iterator[Op]:
    """In a plan, the other steps that may turn out to have its identity, once they have their `$from`."""
    steps = map(f.ops.__getitem__, f.provisional if f.tx.plan_hash is not None and op.role == "step" else ())
    return (each for each in steps if may_share_series(op, each) and _is_another_step(f, op, each))


def _are_like(f: Facts, earlier: list[Op], steps: list[Op]) -> bool:
    """Whether the first steps would have made these effects, had some optional ones among them failed."""
    left = iter(steps)
    for each in earlier:
        for step in left:
            if _is_like(f, each, step):
                break
            if step is steps[0] or not step.place.optional:
                return False
        else:
            return False
    return True


def _is_like(f: Facts, earlier: Op, step: Op) -> bool:
    """In any of its alternates. One without final terms is compared with `earlier` as that was written."""
    as_written = earlier.but(terms=earlier.binding.provisional_terms)
    ways = f.alternates(step.step)
    return any(not mismatch(f, earlier if each.terms.final else as_written, each) for each in ways)
