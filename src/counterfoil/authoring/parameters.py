"""Calling a user's function with what it asks for: `op`, the tool's arguments, `result` and `before`."""

import difflib
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from counterfoil.authoring.arguments import Signature, is_op
from counterfoil.authoring.results import ResultType
from counterfoil.authoring.tools import Function
from counterfoil.model.operation import Loose, Operation

Source = Callable[[Operation], Any]
Bound = Callable[[Operation], Any]

_PLAIN = (str, int, float, bool, dict, list)


def called_like(original: Function, function: Bound) -> Bound:
    """A function that blocks is given a thread, and one that is async isn't."""

    async def awaiting(op: Operation) -> Any:
        return await function(op)

    return awaiting if inspect.iscoroutinefunction(original) else function


def bind_tool(function: Function, signature: Signature) -> Bound:
    parameters = inspect.signature(function, eval_str=True).parameters.values()
    ops = {place: each.name for place, each in enumerate(parameters) if is_op(each, place)}
    by_position = 0 in ops and next(iter(parameters)).kind is not inspect.Parameter.KEYWORD_ONLY
    named: dict[str, Source] = {name: _itself for place, name in ops.items() if place or not by_position}
    return _bound(function, by_position, named | {name: _argument(name) for name in signature.fields})


def bind_hook(function: Function, arguments: Signature, extras: Mapping[str, Source]) -> Bound:
    """`extras` has `result` and `before`, where there can be one. Raises TypeError for any other name."""
    try:
        parameters = [*inspect.signature(function, eval_str=True).parameters.values()]
    except (NameError, AttributeError):
        # Types that only a type checker imports.
        parameters = [*inspect.signature(function).parameters.values()]
    offered = [*dict.fromkeys([*arguments.fields, *extras])]
    op_first = bool(parameters) and _is_op_first(parameters, arguments, offered)
    named: dict[str, Source] = {}
    for place, each in enumerate(parameters):
        if (op_first and place == 0) or each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            continue
        field = arguments.fields.get(each.name)
        if each.default is not each.empty and op_first and each.default != (field.default if field else None):
            # As in `lambda op, name=name: ...`, which keeps a value of its own.
            continue
        if is_op(each, place) or (each.name == "op" and not field):
            named[each.name] = _itself
        elif each.name in offered and each.kind is not each.POSITIONAL_ONLY:
            named[each.name] = _argument(each.name) if field else _as_declared(each, extras[each.name])
        elif each.default is each.empty:
            raise TypeError(
                f"takes {each.name!r}, which it can't be given. Use: {', '.join(['op', *offered])}."
            )
    return _bound(function, op_first, named)


def _bound(function: Function, op_first: bool, named: Mapping[str, Source]) -> Bound:
    def call(op: Operation) -> Any:
        return function(*[op] * op_first, **{name: get(op) for name, get in named.items()})

    return called_like(function, call)


def _is_op_first(parameters: list[inspect.Parameter], arguments: Signature, offered: list[str]) -> bool:
    """A hook that needs just one thing may call the operation what it likes, if that is clearly no slip."""
    first, *others = parameters
    if first.kind in (first.KEYWORD_ONLY, first.VAR_KEYWORD):
        return False
    if is_op(first, 0) or first.kind is first.VAR_POSITIONAL:
        return True
    if any(each.default is each.empty and each.kind is not each.VAR_KEYWORD for each in others):
        return False
    data = [*_PLAIN, arguments.returns.annotation, *(each.annotation for each in arguments.fields.values())]
    is_data = first.annotation is not Any and first.annotation in data
    return not (is_data or difflib.get_close_matches(first.name, [*offered, "result", "before"], cutoff=0.85))


def _itself(op: Operation) -> Operation:
    return op


def _argument(name: str) -> Source:
    return lambda op: op.args[name] if isinstance(op.args, Loose) else getattr(op.args, name)


def _as_declared(parameter: inspect.Parameter, source: Source) -> Source:
    if parameter.annotation is parameter.empty or isinstance(parameter.annotation, str):
        return source
    declared = ResultType(parameter.annotation)
    return lambda op: declared.restore(source(op))
