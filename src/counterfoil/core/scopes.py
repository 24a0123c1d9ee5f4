"""How a scope names the calls and plans of a model, which gives no intent itself. This is a stored format.

Each is named after its intention, so the same request in other words joins the first. With `identity_for`,
a setter or a gate, one name stands for a series of transactions.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from counterfoil.core.admission.identity import window_of
from counterfoil.core.admission.series import replaced_by
from counterfoil.core.facts import Facts
from counterfoil.model.errors import Refused
from counterfoil.model.identifiers import HASH_CHARS, checked_name
from counterfoil.model.op_record import Op
from counterfoil.model.plan import ANOTHER, Plan, as_cited, substitute
from counterfoil.model.reports import Envelope, ToolInfo
from counterfoil.model.values import Message, canonical, digest

# The rest of an intent's length is for the tool's name and a hash.
SCOPE_CHARS = 140


class Intents(NamedTuple):
    shared: str
    """That of the intention, in whatever words."""
    own: str
    """That of these words alone, for a request that differs from the one that has `shared`."""


def checked_scope(scope: object) -> str:
    name = checked_name("intent", scope)
    if len(name) > SCOPE_CHARS or len(name.encode()) > 2 * SCOPE_CHARS:
        raise Refused("limit", "The intent or scope is too long.", f"Use at most {SCOPE_CHARS} characters.")
    return name


def is_fresh(tool: ToolInfo) -> bool:
    """Whether each call runs anew, even one that the framework runs again."""
    return tool.effect == "read_only" and not tool.gate


def needs_normalizing(tool: ToolInfo) -> bool:
    """Whether only its arguments, as the worker reads them, say what a call intends."""
    return tool.effect != "read_only" and (tool.shape == "repeatable" or not isinstance(tool.identity, list))


def cited_in(tool: ToolInfo, args: Message) -> object:
    return as_cited(args.get(ANOTHER)) if tool.shape == "repeatable" else None


def of_call(
    scope: str, period: str, tool: ToolInfo, args: Message, normalized: Message, run: str | None
) -> Intents:
    """`run` tells one read from another."""
    wording = _material(tool, args)
    key: object = _material(tool, normalized)
    if tool.effect == "read_only":
        key = run if is_fresh(tool) else [run or period, wording]
    elif tool.shape == "repeatable":
        # Each question has an intent, and so keeps its answer, even after the series has gone on.
        key = [period, key, cited_in(tool, args)]
    elif isinstance(tool.identity, list):
        # The ledger knows this intention by its business key, whatever the intent.
        key = [period, [args.get(name) for name in tool.identity]]
    return _intents(scope, tool.name, key, wording)


def of_plan(scope: str, plan: Plan, envelopes: list[Envelope], tools: Mapping[str, ToolInfo]) -> Intents:
    places = {each.step: place for place, each in enumerate(envelopes)}

    def by_place(source: object) -> object:
        # A step's name is only wording, in a `$from` too.
        step, _, path = str(source).partition(".")
        return [places.get(step, step), path]

    key = [[one.tool, substitute(_material(tools.get(one.tool), one.args), by_place)] for one in envelopes]
    return _intents(scope, "plan", key, [step._wording for step in plan.steps])


def nth_intent(first: str, number: int) -> str:
    """An intent of a scope ends in a hash, and so each of its successors is no longer."""
    return first[:-HASH_CHARS] + digest(first, number, length=HASH_CHARS) if number else first


def current(
    shared: str, own: str | None, exists: Callable[[str], bool], load: Callable[[str], Facts | None]
) -> tuple[str, int]:
    """The first intent of a request's series, and the number that the request has in it now."""
    # A request that has once had to use its own wording stays with that series.
    first = own if own and exists(own) else shared
    # A series has no gaps, so its end is found in a few looks, however long it is.
    low, high = 0, 1
    while exists(nth_intent(first, high)):
        low, high = high, 2 * high
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if exists(nth_intent(first, middle)) else (low, middle)
    last = load(nth_intent(first, low))
    return first, low + (last is not None and is_spent(last))


def is_spent(f: Facts) -> bool:
    """Whether a request like this transaction's is a new intention by now, and needs the next intent."""
    if f.tx.ended_at is None:
        # A write that a person is undoing answers no new request, and its case may stay open for long.
        return bool(f.tx.undos) and [f.contract(f.current(step)).shape for step in f.steps] == ["setter"]
    spent = any(op.approval.sent_back_by for op in map(f.current, f.steps))
    for op in map(f.current, f.steps):
        window = window_of(op, f.contract(op))
        lapsed = window is not None and f.now >= (op.outcome.confirmed_at or f.tx.ended_at) + window
        if f.contract(op).shape == "setter":
            # Only a new transaction can tell whether it is still so. A person's no is not asked for again.
            lapsed = not f.tx.denials and (len(f.steps) == 1 or f.tx.turn is None)
        if op.contract.identity == "transaction" and op.stands and not lapsed:
            # The intent is all that keeps this step from being done twice.
            _check_still_so(f, op)
            return False
        spent = spent or lapsed
    return spent


def _check_still_so(f: Facts, once: Op) -> None:
    """To join the plan would drop a write."""
    for op in map(f.current, f.steps):
        if (later := replaced_by(f, op)) and later.id not in f.ops:
            message = (
                f"This plan has been carried out, and {op.terms.business or op.name} has been set again "
                f"since. It can't run twice, since that would repeat {once.name}."
            )
            raise Refused("conflict", message, f"To set the value back, call {op.name} by itself.")


def _intents(scope: str, label: str, key: object, wording: object) -> Intents:
    hashes = (digest(label, canonical(parts), length=HASH_CHARS) for parts in ([key], [key, wording]))
    return Intents(*(f"{scope}/{label[:32]}/{each}" for each in hashes))


def _material(tool: ToolInfo | None, args: Message) -> Message:
    return {name: value for name, value in args.items() if not tool or name not in tool.cosmetic}
