"""Calling a user's function with what it asks for: `op`, the tool's arguments, `result` and `before`."""

import difflib
import inspect
import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from counterfoil.authoring.arguments import Signature, is_op
from counterfoil.authoring.results import ResultType
from counterfoil.authoring.tools import Function
from counterfoil.model.operation import Loose, Operation

Source = Callable[[Operation], Any]
Bound = Callable[[Operation], Any]

_PLAIN = (str, int, float, bool, dict, list)
_FOR_THE_OPERATION = ("_", "_op", "o", "operation", "ctx", "context")


def called_like(original: Function, function: Bound) -> Bound:
    """A function that blocks is given a thread, and one that is async isn't."""

    async def awaiting(op: Operation) -> Any:
        return await function(op)

    return awaiting if inspect.iscoroutinefunction(original) else function


def signature_as_written(function: Function) -> inspect.Signature:
    """It evaluates no deferred annotation, since one may name what only a type checker imports."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.STRING)
    return inspect.signature(function)


class Parameters(NamedTuple):
    """What a function is given."""

    op_first: bool
    named: Mapping[str, Source]

    @property
    def has_op(self) -> bool:
        return self.op_first or _itself in self.named.values()

    def bind(self, function: Function) -> Bound:
        def call(op: Operation) -> Any:
            return function(*[op] * self.op_first, **{name: get(op) for name, get in self.named.items()})

        return called_like(function, call)


def parameters_of_tool(function: Function, signature: Signature) -> Parameters:
    parameters = inspect.signature(function, eval_str=True).parameters.values()
    ops = {place: each.name for place, each in enumerate(parameters) if is_op(each, place)}
    by_position = 0 in ops and next(iter(parameters)).kind is not inspect.Parameter.KEYWORD_ONLY
    named: dict[str, Source] = {name: _itself for place, name in ops.items() if place or not by_position}
    return Parameters(by_position, named | {name: _argument(name) for name in signature.fields})


def parameters_of(hook: Function, arguments: Signature, extras: Mapping[str, Source]) -> Parameters:
    """`extras` has `result` and `before`, where there can be one. Raises TypeError for any other name."""
    try:
        parameters = [*inspect.signature(hook, eval_str=True).parameters.values()]
    except (NameError, AttributeError):
        # Types that only a type checker imports.
        parameters = [*signature_as_written(hook).parameters.values()]
    offered = [*dict.fromkeys([*arguments.fields, *extras])]
    by_name = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    needs_more = any(each.default is each.empty for each in by_name if each is not parameters[0])
    op_first = bool(parameters) and _is_op_first(parameters[0], needs_more, arguments, offered)
    if op_first and not needs_more:
        # As in `lambda op, name=name: ...`, which keeps a value of its own.
        return Parameters(True, {})
    named: dict[str, Source] = {}
    for each in by_name:
        is_argument = each.name in arguments.fields
        if (op_first and each is parameters[0]) or each.name in getattr(hook, "keywords", ()):
            continue
        if is_op(each, parameters.index(each)) or (each.name == "op" and not is_argument):
            named[each.name] = _itself
        elif each.name in offered and each.kind is not each.POSITIONAL_ONLY:
            named[each.name] = _argument(each.name) if is_argument else _as_declared(each, extras[each.name])
        elif each.default is each.empty or _is_misspelt(each.name, offered):
            names = ", ".join(["op", *offered])
            raise TypeError(f"takes {each.name!r}, which it can't be given. Use: {names}.")
    return Parameters(op_first, named)


def _is_op_first(
    first: inspect.Parameter, needs_more: bool, arguments: Signature, offered: list[str]
) -> bool:
    """A hook that needs just one thing may call the operation what it likes, if that is clearly no slip."""
    if first.kind in (first.KEYWORD_ONLY, first.VAR_KEYWORD):
        return False
    if is_op(first, 0) or first.kind is first.VAR_POSITIONAL:
        return True
    if needs_more or first.name in offered:
        return False
    data = [*_PLAIN, arguments.returns.annotation, *(each.annotation for each in arguments.fields.values())]
    is_data = first.annotation is not Any and first.annotation in data
    return first.name in _FOR_THE_OPERATION or not (is_data or _is_misspelt(first.name, offered))


def _is_misspelt(name: str, offered: list[str]) -> bool:
    return bool(difflib.get_close_matches(name, [*offered, "result", "before"], cutoff=0.85))


def _itself(op: Operation) -> Operation:
    return op


def _argument(name: str) -> Source:
    return lambda op: op.args[name] if isinstance(op.args, Loose) else getattr(op.args, name)


def _as_declared(parameter: inspect.Parameter, source: Source) -> Source:
    if parameter.annotation is parameter.empty or isinstance(parameter.annotation, str):
        return source
    declared = ResultType(parameter.annotation)
    return lambda op: declared.restore(source(op))
