"""What can be wrong with a contract. Each text follows the tool's name, and ends with the remedy."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, get_args

from counterfoil.authoring.arguments import Signature
from counterfoil.authoring.parameters import Parameters, signature_as_written
from counterfoil.authoring.tools import MISSING, Tool
from counterfoil.model.contract import Contract, EffectClass
from counterfoil.model.errors import is_lost_answer
from counterfoil.model.plan import ANOTHER
from counterfoil.model.values import seconds

CHOICES = ("executed", "not_executed", "retry", "compensate", "undone", "accept")
NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")

_DURATIONS = ("dedupes_for", "identity_for", "timeout", "resolve_within", "delay", "within", "visible_within")
_HOOKS_OF = {
    "compensation": {"lookup", "current", "precondition", "postcondition"},
    "confirm": {"lookup", "current", "precondition", "postcondition", "compensation"},
}


def in_values(tool: Tool, options: dict[str, Any]) -> Iterable[str]:
    """Also turns each duration into seconds."""
    if not isinstance(tool.name, str) or not NAME.fullmatch(tool.name):
        yield "its name isn't usable. Give it a name= of up to 64 letters, digits, _ and -."
    for name in (*_DURATIONS, "current_within"):
        if options.get(name) is MISSING:
            yield "its lookup has no visible_within=. Say how late an effect can show, or cf.FOREVER."
        elif options.get(name) is not None or name in ("timeout", "resolve_within"):
            try:
                options[name] = seconds(options[name])
            except ValueError as error:
                yield f"{name.replace('current_', 'visible_')}={error}."
            if options[name] == 0 and name in ("timeout", "dedupes_for"):
                yield f"{name}=0 means nothing. Give a time above zero, or leave it out."
    for name in ("attempts", "concurrency"):
        if not isinstance(options[name], int) or options[name] < 1:
            yield f"{name}= must be a whole number, 1 or more."
    for name in ("amount", "locks"):
        if options.get(name) is not None and not callable(options[name]):
            yield f"{name}= must be a function of the arguments, such as `lambda args: ...`."
    for name in ("residue", "escalate_to", "queue", "authority"):
        value = options.get(name)
        computed = name == "authority" and "effect" in options and callable(value)
        if value not in (None, MISSING) and not computed and not (isinstance(value, str) and value.strip()):
            yield f"{name}= must be some text, or None."
    if not (callable(options["reference"]) or isinstance(options["reference"], str)):
        yield "reference= must name a field of the result, or be a function of the result."
    if options.get("current_within") is not None and options.get("sets") is None:
        yield "only a setter's current hook takes visible_within=. Add sets=, or put it on the lookup."
    yield from _in_rejects(options.get("rejects", ()))
    if options["local"] and options["queue"]:
        yield "a local activity can't run on another queue. Drop local= or queue=."


def _in_rejects(kinds: object) -> Iterable[str]:
    if not isinstance(kinds, list | tuple) or not all(
        isinstance(each, type) and issubclass(each, Exception) for each in kinds
    ):
        yield "rejects= must be a list of exception classes, such as [NotFound]."
        return
    for kind in kinds:
        if _covers_lost_answer(kind):
            yield f"rejects= has {kind.__name__}, which can be a lost answer. List only refusals."


def _covers_lost_answer(kind: type[Exception]) -> bool:
    return is_lost_answer(kind) or any(map(_covers_lost_answer, kind.__subclasses__()))


def in_hooks(tool: Tool, kind: str) -> Iterable[str]:
    for name in tool._hooks.keys() - _HOOKS_OF.get(kind, tool._hooks.keys()):
        yield f"a {kind} can't have a {name} hook. Remove it."
    try:
        if "listing" in tool._hooks:
            signature_as_written(tool._hooks["listing"]).bind(None, None)
    except (TypeError, ValueError):
        yield "its listing must take just (deps, since)."


def in_effect(tool: Tool, options: dict[str, Any]) -> Iterable[str]:
    effect, undoable = options["effect"], "compensation" in tool._hooks
    sets = options["sets"] is not None
    if effect not in get_args(EffectClass):
        yield f"it needs effect=, one of {', '.join(get_args(EffectClass))}."
        return
    if effect != "read_only" and not (options["identity"] or sets or has_one_series(options)):
        yield 'it has no identity=. List the arguments that make its business key, or say "transaction".'
    if effect == "compensatable" and not (undoable or sets):
        yield f"it has no compensation. Add one with @{tool.name}.compensation(residue=...), and import it."
    if effect != "compensatable" and (undoable or "confirm" in tool._hooks):
        yield f'only effect="compensatable" can have a compensation or a confirm, and it is {effect}.'
    if effect == "idempotent" and options["dedupes_for"] is None and not (sets or "lookup" in tool._hooks):
        yield "it has no dedupes_for=. Say how long the provider honours op.key, or add a lookup."
    if effect == "idempotent" and options["residue"] is MISSING and not sets:
        yield "it has no residue=. Say what stays when the plan is undone, or None if nothing matters."
    is_elsewhere = effect == "read_only" or (effect == "compensatable" and (undoable or not sets))
    if is_elsewhere and options["residue"] not in (None, MISSING):
        yield "residue= is for a tool that is never undone. Put it on the compensation, or remove it."
    if options["gate"] not in (None, "plan", "step"):
        yield 'gate= must be "plan" or "step".'
    if effect == "irreversible" and options["gate"] == "plan" and options["residue"] in (None, MISSING):
        yield 'gate="plan" lowers its gate, so it must state its residue=.'
    outcomes = options["outcomes"]
    if not isinstance(outcomes, list | tuple | set | frozenset | Mapping) or not all(
        isinstance(name, str) and NAME.fullmatch(name) and name not in CHOICES for name in outcomes
    ):
        yield f"outcomes= must be a list or a dict of plain names other than {', '.join(CHOICES)}."
    for name, fix in outcomes.items() if isinstance(outcomes, Mapping) else ():
        if not isinstance(fix, str | Tool | None):
            yield f"the outcome {name!r} must name a tool, or be None. Decorate its function with @cf.tool."


def in_arguments(options: dict[str, Any], signature: Signature) -> Iterable[str]:
    identity = () if options["identity"] in (None, "transaction") else options["identity"]
    key = ("identity", identity) if options["sets"] is None else ("sets", options["sets"])
    for option, names in (key, ("cosmetic", options["cosmetic"])):
        if not isinstance(names, list | tuple | set | frozenset):
            example = [names] if names in [*signature.fields] else [*signature.fields][:1]
            other = ', or "transaction" if it has no business key' * (option == "identity")
            yield f"{option}= must be a list of argument names, such as {example}{other}."
            return
        for name in names:
            if not isinstance(name, str) or name not in signature.fields:
                yield f"{option}= names {name!r}, which is no argument. Use: {', '.join(signature.fields)}."
    for name in (each for each in key[1] if each in list(options["cosmetic"])):
        yield f"{name!r} can't be both {key[0]} and cosmetic. Choose one."
    if options["sets"] is not None and not written_by(options, signature):
        yield "sets= leaves no argument to hold the value. List only those that name the resource."
    if options["repeatable"] and signature.names_under([ANOTHER]):
        yield f"a repeatable tool is given {ANOTHER!r} by Counterfoil. Rename that argument."


def in_result(options: dict[str, Any], signature: Signature) -> Iterable[str]:
    field = options["reference"]
    if isinstance(field, str) and field != "id" and not signature.returns.may_have([field]):
        known = ", ".join(signature.returns.schema.get("properties", ())) or "a function of the result"
        yield f"reference= names {field!r}, which its result doesn't have. Use: {known}."


def in_shape(tool: Tool, options: dict[str, Any]) -> Iterable[str]:
    sets, group, hooks = options["sets"] is not None, options["identity_group"], tool._hooks
    has_key = options["effect"] != "read_only" and (sets or options["identity"] not in (None, "transaction"))
    if options["effect"] == "read_only" and (sets or "current" in hooks):
        yield "a read changes nothing. Remove sets= and the current hook, or give it another effect=."
    if not isinstance(options["repeatable"], bool):
        yield "repeatable= must be True or False."
    if group is not None and not (isinstance(group, str) and NAME.fullmatch(group)):
        yield "identity_group= must be a name of up to 64 letters, digits, _ and -."
    for name in ("repeatable", "identity_group"):
        if options[name] and not has_key:
            yield f'{name}= is for a write with a business key. Give it one, such as identity=["order"].'
    if not sets:
        return
    for name in ("identity", "identity_for", "repeatable"):
        if options[name] not in (None, False):
            yield f"it has both sets= and {name}=. Remove {name}=: a setter may always write a new value."
    if "confirm" in hooks:
        yield "a setter has no second phase. Remove its confirm, or use identity= in place of sets=."
    if "current" not in hooks:
        yield f"a setter needs a current hook. Add one with @{tool.name}.current(visible_within=...)."
    elif options["current_within"] is None and "lookup" not in hooks:
        yield "its current hook has no visible_within=. Say how late a write can show, or cf.FOREVER."
    if "compensation" in hooks and "current" in hooks["compensation"]._hooks:
        yield "its compensation has a current hook. Remove it: the setter's own is read before undoing."


def in_lookup(options: dict[str, Any], takes: Parameters) -> Iterable[str]:
    if options.get("repeatable") and not takes.has_op and "before" not in takes.named:
        yield (
            "its lookup would take an earlier repeat for this one. Have it look for op.key, "
            "or add a current hook and compare with `before`."
        )


def in_groups(contracts: Iterable[Contract]) -> Iterable[str]:
    first: dict[str, Contract] = {}
    for each in contracts:
        other = first.setdefault(each.identity_name, each)
        names, group = f"{other.name} and {each.name}", each.identity_name
        if each is not other and not (each.group and other.group):
            yield f"{group}: a group has its name. Add identity_group={group!r}, or rename the group."
        elif each.identity != other.identity:
            keys = " and ".join(str([*(one.identity or ())]) for one in (other, each))
            yield f"{names}: the group {group!r} has two keys, {keys}. Give both the same one."
        elif each.shape != other.shape:
            shapes = f"{other.shape} and {each.shape}"
            yield f"{names}: the group {group!r} has two shapes, {shapes}. Make them alike, or part them."


def has_one_series(options: Mapping[str, Any]) -> bool:
    """`identity=[]`: every call repeats the last. Only a repeatable tool can mean that, as a reboot does."""
    return bool(options.get("repeatable")) and options.get("identity") in ([], ())


def written_by(options: Mapping[str, Any], signature: Signature) -> list[str]:
    """The arguments that hold a setter's value."""
    return [name for name in signature.fields if name not in [*options["sets"], *options["cosmetic"]]]
